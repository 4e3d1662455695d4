"""The backward passes of pooling, resizing and padding, as the builder's composites."""

import functools
import math
import struct
from typing import Any

import torch

from fusewright import ops
from fusewright._torch.internals import suggest_memory_format
from fusewright._torch.lowerings.pooling import as_result, batched, per_axis
from fusewright._torch.lowerings.registry import Tensor, aten, lowers
from fusewright._torch.resize_gradients import INTERPOLATE_BACKWARD, MODES
from fusewright._torch.sizes import Unsupported, are_equal, hint

# A generated kernel reads every window that may contain an element, as PyTorch's does on a GPU.
_MAX_GPU_OVERLAP = 16
# On a CPU, PyTorch's kernel scatters, and so takes no longer when more windows overlap.
_MAX_CPU_OVERLAP = 9


def _gathers_along_cpu_vectors(grad: Tensor) -> bool:
    """Whether a CPU's vectors run along a spatial axis, so that each lane loads by itself."""
    return bool(
        grad.example.is_cpu and suggest_memory_format(grad.example) == torch.contiguous_format
    )


def _max_pool_backward(
    rank: int,
    out: Tensor,
    grad: Tensor,
    x: Tensor,
    kernel: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
    indices: Tensor,
) -> Any:
    sizes, strides, pads, gaps = (per_axis(rank, n) for n in (kernel, stride, padding, dilation))
    spans = [(size - 1) * gap + 1 for size, gap in zip(sizes, gaps, strict=True)]
    overlaps = [math.ceil(span / step) for span, step in zip(spans, strides or sizes, strict=True)]
    if math.prod(overlaps) > (_MAX_CPU_OVERLAP if out.example.is_cpu else _MAX_GPU_OVERLAP):
        raise Unsupported("many of its windows overlap, so PyTorch's kernel is faster")
    result = ops.max_pool_backward(
        batched(rank, grad), indices, out.extents[-rank:], sizes, strides, pads, gaps, ceil_mode
    )
    return as_result(rank, out, result)


def _avg_pool_backward(
    rank: int,
    out: Tensor,
    grad: Tensor,
    x: Tensor,
    kernel: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: Any,
) -> Any:
    result = ops.avg_pool_backward(
        batched(rank, grad),
        out.extents[-rank:],
        per_axis(rank, kernel),
        per_axis(rank, stride),
        per_axis(rank, padding),
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        divisor_override=divisor_override,
    )
    return as_result(rank, out, result)


def _adaptive_avg_pool_backward(rank: int, out: Tensor, grad: Tensor, x: Tensor) -> Any:
    axes = zip(out.example.shape[-rank:], grad.example.shape[-rank:], strict=True)
    if _gathers_along_cpu_vectors(grad) and any(hint(m) % max(hint(n), 1) for m, n in axes):
        raise Unsupported("its windows are uneven, so PyTorch's kernel is faster")
    result = ops.adaptive_avg_pool_backward(batched(rank, grad), out.extents[-rank:])
    return as_result(rank, out, result)


def _only_repeats(before: Any, after: Any, scale: float | None) -> bool:
    """Whether eager's nearest resize of an axis repeats each element equally often.

    Eager multiplies positions by a reciprocal in float32. If that is rounded down, a position at
    the start of a run falls into the run before.
    """
    factor = hint(after) // max(hint(before), 1)
    if factor == 0 or scale not in (None, factor) or not are_equal(after, before * factor):
        return False
    rounded: float = struct.unpack("f", struct.pack("f", 1 / factor))[0]
    return rounded * factor >= 1


@lowers(INTERPOLATE_BACKWARD)
def _interpolate_backward(
    out: Tensor, grad: Tensor, name: str, shape: Any, align_corners: bool, scales: Any
) -> Any:
    size = out.extents[2:]
    before, after = out.example.shape[2:], grad.example.shape[2:]
    axes = list(zip(before, after, scales or [None] * len(size), strict=True))
    if MODES[name].startswith("nearest"):
        if not all(_only_repeats(*axis) for axis in axes):
            raise Unsupported("its scale is no whole number, and eager rounds it in its own way")
        return ops.resize_backward(grad, size)
    if _gathers_along_cpu_vectors(grad) and hint(after[-1]) < hint(before[-1]):
        raise Unsupported("it shrinks its rows, so PyTorch's kernel is faster")
    if align_corners:
        return ops.resize_backward(grad, size, MODES[name], "align_corners")
    if any(scale not in (None, 1) and hint(m) == hint(n) for m, n, scale in axes):
        raise Unsupported("its scale changes no size, which each device treats in its own way")
    return ops.resize_backward(grad, size, MODES[name], scales=scales)


def _pad_backward(op: Any, out: Tensor, grad: Tensor, x: Tensor, amounts: Any) -> Any:
    if out.example.is_cpu:
        raise Unsupported("PyTorch's kernel is faster on a CPU")
    return op(grad, amounts)


for _rank in (2, 3):
    lowers(getattr(aten, f"max_pool{_rank}d_with_indices_backward").default)(
        functools.partial(_max_pool_backward, _rank)
    )
    lowers(getattr(aten, f"avg_pool{_rank}d_backward").default)(
        functools.partial(_avg_pool_backward, _rank)
    )
    lowers(getattr(aten, f"_adaptive_avg_pool{_rank}d_backward").default)(
        functools.partial(_adaptive_avg_pool_backward, _rank)
    )
for _rank in (1, 2, 3):
    lowers(getattr(aten, f"reflection_pad{_rank}d_backward").default)(
        functools.partial(_pad_backward, ops.reflection_pad_backward)
    )
    lowers(getattr(aten, f"replication_pad{_rank}d_backward").default)(
        functools.partial(_pad_backward, ops.replication_pad_backward)
    )
