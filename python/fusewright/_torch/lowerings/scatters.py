"""Writes into views, and at loaded indices."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusewright import ops
from fusewright._torch.lowerings.accumulations import index_accumulate, put_source
from fusewright._torch.lowerings.indexing import counted_from_start, joined_axes
from fusewright._torch.lowerings.registry import Lowering, Tensor, aten, lowers
from fusewright._torch.lowerings.views import diagonal_of, selected, slice_positions, sliced
from fusewright._torch.sizes import Size, Unsupported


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
    if isinstance(step, Size):
        positions = slice_positions(base.extents[dim], start, x.extents[dim], step)
        return ops.index_copy(base, dim, positions, ops.cast(x, out.type))
    return ops.overwrite(base, sliced(base, dim, start, x.extents[dim], step), x)


@lowers(aten.select_scatter.default)
def _select_scatter(out: Tensor, base: Tensor, x: Tensor, dim: int, index: Any) -> Any:
    return ops.overwrite(base, selected(base, dim, index), x)


@lowers(aten.diagonal_scatter.default)
def _diagonal_scatter(
    out: Tensor, base: Tensor, x: Tensor, offset: Any = 0, dim1: int = 0, dim2: int = 1
) -> Any:
    flat, positions = diagonal_of(base, x.extents[-1], offset, dim1, dim2)
    return ops.overwrite(base, flat, ops.index_copy(flat, -1, positions, x))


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


@lowers(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def _index_fill(out: Tensor, x: Tensor, dim: int, index: Tensor, value: Any) -> Any:
    """Unlike index_copy, it takes negative indices. If one repeats, each writes the same value."""
    if x.rank == 0:
        raise Unsupported("it writes into a tensor of rank 0")
    return ops.index_copy(x, dim, counted_from_start(index, x.extents[dim]), value)


def is_put_generated(
    x: torch.Tensor, indices: Sequence[torch.Tensor | None], accumulate: bool
) -> bool:
    """Whether the compiler takes an index_put into an input."""
    given = [index for index in indices if index is not None]
    if any(index.dtype not in (torch.int32, torch.int64) for index in given):
        return False
    # A narrow tensor accumulates in a wider copy of itself.
    return x.element_size() >= 4 if accumulate else not torch.are_deterministic_algorithms_enabled()


def _index_put_in_place(
    out: Tensor, x: Tensor, indices: Sequence[Tensor | None], values: Any, accumulate: bool = False
) -> Any:
    if not accumulate:
        _check(x)
    examples = [None if index is None else index.example for index in indices]
    if not is_put_generated(x.example, examples, accumulate):
        raise Unsupported("it accumulates into a narrow dtype, or indexes with a mask")
    if accumulate:
        return index_accumulate(x, indices, values)
    table, axis, positions = joined_axes(x, indices)
    flat, source = ops.flatten(positions), put_source(table, axis, positions, values)
    return ops.overwrite(x, table, ops.index_copy(table, axis, flat, source))


def _masked_fill(x: Tensor, axis: int, mask: Tensor, values: Tensor) -> Any:
    """Every position that the mask selects gets the same values, so their count is not needed."""
    inner_rank = x.rank - axis - mask.rank
    outer = values.example.shape[: max(values.rank - inner_rank, 0)]
    if not all(statically_known_true(n == 1) for n in outer):
        raise Unsupported("it writes other values at each position that a mask selects")
    values = ops.reshape(ops.cast(values, x.type), values.extents[len(outer) :])
    return ops.where(ops.reshape(mask, [*mask.extents, *[1] * inner_rank]), values, x)


@lowers(aten.index_put.default)
def _index_put(
    out: Tensor, x: Tensor, indices: Sequence[Tensor | None], values: Any, accumulate: bool = False
) -> Any:
    if accumulate:
        return index_accumulate(x, indices, values)
    (axis, index), *others = [(n, index) for n, index in enumerate(indices) if index is not None]
    if others:
        raise Unsupported("it indexes along several axes, and would copy its operand twice")
    if index.example.dtype == torch.bool:
        return _masked_fill(x, axis, index, values)
    return _index_put_in_place(out, x, indices, values, accumulate)


# These replace the usual lowerings where an input changes, and nothing is copied.
IN_PLACE_LOWERINGS: dict[Any, Lowering] = {aten.index_put.default: _index_put_in_place}
