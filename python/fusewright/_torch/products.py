"""Products and convolutions that run faster on a GPU with generated kernels in or around them."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch._prims_common import get_computation_dtype, suggest_memory_format
from torch.fx.experimental.symbolic_shapes import statically_known_true

aten = torch.ops.aten
# Tensor cores take channels in runs of 16 bytes, so cuDNN pads any other number of them.
_CHANNEL_BYTES = 16
# A smaller window makes rows too short for cuBLAS to gain on it.
_LEAST_WINDOW = 16


def _is_memory_bound(a: torch.Tensor, b: torch.Tensor) -> bool:
    """With a side of 1, no element of the largest matrix is used twice."""
    sides = [*a.shape[-2:], b.shape[-1]]
    is_plain = a.dtype == b.dtype and a.is_floating_point() and a.element_size() > 1
    return is_plain and any(statically_known_true(n == 1) for n in sides)


def _summed_products(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    wide = get_computation_dtype(a.dtype)
    return (a.to(wide).unsqueeze(-2) * b.mT.to(wide).unsqueeze(-3)).sum(-1)


def vector_product(a: torch.Tensor, b: torch.Tensor) -> Any:
    """As a reduction it fuses with its neighbours, and takes a fraction of cuBLAS's host time."""
    if not _is_memory_bound(a, b):
        return NotImplemented
    return _summed_products(a, b).to(a.dtype).contiguous()


def biased_vector_product(
    bias: torch.Tensor, a: torch.Tensor, b: torch.Tensor, beta: Any = 1, alpha: Any = 1
) -> Any:
    if beta != 1 or alpha != 1 or not _is_memory_bound(a, b):
        return NotImplemented
    return (_summed_products(a, b) + bias).to(a.dtype).contiguous()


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
    stride, padding, dilation, transposed, _, groups = settings
    if bias is not None:
        # PyTorch would add it in a pass of its own.
        result = aten.convolution(x, weight, None, *settings)
        return result + bias.view(-1, *[1] * (x.dim() - 2))
    is_plain = not (transposed or any(padding)) and groups == 1 and all(n == 1 for n in dilation)
    is_patches = is_plain and _is_slow_in_cudnn(weight) and list(weight.shape[2:]) == list(stride)
    return _patch_product(x, weight) if is_patches else NotImplemented


def _on_gpu(split: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, *args, **keywords: split(x, *args, **keywords) if x.is_cuda else NotImplemented


def product_decompositions() -> dict[Any, Callable[..., Any]]:
    return {
        aten.mm.default: _on_gpu(vector_product),
        aten.bmm.default: _on_gpu(vector_product),
        aten.addmm.default: _on_gpu(biased_vector_product),
        aten.convolution.default: _on_gpu(convolution),
    }
