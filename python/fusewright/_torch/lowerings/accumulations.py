"""Scatters that accumulate."""

import math
from collections.abc import Sequence
from typing import Any

from fusewright import ops
from fusewright._torch.lowerings.indexing import joined_axes
from fusewright._torch.lowerings.registry import Tensor, aten, lowers
from fusewright._torch.sizes import Unsupported, typical

# Moving a row of this many elements takes about as long as sorting its index.
_LEAST_SORTED_ROW = 32
# Widening and rounding this many elements takes about as long as a launch.
_MAX_WIDENED = 1 << 20
_OLD_NAMES = {"add": "sum", "multiply": "prod"}


def _check_speed(x: Tensor, row: int, count: int, reduce: str) -> None:
    """`count` elements are scattered in all, and `row` of them share each index."""
    example = x.example
    sums_floats = example.is_floating_point() and reduce in ("sum", "mean")
    writes_once = row >= _LEAST_SORTED_ROW and (reduce != "prod" if example.is_cpu else sums_floats)
    is_sparse = typical(example.numel()) > max(4 * count, _MAX_WIDENED)
    if example.element_size() < 4 and is_sparse and not writes_once:
        raise Unsupported("it would widen a large tensor to change a few of its elements")


def _row_of(index: Tensor, dim: int) -> int:
    """How many elements share each index, since it is expanded."""
    axes = enumerate(zip(index.example.shape, index.example.stride(), strict=True))
    return math.prod(
        typical(n) for axis, (n, step) in axes if axis != dim % index.rank and typical(step) == 0
    )


def _without_copies(index: Tensor, dim: int) -> Any:
    """An index that arrives expanded, with a broadcast that the compiler can see."""
    value: Any = index
    for axis, step in enumerate(index.example.stride()):
        if axis != dim % index.rank and isinstance(step, int) and step == 0:
            value = ops.slice(value, axis, 0, 1)
    return ops.broadcast(value, index.extents)


@lowers(aten.scatter_reduce.two)
def _scatter_reduce(
    out: Tensor,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Any,
    reduce: str,
    *,
    include_self: bool = True,
) -> Any:
    if x.rank == 0 or index.rank != x.rank or getattr(source, "rank", x.rank) != x.rank:
        raise Unsupported("it scatters with tensors of different ranks, or of rank 0")
    _check_speed(x, _row_of(index, dim), typical(index.example.numel()), reduce)
    if isinstance(source, Tensor):
        for axis, extent in enumerate(index.extents):
            source = ops.narrow(source, axis, 0, extent)
    return ops.scatter_reduce(x, dim, _without_copies(index, dim), source, reduce, include_self)


@lowers(aten.scatter_add.default, aten.scatter.reduce, aten.scatter.value_reduce)
def _scatter_add(
    out: Tensor, x: Tensor, dim: int, index: Tensor, source: Any, *, reduce: str = "add"
) -> Any:
    return _scatter_reduce(out, x, dim, index, source, _OLD_NAMES[reduce])


@lowers(aten.index_reduce.default)
def _index_reduce(
    out: Tensor,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Any:
    if x.rank == 0:
        raise Unsupported("it writes into a tensor of rank 0")
    count = typical(source.example.numel())
    _check_speed(x, count // max(typical(index.example.numel()), 1), count, reduce)
    return ops.index_reduce(x, dim, index, source, reduce, include_self)


def index_accumulate(x: Tensor, indices: Sequence[Tensor | None], values: Any) -> Any:
    """`index_put` with `accumulate`, which `index_add` and the gradient of `index` become too."""
    table, axis, positions = joined_axes(x, indices)
    given = {n: index.example for n, index in enumerate(indices) if index is not None}
    row = math.prod(typical(n) for own, n in enumerate(x.example.shape) if own not in given)
    count = row * max(typical(index.numel()) for index in given.values())
    _check_speed(x, row, count, "sum")
    flat = ops.flatten(positions)
    source = put_source(table, axis, positions, values)
    return ops.overwrite(x, table, ops.index_reduce(table, axis, flat, source))


def put_source(table: Any, axis: int, positions: Any, values: Any) -> Any:
    """The values of an `index_put`, with one axis for all its positions."""
    before, after = table.shape[:axis], table.shape[axis + 1 :]
    shape = [*before, *positions.shape, *after]
    if values.rank > len(shape):
        values = ops.reshape(values, values.extents[values.rank - len(shape) :])
    return ops.reshape(ops.broadcast(values, shape), [*before, positions.numel(), *after])
