"""Single ops and small graphs at the edges that the onnx package's node tests leave out."""

import fusewright
import numpy as np
import onnx.parser
import pytest
import torch
from conftest import DEVICE
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import onnx


@pytest.fixture
def load(tmp_path):
    def load_graph(graph, opset=21, **weights):
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> f{graph}')
        for name, weight in weights.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(weight), name))
        onnx.save(model, tmp_path / "m.onnx")
        return fusewright.Model(tmp_path / "m.onnx")

    return load_graph


def run(model, *arrays):
    inputs = (torch.from_numpy(np.array(x)).to(DEVICE) for x in arrays)
    outputs = model.run(dict(zip(model.input_names, inputs, strict=True)))
    return [y.cpu().numpy() for y in outputs.values()]


def type_of(x):
    return onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(x.dtype)).lower()


@pytest.mark.parametrize(
    ("base", "exponent", "want"),
    [
        (np.int32([3, 4097]), np.float32(2), [9, 4097**2]),
        (np.int64([3, 10, 2, 2]), np.float32([33, 15, -1, 0.5]), [3**33, 10**15, 0, 1]),
        (np.int64([49, 10**12]), np.float16(0.5), [7, 10**6]),
        (np.int32([1, -1, 0]), np.int64(2**32), [1, 1, 0]),
        (np.float16([-1, 2]), np.float32([2049, 3]), [-1, 8]),
        (np.float16([-1, 1]), np.int32([2049, 70000]), [-1, 1]),
        (np.float32([-1, 1]), np.int64(2**24 + 1), [-1, 1]),
        (np.float32([-inf, inf]), np.float32(0.5), [inf, inf]),
    ],
)
def test_pow_rounds_its_exponent_to_no_other_type(load, base, exponent, want):
    x, e = f"{type_of(base)}[n] x", f"{type_of(exponent)}{'[n]' * exponent.ndim} e"
    constant = load(f"({x}) => (float[] y) {{ y = Pow(x, e) }}", e=exponent)
    variable = load(f"({x}, {e}) => (float[] y) {{ y = Pow(x, e) }}")
    for [y] in (run(constant, base), run(variable, base, exponent)):
        assert (y.dtype, y.tolist()) == (base.dtype, want)


@pytest.mark.parametrize(
    ("nodes", "element", "want"),
    [
        ("y = Mean(x, x, x)", 40000, 40000),
        ("m = Neg(x)  y = Sum(x, x, m)", 40000, 40000),
        ("y = Sum(x, one, one)", 2048, 2050),
        # The products are 2 * 256**2, which f16 cannot hold, and 2 * 192**2.
        ("y = Gemm<alpha = 0.25>(x, x)", 256, 32768),
        ("y = Gemm<beta = 2.0>(x, x, least)", 256, 64),
        ("y = Gemm(x, x, least)", 192, 8224),
        ("y = Gemm(x, x, least_row)", 192, 8224),
        ("y = Gemm(x, x, least_column)", 192, 8224),
    ],
)
def test_an_op_on_halves_rounds_once(load, nodes, element, want):
    least = np.finfo(np.float16).min
    model = load(
        f"(float16[2, 2] x) => (float16[] y) {{ {nodes} }}",
        one=np.float16(1),
        least=least,
        least_row=np.full((1, 2), least),
        least_column=np.full((2, 1), least),
    )
    assert_array_equal(run(model, np.full((2, 2), element, np.float16))[0], np.full((2, 2), want))


def test_a_padded_gemm_adds_its_bias_before_it_rounds(load):
    w, b = np.full((512, 515), 16, np.float16), np.full(515, -65504, np.float16)
    model = load("(float16[1, 512] x) => (float16[] y) { y = Gemm(x, w, b) }", w=w, b=b)
    assert_array_equal(run(model, np.full((1, 512), 8, np.float16))[0], np.full((1, 515), 32))


def test_integers_keep_their_digits_beside_a_float_attribute(load):
    model = load("""(int32[1, 1] x, int8[1] k) => (int32[] y, int8[] z) {
      y = Gemm<alpha = 3.0>(x, x)  z = Shrink<bias = 1.0>(k) }""")
    y, z = run(model, np.int32([[4097]]), np.int8([-128]))
    assert (y.item(), z.item()) == (3 * 4097**2, -127)


def test_the_sign_of_nan_is_nan(load):
    model = load("(float[4] x) => (float[4] y) { y = Sign(x) }")
    assert_array_equal(run(model, np.float32([nan, -2, 0, inf]))[0], [nan, -1, 0, 1])


def test_an_average_leaves_out_what_a_window_has_beyond_the_padding(load):
    model = load("""(float[1, 1, 4, 4] x) => (float[] y) {
      y = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1,
                      count_include_pad = 1>(x) }""")
    # Along one axis, the three windows have 2 elements of 3, 3 of 3, and 1 of 2.
    shares = np.array([2 / 3, 1, 1 / 2])
    [y] = run(model, np.ones((1, 1, 4, 4), np.float32))
    assert_allclose(y[0, 0], np.outer(shares, shares), rtol=1e-6)


def test_the_index_of_a_maximum_is_never_in_the_padding(load):
    model = load("""(float[1, 1, 4] x) => (float[] y, int64[] i) {
      y, i = MaxPool<kernel_shape = [2], pads = [1, 1]>(x) }""")
    assert run(model, np.float32([[[-inf, -inf, 5, -inf]]]))[1].tolist() == [[[0, 0, 2, 2, 3]]]


