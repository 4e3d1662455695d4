"""Ops whose result shares its operand's memory."""

from typing import Any

from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusewright import ops
from fusewright._torch.lowerings.registry import Tensor, aten, lowers
from fusewright._torch.sizes import Size, Unsupported
from fusewright._trace import Value

lowers(aten.alias.default, aten.detach.default, view=True)(lambda out, x: x)
lowers(aten.expand.default, view=True)(lambda out, x, *_, **__: ops.broadcast(x, out.extents))
lowers(aten.permute.default, view=True)(lambda out, x, axes: ops.permute(x, axes))
lowers(
    aten.view.default,
    aten._unsafe_view.default,
    aten.unsqueeze.default,
    aten.squeeze.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
    view=True,
)(lambda out, x, *_: ops.reshape(x, out.extents))


def _from_start(extent: Any, index: Any) -> Any:
    """Counts a negative position from the end. A symbolic one may change its sign between calls."""
    number = index.symbolic if isinstance(index, Size) else index
    if statically_known_true(number >= 0):
        return index
    if statically_known_true(number < 0):
        return extent + index
    is_negative = ops.min(ops.max(-index, 0), 1)
    return index + extent * is_negative


def _first_position(extent: Any, start: Any) -> Any:
    """The start is clamped to the axis, as a slice's bound is."""
    return 0 if start is None else ops.min(ops.max(_from_start(extent, start), 0), extent)


def slice_positions(extent: Any, start: Any, length: Any, step: Any) -> Any:
    """A slice whose step is symbolic is no view to the compiler, so it goes by these indices."""
    return ops.iota(length) * step + _first_position(extent, start)


def sliced(x: Tensor, dim: int, start: Any, length: Any, step: Any) -> Any:
    if isinstance(step, Value):
        return ops.index_select(x, dim, slice_positions(x.extents[dim], start, length, step))
    return ops.narrow(x, dim, _first_position(x.extents[dim], start), length, step)


def selected(x: Tensor, dim: int, index: Any) -> Any:
    if not isinstance(index, Size):
        return ops.select(x, dim, index)
    others = [extent for axis, extent in enumerate(x.extents) if axis != dim % x.rank]
    return ops.reshape(ops.narrow(x, dim, _from_start(x.extents[dim], index), 1), others)


@lowers(aten.slice.Tensor, view=True)
def _slice(
    out: Tensor, x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Any:
    return sliced(x, dim, start, out.extents[dim], step)


lowers(aten.select.int, view=True)(lambda out, x, dim, index: selected(x, dim, index))
lowers(aten.split_with_sizes.default, view=True)(
    lambda out, x, lengths, dim=0: ops.split(x, lengths, dim)
)


@lowers(aten.unfold.default, view=True)
def _unfold(out: Tensor, x: Tensor, dim: int, size: Any, step: Any) -> Any:
    if isinstance(size, Value) or isinstance(step, Value):
        raise Unsupported("its window is symbolic")
    return ops.unfold(x, dim, size, step) if x.rank else ops.broadcast(x, out.extents)


def diagonal_of(x: Tensor, length: Any, offset: Any, dim1: int, dim2: int) -> tuple[Any, Any]:
    """A view with the two axes flattened into its last, and the diagonal's positions along that."""
    pair = [dim1 % x.rank, dim2 % x.rank]
    moved = ops.permute(x, [axis for axis in range(x.rank) if axis not in pair] + pair)
    width = x.extents[dim2]
    first = ops.max(-offset, 0) * width + ops.max(offset, 0)
    return ops.flatten(moved, -2, -1), ops.iota(length) * (width + 1) + first


@lowers(aten.diagonal.default, view=True)
def _diagonal(out: Tensor, x: Tensor, offset: Any = 0, dim1: int = 0, dim2: int = 1) -> Any:
    flat, positions = diagonal_of(x, out.extents[-1], offset, dim1, dim2)
    return ops.index_select(flat, -1, positions)
