"""Writes .fuse text by running Python code on stand-ins.

Going through text keeps one table of functions for every front end, and gives each fusion a file
that reproduces it.
"""

from __future__ import annotations

import contextlib
import contextvars
import json
import math
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from fusewright._native import UserError

_statements: contextvars.ContextVar[list[str]] = contextvars.ContextVar("statements")


@contextlib.contextmanager
def tracing() -> Iterator[list[str]]:
    """Collects the statements that ops emit."""
    statements: list[str] = []
    token = _statements.set(statements)
    try:
        yield statements
    finally:
        _statements.reset(token)


def emit(expression: str) -> Value:
    statements = _statements.get(None)
    if statements is None:
        raise UserError("fusewright.ops work only inside a function that fusewright.jit compiles")
    name = f"t{len(statements)}"
    statements.append(f"{name} = {expression}")
    return Value(name)


def call(function: str, *args: Any, **keywords: Any) -> Value:
    spelled = [spell(x) for x in args] + [f"{name}={spell(x)}" for name, x in keywords.items()]
    return emit(f"{function}({', '.join(spelled)})")


def spell(x: Any) -> str:
    """The .fuse text for an operand."""
    if isinstance(x, Value):
        return x.text
    if x is None or isinstance(x, bool):
        return str(x)
    if isinstance(x, int):
        return f"({x})" if x < 0 else str(x)
    if isinstance(x, float):
        return f"({float(x)!r})" if math.copysign(1, x) < 0 else repr(float(x))
    if isinstance(x, complex):
        return f"complex({spell(x.real)}, {spell(x.imag)})"
    if isinstance(x, str):
        return json.dumps(x, ensure_ascii=False)
    if isinstance(x, (list, tuple)):
        return f"[{', '.join(map(spell, x))}]"
    raise UserError(
        f"a fusion cannot use this {type(x).__name__}; pass an array to the function as an argument"
    )


def _spell_index(index: Any) -> str:
    if isinstance(index, slice):
        bounds = (index.start, index.stop, index.step)
        return ":".join("" if bound is None else spell(bound) for bound in bounds)
    return "..." if index is Ellipsis else spell(index)


def _operator(symbol: str) -> Callable[[Value, Any], Value]:
    return lambda self, other: emit(f"{self.text} {symbol} {spell(other)}")


def _reflected(symbol: str) -> Callable[[Value, Any], Value]:
    return lambda self, other: emit(f"{spell(other)} {symbol} {self.text}")


class Value:
    """Stands for a tensor, a number, an extent or a dtype while a function is traced."""

    __slots__ = ("text",)
    # Makes NumPy leave `array * value` to this class, which refuses it clearly.
    __array_ufunc__ = None

    def __init__(self, text: str) -> None:
        self.text = text

    @property
    def shape(self) -> Value:
        return Value(f"{self.text}.shape")

    @property
    def dtype(self) -> Value:
        return Value(f"{self.text}.dtype")

    def __getitem__(self, index: Any) -> Value:
        indices = index if isinstance(index, tuple) else (index,)
        return emit(f"{self.text}[{', '.join(map(_spell_index, indices))}]")

    def __bool__(self) -> NoReturn:
        raise UserError("a traced value is not known yet, so it cannot decide a branch; use where")

    def __iter__(self) -> NoReturn:
        raise UserError("a traced value has no known length; index it, as in x.shape[0]")

    def __neg__(self) -> Value:
        return emit(f"-{self.text}")

    def __invert__(self) -> Value:
        return emit(f"~{self.text}")

    def __abs__(self) -> Value:
        return call("abs", self)

    def __matmul__(self, other: Any) -> Value:
        return call("matmul", self, other)

    __add__, __radd__ = _operator("+"), _reflected("+")
    __sub__, __rsub__ = _operator("-"), _reflected("-")
    __mul__, __rmul__ = _operator("*"), _reflected("*")
    __truediv__, __rtruediv__ = _operator("/"), _reflected("/")
    __floordiv__, __rfloordiv__ = _operator("//"), _reflected("//")
    __mod__, __rmod__ = _operator("%"), _reflected("%")
    __pow__, __rpow__ = _operator("**"), _reflected("**")
    __and__, __rand__ = _operator("&"), _reflected("&")
    __or__, __ror__ = _operator("|"), _reflected("|")
    __xor__, __rxor__ = _operator("^"), _reflected("^")
    __lshift__, __rlshift__ = _operator("<<"), _reflected("<<")
    __rshift__, __rrshift__ = _operator(">>"), _reflected(">>")
    __lt__, __le__ = _operator("<"), _operator("<=")
    __gt__, __ge__ = _operator(">"), _operator(">=")
    __eq__ = _operator("==")  # type: ignore[assignment]
    __ne__ = _operator("!=")  # type: ignore[assignment]


def fusion_text(header: str, statements: list[str], outputs: list[str]) -> str:
    lines = [*statements, "return " + ", ".join(outputs)]
    return f"fusion {header} {{\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