def test_same_padding_and_indices_follow_named_sizes(load):
    model = load("""(float[n, 2, w] x) => (float[] y, int64[] i) {
      y, i = MaxPool<kernel_shape = [3], strides = [2], auto_pad = "SAME_LOWER">(x) }""")
    for width, last_of_each_window in [(5, [1, 3, 4]), (6, [1, 3, 5])]:
        # Each element is its own position.
        x = np.arange(4 * width, dtype=np.float32).reshape(2, 2, width)
        for result in run(model, x):
            assert_array_equal(result, x[..., last_of_each_window])


def test_resize_scales_named_sizes(load):
    graph = (
        """(float[1, 1, h, w] x) => (float[] y) { y = Resize<mode = "linear">(x, roi, scales) }"""
    )
    model = load(graph, 11, roi=np.float32([]), scales=np.float32([1, 1, 1.5, 0.75]))
    for size in [(5, 7), (8, 13)]:
        x = torch.randn(1, 1, *size)
        want = torch.nn.functional.interpolate(x, scale_factor=(1.5, 0.75), mode="bilinear")
        assert_allclose(run(model, x.numpy())[0], want, atol=1e-5)


def test_resize_takes_the_shape_of_another_input(load):
    graph = """(int64[n] x, float[m] like) => (int64[] y) {
      sizes = Shape(like)
      y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn",
                 nearest_mode = "floor">(x, none, none, sizes) }"""
    model = load(graph, 11, none=np.float32([]))
    for n, m in [(6, 3), (4, 7)]:
        [y] = run(model, np.arange(n), np.zeros(m, np.float32))
        assert_array_equal(y, (2 * np.arange(m) + 1) * n // (2 * m))


def test_a_resize_of_integers_rounds_and_saturates(load):
    graph = """(uint8[4] x) => (uint8[] y) { y = Resize<mode = "cubic">(x, , scales) }"""
    [y] = run(load(graph, scales=np.float32([2])), np.uint8([0, 0, 255, 255]))
    assert y.tolist() == [0, 0, 0, 58, 197, 255, 255, 255]


@pytest.mark.parametrize("width", ["w", None])
@pytest.mark.parametrize(("opset", "keys", "want"), [(23, 1, 3), (23, 2, 1.5), (24, 1, 0)])
def test_a_short_attention_mask_is_padded_unless_it_broadcasts(load, opset, keys, want, width):
    inputs = f"float[1, 1, 3, 1] k, float[1, 1, 3, 1] v, float[3, {width or keys}] m"
    model = load(f"({inputs}) => (float[] y) {{ y = Attention(k, k, v, m) }}", opset)
    v = np.float32([0, 3, 6]).reshape(1, 1, 3, 1)
    assert_allclose(run(model, 0 * v, v, np.zeros((3, keys), np.float32))[0], want, rtol=1e-6)


def test_nodes_may_come_in_any_order_and_an_output_twice(load):
    model = load("""(float[2] x) => (float[2] y, float[2] h, float[2] y) {
      y = Add(g, h)  g = Neg(x)  h = Relu(g) }""")
    assert model.output_names == ["y", "h"]
    assert [y.tolist() for y in run(model, np.float32([1, -2]))] == [[-1, 4], [0, 2]]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Neg(a)  [p] a = Add(x, b)  [q] b = Neg(a)", "a cycle: node 'p' .* its own output"),
        ("[p] y = Add(x, y)", "a cycle: node 'p'"),
        ("[p] y = Neg(x)  [q] y = Abs(x)", "both node 'p' .* and node 'q' .* give 'y'"),
        ("[p] x = Neg(x)  y = Abs(x)", "node 'p' .* gives 'x', which is already an input"),
        ("[p] y = Neg(z)", "node 'p' .* no input, initializer or node gives 'z'"),
    ],
)
def test_nodes_that_have_no_order_are_refused(load, nodes, message):
    with pytest.raises(fusewright.UserError, match=message):
        load(f"(float[2] x) => (float[2] y) {{ {nodes} }}")


@pytest.mark.parametrize(
    ("nodes", "want"),
    [
        ("y = LogSoftmax<axis = 0>(x)", np.zeros((0, 2))),
        ("y = Hardmax<axis = 0>(x)", np.zeros((0, 2))),
        ("y = MatMul(x, w)", np.zeros((0, 2))),
        ("y = Gemm<transA = 1>(x, x, w)", np.eye(2)),
        ("y = ReduceMax<axes = [0], keepdims = 0>(x)", np.full(2, -inf)),
        ("q, y, z = DynamicQuantizeLinear(x)", np.ones(())),
    ],
)
def test_an_input_may_be_empty_in_some_calls(load, nodes, want):
    model = load(f"(float[n, 2] x) => (float[] y) {{ {nodes} }}", 17, w=np.eye(2, dtype=np.float32))
    run(model, np.ones((3, 2), np.float32))
    # On a GPU, the second call records a graph and the third replays it.
    for _ in range(3):
        [y] = run(model, np.ones((0, 2), np.float32))
        assert (y.shape, y.tolist()) == (want.shape, want.tolist())


def test_a_size_of_0_in_a_shape_copies_an_extent(load):
    model = load("""(float[a, b] x, float[c, d] like) => (float[] y) {
      s = Shape(like)  y = Reshape(x, s) }""")
    for shape, like, want in [
        ((2, 3), (3, 2), (3, 2)),
        ((3, 0), (0, 5), None),
        ((3, 0), (0, 0), (3, 0)),
    ]:
        arrays = np.ones(shape, np.float32), np.ones(like, np.float32)
        if want is None:
            with pytest.raises(fusewright.UserError, match="number of elements"):
                run(model, *arrays)
        else:
            assert run(model, *arrays)[0].shape == want


def test_cast_like_needs_no_elements_of_its_second_input(load):
    model = load("""(int64[n] ids) => (float[] y) {
      n = Shape(ids)  s = CastLike(n, ids)  y = ConstantOfShape(s) }""")
    assert run(model, np.arange(2000))[0].shape == (2000,)
