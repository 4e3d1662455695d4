"""Joining, padding and indexing."""

from collections.abc import Sequence
from typing import Any

import torch

from fusewright import ops
from fusewright._torch.lowerings.registry import Tensor, aten, lowers
from fusewright._torch.sizes import MAX_RANK, Unsupported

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


def counted_from_start(index: Tensor, extent: Any) -> Any:
    """Converts an index to i64, and wraps a negative one around the axis."""
    return ops.where(index < 0, ops.i64(index) + extent, ops.i64(index))


def joined_axes(
    x: Tensor, indices: Sequence[Tensor | None], are_valid: bool = False
) -> tuple[Any, int, Any]:
    """Flattens the indexed axes of x into one. Returns that view, the axis and the flat index.

    Indices that are known to be valid are clamped, to show the compiler that they need no check.
    """
    indexed = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(i.example.dtype not in (torch.int32, torch.int64) for i in indexed.values()):
        raise Unsupported("it indexes with a mask")
    position: Any = 0
    valid: Any = True
    for axis, index in indexed.items():
        extent = x.extents[axis]
        wrapped = counted_from_start(index, extent)
        if are_valid:
            wrapped = ops.clamp(wrapped, 0, extent - 1)
        position, valid = wrapped + position * extent, (wrapped >= 0) & (wrapped < extent) & valid
    # Out of its own range, an index could still give a position inside the joined axis.
    if len(indexed) > 1 and not are_valid:
        position = ops.where(valid, position, -1)

    # As in NumPy, neighbouring axes keep their place, and others move to the front.
    first = min(indexed) if max(indexed) - min(indexed) < len(indexed) else 0
    others = [axis for axis in range(x.rank) if axis not in indexed]
    moved = ops.permute(x, others[:first] + list(indexed) + others[first:])
    return ops.flatten(moved, first, first + len(indexed) - 1), first, position


@lowers(aten.index.Tensor)
def _index(
    out: Tensor, x: Tensor, indices: Sequence[Tensor | None], are_valid: bool = False
) -> Any:
    table, axis, positions = joined_axes(x, indices, are_valid)
    return ops.reshape(ops.index_select(table, axis, ops.flatten(positions)), out.extents)


lowers(aten._unsafe_index.Tensor)(lambda out, x, indices: _index(out, x, indices, are_valid=True))
