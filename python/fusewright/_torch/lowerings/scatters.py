"""Writes at loaded indices."""

from collections.abc import Sequence
from typing import Any

import torch

from fusewright import ops
from fusewright._torch.lowerings.registry import Lowering, Tensor, aten, lowers
from fusewright._torch.lowerings.views import clamped_position
from fusewright._torch.sizes import Unsupported


def _check(x: Tensor) -> None:
    if x.rank == 0:
        raise Unsupported("it writes into a tensor of rank 0")
    if torch.are_deterministic_algorithms_enabled():
        raise Unsupported("an index may repeat, and deterministic algorithms are asked for")


@lowers(aten.scatter.src, aten.scatter.value)
def _scatter(out: Tensor, x: Tensor, dim: int, index: Tensor, source: Any) -> Any:
    _check(x)
    if index.rank != x.rank or (isinstance(source, Tensor) and source.rank != x.rank):
        raise Unsupported("it scatters with tensors of different ranks")
    if isinstance(source, Tensor):
        for axis, extent in enumerate(index.extents):
            source = ops.narrow(source, axis, 0, extent)
    return ops.scatter(x, dim, index, source)


@lowers(aten.index_copy.default)
def _index_copy(out: Tensor, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Any:
    _check(x)
    return ops.index_copy(x, dim, index, source)


def is_plain_put(indices: Sequence[torch.Tensor | None], accumulate: bool) -> bool:
    """Whether an index_put overwrites positions along one axis, which is what can be generated."""
    given = [index for index in indices if index is not None]
    return not accumulate and len(given) == 1 and given[0].dtype in (torch.int32, torch.int64)


@lowers(aten.index_put.default)
def _index_put(
    out: Tensor, x: Tensor, indices: Sequence[Tensor | None], values: Any, accumulate: bool = False
) -> Any:
    _check(x)
    if not is_plain_put([None if i is None else i.example for i in indices], accumulate):
        raise Unsupported("it accumulates, or indexes with a mask or along several axes")
    axis, index = next((axis, i) for axis, i in enumerate(indices) if i is not None)
    before, after = x.extents[:axis], x.extents[axis + 1 :]
    positions = ops.flatten(ops.where(index < 0, ops.i64(index) + x.extents[axis], ops.i64(index)))
    shape = [*before, *index.extents, *after]
    if values.rank > len(shape):
        values = ops.reshape(values, values.extents[values.rank - len(shape) :])
    source = ops.reshape(ops.broadcast(values, shape), [*before, positions.shape[0], *after])
    return ops.index_copy(x, axis, positions, source)


def _write_slice(
    out: Tensor,
    x: Tensor,
    piece: Tensor,
    dim: int = 0,
    start: Any = None,
    _: Any = None,
    step: Any = 1,
) -> Any:
    positions = ops.iota(piece.extents[dim]) * step + clamped_position(x, dim, start)
    return ops.index_copy(x, dim, positions, piece)


def _write_selection(out: Tensor, x: Tensor, piece: Tensor, dim: int, index: Any) -> Any:
    position = ops.iota(1) + clamped_position(x, dim, index)
    return ops.index_copy(x, dim, position, ops.unsqueeze(piece, dim % x.rank))


# These replace the usual lowerings where an input changes, and leave the rest of it alone.
SLICE_WRITES: dict[Any, Lowering] = {
    aten.slice_scatter.default: _write_slice,
    aten.select_scatter.default: _write_selection,
}
