"""Pooling. Shifted views keep the layout, and fuse as any elementwise op does."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusewright import ops
from fusewright._torch.lowerings.elementwise import widened
from fusewright._torch.lowerings.registry import Tensor, aten, lowers
from fusewright._torch.lowerings.sources import filled
from fusewright._torch.sizes import Unsupported

# Each shifted view is a load of its own.
_MAX_WINDOW = 25


@dataclass
class _Window:
    """How the windows lie along one axis, which is counted from the end."""

    axis: int
    count: Any
    size: int
    stride: int
    padding: int
    dilation: int

    def starts(self) -> Any:
        return _along(self.axis, ops.iota(self.count) * self.stride - self.padding)


def _along(axis: int, x: Any) -> Any:
    """Adds the axes that make the last one of x broadcast along that axis."""
    return x[(..., *[None] * (-axis - 1))] if axis < -1 else x


def _windows(
    out: Tensor, rank: int, kernel: Any, stride: Any, padding: Any, dilation: Any = 1
) -> list[_Window]:
    if not out.example.is_floating_point():
        raise Unsupported("it pools integers")
    settings = [
        (list(x) * rank)[:rank] if isinstance(x, (list, tuple)) else [x] * rank
        for x in (kernel, stride or kernel, padding, dilation)
    ]
    if not all(isinstance(n, int) for n in itertools.chain(*settings)):
        raise Unsupported("its window is symbolic")
    return [
        _Window(axis, out.extents[axis], *(setting[axis] for setting in settings))
        for axis in range(-rank, 0)
    ]


def _is_large(windows: list[_Window]) -> bool:
    return math.prod(window.size for window in windows) > _MAX_WINDOW


def _padded(x: Any, windows: list[_Window], fill: float) -> Any:
    # One more stride of padding covers the windows that ceil_mode adds.
    amounts = [n for w in reversed(windows) for n in (w.padding, w.padding + w.stride)]
    return ops.pad(x, amounts, fill)


def _shifted_views(padded: Any, windows: list[_Window]) -> Iterator[tuple[tuple[int, ...], Any]]:
    """Each offset within a window, with the elements that all windows have there."""
    for offsets in itertools.product(*(range(0, w.size * w.dilation, w.dilation) for w in windows)):
        view = padded
        for window, offset in zip(windows, offsets, strict=True):
            view = ops.narrow(view, window.axis, offset, window.count, window.stride)
        yield offsets, view


def _flat_position(x: Tensor, coordinates: Any) -> Any:
    """The position among the pooled axes, in row-major order."""
    position = coordinates[0]
    for axis in range(1 - len(coordinates), 0):
        position = position * x.extents[axis] + coordinates[axis]
    return position


def _first_inside(window: _Window) -> Any:
    starts = window.starts()
    return ops.where(starts < 0, starts % window.dilation, starts)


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
    windows = _windows(out, rank, kernel, stride, padding, dilation)
    if _is_large(windows):
        raise Unsupported("its window is large")
    corner = _flat_position(x, [window.starts() for window in windows])
    best = filled(out, -math.inf)
    position = _flat_position(x, [_first_inside(window) for window in windows])
    for offsets, view in _shifted_views(_padded(x, windows, -math.inf), windows):
        wins = (view > best) | ops.isnan(view)
        best = ops.where(wins, view, best)
        position = ops.where(wins, corner + _flat_position(x, offsets), position)
    return best, position


def _window_sums(x: Any, rank: int, windows: list[_Window]) -> Any:
    padded = _padded(x, windows, 0)
    if not _is_large(windows):
        return functools.reduce(ops.add, (view for _, view in _shifted_views(padded, windows)))
    for window in windows:
        axis = rank + window.axis
        unfolded = ops.unfold(padded, axis, window.size, window.stride)
        padded = ops.narrow(unfolded, axis, 0, window.count)
    return ops.sum(padded, [window.axis for window in windows])


def _counted(x: Tensor, window: _Window, with_padding: bool, ceil_mode: bool) -> Any:
    """How many elements each window averages along its axis."""
    if not ceil_mode and (with_padding or window.padding == 0):
        return window.size
    margin = window.padding if with_padding else 0
    starts = window.starts()
    ends = ops.minimum(starts + window.size, x.extents[window.axis] + margin)
    return ends - ops.maximum(starts, -margin)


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
    windows = _windows(out, rank, kernel, stride, padding)
    sums = _window_sums(widened(out, x), x.rank, windows)
    if divisor_override is not None:
        return sums / divisor_override
    return sums / math.prod(_counted(x, w, count_include_pad, ceil_mode) for w in windows)


def _uneven_windows(x: Any, axis: int, extent: Any, count: Any) -> tuple[Any, Any]:
    """Splits an axis into adaptive windows that end in zeros. Also gives their lengths."""
    numbers = ops.iota(count)
    starts = numbers * extent // count
    lengths = ((numbers + 1) * extent + (count - 1)) // count - starts
    longest = (extent + count - 1) // count + 1
    offsets = ops.iota(longest)
    positions = ops.minimum(starts[:, None] + offsets, extent - 1)
    picked = ops.unflatten(
        ops.index_select(x, axis, ops.flatten(positions)), axis, [count, longest]
    )
    return ops.where(_along(axis, offsets < lengths[:, None]), picked, 0), _along(axis, lengths)


def _adaptive_avg_pool(rank: int, out: Tensor, x: Tensor, output_size: Any) -> Any:
    if not out.example.is_floating_point() or statically_known_true(out.example.numel() == 0):
        raise Unsupported("it pools integers, or has no elements")
    value = widened(out, x)
    divisor: Any = 1
    for axis in range(-rank, 0):
        extent, count = x.extents[axis], out.extents[axis]
        if statically_known_true(x.example.size(axis) % out.example.size(axis) == 0):
            lengths = extent // count
            value = ops.unflatten(value, axis, [count, lengths])
        else:
            value, lengths = _uneven_windows(value, axis, extent, count)
        divisor = divisor * lengths
    return ops.sum(value, list(range(1 - 2 * rank, 0, 2))) / divisor


lowers(aten.max_pool2d_with_indices.default)(functools.partial(_max_pool, 2))
lowers(aten.max_pool3d_with_indices.default)(functools.partial(_max_pool, 3))
lowers(aten.avg_pool2d.default)(functools.partial(_avg_pool, 2))
lowers(aten.avg_pool3d.default)(functools.partial(_avg_pool, 3))
lowers(aten._adaptive_avg_pool2d.default)(functools.partial(_adaptive_avg_pool, 2))
lowers(aten._adaptive_avg_pool3d.default)(functools.partial(_adaptive_avg_pool, 3))
