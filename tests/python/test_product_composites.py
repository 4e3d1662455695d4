"""Transposed convolutions, fold, einsum, grid_sample and integer products, against PyTorch."""

import itertools
import os
import subprocess
import sys

import fusewright
import pytest
import torch
import torch.nn.functional as F
from conftest import DEVICE
from fusewright import ops
from torch.testing import assert_close


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(DEVICE)


def traced(function, *tensors):
    def with_named_parameters(a, b=None, c=None, d=None):
        return function(*[a, b, c, d][: len(tensors)])

    return fusewright.jit(with_named_parameters)(*tensors)


@pytest.mark.parametrize(
    ("x", "weight", "stride", "padding", "extra", "dilation", "groups"),
    [
        ((2, 4, 7), (4, 3, 4), 2, 1, 0, 1, 1),
        ((2, 4, 7), (4, 1, 3), 2, 1, 1, 1, 4),
        ((1, 4, 5), (4, 3, 2), 5, 0, 3, 1, 2),
        ((1, 2, 6), (2, 1, 41), 2, 7, 0, 1, 1),
        ((2, 4, 5, 3), (4, 3, 3, 2), 3, 2, 1, 2, 2),
        ((2, 4, 5, 6), (4, 3, 3, 2), 1, 2, 0, 2, 2),
        ((1, 2, 3, 2, 4), (2, 2, 2, 3, 1), 2, 0, 0, 1, 1),
    ],
)
def test_a_transposed_convolution(x, weight, stride, padding, extra, dilation, groups):
    operands = randn(*x), randn(*weight), randn(weight[1] * groups)
    eager = getattr(F, f"conv_transpose{len(x) - 2}d")
    options = stride, padding, dilation, padding - extra, groups
    got = traced(lambda x, w, b: ops.convolution_transpose(x, w, b, *options), *operands)
    want = eager(*(t.double() for t in operands), stride, padding, extra, groups, dilation)
    assert_close(got, want.float(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("stride", "padding", "dilation"), [(1, 0, 1), (2, 1, 2), (4, 2, 1)])
def test_fold(stride, padding, dilation):
    columns = F.unfold(randn(2, 3, 9, 8), (3, 2), dilation, padding, stride)
    got = traced(lambda x: ops.fold(x, [9, 8], [3, 2], stride, padding, dilation), columns)
    assert_close(got, F.fold(columns, (9, 8), (3, 2), dilation, padding, stride))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij, ...jk", [(3, 1, 2, 4), (5, 4, 3)]),
        ("ba,aC", [(2, 3), (3, 4)]),
        ("i,j->ji", [(3,), (4,)]),
        ("iji->j", [(3, 2, 3)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("abc,cd->", [(2, 3, 4), (4, 5)]),
        ("ij,ij->i", [(3, 1), (3, 4)]),
        (",i->i", [(), (3,)]),
    ],
)
def test_einsum(equation, shapes):
    operands = [randn(*shape) for shape in shapes]
    got = traced(lambda *tensors: ops.einsum(equation, list(tensors)), *operands)
    assert_close(got, torch.einsum(equation, *operands))


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("ij", "1 terms for 2 operands"),
        ("ijk,jk", "does not fit"),
        ("ij,jk->il", "the letter 'l'"),
        ("i1,jk", "must be letters"),
        ("ij,kj", "differ in length"),
    ],
)
def test_a_wrong_equation_is_refused(equation, message):
    with pytest.raises(fusewright.UserError, match=message):
        traced(lambda a, b: ops.einsum(equation, [a, b]), randn(2, 3), randn(3, 4))


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("mode", "corners"), [("linear", False), ("nearest", True), ("cubic", True)]
)
def test_grid_sample_far_outside_its_input_too(mode, padding, corners):
    x, grid = randn(2, 3, 5, 4), randn(2, 6, 7, 2) * 2
    got = traced(lambda x, grid: ops.grid_sample(x, grid, mode, padding, corners), x, grid)
    want = F.grid_sample(x, grid, mode if mode == "nearest" else "bi" + mode, padding, corners)
    assert_close(got, want, atol=1e-4, rtol=1e-4)


def extremes(dtype, *shape):
    """Mostly the ends of the range, whose products overflow 16 bits and whose sums overflow f32."""
    limits = torch.iinfo(dtype)
    choices = torch.tensor([limits.max] * 6 + [limits.min, 3], dtype=dtype)
    picks = torch.randint(8, shape, generator=torch.Generator().manual_seed(sum(shape)))
    return choices[picks].to(DEVICE)


