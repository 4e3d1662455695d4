"""Scatters that accumulate.

A GPU's generated sums and products of floats sort their indices, so that a call gives the same bits
every time. They take the place of PyTorch's kernels only where those sort too.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

from fusewright import ops
from fusewright._torch.lowerings.indexing import joined_axes
from fusewright._torch.lowerings.registry import Tensor, aten, lowers
from fusewright._torch.sizes import Unsupported, typical

# Moving a row of this many elements takes about as long as sorting its index.
_LEAST_SORTED_ROW = 32
# On a GPU, PyTorch sorts the ids of an embedding only if there are more.
_MAX_UNSORTED_IDS = 3072
_OLD_NAMES = {"add": "sum", "multiply": "prod"}


def _check_speed(x: Tensor, row: int, count: int, reduce: str, eager_sorts: bool) -> None:
    """`count` elements are scattered in all, and `row` of them share each index."""
    example = x.example
    has_rows = row >= _LEAST_SORTED_ROW
    depends_on_order = example.is_floating_point() and reduce not in ("amax", "amin")
    if not example.is_cpu and (depends_on_order or reduce == "prod"):
        if not (eager_sorts and has_rows):
            raise Unsupported("it would sort its indices, which PyTorch does faster or not at all")
    elif example.element_size() < 4 and not (example.is_cpu and has_rows and reduce != "prod"):
        if typical(example.numel()) > 4 * count:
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
    eager_sorts = torch.are_deterministic_algorithms_enabled()
    _check_speed(x, _row_of(index, dim), typical(index.example.numel()), reduce, eager_sorts)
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
    _check_speed(x, count // max(typical(index.example.numel()), 1), count, reduce, False)
    return ops.index_reduce(x, dim, index, source, reduce, include_self)


def index_accumulate(x: Tensor, indices: Sequence[Tensor | None], values: Any) -> Any:
    """`index_put` with `accumulate`, which `index_add` and the gradient of `index` become too."""
    table, axis, positions = joined_axes(x, indices)
    given = {n: index.example for n, index in enumerate(indices) if index is not None}
    row = math.prod(typical(n) for own, n in enumerate(x.example.shape) if own not in given)
    count = row * max(typical(index.numel()) for index in given.values())
    _check_speed(x, row, count, "sum", eager_sorts=True)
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


@lowers(aten.embedding_dense_backward.default)
def _embedding_backward(
    out: Tensor, grad: Tensor, ids: Tensor, count: Any, padding: Any, scales_by_frequency: bool
) -> Any:
    row, id_count = typical(out.example.shape[1]), typical(ids.example.numel())
    _check_speed(out, row, row * id_count, "sum", eager_sorts=id_count > _MAX_UNSORTED_IDS)
    flat = ops.flatten(ids)
    rows = ops.reshape(grad, [flat.shape[0], out.extents[1]])
    if not isinstance(padding, int) or padding >= 0:
        rows = ops.where(ops.unsqueeze(flat == padding, 1), 0, rows)
    zeros = ops.full(out.extents, 0, out.type)
    if scales_by_frequency:
        return ops.index_reduce(zeros, 0, flat, rows, "mean", include_self=False)
    return ops.index_reduce(zeros, 0, flat, rows)


@lowers(aten.histc.default)
def _histc(out: Tensor, x: Tensor, bins: Any = 100, low: Any = 0, high: Any = 0) -> Any:
    if not x.example.is_cpu:
        raise Unsupported("PyTorch's kernel counts in shared memory, which is faster")
    has_range = all(isinstance(end, (int, float)) and math.isfinite(end) for end in (low, high))
    if not has_range or low >= high or x.example.dtype not in (torch.float32, torch.float64):
        raise Unsupported("its range depends on data, or its elements are narrow")
    # Eager rounds the ends, and each step, to the dtype of the elements.
    first, last = (ops.full([], end, x.type) for end in (low, high))
    flat = ops.flatten(x)
    is_inside = (flat >= first) & (flat <= last)
    place = ops.where(is_inside, (flat - first) * bins / (last - first), 0)
    zeros = ops.full(out.extents, 0, ops.i64)
    return ops.index_reduce(zeros, 0, ops.minimum(ops.i64(place), bins - 1), is_inside)
