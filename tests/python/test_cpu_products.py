"""The CPU's built-in matmuls and convolutions, with weights, against PyTorch in f64.

On a chip that leaves a product to oneDNN, the same tests check that.
"""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import DEVICE, cli
from onnx_models import Constant, floats, integers, load, one_op, run

import onnx

pytestmark = pytest.mark.skipif(DEVICE != "cpu", reason="it is about the CPU's kernels")

# The shapes of the images and of the filters, the stride and the padding.
CONVOLUTIONS = [
    ((1, 16, 8, 8), (16, 16, 3, 3), 1, (1, 1)),
    ((3, 48, 13, 21), (21, 48, 3, 3), 1, (0, 2)),
    ((1, 80, 7, 7), (40, 80, 3, 3), 1, (1, 1)),
    ((2, 16, 1, 1), (17, 16, 3, 3), 1, (1, 3)),
    ((2, 3, 20, 23), (72, 3, 7, 7), 2, (3, 3)),
    ((1, 70, 9, 30), (67, 70, 3, 3), 2, (1, 0)),
    ((1, 24, 15, 15), (90, 24, 1, 1), 1, (0, 0)),
    ((1, 9, 8, 8), (65, 9, 1, 1), 2, (1, 1)),
    ((1, 40, 5, 150), (40, 1, 3, 3), 1, (1, 1)),
    ((1, 20, 9, 9), (20, 1, 5, 5), 2, (6, 6)),
]


def result_of(op, *operands, **attributes):
    model, inputs = one_op(op, *operands, **attributes)
    return run(load(model), inputs)[0]


def convolved(op, x, w, *bias, stride=1, padding=(1, 1)):
    """Returns fusewright's result, and the exact one."""
    groups = x.shape[1] // w.shape[1]
    weights = map(Constant, (w, *bias))
    got = result_of(op, x, *weights, strides=[stride] * 2, pads=padding * 2, group=groups)
    exact = (torch.from_numpy(each).double() for each in (x, w, *bias))
    return got, F.conv2d(*exact, stride=stride, padding=padding, groups=groups).numpy()


@pytest.mark.parametrize(("images", "filters", "stride", "padding"), CONVOLUTIONS)
def test_a_convolution_of_floats(images, filters, stride, padding):
    operands = floats(*images), floats(*filters), floats(filters[0])
    got, want = convolved("Conv", *operands, stride=stride, padding=padding)
    np.testing.assert_allclose(got, want, rtol=0, atol=2e-6 * np.abs(want).max())


@pytest.mark.parametrize("value", [np.inf, np.nan, 3e38])
def test_a_value_that_overflows_reaches_only_its_windows(value):
    x, w = floats(1, 16, 9, 9), (5 + floats(20, 16, 3, 3)) / 32
    x[0, 3, 4, 3:5] = value
    got, want = convolved("Conv", x, w)
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)


# Up to 64 no pair of weights can saturate, at 70 a few pairs can, and at 128 most can.
@pytest.mark.parametrize("limit", [64, 70, 128])
@pytest.mark.parametrize(("images", "filters", "stride", "padding"), CONVOLUTIONS)
def test_a_convolution_of_bytes_is_exact(images, filters, stride, padding, limit):
    w = integers(np.int8, *filters, low=-limit, high=min(limit, 127))
    x = integers(np.uint8, *images, low=240)
    np.testing.assert_array_equal(*convolved("ConvInteger", x, w, stride=stride, padding=padding))


@pytest.mark.parametrize("channels", [1024, 2048])
def test_the_largest_sums_of_bytes_are_exact(channels):
    x, w = np.full((1, channels, 4, 4), 255, np.uint8), np.full((16, channels, 3, 3), -128, np.int8)
    np.testing.assert_array_equal(*convolved("ConvInteger", x, w))


@pytest.mark.parametrize("pair", [(64, 64), (64, 65), (-64, -64), (-128, -1), (127, -128)])
def test_pairs_at_the_edge_of_saturation_are_exact(pair):
    a, b = np.full((5, 12), 255, np.uint8), np.zeros((12, 16), np.int8)
    b[6:8, 11] = pair
    np.testing.assert_array_equal(result_of("MatMulInteger", a, Constant(b)), a @ b.astype(int))


@pytest.mark.parametrize("rows", [1, 2, 3, 4, 7, 200])
@pytest.mark.parametrize(("depth", "columns"), [(1, 64), (37, 149), (1100, 77)])
@pytest.mark.parametrize("transposed", [0, 1])
def test_a_matmul_by_a_weight(rows, depth, columns, transposed):
    a, b, bias = floats(rows, depth), floats(depth, columns), floats(columns)
    given_a, given_b = (each.T.copy() if transposed else each for each in (a, b))
    got = result_of(
        "Gemm", given_a, Constant(given_b), Constant(bias), transA=transposed, transB=transposed
    )
    want = a.astype(float) @ b + bias
    np.testing.assert_allclose(got, want, rtol=0, atol=2e-6 * np.abs(want).max())


def test_a_matmul_by_a_batch_of_weights():
    a, b = floats(2, 3, 5, 20), floats(3, 20, 65)
    np.testing.assert_allclose(result_of("MatMul", a, Constant(b)), a @ b, atol=1e-5)


@pytest.mark.parametrize(
    ("chip", "dtype", "window", "name"),
    [
        ("haswell", np.float32, 3, "built-in Winograd"),
        ("haswell", np.float32, 1, "built-in"),
        ("haswell", np.uint8, 1, "built-in"),
        ("skylake-avx512", np.float32, 3, "oneDNN"),
        ("skylake-avx512", np.uint8, 3, "built-in Winograd"),
        ("alderlake", np.uint8, 3, "oneDNN"),
        ("sandybridge", np.uint8, 1, "oneDNN"),
    ],
)
def test_explain_names_what_runs_a_product(tmp_path, chip, dtype, window, name):
    is_float = dtype == np.float32
    w = np.ones((64, 16, window, window), np.float32 if is_float else np.int8)
    x = np.ones((1, 16, 8, 8), dtype)
    model, _ = one_op("Conv" if is_float else "ConvInteger", x, Constant(w))
    onnx.save(model, tmp_path / "model.onnx")
    assert f"{name} convolution" in cli("explain", tmp_path / "model.onnx", "--arch", chip).stdout


@pytest.mark.parametrize("block", [16, 32, 128])
def test_blocks_of_4_bit_weights_are_converted_for_many_rows(block):
    depth, columns = 256, 520
    packed = integers(np.uint8, columns, depth // block, block // 2)
    scales, a = floats(columns, depth // block), floats(9, depth)
    options = {"K": depth, "N": columns, "bits": 4, "block_size": block}
    got = result_of("com.microsoft.MatMulNBits", a, Constant(packed), Constant(scales), **options)
    nibbles = np.stack([packed & 15, packed >> 4], -1).reshape(columns, -1, block)
    weights = ((nibbles - 8.0) * scales[..., None]).reshape(columns, depth)
    np.testing.assert_allclose(got, a @ weights.T, rtol=0, atol=1e-3)
