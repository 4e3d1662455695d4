"""Whole models: their sizes, files and errors, from Python and from the command line."""

import multiprocessing
import re

import fusewright
import numpy as np
import pytest
import torch
from conftest import ROOT, cli
from onnx.reference import ReferenceEvaluator
from onnx_models import kernel_lookups, parsed

import onnx

# As exporters write it: the shapes of the heads, the positions and the mask are computed.
ATTENTION = """
f(float[batch, length, 8] x) => (float[batch, length, 8] y)
<int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[1] two = {2},
 int64[2] heads = {2, -1}, int64[1] minus = {-1}, float low = {-1e9}> {
  shape = Shape(x)
  outer = Slice(shape, first, two)
  split = Concat<axis = 0>(outer, heads)
  pieces = Reshape(x, split)
  q = Transpose<perm = [0, 2, 1, 3]>(pieces)
  k = Transpose<perm = [0, 2, 3, 1]>(pieces)
  scores = MatMul(q, k)
  count = Gather(shape, one)
  places = Range(zero, count, one)
  rows = Unsqueeze(places, minus)
  seen = LessOrEqual(places, rows)
  list = Unsqueeze(count, first)
  wanted = Concat<axis = 0>(minus, list)
  open = Equal(wanted, minus)
  square = Where(open, one, wanted)
  mask = Expand(seen, square)
  masked = Where(mask, scores, low)
  p = Softmax(masked)
  mixed = MatMul(p, q)
  back = Transpose<perm = [0, 2, 1, 3]>(mixed)
  y = Reshape(back, shape)
}"""
SCALED = "f(float[n, 3] x) => (float[n, 3] y) <float[3] w = {1, 2, 3}> { y = Mul(x, w) }"


@pytest.fixture
def saved(tmp_path):
    def save(model, **options):
        onnx.save(
            parsed(model) if isinstance(model, str) else model, tmp_path / "m.onnx", **options
        )
        return tmp_path / "m.onnx"

    return save


def with_weights(graph, dtype=np.float32, **shapes):
    """Small whole numbers, whose sums are exact in any order."""
    model, random = parsed(graph), np.random.default_rng(0)
    for name, shape in shapes.items():
        weight = random.integers(-1, 2, shape).astype(dtype)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return model


