"""The rewrites of products and convolutions. Only a GPU takes them, unless a test insists."""

import logging
import re

import pytest
import torch
import torch.nn.functional as F
from fusewright._torch import products
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def on_any_device(monkeypatch):
    monkeypatch.setattr(products, "_is_on_gpu", lambda x: True)


def left_to_pytorch(fast, f, caplog, *args):
    """Holds the result, its strides and the gradients to eager's, and names the forward calls."""
    with caplog.at_level(logging.INFO, "fusewright"):
        got = fast(*args)
    left, want = re.findall(r"x aten\.(\w+)", caplog.text), f(*args)
    tolerance = 2e-2 if want.element_size() == 2 else 1e-9
    assert_close(got, want, rtol=tolerance, atol=tolerance, check_stride=True)
    grad = torch.randn_like(want)
    ours, theirs = (torch.autograd.grad(y, args, grad) for y in (got, want))
    assert_close(ours, theirs, rtol=tolerance, atol=tolerance)
    return [op for op in left if "backward" not in op]


def leaves(device, dtype, *shapes):
    return [torch.randn(shape, device=device, dtype=dtype, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
@pytest.mark.parametrize(
    ("f", "shapes", "left"),
    [
        (F.linear, [(1, 300), (70, 300)], []),
        (F.linear, [(1, 1, 24), (7, 24), (7,)], []),
        (F.linear, [(5, 24), (1, 24), (1,)], []),
        (torch.mm, [(1, 40), (40, 33)], []),
        (torch.mm, [(9, 1), (1, 5)], []),
        (torch.bmm, [(3, 1, 16), (3, 16, 10)], []),
        (torch.mm, [(2, 8), (8, 3)], ["mm"]),
        (lambda c, a, b: torch.addmm(c, a, b, beta=2), [(3,), (1, 8), (8, 3)], ["addmm"]),
    ],
)
def test_a_product_with_a_vector_is_generated(compiled, device, caplog, f, shapes, left, dtype):
    args = leaves(device, dtype, *shapes)
    assert left_to_pytorch(compiled(lambda *xs: f(*xs)), f, caplog, *args) == left


def test_attention_with_one_query_keeps_its_two_products(compiled, device, caplog):
    def f(q, k, v):
        return (q @ k.mT).softmax(-1) @ v

    q, k, v = (torch.randn(3, n, 64, device=device).bfloat16() / 4 for n in (1, 200, 200))
    with caplog.at_level(logging.DEBUG, "fusewright"):
        assert_close(compiled(f)(q, k, v), f(q, k, v), rtol=2e-2, atol=1e-3)
    assert caplog.text.count("matmul(") == 2


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("image", "weight", "stride", "layout", "left"),
    [
        ((2, 3, 8, 12), (6, 3, 4, 4), (4, 4), torch.contiguous_format, "mm"),
        ((2, 3, 9, 11), (6, 3, 4, 5), (4, 5), torch.channels_last, "mm"),
        ((2, 3, 4, 6, 7), (6, 3, 2, 3, 3), (2, 3, 3), torch.contiguous_format, "mm"),
        ((2, 3, 8, 8), (6, 3, 4, 4), (2, 2), torch.channels_last, "convolution"),
        ((2, 8, 8, 8), (6, 8, 4, 4), (4, 4), torch.contiguous_format, "convolution"),
        ((2, 3, 8, 8), (6, 3, 1, 1), (1, 1), torch.contiguous_format, "convolution"),
    ],
)
def test_patches_of_odd_channels_make_a_product(
    compiled, device, caplog, image, weight, stride, layout, left, dynamic
):
    def f(x, w, bias):
        return (F.conv2d if x.dim() == 4 else F.conv3d)(x, w, bias, stride)

    x, w, bias = leaves(device, torch.float16, image, weight, weight[:1])
    x = x.detach().contiguous(memory_format=layout).requires_grad_()
    if dynamic:
        torch._dynamo.mark_dynamic(x, [0, 2, 3])
    assert left_to_pytorch(compiled(f), f, caplog, x, w, bias) == [left]
