"""Ops that depend on the order of elements."""

from typing import Any

from fusewright import ops
from fusewright._torch.lowerings import products
from fusewright._torch.lowerings.registry import Tensor, aten, lowers
from fusewright._torch.sizes import Unsupported, hint

# Their lowerings are told whether the program uses the positions.
SORTS = (
    aten.sort.default,
    aten.sort.stable,
    aten.topk.default,
    aten.kthvalue.default,
    aten.median.dim,
)
# One element of a row up to this long is found by sorting.
_MAX_RANKED_ROW = 4096
# A GPU's merge sort takes a pass for each doubling, and PyTorch's radix sort a fixed number.
_MAX_GPU_SORTED_ROW = 1 << 19

lowers(aten.cummax.default)(lambda out, x, dim: ops.cummax(x, dim))
lowers(aten.cummin.default)(lambda out, x, dim: ops.cummin(x, dim))
lowers(aten.logcumsumexp.default)(lambda out, x, dim: ops.logcumsumexp(x, dim))


@lowers(aten.searchsorted.Tensor, aten.searchsorted.Scalar)
def _searchsorted(
    out: Tensor,
    sequence: Tensor,
    values: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Any:
    ordered = sequence if sorter is None else ops.gather(sequence, -1, sorter)
    return ops.searchsorted(ordered, values, right or side == "right")


@lowers(aten.bucketize.Tensor, aten.bucketize.Scalar)
def _bucketize(
    out: Tensor, values: Any, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Any:
    return ops.searchsorted(boundaries, values, right)


def _sort(x: Tensor, dim: int, descending: bool, is_stable: bool) -> Any:
    is_long = x.rank > 0 and hint(x.example.shape[dim]) > _MAX_GPU_SORTED_ROW
    if is_long and products.is_on_gpu(x.example):
        raise Unsupported("its rows are very long, and PyTorch's radix sort takes fewer passes")
    return ops.sort(x, dim, descending, is_stable)


@lowers(aten.sort.default)
def _unstable_sort(
    out: Tensor, x: Tensor, dim: int = -1, descending: bool = False, *, uses_positions: bool
) -> Any:
    return _sort(x, dim, descending, uses_positions)


@lowers(aten.sort.stable)
def _stable_sort(
    out: Tensor,
    x: Tensor,
    *,
    stable: bool | None,
    dim: int = -1,
    descending: bool = False,
    uses_positions: bool,
) -> Any:
    return _sort(x, dim, descending, stable or uses_positions)


@lowers(aten.topk.default)
def _topk(
    out: Tensor,
    x: Tensor,
    k: Any,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    uses_positions: bool,
) -> Any:
    is_wide = x.example.is_cpu and x.example.element_size() == 8
    if is_wide and uses_positions and hint(out.example.numel()) < hint(x.example.numel()):
        raise Unsupported("the positions of 64-bit elements would take a whole sort")
    return ops.topk(x, k if x.rank else 1, dim, largest, uses_positions)


def _kth_least(out: Tensor, x: Tensor, k: Any, dim: int, uses_positions: bool) -> list[Any]:
    if x.rank == 0 or hint(x.example.shape[dim]) > _MAX_RANKED_ROW:
        raise Unsupported("it has rank 0, or long rows, in which PyTorch selects without sorting")
    least = ops.topk(x, k, dim, False, uses_positions)
    return [ops.reshape(ops.narrow(part, dim, k - 1, 1), out.extents) for part in least]


@lowers(aten.kthvalue.default)
def _kthvalue(
    out: Tensor, x: Tensor, k: Any, dim: int = -1, keepdim: bool = False, *, uses_positions: bool
) -> Any:
    return _kth_least(out, x, k, dim, uses_positions)


@lowers(aten.median.dim)
def _median(
    out: Tensor, x: Tensor, dim: int, keepdim: bool = False, *, uses_positions: bool
) -> Any:
    """A row with a NaN gives its first NaN."""
    length = x.extents[dim] if x.rank else 1
    value, position = _kth_least(out, x, (length + 1) // 2, dim, uses_positions)
    if not x.example.is_floating_point():
        return [value, position]
    greatest = ops.amax(x, [dim], keepdim)
    has_nan = greatest != greatest
    first_nan = ops.argmax(x, dim, keepdim)
    return [ops.where(has_nan, greatest, value), ops.where(has_nan, first_nan, position)]