def test_linear_layers_on_one_input_become_one_product(saved):
    # One has no bias, one's bias comes first, one's product is used twice, and the fourth is left.
    model = with_weights(
        """f(float[n, 2, 5] x) => (float[n, 2, 8] q, float[n, 2, 8] k, float[n, 2, 16] p,
                                   float[n, 2, 16] v, float[n, 2, 8] last) {
          a = MatMul(x, wq)
          k = MatMul(x, wk)
          q = Add(bq, a)
          p = MatMul(x, wv)
          v = Add(p, bv)
          last = MatMul(x, wq) }""",
        wq=(5, 8),
        wk=(5, 8),
        wv=(5, 16),
        bq=(8,),
        bv=(16,),
    )
    path, inputs = saved(model), {"x": np.arange(30, dtype=np.float32).reshape(3, 2, 5)}
    got = fusewright.Model(path).run(inputs).values()
    for ours, theirs in zip(got, ReferenceEvaluator(model).run(None, inputs), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert cli("explain", path, "--size", "n=3", "--arch", "sm_90").stdout.count("cuBLASLt") == 2


@pytest.mark.parametrize(
    ("op", "shape"), [("MatMul({}, w)", (512, 515)), ("Gemm<transB = 1>({}, w, b)", (515, 512))]
)
def test_a_wide_16_bit_weight_is_padded_to_whole_vectors_once(saved, tmp_path, op, shape):
    graph = f"""f(float16[2, 512] x, float16[2, 512] z) => (float16[2, 515] y, float16[2, 515] u) {{
      y = {op.format("x")}
      u = {op.format("z")} }}"""
    model = with_weights(graph, np.float16, w=shape, b=(515,))
    path, inputs = saved(model), dict.fromkeys("xz", np.ones((2, 512), np.float16))
    want = ReferenceEvaluator(model).run(None, inputs)[0]
    np.testing.assert_array_equal(fusewright.Model(path).run(inputs)["y"], want)
    assert "f16[512, 520]" in cli("explain", path, "--arch", "sm_90").stdout
    cli("compile", path, "--emit", "bundle", "-o", tmp_path / "m.bundle")
    assert (tmp_path / "m.bundle").stat().st_size < 1.5 * 512 * 520 * 2


def test_joined_layers_keep_sharing_their_weights_and_leave_out_a_dead_one(saved):
    model = with_weights(
        """f(float[2, 5] x, float[2, 5] z) => (float[2, 8] p, float[2, 8] q,
                                              float[2, 8] r, float[2, 8] s) {
          p = MatMul(x, a)
          unused = MatMul(x, c)
          q = MatMul(x, b)
          r = MatMul(z, a)
          s = MatMul(z, b) }""",
        a=(5, 8),
        b=(5, 8),
        c=(5, 8),
    )
    assert cli("explain", saved(model), "--arch", "sm_90").stdout.count("load 'a+b'") == 2


def test_computed_shapes_follow_the_sizes_with_no_new_plan(saved):
    model, reference = fusewright.Model(saved(ATTENTION)), ReferenceEvaluator(parsed(ATTENTION))
    counts = []
    for batch, length in [(1, 9), (3, 13), (2, 15)]:
        inputs = {"x": np.random.default_rng(0).random((batch, length, 8), np.float32)}
        np.testing.assert_allclose(
            model.run(inputs)["y"], reference.run(None, inputs)[0], rtol=1e-5
        )
        counts.append(kernel_lookups())
    assert counts[0] == counts[-1]


def test_an_input_that_is_a_shape_is_read_at_each_call(saved):
    model = fusewright.Model(
        saved("f(float[6] x, int64[2] s) => (float[a, b] y) { y = Reshape(x, s) }")
    )
    x, shape = np.arange(6, dtype=np.float32), np.zeros(2, np.int64)
    for rows in [2, 3, 2]:
        shape[:] = rows, -1
        np.testing.assert_array_equal(model.run({"x": x, "s": shape})["y"], x.reshape(rows, -1))


def test_an_op_that_needs_the_sizes_gets_those_of_each_call(saved):
    model = fusewright.Model(saved("f(float[a, b] x) => (float[] y) { y = Squeeze(x) }"))
    for shape in [(1, 3), (2, 3), (1, 1)]:
        x = np.ones(shape, np.float32)
        assert model.run({"x": x})["y"].shape == x.squeeze().shape


def test_named_dimensions_broadcast_when_one_is_1(saved):
    path = saved("f(float[a] x, float[b] z) => (float[] y) { [sum] y = Add(x, z) }")
    model = fusewright.Model(path)

    def run(a, b):
        return model.run({"x": np.ones(a, np.float32), "z": np.ones(b, np.float32)})["y"].tolist()

    assert run(3, 3) == run(1, 3) == run(3, 1) == run(3, 3) == [2, 2, 2]
    with pytest.raises(fusewright.UserError, match="'sum'"):
        run(2, 3)


def test_a_backward_slice_starts_at_the_first_element_at_the_latest(saved):
    path = saved("""f(float[n] x) => (float[] y)
    <int64[1] start = {-3}, int64[1] end = {-99}, int64[1] axis = {0}, int64[1] step = {-1}> {
      y = Slice(x, start, end, axis, step) }""")
    model = fusewright.Model(path)
    for length, want in [(0, []), (1, [0]), (2, [0]), (3, [0]), (5, [2, 1, 0])]:
        assert model.run({"x": np.arange(length, dtype=np.float32)})["y"].tolist() == want


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Add(x, k)", "differ in their type"),
        ('MaxPool<kernel_shape = [2], auto_pad = "SAME">(x)', "auto_pad must be"),
    ],
)
def test_what_the_standard_forbids_is_refused(saved, node, message):
    path = saved(f"f(float[1, 1, 4] x, int64[4] k) => (float[] y) {{ y = {node} }}")
    with pytest.raises(fusewright.UserError, match=message):
        fusewright.Model(path)


def has_attention_and_no_matmul(report):
    # The lines that start with "not" name the schedulers that refused a segment.
    chosen = re.sub(r"(?m)^ *not \w+:.*$", "", report)
    return ": attention" in chosen and "matmul" not in chosen


def test_attention_is_one_kernel_as_an_op_and_written_out(saved):
    op = """f(float[batch, length, 8] x) => (float[batch, length, 8] y) {
      y = Attention<q_num_heads = 2, kv_num_heads = 2, is_causal = 1, softcap = 9.0>(x, x, x) }"""
    sizes = ["--size", "batch=2", "--size", "length=70", "--device", "cpu"]
    for model in [parsed(op, 23), parsed(ATTENTION)]:
        text = cli("explain", saved(model), *sizes).stdout
        assert has_attention_and_no_matmul(text), text


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    "node",
    [
        "y = Attention(q, k, v)",
        "y = Attention<is_causal = 1, softcap = 30.0, scale = 0.1>(q, k, v, visible)",
        "y, keys, values = Attention<is_causal = 1>(q, k, v, , k, v)",
        "y = Attention(q, k, v, bias, , , lengths)",
    ],
)
def test_the_attention_op_in_16_bits_is_fused_on_a_gpu(saved, dtype, node):
    text = f"""f({dtype}[2, 8, n, 64] q, {dtype}[2, 2, n, 64] k, {dtype}[2, 2, n, 64] v,
                 bool[n, n] visible, {dtype}[n, n] bias, int64[2] lengths) => ({dtype}[] y) {{
      {node} }}"""
    report = cli("explain", saved(parsed(text, 24)), "--size", "n=256", "--arch", "sm_90").stdout
    assert has_attention_and_no_matmul(report), report


