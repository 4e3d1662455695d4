"""Ops that make a tensor from nothing."""

from typing import Any

from fusewright import ops
from fusewright._torch.lowerings.elementwise import widened
from fusewright._torch.lowerings.registry import Tensor, aten, lowers


def filled(out: Tensor, value: Any) -> Any:
    return ops.full(out.extents, value, out.type)


lowers(aten.full.default, aten.full_like.default)(lambda out, _, value, **__: filled(out, value))
# Any values will do. Where the graph overwrites them, nothing computes the zeros.
lowers(
    aten.empty.memory_format,
    aten.empty_permuted.default,
    aten.empty_strided.default,
    aten.new_empty_strided.default,
)(lambda out, *_, **__: filled(out, 0))
lowers(aten.scalar_tensor.default)(lambda out, value, **_: filled(out, value))
lowers(aten.rand.default, aten.rand_like.default)(
    lambda out, _, **__: ops.rand(out.extents, out.type)
)
lowers(aten.randn.default, aten.randn_like.default)(
    lambda out, _, **__: ops.randn(out.extents, out.type)
)


@lowers(aten.arange.start_step)
def _arange(out: Tensor, start: Any, end: Any, step: Any = 1, **_: Any) -> Any:
    wide = ops.f64 if out.example.is_floating_point() else ops.i64
    return wide(ops.iota(out.extents[0])) * wide(step) + wide(start)


@lowers(aten.native_dropout.default)
def _dropout(out: Tensor, x: Tensor, p: float, train: bool | None) -> Any:
    ones = ops.full(out.extents, 1, ops.f64 if out.type is ops.f64 else ops.f32)
    scale = ones if train is False else ops.dropout(ones, p)
    return widened(out, x) * scale, scale != 0
