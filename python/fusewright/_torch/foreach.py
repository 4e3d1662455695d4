"""Rewrites each foreach op, as the optimizers use, into one ordinary op for each tensor."""

from collections.abc import Callable
from typing import Any

import torch

from fusewright._torch.internals import schema_of

aten = torch.ops.aten
Function = Callable[..., Any]


def _with_value(op: Function) -> Function:
    return lambda x, a, b, value=1: op(x, a, b, value=value)


def _norm(x: torch.Tensor, ord: float = 2, dtype: torch.dtype | None = None) -> Any:
    return torch.linalg.vector_norm(x, ord, dtype=dtype)


# These take the arguments of the aten op of the same name, with a list in place of any of them.
_SAME_NAME = """
    abs acos add asin atan ceil clamp_max clamp_min clone copy cos cosh div erf erfc exp expm1 floor
    frac lerp lgamma log log10 log1p log2 max mul neg pow reciprocal round rsqrt sigmoid sign sin
    sinh sqrt sub tan tanh trunc
""".split()
_PER_TENSOR: dict[str, Function] = {name: getattr(aten, name) for name in _SAME_NAME} | {
    "addcdiv": _with_value(aten.addcdiv),
    "addcmul": _with_value(aten.addcmul),
    # Unlike the ops of their own names, these take numbers too.
    "maximum": aten.clamp_min,
    "minimum": aten.clamp_max,
    "norm": _norm,
    "zero": torch.zeros_like,
}
# PyTorch runs these, whose factors are the elements of one tensor on the CPU.
_LEFT_WHOLE = [aten._foreach_addcdiv.Tensor, aten._foreach_addcmul.Tensor]


def _for_each(op: Function) -> Function:
    def decomposition(*args: Any, **keywords: Any) -> list[Any]:
        count = next(len(x) for x in args if isinstance(x, (list, tuple)))
        columns = [x if isinstance(x, (list, tuple)) else [x] * count for x in args]
        return [op(*row, **keywords) for row in zip(*columns, strict=True)]

    return decomposition


def foreach_decompositions() -> dict[Any, Function]:
    """For the overloads that change nothing, which is all that functionalization leaves."""
    table = {}
    for name, op in _PER_TENSOR.items():
        # Releases of PyTorch differ in which ones they have.
        packet = getattr(aten, f"_foreach_{name}", None)
        for overload in (getattr(packet, x) for x in (packet.overloads() if packet else [])):
            if not schema_of(overload).is_mutable and overload not in _LEFT_WHOLE:
                table[overload] = _for_each(op)
    return table
