"""Ops that depend on the order of elements."""

from typing import Any

from fusewright import ops
from fusewright._torch.lowerings.registry import Tensor, aten, lowers
from fusewright._torch.sizes import Unsupported, hint

# Their lowerings are told whether the program uses the positions.
SORTS = (aten.sort.default, aten.sort.stable, aten.topk.default)
# A GPU's block sorts a row up to this long in one kernel. A longer one takes many.
_MAX_GPU_ROW = 4096
# A top-k of a longer row reads it only once if k is up to this, and a small share of the row.
_MAX_GPU_K = 256
_LEAST_ROW_PER_K = 64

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


def _row_length(x: Tensor, dim: int) -> int:
    return hint(x.example.shape[dim]) if x.rank else 1


def _sort(x: Tensor, dim: int, descending: bool, stable: bool) -> Any:
    if not x.example.is_cpu and _row_length(x, dim) > _MAX_GPU_ROW:
        raise Unsupported("its rows are long, and PyTorch's radix sort takes fewer passes")
    return ops.sort(x, dim, descending, stable)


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
    length, count = _row_length(x, dim), _row_length(out, dim)
    is_wide = x.example.element_size() == 8
    if is_wide and uses_positions and count < length:
        raise Unsupported("the positions of 64-bit elements would take a whole sort")
    is_few = not is_wide and count <= min(_MAX_GPU_K, length // _LEAST_ROW_PER_K)
    if not x.example.is_cpu and length > _MAX_GPU_ROW and not is_few:
        raise Unsupported("it takes many elements of long rows, for which PyTorch is faster")
    return ops.topk(x, k if x.rank else 1, dim, largest, uses_positions)
