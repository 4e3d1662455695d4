"""Ops that make a tensor from nothing."""

from typing import Any

from fusewright import ops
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


@lowers(aten.arange.start_step)
def _arange(out: Tensor, start: Any, end: Any, step: Any = 1, **_: Any) -> Any:
    wide = ops.f64 if out.example.is_floating_point() else ops.i64
    return wide(ops.iota(out.extents[0])) * wide(step) + wide(start)
