"""Pooling, as the builder's composites."""

import functools
import math
from typing import Any

from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusewright import ops
from fusewright._torch.lowerings.registry import Tensor, aten, lowers
from fusewright._torch.sizes import Unsupported

# PyTorch's own kernel keeps a max pool with more elements in its window.
_MAX_WINDOW = 25


def per_axis(rank: int, setting: Any) -> list[int]:
    numbers = list(setting) if isinstance(setting, (list, tuple)) else [setting]
    if not all(isinstance(n, int) for n in numbers):
        raise Unsupported("its window is symbolic")
    return numbers * rank if len(numbers) == 1 else numbers


def batched(rank: int, x: Tensor) -> Any:
    """PyTorch's pools also take [C, spatial axes...], and the composites do not."""
    if not x.example.is_floating_point():
        raise Unsupported("it pools integers")
    return x if x.rank == rank + 2 else ops.unsqueeze(x, 0)


def as_result(rank: int, out: Tensor, pooled: Any) -> Any:
    """Gives the result PyTorch's own formulas for its extents, which later ops expect."""
    for axis in range(-rank, 0):
        pooled = ops.narrow(pooled, axis, 0, out.extents[axis])
    return pooled if out.rank == rank + 2 else ops.select(pooled, 0, 0)


def _max_pool(
    rank: int,
    out: Tensor,
    x: Tensor,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Any:
    if math.prod(per_axis(rank, kernel)) > _MAX_WINDOW:
        raise Unsupported("its window is large")
    results = ops.max_pool_with_indices(
        batched(rank, x),
        per_axis(rank, kernel),
        per_axis(rank, stride),
        per_axis(rank, padding),
        per_axis(rank, dilation),
        ceil_mode=ceil_mode,
    )
    return [as_result(rank, out, result) for result in results]


def _avg_pool(
    rank: int,
    out: Tensor,
    x: Tensor,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Any = None,
) -> Any:
    pooled = ops.avg_pool(
        batched(rank, x),
        per_axis(rank, kernel),
        per_axis(rank, stride),
        per_axis(rank, padding),
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        divisor_override=divisor_override,
    )
    return as_result(rank, out, pooled)


def _adaptive_avg_pool(rank: int, out: Tensor, x: Tensor, output_size: Any) -> Any:
    if statically_known_true(out.example.numel() == 0):
        raise Unsupported("it has no elements")
    return as_result(rank, out, ops.adaptive_avg_pool(batched(rank, x), out.extents[-rank:]))


lowers(aten.max_pool2d_with_indices.default)(functools.partial(_max_pool, 2))
lowers(aten.max_pool3d_with_indices.default)(functools.partial(_max_pool, 3))
lowers(aten.avg_pool2d.default)(functools.partial(_avg_pool, 2))
lowers(aten.avg_pool3d.default)(functools.partial(_avg_pool, 3))
lowers(aten._adaptive_avg_pool2d.default)(functools.partial(_adaptive_avg_pool, 2))
lowers(aten._adaptive_avg_pool3d.default)(functools.partial(_adaptive_avg_pool, 3))