BYTE_PAIRS = list(itertools.product([torch.uint8, torch.int8], repeat=2))


def exactly(function, *tensors):
    return function(*(t.cpu().double() for t in tensors)).int().to(DEVICE)


@pytest.mark.parametrize(("left", "right"), BYTE_PAIRS)
def test_an_integer_matmul_is_exact(left, right):
    operands = [extremes(left, 2, 5, 1501), extremes(right, 1501, 7)]
    operands += [extremes(left, 5, 1) // 2, extremes(right, 7) // 3]
    want = exactly(lambda a, b, a_zero, b_zero: (a - a_zero) @ (b - b_zero), *operands)
    assert torch.equal(traced(ops.integer_matmul, *operands), want)
    bare = traced(ops.integer_matmul, *operands[:2])
    assert torch.equal(bare, exactly(torch.matmul, *operands[:2]))


@pytest.mark.parametrize(("left", "right"), BYTE_PAIRS[1:3])
@pytest.mark.parametrize(("channels", "groups"), [(192, 1), (384, 2), (6, 6), (3, 1)])
def test_an_integer_convolution_is_exact(left, right, channels, groups):
    operands = [extremes(left, 2, channels, 6, 5), extremes(right, 6, channels // groups, 3, 3)]
    operands += [extremes(left) // 2, extremes(right, 6) // 3]

    def centred(x, w, x_zero, w_zero):
        return F.conv2d(x - x_zero, w - w_zero[:, None, None, None], None, (2, 1), 1, 1, groups)

    got = traced(lambda *t: ops.integer_convolution(*t, [2, 1], 1, 1, groups), *operands)
    assert torch.equal(got, exactly(centred, *operands))


@pytest.mark.parametrize(
    ("image", "filters", "stride", "padding", "dilation"),
    [
        ((2, 37, 9, 11), (37, 1, 3, 3), 1, 1, 1),
        ((1, 16, 12, 7), (16, 1, 2, 3), 2, 2, 2),
        ((3, 20, 150), (40, 1, 5), 1, 3, 1),
        ((2, 24, 15, 15), (50, 24, 1, 1), 1, 0, 1),
        ((1, 10, 15, 15), (32, 5, 1, 1), 1, 0, 1),
        ((1, 9, 8, 8), (17, 9, 1, 1), 2, 1, 1),
        ((2, 3, 5, 6, 7), (20, 3, 2, 3, 3), 1, 1, 2),
        ((1, 8, 30, 1), (16, 8, 5, 1), 1, 0, 1),
    ],
)
def test_a_convolution_of_bytes_is_exact(image, filters, stride, padding, dilation):
    operands = [extremes(torch.uint8, *image), extremes(torch.int8, *filters)]
    options = (stride, padding, dilation, image[1] // filters[1])
    convolve = getattr(F, f"conv{len(image) - 2}d")
    got = traced(lambda x, w: ops.convolution(x, w, None, *options), *operands)
    assert torch.equal(got, exactly(lambda x, w: convolve(x, w, None, *options), *operands))


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 1, 2), (7, 33, 16), (200, 1100, 45)])
def test_a_matmul_of_bytes_is_exact_in_any_layout(rows, depth, columns):
    a, b = extremes(torch.uint8, 2, 3, rows, depth), extremes(torch.int8, 2, 1, depth, columns)
    for operands in [(a, b), (a.mT.contiguous().mT, b.mT.contiguous().mT)]:
        assert torch.equal(traced(ops.matmul, *operands), exactly(torch.matmul, *operands))


@pytest.mark.parametrize("padding", [(0, 0), (2, 0), (0, 1)])
def test_a_convolution_of_a_single_column(padding):
    x, w = torch.randn(2, 8, 30, 1, device=DEVICE), torch.randn(16, 8, 5, 1, device=DEVICE)
    got = traced(lambda x, w: ops.convolution(x, w, None, [2, 3], list(padding)), x, w)
    torch.testing.assert_close(got, F.conv2d(x, w, None, (2, 3), padding), rtol=2e-3, atol=2e-2)


@pytest.mark.skipif(DEVICE != "cpu", reason="it is about oneDNN")
@pytest.mark.parametrize(("instructions", "chip"), [("AVX2", "haswell"), ("AVX", "sandybridge")])
def test_integer_products_are_exact_on_a_cpu_without_vnni(instructions, chip):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": instructions, "FUSEWRIGHT_CPU_ARCH": chip}
    result = subprocess.run(
        [*command, "--tb=line", "-k", "is_exact"], env=environment, capture_output=True
    )
    assert result.returncode == 0, result.stdout.decode()
