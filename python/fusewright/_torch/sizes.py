"""PyTorch's symbolic integers, as extents."""

import functools
import operator
from collections.abc import Iterable
from typing import Any

import sympy
import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusewright import ops
from fusewright._torch.internals import sympy_functions
from fusewright._trace import Trace, Value

MAX_RANK = 16
_OPERATORS = [
    (sympy.Add, operator.add),
    (sympy.Mul, operator.mul),
    (sympy_functions.FloorDiv, operator.floordiv),
    ((sympy_functions.Mod, sympy_functions.PythonMod), operator.mod),
    (sympy_functions.Min, ops.min),
    (sympy_functions.Max, ops.max),
]


class Unsupported(Exception):
    """Why a node runs in PyTorch."""


def hint(n: Any) -> int:
    """The value in the example call, read without adding a guard."""
    value = n.node.hint if isinstance(n, torch.SymInt) else n
    if not isinstance(value, int):
        raise Unsupported("a size depends on data")
    return value


class Size(Value):
    """A symbolic integer, with its value in the example call."""

    def __init__(self, value: Value, symbolic: torch.SymInt) -> None:
        super().__init__(value.trace, value.handle)
        self.symbolic, self.example = symbolic, hint(symbolic)


def _is_size(n: Any, is_extent: bool) -> bool:
    """Whether it is a plain symbol that is never negative. A jagged length is no number."""
    if not isinstance(n, torch.SymInt) or n.node.is_nested_int():
        return False
    return isinstance(n.node.expr, sympy.Symbol) and (is_extent or statically_known_true(n >= 0))


class Sizes:
    def __init__(self, trace: Trace, inputs: Iterable[fx.Node]) -> None:
        # For each named size: the input that has it, and its axis unless the input is the number.
        self.sources: dict[str, tuple[fx.Node, int | None]] = {}
        self._values: dict[sympy.Expr, Any] = {}
        for node in inputs:
            value = node.meta.get("val")
            places = enumerate(value.shape) if isinstance(value, torch.Tensor) else [(None, value)]
            for axis, n in places:
                if _is_size(n, axis is not None) and n.node.expr not in self._values:
                    self.sources[n.node.expr.name] = node, axis
                    self._values[n.node.expr] = trace.size(n.node.expr.name)

    def extent(self, n: Any) -> Any:
        """An int or a Size."""
        value = self._value_of(n)
        return Size(value, n) if isinstance(value, Value) else value

    def formula(self, n: Any) -> str:
        """Python that computes it from the named sizes."""
        value = self._value_of(n)
        return f"({value.handle.formula})" if isinstance(value, Value) else str(value)

    def _value_of(self, n: Any) -> Any:
        if not isinstance(n, torch.SymInt):
            return n
        if n.node.is_nested_int():
            raise Unsupported("it involves the lengths of a jagged tensor")
        return self._evaluate(n.node.expr)

    def _evaluate(self, expr: sympy.Expr) -> Any:
        if expr not in self._values:
            self._values[expr] = int(expr) if expr.is_Integer else self._combine(expr)
        return self._values[expr]

    def _combine(self, expr: sympy.Expr) -> Any:
        if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
            return functools.reduce(operator.mul, [self._evaluate(expr.base)] * int(expr.exp))
        for kinds, function in _OPERATORS:
            if isinstance(expr, kinds):
                return functools.reduce(function, map(self._evaluate, expr.args))
        raise Unsupported(f"the size {expr} does not follow from the inputs' shapes")