def test_one_message_lists_all_that_is_missing(saved):
    path = saved("""f(float[3] x, complex64[1] k) => (float[3] y) {
      [first] a = StringSplit(x)  b = Det(x)  [third] c = StringSplit(x)
      y = com.example.Own(x) }""")
    with pytest.raises(fusewright.UserError) as error:
        fusewright.Model(path)
    assert str(error.value).splitlines()[1:] == [
        "  the op Det, in node 1",
        "  the op StringSplit, in node 'first', node 'third'",
        "  the op com.example.Own, in node 3",
        "  the type complex64, in input 'k'",
    ]


def test_the_manual_lists_exactly_the_ops_that_are_missing(saved):
    model = parsed(SCALED)
    names = {s.name for s in onnx.defs.get_all_schemas() if not s.domain and not s.deprecated}
    model.graph.node.extend(onnx.helper.make_node(name, [], []) for name in names)
    with pytest.raises(fusewright.UserError) as error:
        fusewright.Model(saved(model))
    listed = (ROOT / "docs/onnx.md").read_text().split("Not yet supported:")[1].split(".")[0]
    assert re.findall(r"\w+", listed) == re.findall(r"the op (\w+)", str(error.value))


@pytest.mark.parametrize("opset", [6, 30])
def test_an_opset_that_is_not_known_is_refused(saved, opset):
    with pytest.raises(fusewright.UserError, match=f"opset {opset}, outside"):
        fusewright.Model(saved(parsed(SCALED, opset)))


def test_a_bad_index_in_a_tensor_is_reported_once_and_the_model_works_again(saved, device):
    graph = "g (float[3, 2] x, int64[2] i) => (float[2, 2] y) { y = Gather(x, i) }"
    model, x = fusewright.Model(saved(graph)), torch.randn(3, 2, device=device)
    good, bad = torch.tensor([0, 2], device=device), torch.tensor([0, 3], device=device)
    with pytest.raises(fusewright.UserError, match="out of range"):
        # A GPU reports it in the first call after the kernel has finished.
        model.run({"x": x, "i": bad})["y"].cpu()
        model.run({"x": x, "i": good})
    assert torch.equal(model.run({"x": x, "i": good})["y"], x[good])


def test_wrong_inputs_are_named(saved):
    model = fusewright.Model(saved(SCALED))
    for inputs, message in [
        ({}, r"lacks the inputs \['x'\]$"),
        (dict.fromkeys("abcdefgx"), r"^the model has no inputs \['a', .*'e'\] and 2 more$"),
        ({"x": [1.0]}, "input 'x': expected"),
        ({"x": np.ones((2, 3))}, "'x' must be a tensor of f32"),
        ({"x": np.ones((2, 4), np.float32)}, r"the shape \[n, 3\], but has \[2, 4\]"),
    ]:
        with pytest.raises(fusewright.UserError, match=message):
            model.run(inputs)


