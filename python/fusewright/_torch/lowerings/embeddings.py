"""Bags of embeddings, and the gradients of embeddings. All are scatters that accumulate."""

from typing import Any

from fusewright import ops
from fusewright._torch.lowerings.elementwise import checked
from fusewright._torch.lowerings.registry import Tensor, aten, lowers
from fusewright._torch.sizes import Unsupported

_SUM, _MEAN = 0, 1


def _without_padding(rows: Any, ids: Any, padding: Any) -> Any:
    if isinstance(padding, int) and padding < 0:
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

    def __init__(self, ids: Tensor, offsets: Tensor, count: Any, mode: int, padding: Any) -> None:
        if mode not in (_SUM, _MEAN):
            raise Unsupported("it takes the maximum of each bag")
        self.ids, self.count, self.padding = ids, count, padding
        self.bounds = self._checked(ops.pad(ops.i64(offsets), [0, 1], ids.extents[0]))
        positions = ops.iota(ids.extents[0])
        # A running maximum shows the compiler that these ascend.
        later_starts, _ = ops.cummax(ops.narrow(self.bounds, 0, 1, count - 1), 0)
        self.numbers = ops.searchsorted(later_starts, positions, True)
        # With `include_last_offset`, the last ids may be in no bag.
        self.is_in_bag = positions < ops.select(self.bounds, 0, count)

    @staticmethod
    def _checked(bounds: Any) -> Any:
        is_first = ops.iota(bounds.shape[0]) == 0
        is_valid = ops.where(is_first, bounds == 0, ops.pad(bounds, [1, -1]) <= bounds)
        message = "the offsets of embedding_bag must rise from 0 to at most the number of ids"
        return checked(bounds, is_valid, message)

    def sizes(self) -> Any:
        if isinstance(self.padding, int) and self.padding < 0:
            starts, ends = (ops.narrow(self.bounds, 0, first, self.count) for first in (0, 1))
            return ends - starts
        counts = self.is_in_bag & (self.ids != self.padding)
        return ops.index_reduce(ops.full([self.count], 0, ops.i64), 0, self.numbers, counts)

    def only_members(self, rows: Any) -> Any:
        """Has zeros for the ids that are padding, or in no bag."""
        inside = ops.where(ops.unsqueeze(self.is_in_bag, 1), rows, 0)
        return _without_padding(inside, self.ids, self.padding)

    def divisors(self) -> Any:
        return ops.unsqueeze(ops.maximum(self.sizes(), 1), 1)


def _widened(x: Tensor) -> Any:
    return ops.f32(x) if x.example.element_size() < 4 else x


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
    bags = _Bags(ids, offsets, out.extents[0], mode, padding)
    rows = ops.index_select(_widened(table), 0, ids)
    if weights is not None:
        rows = rows * ops.unsqueeze(weights, 1)
    zeros = ops.full(out.extents, 0, rows.dtype)
    sums = ops.index_reduce(zeros, 0, bags.numbers, bags.only_members(rows))
    return [
        sums / bags.divisors() if mode == _MEAN else sums,
        _resized(bags.numbers, numbers),
        _resized(bags.sizes(), sizes),
        ops.full(winners.extents, 0, winners.type),
    ]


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
    bags = _Bags(ids, offsets, grad.extents[0], mode, padding)
    shares = _widened(grad) / bags.divisors() if mode == _MEAN else _widened(grad)
    rows = ops.index_select(shares, 0, bags.numbers)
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
    bags = _Bags(ids, offsets, grad.extents[0], mode, padding)
    products = ops.index_select(_widened(grad), 0, bags.numbers) * ops.index_select(table, 0, ids)
    return ops.sum(bags.only_members(products), [1])
