"""The methods of a traced value, as NumPy's arrays and PyTorch's tensors have them.

They take either library's keywords. A call that has one meaning in NumPy and another in PyTorch is
refused, since a jit function serves the arrays of both.
"""

from __future__ import annotations

import abc
import builtins
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from fusewright._native import UserError


class Extremes(NamedTuple):
    """What PyTorch's `max` and `min` give along an axis."""

    values: Any
    indices: Any


def _only(default: Any, **spellings: Any) -> Any:
    """The argument of a parameter that has several names."""
    given = {name: x for name, x in spellings.items() if x is not None}
    if len(given) > 1:
        raise UserError(f"{' and '.join(map(repr, given))} are one parameter; give only one")
    return next(iter(given.values()), default)


def _axes_of(axis: Any, dim: Any) -> Any:
    """Converts `axis` or `dim` to the axes that `ops` takes, where an empty list means all."""
    axes = _only(None, axis=axis, dim=dim)
    if isinstance(axes, (list, tuple)) and not axes:
        raise UserError("an empty list of axes means none in NumPy but all in PyTorch; use None")
    return [] if axes is None else axes


def _keeps_axes(keepdim: Any, keepdims: Any) -> Any:
    return _only(False, keepdim=keepdim, keepdims=keepdims)


def _as_list(arguments: tuple[Any, ...]) -> list[Any]:
    """The arguments as one list, for both `x.reshape(2, 3)` and `x.reshape((2, 3))`."""
    is_wrapped = len(arguments) == 1 and isinstance(arguments[0], (list, tuple))
    return list(arguments[0] if is_wrapped else arguments)


def _described(method: Callable[..., Any], name: str, summary: str) -> Callable[..., Any]:
    method.__name__, method.__qualname__, method.__doc__ = name, f"Value.{name}", summary
    return method


def _unary(name: str) -> Callable[..., Any]:
    def method(self: Methods) -> Any:
        return self._call(name)

    return _described(method, name, f"`ops.{name}` of the value.")


def _cast_to(name: str, dtype: str) -> Callable[..., Any]:
    def method(self: Methods) -> Any:
        return self._call(dtype)

    return _described(method, name, f"The value as `ops.{dtype}`.")


def _along_axis(name: str) -> Callable[..., Any]:
    def method(self: Methods, axis: Any = None, *, dim: Any = None) -> Any:
        return self._call(name, _only(None, axis=axis, dim=dim))

    return _described(method, name, f"`ops.{name}` at one axis.")


def _scan(name: str) -> Callable[..., Any]:
    def method(self: Methods, axis: Any = None, *, dim: Any = None) -> Any:
        axis = _only(None, axis=axis, dim=dim)
        return self.flatten()._call(name, 0) if axis is None else self._call(name, axis)

    return _described(method, name, f"`ops.{name}` along an axis, or else of the flattened value.")


def _reduction(name: str) -> Callable[..., Any]:
    def method(
        self: Methods,
        axis: Any = None,
        keepdim: Any = None,
        *,
        dim: Any = None,
        keepdims: Any = None,
        dtype: Any = None,
    ) -> Any:
        x = self if dtype is None else self.astype(dtype)
        result = x._call(name, _axes_of(axis, dim), _keeps_axes(keepdim, keepdims))
        return result if dtype is None else result.astype(dtype)

    return _described(method, name, f"`ops.{name}` over some axes, or else over all.")


def _position_of_extreme(name: str) -> Callable[..., Any]:
    def method(
        self: Methods,
        axis: Any = None,
        keepdim: Any = None,
        *,
        dim: Any = None,
        keepdims: Any = None,
    ) -> Any:
        return self._call(name, _only(None, axis=axis, dim=dim), _keeps_axes(keepdim, keepdims))

    return _described(method, name, f"`ops.{name}` along an axis, or else of the flattened value.")


