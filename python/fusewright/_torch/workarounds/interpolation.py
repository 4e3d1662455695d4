"""Keeps eager's results in the cases of `interpolate` where PyTorch's decomposition has others."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_or_false

from fusewright._torch.internals import suggest_memory_format, upsample_compute_output_size

aten = torch.ops.aten


@torch.library.custom_op("fusewright::interpolate", mutates_args=())  # type: ignore[misc, unused-ignore]
def _eager_interpolate(
    x: torch.Tensor,
    name: str,
    size: list[int] | None,
    align_corners: list[bool],
    scales: list[float] | None,
) -> torch.Tensor:
    """Runs eager's kernel. `align_corners` is empty for the ops that have no such parameter."""
    result: torch.Tensor = getattr(aten, name).vec(x, size, *align_corners, scales)
    return result.contiguous(memory_format=suggest_memory_format(x))


def _example_result(x: torch.Tensor, name: str, size: Any, _: Any, scales: Any) -> torch.Tensor:
    shape = [*x.shape[:2], *upsample_compute_output_size(x.shape, size, scales)]
    return torch.empty(
        shape, dtype=x.dtype, device=x.device, memory_format=suggest_memory_format(x)
    )


_eager_interpolate.register_fake(_example_result)


def _taps(x: torch.Tensor, axis: int, length: Any, align_corners: bool, scale: Any) -> Any:
    """The two positions that each output reads along an axis, and the weight of the second."""
    before = x.size(axis)
    dtype = torch.promote_types(x.dtype, torch.float32)
    outputs = torch.arange(length, device=x.device).to(dtype)
    if align_corners:
        source = outputs * ((before - 1.0) / (length - 1.0) if length > 1 else 0)
    else:
        source = (outputs + 0.5) * (1.0 / scale if scale else before / length) - 0.5
    source = source.clamp(min=0.0).reshape(length, *[1] * (x.dim() - 1 - axis))
    low = source.long()
    # Eager's CPU kernel reads no neighbour along an axis that keeps its size.
    reads_neighbour = not (x.is_cpu and guard_or_false(before == length))
    high = (low + 1).clamp(max=before - 1) if reads_neighbour else low
    return low, high, (source - low).clamp(0.0, 1.0)


def _linear(x: torch.Tensor, size: Any, align_corners: bool, scales: Any) -> torch.Tensor:
    """Weighs both neighbours. PyTorch's `a + (b - a) * t` makes a NaN of an infinite `a`."""
    axes = zip(range(2, x.dim()), size, scales, strict=True)
    taps = [_taps(x, axis, length, align_corners, scale) for axis, length, scale in axes]

    def blend(chosen: list[torch.Tensor]) -> Any:
        if len(chosen) == len(taps):
            return aten._unsafe_index(x, [None, None, *chosen]).to(taps[0][2].dtype)
        low, high, weight = taps[len(chosen)]
        return blend([*chosen, low]) * (1 - weight) + blend([*chosen, high]) * weight

    # This is the layout that PyTorch's decomposition gives.
    has_few_channels = x.is_cuda and x.size(1) < 16
    layout = torch.contiguous_format if has_few_channels else suggest_memory_format(x)
    result: torch.Tensor = blend([]).contiguous(memory_format=layout).to(x.dtype)
    return result


def as_in_eager(name: str, mode: str, split: Callable[..., Any], x: Any, *args: Any) -> Any:
    """Traces the `vec` overload of the op `name`, of which `split` is PyTorch's decomposition."""
    given_size, *align_corners, given_scales = args
    size = upsample_compute_output_size(x.shape, given_size, given_scales)
    scales = given_scales or [None] * len(size)
    # Each of eager's kernels has its own rule for such a scale, and its own rounding of integers.
    has_idle_scale = any(
        scale not in (None, 1) and guard_or_false(before == after)
        for before, after, scale in zip(x.shape[2:], size, scales, strict=True)
    )
    if has_idle_scale or not (x.is_floating_point() or mode.startswith("nearest")):
        return _eager_interpolate(x, name, given_size, align_corners, given_scales)
    return _linear(x, size, any(align_corners), scales) if mode == "linear" else split(x, *args)