def test_external_data_comes_only_from_the_models_folder(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    weights = np.float32([9, 4, 5, 6]).tobytes()
    for path in [folder / "w", tmp_path / "w"]:
        path.write_bytes(weights)
    (folder / "link").symlink_to(tmp_path / "w")

    def load(**keys):
        model = parsed(SCALED)
        stored = model.graph.initializer[0]
        stored.data_location = stored.EXTERNAL
        for key, value in keys.items():
            stored.external_data.add(key=key, value=value)
        (folder / "m.onnx").write_bytes(model.SerializeToString())
        return fusewright.Model(folder / "m.onnx")

    y = load(location="w", offset="4").run({"x": np.ones((1, 3), np.float32)})["y"]
    assert y.tolist() == [[4, 5, 6]]
    for location in ["../w", str(tmp_path / "w"), "link"]:
        with pytest.raises(fusewright.UserError, match="outside the model's folder"):
            load(location=location)
    with pytest.raises(fusewright.UserError, match="'w': it has 8 bytes of data"):
        load(location="w", offset="8")
    with pytest.raises(fusewright.UserError, match="'gone' is missing"):
        load(location="gone")


def test_a_damaged_file_is_refused_or_is_another_model(tmp_path):
    whole, path = parsed(ATTENTION).SerializeToString(), tmp_path / "m.onnx"
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(fusewright.UserError):
            fusewright.Model(path)
        path.write_bytes(
            whole[:length] + bytes([whole[length] ^ 1 << length % 8]) + whole[length + 1 :]
        )
        try:
            fusewright.Model(path)
        except fusewright.UserError as error:
            assert str(error).startswith(f"{path}: ")


def test_the_command_line_runs_explains_and_times_a_model(saved, tmp_path):
    path = saved(SCALED)
    np.save(tmp_path / "x.npy", np.float32([[1, 1, 2]]))
    result = cli("run", path, "--input", f"x={tmp_path}/x.npy", "--output", tmp_path, "--check")
    assert result.returncode == 0, result.stderr
    assert np.load(tmp_path / "y.npy").tolist() == [[1, 2, 6]]
    assert "1 kernel" in cli("explain", path, "--size", "n=4").stdout
    assert "of copy" in cli("bench", path, "--size", "n=100000").stdout


def test_an_outputs_name_cannot_lead_out_of_the_folder(saved, tmp_path):
    model = parsed(SCALED)
    model.graph.output[0].name = model.graph.node[0].output[0] = "../y"
    result = cli("run", saved(model), "--size", "n=1", "--output", tmp_path / "out")
    assert result.returncode == 2 and "cannot be a file's name" in result.stderr
    assert not result.stdout, "it must be refused before the model runs"


def network():
    """A convolution and a linear layer, with names that .fuse text cannot hold."""
    model = parsed("""f(float[n, 3, 8, 8] x) => (float[n, 5] y) {
      c = Conv<pads = [1, 0, 1, 1], strides = [2, 1]>(x, filters, bias)
      r = Relu(c)
      rows = Flatten(r)
      y = Gemm<transB = 1>(rows, matrix)
    }""")
    shapes = {"filters": (4, 3, 3, 3), "bias": (4,), "matrix": (5, 112)}
    for name, shape in shapes.items():
        numbers = np.random.default_rng(0).integers(-3, 4, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(numbers, name))
    model.graph.input[0].name = model.graph.node[0].input[0] = "input.1"
    return model


def images(count):
    return np.random.default_rng(count).integers(-3, 4, (count, 3, 8, 8)).astype(np.float32)


def test_a_bundle_holds_a_models_weights_and_needs_no_compiler(saved, tmp_path):
    path, bundle = saved(network()), tmp_path / "m.bundle"
    flags = ["--size", "n=1..6", "--arch", "sm_90,x86-64", "-o", bundle]
    assert cli("compile", path, "--emit", "bundle", *flags).returncode == 0
    path.unlink()
    loaded, before = fusewright.load(bundle), kernel_lookups()
    for count in (1, 6):
        [want] = ReferenceEvaluator(network()).run(None, {"input.1": images(count)})
        np.testing.assert_array_equal(loaded(images(count)), want)
    assert kernel_lookups() == before

    # Outside its range it compiles, with the same weights.
    np.save(tmp_path / "x.npy", images(9))
    assert cli("run", bundle, "--input", f"input.1={tmp_path}/x.npy", "--output", tmp_path).stdout
    [want] = ReferenceEvaluator(network()).run(None, {"input.1": images(9)})
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), want)


def test_explain_names_the_libraries_and_the_arena(saved):
    def explained(*flags):
        return cli("explain", saved(network()), "--size", "n=4", *flags).stdout

    assert re.search(
        "an arena of.*oneDNN convolution.*oneDNN matmul", explained("--device", "cpu"), re.S
    )
    assert re.search("cuDNN convolution.*cuBLASLt matmul", explained("--arch", "sm_90"), re.S)
    assert "'y' is generated as a reduction" in explained("--batch-invariant")


def test_products_go_on_in_the_child_of_a_fork_and_with_other_threads(saved):
    model, inputs = fusewright.Model(saved(network())), {"input.1": images(4096)}
    want = model.run(inputs)["y"]
    threads = torch.get_num_threads()
    for count in (1, 3, threads):
        torch.set_num_threads(count)
        np.testing.assert_array_equal(model.run(inputs)["y"], want)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(model.run(inputs)["y"], want), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_an_error_has_the_models_names_and_no_advice_on_the_builder(saved):
    path = saved("""f(float[2, 2] rows, double[2, 2] weights) => (float[] y) {
      [layer] y = MatMul(rows, weights) }""")
    with pytest.raises(
        fusewright.UserError, match=r"'layer' \(MatMul\).*'rows'.*'weights' is f64$"
    ):
        fusewright.Model(path)
