"""Products and convolutions that run faster on a GPU with generated kernels in or around them."""

import math
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusewright import ops
from fusewright._torch.internals import suggest_memory_format
from fusewright._torch.lowerings import Tensor

aten = torch.ops.aten
_PRODUCTS = (aten.mm.default, aten.bmm.default, aten.addmm.default)
# Tensor cores take channels in runs of 16 bytes, so cuDNN pads any other number of them.
_CHANNEL_BYTES = 16
# A smaller window makes rows too short for cuBLAS to gain on it.
_LEAST_WINDOW = 16


def _is_on_gpu(x: torch.Tensor) -> bool:
    return bool(x.is_cuda)


def is_vector_product(node: fx.Node) -> bool:
    """With a side of 1, no element of the largest matrix is used twice.

    As a reduction it fuses with its neighbours, and takes a fraction of cuBLAS's host time.
    """
    if node.target not in _PRODUCTS or any(scale != 1 for scale in node.kwargs.values()):
        return False
    a, b = (x.meta["val"] for x in node.args[-2:])
    sides = [*a.shape[-2:], b.shape[-1]]
    is_plain = a.dtype == b.dtype and a.is_floating_point() and a.element_size() > 1
    return is_plain and _is_on_gpu(a) and any(statically_known_true(n == 1) for n in sides)


def summed_products(*operands: Tensor) -> Any:
    """Of two matrices, after a bias if there is one."""
    wide = ops.f64 if operands[-1].example.dtype == torch.float64 else ops.f32
    *bias, a, b = map(wide, operands)
    total = ops.sum(ops.unsqueeze(a, -2) * ops.unsqueeze(ops.transpose(b, -2, -1), -3), [-1])
    return total + bias[0] if bias else total


def _patch_product(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Windows that tile the input are the rows of a matrix."""
    formats = {suggest_memory_format(x), suggest_memory_format(weight)} - {torch.contiguous_format}
    counts = [n // size for n, size in zip(x.shape[2:], weight.shape[2:], strict=True)]
    for count, size in zip(counts, weight.shape[2:], strict=True):
        x = x.movedim(2, -1)[..., : count * size].unflatten(-1, (count, size))
    count_axes, window_axes = range(2, x.dim(), 2), range(3, x.dim(), 2)
    rows = x.permute(0, *count_axes, 1, *window_axes).reshape(-1, math.prod(weight.shape[1:]))
    result = torch.mm(rows, weight.flatten(1).t()).view(x.size(0), *counts, weight.size(0))
    layout = formats.pop() if formats else torch.contiguous_format
    return result.movedim(-1, 1).clone(memory_format=layout)


def _is_slow_in_cudnn(weight: torch.Tensor) -> bool:
    # In float32, cuDNN may use TF32 where a product may not.
    if weight.element_size() != 2 or not isinstance(weight.numel(), int) or weight.dim() < 4:
        return False
    _, channels, *window = weight.shape
    return bool(channels * 2 % _CHANNEL_BYTES != 0 and math.prod(window) >= _LEAST_WINDOW)


def convolution(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, *settings: Any
) -> Any:
    if not _is_on_gpu(x):
        return NotImplemented
    stride, padding, dilation, transposed, _, groups = settings
    if bias is not None:
        # PyTorch would add it in a pass of its own.
        result = aten.convolution(x, weight, None, *settings)
        return result + bias.view(-1, *[1] * (x.dim() - 2))
    is_plain = not (transposed or any(padding)) and groups == 1 and all(n == 1 for n in dilation)
    is_patches = is_plain and _is_slow_in_cudnn(weight) and list(weight.shape[2:]) == list(stride)
    return _patch_product(x, weight) if is_patches else NotImplemented