def _extreme(name: str) -> Callable[..., Any]:
    def method(
        self: Methods,
        axis_or_dim: Any = None,
        /,
        keepdim: Any = None,
        *,
        axis: Any = None,
        dim: Any = None,
        keepdims: Any = None,
    ) -> Any:
        axes = _only(None, axis_or_dim=axis_or_dim, axis=axis, dim=dim)
        keeps_axes = _keeps_axes(keepdim, keepdims)
        is_numpys = axis is not None or keepdims is not None or isinstance(axes, (list, tuple))
        is_pytorchs = dim is not None or keepdim is not None
        if axes is not None and is_numpys == is_pytorchs:
            raise UserError(
                f"{name}() along an axis gives the values in NumPy, but also their positions in "
                "PyTorch; write axis= and keepdims= for NumPy, or dim= and keepdim= for PyTorch"
            )
        values = self._call(f"a{name}", _axes_of(axes, None), keeps_axes)
        if axes is None or is_numpys:
            return values
        return Extremes(values, self._call(f"arg{name}", axes, keeps_axes))

    summary = f"`ops.a{name}`. With PyTorch's `dim=`, it gives that and `ops.arg{name}`."
    return _described(method, name, summary)


def _spread(name: str) -> Callable[..., Any]:
    def method(
        self: Methods,
        axis: Any = None,
        *,
        dim: Any = None,
        keepdim: Any = None,
        keepdims: Any = None,
        correction: Any = None,
        ddof: Any = None,
        unbiased: Any = None,
    ) -> Any:
        unbiased = None if unbiased is None else int(unbiased)
        correction = _only(None, correction=correction, ddof=ddof, unbiased=unbiased)
        if correction is None:
            raise UserError(
                f"{name}() divides by n in NumPy, but by n - 1 in PyTorch; write correction=0 or "
                "correction=1"
            )
        return self._call(name, _axes_of(axis, dim), _keeps_axes(keepdim, keepdims), correction)

    return _described(method, name, f"`ops.{name}`. It needs `correction`, `ddof` or `unbiased`.")


