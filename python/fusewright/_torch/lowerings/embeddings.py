"""Bags of embeddings, and the gradients of embeddings. All are scatters that accumulate."""

import math
from typing import Any

from fusewright import ops
from fusewright._torch.lowerings.elementwise import checked
from fusewright._torch.lowerings.registry import Tensor, aten, lowers
from fusewright._torch.sizes import Unsupported

_SUM, _MEAN, _MAX = 0, 1, 2


def _is_unset(padding: Any) -> bool:
    return isinstance(padding, int) and padding < 0


def _without_padding(rows: Any, ids: Any, padding: Any) -> Any:
    if _is_unset(padding):
        return rows
    return ops.where(ops.unsqueeze(ids == padding, 1), 0, rows)


@lowers(aten.embedding_dense_backward.default)
def _embedding_backward(
    out: Tensor, grad: Any, ids: Tensor, count: Any, padding: Any, scales_by_frequency: bool
) -> Any:
    flat = ops.flatten(ids)
    rows = _without_padding(ops.reshape(grad, [flat.shape[0], out.extents[1]]), flat, padding)
    zeros = ops.full(out.extents, 0, out.type)
    if scales_by_frequency:
        return ops.index_reduce(zeros, 0, flat, rows, "mean", include_self=False)
    return ops.index_reduce(zeros, 0, flat, rows)


class _Bags:
    """Which bag each id is in. Bag b has the ids from `offsets[b]` up to the next offset."""

    def __init__(self, ids: Tensor, offsets: Tensor, count: Any, padding: Any) -> None:
        self.ids, self.count, self.padding = ids, count, padding
        self.bounds = self._checked(ops.pad(ops.i64(offsets), [0, 1], ids.extents[0]))
        self.positions = ops.iota(ids.extents[0])
        # A running maximum shows the compiler that these ascend.
        later_starts, _ = ops.cummax(ops.narrow(self.bounds, 0, 1, count - 1), 0)
        self.numbers = ops.searchsorted(later_starts, self.positions, True)
        # With `include_last_offset`, the last ids may be in no bag.
        self.is_member = self.positions < ops.select(self.bounds, 0, count)
        if not _is_unset(padding):
            self.is_member = self.is_member & (ids != padding)

    @staticmethod
    def _checked(bounds: Any) -> Any:
        is_first = ops.iota(bounds.shape[0]) == 0
        is_valid = ops.where(is_first, bounds == 0, ops.pad(bounds, [1, -1]) <= bounds)
        message = "the offsets of embedding_bag must rise from 0 to at most the number of ids"
        return checked(bounds, is_valid, message)

    def sizes(self) -> Any:
        if _is_unset(self.padding):
            starts, ends = (ops.narrow(self.bounds, 0, first, self.count) for first in (0, 1))
            return ends - starts
        return ops.index_reduce(ops.full([self.count], 0, ops.i64), 0, self.numbers, self.is_member)

    def is_filled(self) -> Any:
        """Has a row for each bag, which says whether the bag has any member."""
        return ops.unsqueeze(self.sizes() > 0, 1)

    def combine(self, rows: Any, reduction: str, identity: Any) -> Any:
        """Reduces the rows of each bag's members. Padding is no member of any bag."""
        start = ops.full([self.count, rows.shape[1]], identity, rows.dtype)
        terms = self.only_members(rows, identity)
        return ops.index_reduce(start, 0, self.numbers, terms, reduction)

    def only_members(self, rows: Any, other: Any = 0) -> Any:
        return ops.where(ops.unsqueeze(self.is_member, 1), rows, other)

    def for_each_id(self, rows_of_bags: Any) -> Any:
        return ops.index_select(rows_of_bags, 0, self.numbers)

    def divisors(self) -> Any:
        return ops.unsqueeze(ops.maximum(self.sizes(), 1), 1)


def _widened(x: Tensor) -> Any:
    return ops.f32(x) if x.example.element_size() < 4 else x


def _maxima(bags: _Bags, rows: Any) -> tuple[Any, Any]:
    """The greatest of each column in each bag, and the first id that has it.

    As in eager, a NaN counts only in the first row of a bag, and an empty bag gives 0.
    """
    positions, end = ops.unsqueeze(bags.positions, 1), bags.ids.extents[0]
    is_first = positions == bags.for_each_id(bags.combine(positions, "amin", end))
    rows = ops.where((rows == rows) | is_first, rows, -math.inf)
    greatest = bags.combine(rows, "amax", -math.inf)
    wins = (rows == bags.for_each_id(greatest)) | (rows != rows)
    places = bags.combine(ops.where(wins, positions, end), "amin", end)
    winners = ops.index_select(ops.pad(bags.ids, [0, 1], -1), 0, ops.flatten(places))
    return ops.where(bags.is_filled(), greatest, 0), ops.reshape(winners, places.shape)


def _resized(x: Any, out: Tensor) -> Any:
    return ops.pad(x, [0, out.extents[0] - x.shape[0]])


@lowers(aten._embedding_bag.default, aten._embedding_bag_forward_only.default, all_results=True)
def _embedding_bag(
    outs: list[Tensor],
    table: Tensor,
    ids: Tensor,
    offsets: Tensor,
    scales_by_frequency: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding: Any = -1,
) -> Any:
    out, numbers, sizes, winners = outs
    bags = _Bags(ids, offsets, out.extents[0], padding)
    rows = ops.index_select(_widened(table), 0, ids)
    if weights is not None:
        rows = rows * ops.unsqueeze(weights, 1)
    winning_ids = ops.full(winners.extents, 0, winners.type)
    if mode == _MAX:
        result, winning_ids = _maxima(bags, rows)
    elif mode == _MEAN:
        result = bags.combine(rows, "sum", 0) / bags.divisors()
    else:
        result = bags.combine(rows, "sum", 0)
    return [result, _resized(bags.numbers, numbers), _resized(bags.sizes(), sizes), winning_ids]


@lowers(aten._embedding_bag_backward.default)
def _embedding_bag_backward(
    out: Tensor,
    grad: Tensor,
    ids: Tensor,
    offsets: Tensor,
    numbers: Tensor,
    sizes: Tensor,
    winners: Tensor,
    count: Any,
    scales_by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Tensor | None,
    padding: Any = -1,
) -> Any:
    if scales_by_frequency:
        raise Unsupported("it scales by frequency, which each device does in its own way")
    bags = _Bags(ids, offsets, grad.extents[0], padding)
    if mode == _MAX:
        index, terms = (ops.where(bags.is_filled(), x, 0) for x in (winners, _widened(grad)))
        return ops.scatter_reduce(ops.full(out.extents, 0, terms.dtype), 0, index, terms)
    shares = _widened(grad) / bags.divisors() if mode == _MEAN else _widened(grad)
    rows = bags.for_each_id(shares)
    if weights is not None:
        rows = rows * ops.unsqueeze(weights, 1)
    return ops.index_reduce(ops.full(out.extents, 0, rows.dtype), 0, ids, bags.only_members(rows))


@lowers(aten._embedding_bag_per_sample_weights_backward.default)
def _weights_backward(
    out: Tensor,
    grad: Tensor,
    table: Tensor,
    ids: Tensor,
    offsets: Tensor,
    numbers: Tensor,
    mode: int,
    padding: Any = -1,
) -> Any:
    bags = _Bags(ids, offsets, grad.extents[0], padding)
    products = bags.for_each_id(_widened(grad)) * ops.index_select(table, 0, ids)
    return ops.sum(bags.only_members(products), [1])
