"""PyTorch's symbolic integers, as extents. Their text is valid both as .fuse and as Python."""

from collections.abc import Iterable
from typing import Any

import sympy
import torch
from torch import fx
from torch._prims_common import _is_non_overlapping_and_dense_or_false
from torch.utils._sympy import functions

MAX_RANK = 16


class Unsupported(Exception):
    """Why a node runs in PyTorch."""


def is_dense(example: torch.Tensor) -> bool:
    """Whether it has no gap or overlap. PyTorch 2.10 has another name for the public function."""
    return not example.is_sparse and _is_non_overlapping_and_dense_or_false(
        example.shape, example.stride()
    )


def hint(n: Any) -> int:
    """The value in the example call, read without adding a guard."""
    value = n.node.hint if isinstance(n, torch.SymInt) else n
    if value is None:
        raise Unsupported("a size depends on data")
    return int(value)


class Sizes:
    def __init__(self, inputs: Iterable[fx.Node]) -> None:
        # For each named size: the input that has it, and its axis unless the input is the number.
        self.sources: dict[str, tuple[fx.Node, int | None]] = {}
        for node in inputs:
            value = node.meta.get("val")
            places = enumerate(value.shape) if isinstance(value, torch.Tensor) else [(None, value)]
            for axis, n in places:
                expr = n.node.expr if isinstance(n, torch.SymInt) else None
                if isinstance(expr, sympy.Symbol) and (axis is not None or expr.is_nonnegative):
                    self.sources.setdefault(expr.name, (node, axis))

    def spell(self, n: Any) -> str:
        return self._spell(n.node.expr) if isinstance(n, torch.SymInt) else str(n)

    def _spell(self, expr: Any) -> str:
        if expr.is_Integer or (expr.is_Symbol and expr.name in self.sources):
            return f"({expr})" if expr.is_negative else str(expr)
        parts = [self._spell(x) for x in expr.args]
        if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
            return f"({' * '.join([parts[0]] * int(expr.exp))})"
        for kinds, symbol in (
            (sympy.Add, "+"),
            (sympy.Mul, "*"),
            (functions.FloorDiv, "//"),
            ((functions.Mod, functions.PythonMod), "%"),
        ):
            if isinstance(expr, kinds):
                return f"({f' {symbol} '.join(parts)})"
        if isinstance(expr, (functions.Min, functions.Max)) and len(parts) == 2:
            return f"{type(expr).__name__.lower()}({', '.join(parts)})"
        raise Unsupported(f"the size {expr} does not follow from the inputs' shapes")
