"""uint16, uint32 and uint64 in models, at the ends of their ranges. NumPy is the oracle."""

import fusewright
import numpy as np
import pytest
from onnx_models import Constant, load, one_op, parsed, run

import onnx

KINDS = [np.uint16, np.uint32, np.uint64]
BINARY = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.floor_divide,
    "Mod": np.mod,
    "Max": np.maximum,
    "Min": np.minimum,
    "Less": np.less,
    "GreaterOrEqual": np.greater_equal,
    "BitwiseXor": np.bitwise_xor,
}


def edges(kind):
    most = int(np.iinfo(kind).max)
    return np.array([1, 2, 3, 7, most // 3, most // 2, most // 2 + 1, most - 1, most], kind)


def assert_gives(want, op, *operands, **attributes):
    model, inputs = one_op(op, *operands, **attributes)
    kind = onnx.helper.np_dtype_to_tensor_dtype(want.dtype)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y0", kind, None))
    np.testing.assert_array_equal(run(load(model), inputs)[0], want, strict=True)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("op", BINARY)
def test_arithmetic_wraps_and_orders_without_a_sign(op, kind):
    x, y = edges(kind)[:, None], edges(kind)
    assert_gives(BINARY[op](x, y), op, x, Constant(y))


@pytest.mark.parametrize("kind", KINDS)
def test_shifts_and_reductions(kind):
    x, counts = edges(kind), np.array([0, 1, 8 * kind().itemsize - 1], kind)[:, None]
    assert_gives(x >> counts, "BitShift", x, counts, direction="RIGHT")
    assert_gives(x << counts, "BitShift", x, counts, direction="LEFT")
    assert_gives(~x, "BitwiseNot", x)
    assert_gives(x.max(keepdims=True), "ReduceMax", x)
    assert_gives(x.sum(keepdims=True, dtype=kind), "ReduceSum", x)
    assert_gives(np.int64([8]), "ArgMax", x)


@pytest.mark.parametrize("kind", KINDS)
def test_casts(kind):
    def assert_casts(x, to):
        assert_gives(x.astype(to), "Cast", x, to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(to)))

    for to in [np.float32, np.float64, np.int8, np.int64, *KINDS]:
        assert_casts(edges(kind), to)
    assert_casts(np.int64([-1, -70000, 5]), kind)
    assert_casts(np.float64([0, 2.7, np.iinfo(kind).max * 0.75]), kind)


def test_a_size_wraps_too():
    graph = """f (float[n] x) => (int64[1] y) <uint32[1] five = {5}> {
      n = Shape(x)  u = Cast<to = 12>(n)  d = Sub(u, five)  y = Cast<to = 7>(d) }"""
    assert run(load(parsed(graph)), {"x": np.zeros(3, np.float32)})[0] == 2**32 - 2


def test_a_model_tells_and_checks_the_type():
    model = load(parsed("f (uint32[2] x) => (uint32[2] y, uint32[2] x) { y = Add(x, x) }"))
    assert [info.dtype for info in model.inputs + model.outputs] == ["u32"] * 3
    out = np.zeros(2, np.uint32)
    got = model.run({"x": np.uint32([1, 2**31 + 2])}, out={"y": out})
    assert out.tolist() == got["y"].tolist() == [2, 4] and got["x"].tolist() == [1, 2**31 + 2]
    with pytest.raises(fusewright.UserError, match="'x' must be an array of uint32, but is int32"):
        model.run({"x": np.int32([1, 2])})
