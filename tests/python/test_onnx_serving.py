"""What a server needs: a signature, a choice of outputs, `prepare` and a cache in place."""

import ctypes
import json
import re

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


def test_outputs_are_written_into_the_callers_arrays():
    graph = "f (float[n, 8] x) => (float[] y, float[] z) { y = MatMul(x, w)  z = Neg(x) }"
    w, x = floats(8, 8), floats(5, 8, seed=1)
    model = load(parsed(graph, w=w))

    def on_device(array):
        return torch.from_numpy(array.copy()).to(DEVICE)

    given = on_device(x)
    dense = on_device(floats(5, 8))
    turned = on_device(floats(8, 5)).T
    misaligned = on_device(floats(41))[1:].view(5, 8)
    # The input comes last, since the call overwrites it.
    for y in (dense, turned, misaligned, given):
        got = model.run({"x": given}, out={"y": y})
        assert got["y"] is y
        assert_same([y.cpu().numpy(), got["z"].cpu().numpy()], [x @ w, -x])


def test_a_dense_output_needs_no_copy():
    model = load(parsed("f (float[n] x) => (float[] y) { y = Neg(x) }"))
    x = torch.ones(64, device=DEVICE)
    for y, launches in [(torch.zeros_like(x), 1), (torch.zeros(128, device=DEVICE)[::2], 2)]:
        with fusewright.time_kernels() as times:
            model.run({"x": x}, out={"y": y})
        assert len(times) == launches and y.tolist() == [-1] * 64


def test_a_wrong_array_for_an_output_is_refused():
    model = load(parsed("f (float[n] x) => (float[] y, float[] z) { y = Neg(x)  z = Abs(x) }"))
    both, frozen = np.zeros(4, np.float32), np.zeros(3, np.float32)
    frozen.flags.writeable = False
    for out, message in [
        ({"y": both}, r"output 'y' must be f32\[3\], but is f32\[4\]"),
        ({"z": np.zeros(3)}, r"output 'z' must be f32\[3\], but is f64\[3\]"),
        ({"y": both[:3], "z": both[1:]}, "output 'z' overlaps that for 'y'"),
        ({"y": torch.zeros(1).expand(3)}, "overlaps itself"),
        ({"y": frozen}, r"out\['y'\]"),
        ({"y": 1.0}, "must be an array"),
        ({"w": both}, "some of the outputs"),
    ]:
        with pytest.raises(fusewright.UserError, match=message):
            model.run({"x": floats(3)}, out=out)


def layers(count):
    body = "".join(f" p{n} = MatMul(h{n}, w)  h{n + 1} = Tanh(p{n})" for n in range(count))
    return parsed(f"f (float[8, 64] h0) => (float[] h{count}) {{{body}}}", w=floats(64, 64))


def test_each_kernel_is_timed_within_the_block_only():
    model, inputs = load(layers(2)), {"h0": floats(8, 64)}
    with fusewright.time_kernels() as times:
        for _ in range(3):
            run(model, inputs)
    run(model, inputs)
    assert [kernel.result for kernel in times] == ["p0", "h1", "p1", "h2"] * 3
    assert times[0].name == "fw_matmul" and all(kernel.microseconds > 0 for kernel in times)


def test_the_command_line_times_a_models_kernels_and_folds_its_layers(tmp_path):
    onnx.save(layers(500), tmp_path / "deep.onnx")
    page = cli("explain", tmp_path / "deep.onnx", "--html").stdout
    assert "are 500 repeats of 2 segments" in page and "The slowest segments" in page
    assert page.count("<section") == 2 and page.count("of all kernels") == 4
    assert all(f'id="{target}"' in page for target in re.findall('href="#(.*?)"', page))

    onnx.save(layers(2), tmp_path / "m.onnx")
    assert re.search(r" us +[\d.]+%  fw_matmul, for 'p1'", cli("bench", tmp_path / "m.onnx").stdout)
    report = json.loads(cli("explain", tmp_path / "m.onnx", "--json", "--time-kernels").stdout)
    assert [launch["result"] for launch in report["times"]] == ["p0", "h1", "p1", "h2"]


