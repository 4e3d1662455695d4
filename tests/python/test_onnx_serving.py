"""What a server needs: a signature, a choice of outputs, `prepare` and a cache in place."""

import ctypes

import fusewright
import numpy as np
import pytest
import torch
from conftest import DEVICE, cli
from onnx_models import (
    assert_same,
    floats,
    integers,
    kernel_lookups,
    load,
    parsed,
    run,
    run_onnx_runtime,
)

import onnx

TWO_OUTPUTS = """f (float[batch, 3] x, int64[] k) => (float[batch, 3] y, float[] z) {
  y = Neg(x)  z = Gather<axis = 1>(x, k) }"""
SIGNATURE = """f (float[1, 2, length, 8] x, float[1, total] mask, float[1, 2, past, 8] past_keys,
   float[1, 2, past, 8] past_values) => (float[] y, float[] keys, float[] values)"""
DECODERS = {
    "written out": """{
      copy = Concat<axis = -2>(past_keys)
      keys = Concat<axis = -2>(copy, x)
      negated = Neg(x)
      joined = Concat<axis = 2>(past_values, negated)
      values = Identity(joined)
      turned = Transpose<perm = [0, 1, 3, 2]>(keys)
      scores = MatMul(x, turned)
      masked = Add(scores, mask)
      weights = Softmax(masked)
      y = MatMul(weights, joined) }""",
    "Attention": """<int64[2] axes = {1, 2}, int64[1] one = {1}> {
      negated = Neg(x)
      rows = Shape<start = 2, end = 3>(x)
      shape = Concat<axis = 0>(rows, one)
      bias = Expand(mask, shape)
      y, keys, values = Attention<is_causal = 1>(x, x, negated, bias, past_keys, past_values) }""",
    "GroupQueryAttention": """<int64[3] flat = {1, -1, 16}, int32[1] one = {1}> {
      turned = Transpose<perm = [0, 2, 1, 3]>(x)
      q = Reshape(turned, flat)
      negated = Neg(q)
      wide = Shape<start = 1>(mask)
      count = Cast<to = 6>(wide)
      last = Sub(count, one)
      y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 2>(
        q, q, negated, past_keys, past_values, last, count) }""",
}
STATED = {"total": "past + length"}


def decoder(kind="written out"):
    return parsed(SIGNATURE + DECODERS[kind], 23)


def tokens(past, length):
    return {"x": floats(1, 2, length, 8, seed=past), "mask": floats(1, past + length)}


def test_a_model_tells_its_inputs_and_outputs():
    model = load(parsed(TWO_OUTPUTS))
    assert model.inputs == [("x", "f32", ("batch", 3)), ("k", "i64", None)]
    assert model.outputs == [("y", "f32", ("batch", 3)), ("z", "f32", None)]


def test_nothing_is_computed_for_an_output_that_is_not_chosen():
    # The index is out of range, which only the other output would notice.
    inputs = {"x": floats(2, 3), "k": np.int64([7])}
    assert_same(run(load(parsed(TWO_OUTPUTS), outputs=["y"]), inputs), [-inputs["x"]])
    assert load(parsed(TWO_OUTPUTS), outputs=["z", "y"]).output_names == ["z", "y"]
    with pytest.raises(fusewright.UserError, match="no output 'w'; its outputs are y, z"):
        load(parsed(TWO_OUTPUTS), outputs=["w"])


def test_a_model_from_memory_has_no_folder_for_external_data():
    model = parsed("f () => (float[] y) { y = Neg(w) }", w=floats(3))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "w.bin")
    with pytest.raises(fusewright.UserError, match="load the model from its own file"):
        load(model)


def test_a_prepared_call_compiles_nothing():
    model = load(decoder(), sizes=STATED)
    inputs = tokens(9, 1) | dict.fromkeys(["past_keys", "past_values"], floats(1, 2, 9, 8))
    shapes = {name: x.shape for name, x in inputs.items()}
    # The stride of an axis with one element makes no other plan.
    inputs["x"] = inputs["x"][0][None]
    model.prepare(shapes, device="cuda:0" if DEVICE == "cuda" else "cpu", wait=True)
    before = kernel_lookups()
    got = model.run(inputs).values() if DEVICE == "cpu" else run(model, inputs)
    assert_same(list(got), run_onnx_runtime(decoder(), inputs))
    assert kernel_lookups() == before


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"totl": "past"}, "no input has that size .*: length, past, total"),
        ({"total": "past + lenght"}, "lenght"),
        ({"total": "past +"}, "cannot state that total is past \\+"),
        ({"total": "past + length", "past": 3}, "'past', which is itself stated"),
    ],
)
def test_a_wrong_statement_of_a_size_is_refused(sizes, message):
    with pytest.raises(fusewright.UserError, match=message):
        load(decoder(), sizes=sizes)


def test_a_call_must_keep_to_a_stated_size():
    inputs = tokens(4, 1) | dict.fromkeys(["past_keys", "past_values"], floats(1, 2, 9, 8))
    with pytest.raises(fusewright.UserError, match=r"'mask' has 5 .* length \+ past, which is 10"):
        run(load(decoder(), sizes=STATED), inputs)