class Methods:
    """The tensor methods of `Value`, which all build on `shape` and `_call`."""

    __slots__ = ()

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[Any, ...]:
        """The extents."""

    @abc.abstractmethod
    def _call(self, function: str, *args: Any) -> Any:
        """Calls a function of `ops` with this value as its first argument."""

    # Shapes

    @property
    def ndim(self) -> builtins.int:
        """The number of axes."""
        return len(self.shape)

    def dim(self) -> builtins.int:
        """The number of axes."""
        return self.ndim

    def size(self, dim: Any = None) -> Any:
        """PyTorch's method: one extent, or all. For NumPy's attribute, see `numel`."""
        return self.shape if dim is None else self._call("size", dim)

    def numel(self) -> Any:
        """The number of elements."""
        return math.prod(self.shape)

    # Views

    @property
    def T(self) -> Any:
        """The value with its axes reversed."""
        return self.permute(*reversed(range(self.ndim)))

    @property
    def mT(self) -> Any:
        """The value with its last two axes swapped."""
        return self.swapaxes(-2, -1)

    def permute(self, *axes: Any) -> Any:
        """Reorders the axes."""
        return self._call("permute", _as_list(axes))

    def swapaxes(self, first: Any, second: Any) -> Any:
        """Swaps two axes."""
        return self._call("transpose", first, second)

    def transpose(self, *axes: Any) -> Any:
        """Swaps two axes as in PyTorch, or reorders all as in NumPy. With none it is `T`."""
        if not axes:
            return self.T
        if len(axes) != 2:
            return self.permute(*axes)
        if self.ndim == 2 and axes[0] in (0, -2) and axes[1] in (1, -1):
            raise UserError(
                f"transpose{axes} of a matrix changes nothing in NumPy, but swaps the axes in "
                "PyTorch; write .T to swap them"
            )
        return self.swapaxes(*axes)

    def reshape(self, *shape: Any) -> Any:
        """The same elements in row-major order. One extent may be -1."""
        return self._call("reshape", _as_list(shape))

    view = reshape

    def expand(self, *shape: Any) -> Any:
        """Repeats the value to a shape, in which -1 keeps an axis as it is."""
        return self._call("expand", _as_list(shape))

    def flatten(self, start_dim: Any = 0, end_dim: Any = -1) -> Any:
        """Merges the axes from `start_dim` to `end_dim`, both included."""
        return self._call("flatten", start_dim, end_dim)

    def unflatten(self, dim: Any, sizes: Any) -> Any:
        """Splits one axis into several."""
        return self._call("unflatten", dim, sizes)

    def squeeze(self, axis: Any = None, *, dim: Any = None) -> Any:
        """Drops those of the axes, or else of all, whose extent is 1."""
        axes = _only(None, axis=axis, dim=dim)
        if isinstance(axes, (list, tuple)) and not axes:
            return self
        return self._call("squeeze", [] if axes is None else axes)

    unsqueeze = _along_axis("unsqueeze")

    def chunk(self, chunks: Any, dim: Any = None, *, axis: Any = None) -> Any:
        """Cuts an axis, or else the first, into `chunks` pieces."""
        return self._call("chunk", chunks, _only(0, dim=dim, axis=axis))

    def contiguous(self) -> Any:
        """The value itself, since the compiler chooses the layouts."""
        return self

    # Reductions and scans

    sum, prod, mean = _reduction("sum"), _reduction("prod"), _reduction("mean")
    amax, amin = _reduction("amax"), _reduction("amin")
    any, all = _reduction("any"), _reduction("all")
    logsumexp = _reduction("logsumexp")
    max, min = _extreme("max"), _extreme("min")
    argmax, argmin = _position_of_extreme("argmax"), _position_of_extreme("argmin")
    var, std = _spread("var"), _spread("std")
    cumsum, cumprod = _scan("cumsum"), _scan("cumprod")
    cummax, cummin = _along_axis("cummax"), _along_axis("cummin")
    logcumsumexp = _along_axis("logcumsumexp")
    softmax, log_softmax = _along_axis("softmax"), _along_axis("log_softmax")

    # Sorting. NumPy and PyTorch disagree on what `sort` returns, so that is only in `ops`.

    def argsort(
        self, dim: Any = None, descending: Any = False, *, axis: Any = None, stable: Any = True
    ) -> Any:
        """The positions that sort an axis, or else the last. The sort is always stable."""
        return self._call("argsort", _only(-1, dim=dim, axis=axis), descending)

    def topk(self, k: Any, dim: Any = None, largest: Any = True, *, axis: Any = None) -> Any:
        """The k greatest or least elements along an axis, or else the last, and their positions."""
        return self._call("topk", k, _only(-1, dim=dim, axis=axis), largest)

    # Elementwise ops

    abs, neg, sign = _unary("abs"), _unary("neg"), _unary("sign")
    square, reciprocal = _unary("square"), _unary("reciprocal")
    sqrt, rsqrt = _unary("sqrt"), _unary("rsqrt")
    exp, exp2, expm1 = _unary("exp"), _unary("exp2"), _unary("expm1")
    log, log2, log1p = _unary("log"), _unary("log2"), _unary("log1p")
    sin, cos, tanh, erf = _unary("sin"), _unary("cos"), _unary("tanh"), _unary("erf")
    sigmoid, relu = _unary("sigmoid"), _unary("relu")
    floor, ceil, round = _unary("floor"), _unary("ceil"), _unary("round")
    isnan, isinf, isfinite = _unary("isnan"), _unary("isinf"), _unary("isfinite")
    conj = _unary("conj")

    def pow(self, exponent: Any) -> Any:
        """The value to a power."""
        return self._call("pow", exponent)

    def clamp(self, min: Any = None, max: Any = None) -> Any:
        """Limits the value to a range."""
        return self._call("clamp", min, max)

    clip = clamp

    def masked_fill(self, mask: Any, value: Any) -> Any:
        """Gives `value` where `mask` is true."""
        return self._call("masked_fill", mask, value)

    # Casts

    def astype(self, dtype: Any) -> Any:
        """Converts to a dtype of `ops`, NumPy or PyTorch."""
        return self._call("cast", dtype)

    to = astype

    def type_as(self, other: Any) -> Any:
        """Converts to the dtype of another value."""
        return self.astype(other.dtype)

    half, bfloat16 = _cast_to("half", "f16"), _cast_to("bfloat16", "bf16")
    float, double = _cast_to("float", "f32"), _cast_to("double", "f64")
    int, long, bool = _cast_to("int", "i32"), _cast_to("long", "i64"), _cast_to("bool", "bool")