def test_a_growing_cache_meets_few_plans_up_to_its_capacity():
    model = load(decoder(), sizes=STATED, in_place_cache=True)
    caches = dict.fromkeys(["past_keys", "past_values"], floats(1, 2, 2048, 8))
    run(model, tokens(513, 1) | caches)
    before = kernel_lookups()
    for past in (514, 777, 1024, 2047):
        run(model, tokens(past, 1) | caches)
    assert kernel_lookups() == before


def test_a_bundle_of_too_many_plans_is_refused_with_their_count_and_its_cause(tmp_path):
    onnx.save(decoder(), tmp_path / "m.onnx")
    flags = ["--size=length=1..64", "--size=past=0..511", "--size=total=1..512"]
    result = cli("compile", tmp_path / "m.onnx", "--emit", "bundle", *flags, "-o", tmp_path / "b")
    assert f"need at least {64 * 512 * 512} plans" in result.stderr
    assert re.search("'total' needs 512, one for each value, since .* must match", result.stderr)
    assert "state one size in terms of the others" in result.stderr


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


def test_the_command_line_chooses_the_sizes_that_are_not_given(tmp_path):
    onnx.save(decoder(), tmp_path / "m.onnx")
    assert "y: f32[1, 2, 128, 8]" in cli("run", tmp_path / "m.onnx").stdout
    graph = "f (int64[batch, n] mask) => (int64[] y) { y = Neg(mask) }"
    onnx.save(parsed(graph), tmp_path / "m.onnx")
    assert "y: i64[1, 3] = [-1, -1, -1]" in cli("run", tmp_path / "m.onnx", "--size", "n=3").stdout


def test_a_bad_index_is_blamed_on_the_models_own_value():
    model = load(parsed("f (int64[2] ids) => (float[] y) { y = Gather(t, ids) }", t=floats(3, 4)))
    with pytest.raises(fusewright.UserError, match="an index in 'ids.* of 't'"):
        for _ in range(2):
            run(model, {"ids": np.int64([0, 3])})


@pytest.mark.skipif(DEVICE != "cpu", reason="it is about the CPU's library")
def test_explain_lists_weights_that_each_call_converts():
    graph = """f (float[20, 32] x) => (float[] y) {
      y = com.microsoft.MatMulNBits<K = 32, N = 8, block_size = 32>(x, w, scales) }"""
    packed = parsed(graph, w=integers(np.uint8, 8, 1, 16), scales=floats(8))
    graph = """f (float[20, 32] x) => (float16[] y) { h = Cast<to = 10>(x)  y = MatMul(h, w) }"""
    half = parsed(graph, w=floats(32, 8).astype(np.float16))
    for model, is_slow in [(packed, True), (half, False)]:
        report = str(fusewright.explain(load(model), {"x": floats(20, 32)}))
        assert ("converted or copied at each call" in report) == is_slow, report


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


def test_an_error_in_a_bundle_points_at_no_text(tmp_path):
    graph = "f (int64[2] i) => (float[] y) { y = Gather(table, i) }"
    onnx.save(parsed(graph, table=floats(4, 3)), tmp_path / "m.onnx")
    flags = ["--emit", "bundle", "--arch", "x86-64", "-o", tmp_path / "b"]
    assert cli("compile", tmp_path / "m.onnx", *flags).returncode == 0
    with pytest.raises(fusewright.UserError, match=r"^an index in .* of 'table'"):
        fusewright.load(tmp_path / "b")(np.int64([1, 9]))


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


def test_a_size_may_be_stated_by_the_name_in_the_file():
    model = decoder()
    model.graph.input[1].type.tensor_type.shape.dim[1].dim_param = "past + 1"
    loaded = load(model, sizes={"past + 1": "past + length"}, in_place_cache=True)
    assert loaded.inputs[1].shape == (1, "length + past")
    with pytest.raises(fusewright.UserError, match="stated twice"):
        load(model, sizes={"past + 1": "past + length", "past___1": "length"})


def test_a_model_loads_from_any_kind_of_bytes():
    model = parsed(TWO_OUTPUTS)
    for kind in (bytearray, memoryview):
        assert fusewright.Model(kind(model.SerializeToString())).input_names == ["x", "k"]
    with pytest.raises(fusewright.UserError, match="SerializeToString.*ModelProto"):
        fusewright.Model(model)
