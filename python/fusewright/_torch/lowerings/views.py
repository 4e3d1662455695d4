"""Ops whose result shares its operand's memory."""

from typing import Any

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


def clamped_position(x: Tensor, axis: int, index: Any) -> Any:
    """Counted from the start, and clamped as a slice's bound is."""
    if index is None:
        return 0
    if (index.example if isinstance(index, Size) else index) < 0:
        return ops.max(x.extents[axis] + index, 0)
    return ops.min(index, x.extents[axis])


@lowers(aten.slice.Tensor, view=True)
def _slice(
    out: Tensor, x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Any:
    if isinstance(step, Value):
        raise Unsupported("its step is symbolic")
    return ops.narrow(x, dim, clamped_position(x, dim, start), out.extents[dim], step)


@lowers(aten.select.int, view=True)
def _select(out: Tensor, x: Tensor, dim: int, index: Any) -> Any:
    return ops.select(x, dim, clamped_position(x, dim, index))


lowers(aten.split_with_sizes.default, view=True)(
    lambda out, x, lengths, dim=0: ops.split(x, lengths, dim)
)


@lowers(aten.unfold.default, view=True)
def _unfold(out: Tensor, x: Tensor, dim: int, size: Any, step: Any) -> Any:
    if isinstance(size, Value) or isinstance(step, Value):
        raise Unsupported("its window is symbolic")
    return ops.unfold(x, dim, size, step) if x.rank else ops.broadcast(x, out.extents)


@lowers(aten.diagonal.default, view=True)
def _diagonal(out: Tensor, x: Tensor, offset: Any = 0, dim1: int = 0, dim2: int = 1) -> Any:
    pair = [dim1 % x.rank, dim2 % x.rank]
    moved = ops.permute(x, [axis for axis in range(x.rank) if axis not in pair] + pair)
    width = x.extents[dim2]
    first = ops.max(-offset, 0) * width + ops.max(offset, 0)
    positions = ops.iota(out.extents[-1]) * (width + 1) + first
    return ops.index_select(ops.flatten(moved, -2, -1), -1, positions)
