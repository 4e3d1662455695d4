"""Builds a fusion by running Python code on stand-ins, which are handles into the builder.

The functions, operators and subscripts are those of the .fuse language, from the same table.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, NoReturn, TypeVar, cast

from fusewright import _arrays, _native
from fusewright._methods import Methods
from fusewright._native import UserError

# A file and a line. Line 0 stands for an unknown place.
Location = tuple[str, int]
_Declaration = TypeVar("_Declaration", bound=Callable[..., Any])

_PACKAGE = os.path.dirname(__file__) + os.sep
_active: contextvars.ContextVar[Trace | None] = contextvars.ContextVar("trace", default=None)
# Gives the trace that this thread is making, or None.
active_trace = _active.get


def _callers_location() -> Location:
    """The innermost line outside this package that is running."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return ("", 0) if frame is None else (frame.f_code.co_filename, frame.f_lineno)


class Trace:
    """One fusion that is being built. A mistake raises UserError at the op that makes it."""

    def __init__(self, name: str, batch_invariant: bool) -> None:
        self.name, self.batch_invariant = name, batch_invariant
        # Where the next ops were written, for a front end that replays another's graph.
        self.location: Location | None = None
        self._tracer = _native.Tracer(name)

    def size(self, name: str) -> Value:
        return Value(self, self._tracer.declare_size(name))

    def input(self, name: str, dtype: DType, shape: Sequence[Any] | None) -> Value:
        """An input without a shape is a host scalar."""
        return Value(self, self._here().declare_input(name, dtype.handle, self._operand(shape)))

    def output(self, value: Any, into: Value | None = None) -> None:
        self._here().declare_output(self._operand(value), self._operand(into))

    def call(self, function: str, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Gives a value, or a tuple of several."""
        named = {name: self._operand(x) for name, x in keywords.items()}
        result = self._here().call(function, self._operand(args), named)
        if isinstance(result, list):
            return tuple(Value(self, handle) for handle in result)
        return Value(self, result)

    def apply(self, symbol: str, *operands: Any) -> Value:
        return Value(self, self._here().apply_operator(symbol, self._operand(operands)))

    def subscript(self, x: Value, indices: Sequence[Any]) -> Value:
        parts = [self._operand(_parts_of(index)) for index in indices]
        return Value(self, self._here().subscript(self._operand(x), parts))

    def label(self, value: Value, name: str) -> None:
        """Names a value in messages and in generated code, unless it has a name already."""
        self._tracer.name(self._operand(value), name)

    def finish(self) -> _native.Program:
        return self._here().finish(self.batch_invariant)

    def _here(self) -> _native.Tracer:
        file, line = self.location or _callers_location()
        self._tracer.set_location(os.fsencode(file), line)
        return self._tracer

    def _operand(self, x: Any) -> Any:
        if isinstance(x, Value):
            return x.handle_in(self)
        if isinstance(x, DType):
            return x.handle
        if isinstance(x, (list, tuple)):
            return [self._operand(item) for item in x]
        x = _arrays.python_number(x)
        if x is None or isinstance(x, (int, float, complex, str)):
            return x
        if dtype := dtype_of(x):
            return dtype.handle
        raise UserError(_why_no_operand(x))


def _why_no_operand(x: Any) -> str:
    if isinstance(getattr(x, "__self__", None), Value):
        fix = "x.numel() counts the elements" if x.__name__ == "size" else "call it"
        return f"'{x.__name__}' is a method of a traced value; {fix}"
    if _arrays.is_array(x):
        fix = "pass an array to the function as an argument"
    else:
        fix = "use a traced value, a number or a dtype"
    return f"a fusion cannot use this {type(x).__name__}; {fix}"


def _parts_of(index: Any) -> list[Any]:
    if isinstance(index, slice):
        return [index.start, index.stop, index.step]
    return [] if index is Ellipsis else [index]


@contextlib.contextmanager
def tracing(name: str, batch_invariant: bool = False) -> Iterator[Trace]:
    """Makes the trace that this thread's ops go to."""
    trace = Trace(name, batch_invariant)
    token = _active.set(trace)
    try:
        yield trace
    finally:
        _active.reset(token)


def current_trace() -> Trace:
    trace = active_trace()
    if trace is None:
        raise UserError(
            "fusewright.ops and traced values work only inside a function that fusewright.jit "
            "compiles"
        )
    return trace


class Function:
    """A function of the .fuse language."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return current_trace().call(self.name, args, keywords)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        """With this, `help` takes it for a function, and shows its signature."""
        return self

    def __repr__(self) -> str:
        return f"fusewright.ops.{self.name}"


def traced(declaration: _Declaration) -> _Declaration:
    """The function of the same name, with the declaration's signature and docstring.

    The builder matches the arguments, since it knows what PyTorch calls each parameter.
    """
    function = functools.update_wrapper(Function(declaration.__name__), declaration)
    return cast(_Declaration, function)


class DType(Function):
    """A dtype, which is also the function that casts to it. There is one object for each.

    It is equal to the same dtype of NumPy or PyTorch.
    """

    def __init__(self, name: str, handle: _native.Handle) -> None:
        super().__init__(name)
        self.handle = handle
        # What `help` and `inspect.signature` show.
        self.__name__, self.__doc__, self.__wrapped__ = name, _SUMMARIES[name], self.__call__

    def __call__(self, x: Any, saturate: Any = False) -> Any:
        return super().__call__(x, saturate)

    def __eq__(self, other: object) -> bool:
        return dtype_of(other) is self

    __hash__ = Function.__hash__


_SUMMARIES = {text.partition("(")[0]: summary for text, summary in _native.describe_functions()}
DTYPES = {name: DType(name, handle) for name, handle in _native.dtype_handles().items()}


def dtype_of(x: Any) -> DType | None:
    """The dtype that an object stands for, such as `np.float32`, `torch.float32` or "float32"."""
    return x if isinstance(x, DType) else DTYPES.get(_arrays.name_of_any_dtype(x) or "")


def _operator(symbol: str) -> Callable[[Value, Any], Value]:
    return lambda self, other: current_trace().apply(symbol, self, other)


def _reflected(symbol: str) -> Callable[[Value, Any], Value]:
    return lambda self, other: current_trace().apply(symbol, other, self)


class Value(Methods):
    """Stands for a tensor, a number or an extent while a function is traced."""

    __slots__ = ("handle", "trace")
    # Makes NumPy leave `array * value` to this class, which refuses it clearly.
    __array_ufunc__ = None

    def __init__(self, trace: Trace, handle: _native.Handle) -> None:
        self.trace, self.handle = trace, handle

    def handle_in(self, trace: Trace) -> _native.Handle:
        if trace is not self.trace:
            raise UserError(
                f"a value that was made while '{self.trace.name}' was traced is used in another "
                f"trace, of '{trace.name}'; compute it again there, and do not cache it"
            )
        return self.handle

    @property
    def shape(self) -> tuple[Value, ...]:
        return tuple(Value(self.trace, n) for n in self.handle_in(current_trace()).shape)

    @property
    def dtype(self) -> DType:
        return DTYPES[self.handle_in(current_trace()).dtype]

    def _call(self, function: str, *args: Any) -> Any:
        return current_trace().call(function, [self, *args], {})

    def __getitem__(self, index: Any) -> Value:
        return current_trace().subscript(self, index if isinstance(index, tuple) else (index,))

    def __bool__(self) -> NoReturn:
        raise UserError("a traced value is not known yet, so it cannot decide a branch; use where")

    def __iter__(self) -> NoReturn:
        raise UserError("a traced value has no known length; index it, as in x[0]")

    def __neg__(self) -> Value:
        return current_trace().apply("-", self)

    def __invert__(self) -> Value:
        return current_trace().apply("~", self)

    def __abs__(self) -> Any:
        return self._call("abs")

    __add__, __radd__ = _operator("+"), _reflected("+")
    __sub__, __rsub__ = _operator("-"), _reflected("-")
    __mul__, __rmul__ = _operator("*"), _reflected("*")
    __matmul__, __rmatmul__ = _operator("@"), _reflected("@")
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
