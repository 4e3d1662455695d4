"""PyTorch's symbolic integers, as extents."""

import builtins
import contextlib
import functools
import math
import operator
import re
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any

import sympy
import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true

from fusewright import ops
from fusewright._torch.internals import PythonPrinter, symbol_hints, sympy_functions
from fusewright._trace import Trace, Value

MAX_RANK = 16
_GUESSED_SIZE = 64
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


def are_equal(a: Any, b: Any) -> bool:
    """Whether two integers are equal in every call. It adds no guard."""
    return bool(statically_known_true(a == b))


def typical(n: Any) -> int:
    """The hint, with a guess for each size that depends on data. It is only good for ordering."""
    if not isinstance(n, torch.SymInt) or n.node.is_nested_int() or n.node.hint is not None:
        return hint(n)
    guesses = dict.fromkeys(free_unbacked_symbols(n), _GUESSED_SIZE)
    return int(n.node.expr.subs(guesses).subs(symbol_hints(n.node.shape_env)))


class Size(Value):
    """A symbolic integer."""

    def __init__(self, value: Value, symbolic: torch.SymInt) -> None:
        super().__init__(value.trace, value.handle)
        self.symbolic = symbolic


def plain_symbols(example: Any) -> Iterator[tuple[sympy.Symbol, int | None]]:
    """Each symbol that is an extent of the tensor, with its axis, or that is the number itself."""
    places = enumerate(example.shape) if isinstance(example, torch.Tensor) else [(None, example)]
    for axis, n in places:
        # A jagged length is no number.
        is_number = isinstance(n, torch.SymInt) and not n.node.is_nested_int()
        if is_number and isinstance(n.node.expr, sympy.Symbol):
            yield n.node.expr, axis


def _source_of(expr: sympy.Expr) -> str:
    """Python source for an expression. Raises Unsupported if that would not run.

    The printer spells a function that it does not know as a call, or else refuses it.
    """
    with contextlib.suppress(NotImplementedError):
        source = str(PythonPrinter().doprint(expr))
        is_python = all(hasattr(builtins, x) for x in re.findall(r"(?<![.\w])(\w+)\(", source))
        # A fraction or a reciprocal may be a factor of an integer.
        if is_python and not (expr.is_Number or expr.is_Pow):
            return source
    raise Unsupported(f"a size involves {expr}")


class Sizes:
    """Names the inputs' sizes, and expresses the graph's other integers in terms of them.

    Python works out an integer that has no such expression before each run, and it gets a name too.
    A named size is never negative, so an integer that may be is the difference of two of them.
    """

    def __init__(self, trace: Trace, inputs: Iterable[fx.Node]) -> None:
        # For each symbol: the input that has it, and its axis unless the input is the number.
        self.sources: dict[str, tuple[fx.Node, int | None]] = {}
        # For each further named size, Python that computes it from the symbols.
        self.derived: dict[str, str] = {}
        self._trace = trace
        self._values: dict[sympy.Expr, Any] = {}
        for node in inputs:
            example = node.meta.get("val")
            for symbol, axis in plain_symbols(example):
                if axis is None and not statically_known_true(example >= 0):
                    self.sources.setdefault(symbol.name, (node, axis))
                elif symbol not in self._values:
                    self.sources[symbol.name] = node, axis
                    self._values[symbol] = trace.size(symbol.name)
        # The symbols that may be negative, and so are no named sizes.
        self.signed = self.sources.keys() - map(str, self._values)

    def extent(self, n: Any) -> Any:
        """Converts one of PyTorch's integers to an int, or to a Size if it is symbolic."""
        value = self._value_of(n)
        return Size(value, n) if isinstance(value, Value) else value

    def formula(self, n: Any) -> str:
        """Python source that computes the integer from the named sizes."""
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
        if any(symbol.name not in self.sources for symbol in expr.free_symbols):
            raise Unsupported("it gives or needs a number that depends on data")
        if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
            return functools.reduce(operator.mul, [self._evaluate(expr.base)] * int(expr.exp))
        for kinds, function in _OPERATORS:
            if isinstance(expr, kinds):
                return functools.reduce(function, map(self._evaluate, expr.args))
        source = _source_of(expr)
        if expr.is_nonnegative:
            return self._derive(source)
        return self._derive(f"max({source}, 0)") - self._derive(f"max(-({source}), 0)")

    def _derive(self, source: str) -> Value:
        name = f"derived{len(self.derived)}"
        self.derived[name] = source
        return self._trace.size(name)


@functools.lru_cache(maxsize=1024)
def _compiled(source: str) -> CodeType:
    return compile(source, "<size>", "eval")


def evaluate(source: str, symbols: dict[str, int]) -> int:
    """Evaluates a formula, or the source of a derived size."""
    return int(eval(_compiled(source), {"math": math, "torch": torch}, symbols))
