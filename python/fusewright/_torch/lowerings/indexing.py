"""Joining, padding and indexing."""

from collections.abc import Sequence
from typing import Any

import torch

from fusewright import ops
from fusewright._torch.lowerings.registry import Tensor, aten, lowers
from fusewright._torch.lowerings.views import clamped_position
from fusewright._torch.sizes import MAX_RANK, Unsupported
from fusewright._trace import Value

lowers(aten.flip.default)(lambda out, x, axes: ops.flip(x, axes) if axes and x.rank else x)
lowers(aten.constant_pad_nd.default)(lambda out, x, amounts, value=0: ops.pad(x, amounts, value))
lowers(aten.embedding.default)(lambda out, weight, ids, *_: ops.embedding(ids, weight))


@lowers(aten.cat.default)
def _cat(out: Tensor, pieces: Sequence[Tensor], dim: int = 0) -> Any:
    # PyTorch skips an empty vector among pieces of another rank.
    pieces = [ops.cast(x, out.type) for x in pieces if x.rank == out.rank]
    return ops.cat(pieces, dim if out.rank > 1 else 0)


@lowers(aten.repeat.default)
def _repeat(out: Tensor, x: Tensor, repeats: Sequence[Any]) -> Any:
    if out.rank > MAX_RANK // 2:
        raise Unsupported("it has too many axes")
    extents = [1] * (out.rank - x.rank) + x.extents
    single = ops.reshape(x, [n for extent in extents for n in (1, extent)])
    tiled = ops.broadcast(single, [n for pair in zip(repeats, extents, strict=True) for n in pair])
    return ops.reshape(tiled, out.extents)


def _spaced(x: Any, axis: int, first: Any, step: int, extent: Any) -> Any:
    """Puts the elements at every step from first, among zeros."""
    runs = ops.pad_axis(ops.unsqueeze(x, axis + 1), axis + 1, 0, step - 1)
    padded = ops.pad_axis(ops.flatten(runs, axis, axis + 1), axis, first, extent)
    return ops.narrow(padded, axis, 0, extent)


@lowers(aten.slice_scatter.default)
def _slice_scatter(
    out: Tensor,
    base: Tensor,
    x: Tensor,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: Any = 1,
) -> Any:
    if isinstance(step, Value):
        raise Unsupported("its step is symbolic")
    first = clamped_position(base, dim, start)
    if step != 1:
        place = (dim % out.rank, first, step, out.extents[dim])
        written = _spaced(ops.full(x.extents, True, ops.bool), *place)
        return ops.where(written, _spaced(ops.cast(x, out.type), *place), base)
    after = first + x.extents[dim]
    rest = ops.narrow(base, dim, after, base.extents[dim] - after)
    return ops.cat([ops.narrow(base, dim, 0, first), ops.cast(x, out.type), rest], dim)


@lowers(aten.select_scatter.default)
def _select_scatter(out: Tensor, base: Tensor, x: Tensor, dim: int, index: Any) -> Any:
    dim %= out.rank
    chosen = ops.iota(out.extents[dim]) == clamped_position(base, dim, index)
    mask = ops.reshape(chosen, [out.extents[dim]] + [1] * (out.rank - dim - 1))
    return ops.where(mask, ops.unsqueeze(ops.cast(x, out.type), dim), base)


@lowers(aten.gather.default)
def _gather(out: Tensor, x: Tensor, dim: int, index: Tensor, **_: Any) -> Any:
    if x.rank == 0 or index.rank != x.rank:
        raise Unsupported("it indexes with tensors of different ranks, or of rank 0")
    return ops.gather(x, dim, index)


@lowers(aten.index_select.default)
def _index_select(out: Tensor, x: Tensor, dim: int, index: Tensor) -> Any:
    if x.rank == 0:
        raise Unsupported("it indexes a tensor of rank 0")
    return ops.index_select(x, dim, ops.reshape(index, [out.extents[dim]]))


@lowers(aten.index.Tensor)
def _index(out: Tensor, x: Tensor, indices: Sequence[Tensor | None]) -> Any:
    """The indexed axes become one, and their indices one position along it."""
    indexed = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(i.example.dtype not in (torch.int32, torch.int64) for i in indexed.values()):
        raise Unsupported("it indexes with a mask")
    position: Any = 0
    valid: Any = True
    for axis, index in indexed.items():
        extent = x.extents[axis]
        wrapped = ops.where(index < 0, ops.i64(index) + extent, ops.i64(index))
        position, valid = wrapped + position * extent, (wrapped >= 0) & (wrapped < extent) & valid

    # As in NumPy, neighbouring axes keep their place, and others move to the front.
    first = min(indexed) if max(indexed) - min(indexed) < len(indexed) else 0
    others = [axis for axis in range(x.rank) if axis not in indexed]
    moved = ops.permute(x, others[:first] + list(indexed) + others[first:])
    table = ops.flatten(moved, first, first + len(indexed) - 1)
    picked = ops.index_select(table, first, ops.flatten(ops.where(valid, position, -1)))
    return ops.reshape(picked, out.extents)
