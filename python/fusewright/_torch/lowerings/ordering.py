"""Ops that depend on the order of elements."""

from typing import Any

from fusewright import ops
from fusewright._torch.lowerings.registry import Tensor, aten, lowers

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