def decode_in_place(step, oracle, steps, capacity):
    """Checks each step of a decoder against ONNX Runtime, whose cache grows by copying."""
    buffers = [torch.zeros(1, 2, capacity, 8, device=DEVICE) for _ in range(2)]
    caches, past = [floats(1, 2, 0, 8)] * 2, 0
    for length in steps:
        inputs = tokens(past, length)
        named = dict(zip(["past_keys", "past_values"], caches, strict=True))
        want, *caches = run_onnx_runtime(oracle, inputs | named)
        y, *returned = step(*(torch.from_numpy(x).to(DEVICE) for x in inputs.values()), *buffers)
        past += length
        assert [x.data_ptr() for x in returned] == [x.data_ptr() for x in buffers]
        filled = [buffer[:, :, :past].cpu().numpy() for buffer in buffers]
        assert_same([y.cpu().numpy(), *filled], [want, *caches])
        yield past


@pytest.mark.parametrize("kind", DECODERS)
def test_a_cache_is_updated_in_place_until_it_is_full(kind):
    # GroupQueryAttention takes a whole buffer, and so has no size for the past.
    sizes = {} if kind == "GroupQueryAttention" else STATED
    model = load(decoder(kind), sizes=sizes, in_place_cache=True)

    def step(*arrays):
        return model.run(dict(zip(model.input_names, arrays, strict=True))).values()

    lookups = {
        past: kernel_lookups() for past in decode_in_place(step, decoder(kind), [19] + [1] * 11, 30)
    }
    # Both the odd and the even lengths have their plan by then.
    assert lookups[22] == lookups[30]
    with pytest.raises(fusewright.UserError):
        list(decode_in_place(step, decoder(kind), [31], 30))


def test_one_bundle_serves_a_prompt_and_decoding_with_its_cache_in_place(tmp_path):
    onnx.save(decoder(), tmp_path / "m.onnx")
    sizes = ["total=past+length", "length=1..2", "past=0..7", "capacity=8"]
    flags = [word for size in sizes for word in ("--size", size)] + ["--in-place-cache"]
    result = cli("compile", tmp_path / "m.onnx", "--emit", "bundle", *flags, "-o", tmp_path / "b")
    assert result.returncode == 0, result.stderr
    bundle, before = fusewright.load(tmp_path / "b"), kernel_lookups()
    assert list(decode_in_place(bundle, decoder(), [2, 1, 2, 1, 1, 1], 8))[-1] == 8
    assert kernel_lookups() == before


def test_a_cache_in_place_needs_a_cache_and_its_length():
    with pytest.raises(fusewright.UserError, match="it has no cache to update in place"):
        load(parsed(TWO_OUTPUTS), in_place_cache=True)
    with pytest.raises(fusewright.UserError, match="no input's shape tells the size 'past'"):
        load(decoder(), in_place_cache=True)


def test_the_command_line_draws_indices_that_are_in_range(tmp_path):
    graph = "f (int64[50] ids) => (float[] y) { y = Gather(table, ids) }"
    onnx.save(parsed(graph, table=floats(2, 4)), tmp_path / "m.onnx")
    result = cli("run", tmp_path / "m.onnx", "--check")
    assert result.returncode == 0, result.stderr


def test_a_bundle_holds_products_of_bytes(tmp_path):
    graph = "f (uint8[n, 20] a) => (int32[] y) { y = MatMulInteger(a, b, a_zero, b_zero) }"
    weights = {"b": integers(np.uint8, 20, 8), "a_zero": np.uint8(7), "b_zero": np.uint8(100)}
    onnx.save(parsed(graph, **weights), tmp_path / "m.onnx")
    flags = ["--size", "n=1..4", "--arch", "sm_90,x86-64", "-o", tmp_path / "b"]
    assert cli("compile", tmp_path / "m.onnx", "--emit", "bundle", *flags).returncode == 0
    for rows in (3, 9):
        a = integers(np.uint8, rows, 20)
        got = fusewright.load(tmp_path / "b")(torch.from_numpy(a).to(DEVICE)).cpu()
        np.testing.assert_array_equal(got, (np.int32(a) - 7) @ (np.int32(weights["b"]) - 100))


def test_c_loads_a_model_from_memory_and_runs_it():
    from fusewright import _onnx

    library, pointer, size = ctypes.CDLL(_onnx.__file__), ctypes.c_void_p, ctypes.c_size_t
    library.fusewrightLastError.restype = ctypes.c_char_p
    contents = parsed("f (float[n] x) => (float[n] y, float[n] z) { y = Neg(x)  z = Abs(x) }")
    contents = contents.SerializeToString()
    chosen = (ctypes.c_char_p * 1)(b"z")
    options = (size * 3)(3 * ctypes.sizeof(size), ctypes.addressof(chosen), 1)
    model, output = pointer(), ctypes.POINTER(ctypes.POINTER(ctypes.c_float))()

    def status_of_loading(length):
        return library.fusewrightLoadModelFromBytes(
            contents, size(length), options, ctypes.byref(model)
        )

    assert status_of_loading(9) == 1
    assert b"it is no ONNX model" in library.fusewrightLastError()
    assert status_of_loading(len(contents)) == 0
    capsule = np.float32([-1, 2]).__dlpack__()
    unwrap = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, ctypes.c_char_p)
    x = pointer(unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor"))
    assert library.fusewrightRun(model, x, size(1), ctypes.byref(output), size(1), None) == 0
    library.fusewrightFree(model)
    # A DLManagedTensor begins with the address of its elements.
    assert output[0][:2] == [1, 2]
