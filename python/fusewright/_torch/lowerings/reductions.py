"""Reductions and scans."""

from typing import Any

from fusewright import ops
from fusewright._torch.lowerings.registry import Lowering, Tensor, aten, lowers


def _axes(x: Tensor, dim: Any) -> list[int]:
    if dim is None or x.rank == 0:
        return []
    return [dim] if isinstance(dim, int) else list(dim)


def _reduction(op: Any, in_result_type: bool = False) -> Lowering:
    def lower(out: Tensor, x: Tensor, dim: Any = None, keepdim: bool = False, **_: Any) -> Any:
        return op(ops.cast(x, out.type) if in_result_type else x, _axes(x, dim), keepdim)

    return lower


def _position_of(op: Any) -> Lowering:
    def lower(out: Tensor, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        return op(x, dim if x.rank else None, keepdim)

    return lower


def _with_position(value: Lowering, position: Lowering) -> Lowering:
    return lambda *args, **keywords: (value(*args, **keywords), position(*args, **keywords))


def _statistic(op: Any) -> Lowering:
    def lower(
        out: Tensor, x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False
    ) -> Any:
        return op(x, _axes(x, dim), keepdim, 1 if correction is None else correction)

    return lower


def _along_axis(op: Any) -> Lowering:
    def lower(out: Tensor, x: Tensor, dim: int, *_: Any, **__: Any) -> Any:
        if x.rank > 0:
            return op(ops.cast(x, out.type), dim)
        return ops.reshape(op(ops.reshape(ops.cast(x, out.type), [1]), 0), [])

    return lower


lowers(aten.sum.default, aten.sum.dim_IntList)(_reduction(ops.sum, in_result_type=True))
lowers(aten.prod.default, aten.prod.dim_int)(_reduction(ops.prod, in_result_type=True))
lowers(aten.mean.default, aten.mean.dim)(_reduction(ops.mean, in_result_type=True))
lowers(aten.amax.default, aten.max.default)(_reduction(ops.amax))
lowers(aten.amin.default, aten.min.default)(_reduction(ops.amin))
lowers(aten.any.default, aten.any.dim)(_reduction(ops.any))
lowers(aten.logsumexp.default)(_reduction(ops.logsumexp, in_result_type=True))
lowers(aten.argmax.default)(_position_of(ops.argmax))
lowers(aten.argmin.default)(_position_of(ops.argmin))
lowers(aten.max.dim)(_with_position(_reduction(ops.amax), _position_of(ops.argmax)))
lowers(aten.min.dim)(_with_position(_reduction(ops.amin), _position_of(ops.argmin)))
lowers(aten.var.correction)(_statistic(ops.var))
lowers(aten.var_mean.correction)(_statistic(ops.var_mean))
lowers(aten._softmax.default)(_along_axis(ops.softmax))
lowers(aten.cumsum.default)(_along_axis(ops.cumsum))
lowers(aten.cumprod.default)(_along_axis(ops.cumprod))


@lowers(aten.any.dims)
def _any(out: Tensor, x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    """Unlike in the other reductions, an empty list means no axes."""
    return x != 0 if dim is not None and not dim else ops.any(x, _axes(x, dim), keepdim)
