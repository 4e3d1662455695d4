"""Compiles a Python function over arrays."""

import functools
import inspect
import weakref
from collections.abc import Callable, Mapping
from typing import Any, cast

from fusewright import _arrays, _native, _trace
from fusewright._native import UserError

_SCALAR_TYPES = {float: "f64", complex: "c128"}
# The attribute of a jit function that holds what `jit` was given.
_SETTINGS = "_fusewright_settings"


def _declare(trace: _trace.Trace, name: str, x: Any, sizes: dict[int, str]) -> _trace.Value:
    """Declares the input for one argument.

    Equal extents share a named size. An extent of 1 stays a constant, so that it broadcasts.
    """
    for python_type, dtype in _SCALAR_TYPES.items():
        if isinstance(x, python_type):
            return trace.input(name, _trace.DTYPES[dtype], None)
    element = _arrays.dtype_name(x.dtype)
    if element is None:
        raise UserError(f"argument '{name}' has the unsupported dtype {x.dtype}")
    shape = [1 if n == 1 else trace.size(sizes.setdefault(n, f"n{len(sizes)}")) for n in x.shape]
    return trace.input(name, _trace.DTYPES[element], shape)


def constant_key(x: Any) -> str:
    """Tells apart the constants that native/traces.cpp does not know, such as a dtype."""
    x = _arrays.python_number(x)
    if isinstance(x, (list, tuple)):
        return f"[{', '.join(map(constant_key, x))}]"
    for plain in (bool, int, float, complex, str):
        if isinstance(x, plain):
            return repr(plain(x))
    if x is None or isinstance(x, _trace.Function) or _trace.dtype_of(x):
        return repr(x)
    raise TypeError(type(x).__name__)


def _check_constant(name: str, x: Any) -> None:
    try:
        constant_key(x)
    except TypeError:
        raise UserError(
            f"argument '{name}' is a {type(x).__name__}; pass an array, a number, a string, None, "
            "a dtype, or a list of numbers"
        ) from None


def _check_result(trace: _trace.Trace, x: Any) -> None:
    if x is None or isinstance(x, (Mapping, list, tuple, set)):
        kind = "None" if x is None else f"a {type(x).__name__}"
        raise UserError(
            f"'{trace.name}' returns {kind} where a value must be; return one value, or a flat "
            "tuple or list of values"
        )


def _bound(signature: inspect.Signature, args: tuple[Any, ...]) -> inspect.BoundArguments:
    call = signature.bind_partial()
    call.arguments.update(zip(signature.parameters, map(_arrays.python_number, args), strict=True))
    return call


def _compile(
    function: Callable[..., Any],
    signature: inspect.Signature,
    batch_invariant: bool,
    args: tuple[Any, ...],
) -> tuple[_native.Program, bool]:
    """Traces the function. Returns its program, and whether it returns several values.

    native/traces.cpp must tell apart all calls for which an input's type or a constant differs.
    """
    call = _bound(signature, args)
    sizes: dict[int, str] = {}
    with _trace.tracing(getattr(function, "__name__", "function"), batch_invariant) as trace:
        for name, x in call.arguments.items():
            if _arrays.is_input(x):
                call.arguments[name] = _declare(trace, name, x, sizes)
            else:
                _check_constant(name, x)
        result = function(*call.args, **call.kwargs)
        several = isinstance(result, (tuple, list))
        for value in result if several else [result]:
            _check_result(trace, value)
            trace.output(value)
        return trace.finish(), several


def _inline(
    function: Callable[..., Any],
    signature: inspect.Signature,
    batch_invariant: bool,
    args: tuple[Any, ...],
) -> Any:
    """A jit function that another one calls becomes a part of that one's fusion."""
    trace = _trace.current_trace()
    trace.batch_invariant |= batch_invariant
    call = _bound(signature, args)
    for name, x in call.arguments.items():
        # The function sees a traced value, as it does when it is called by itself.
        if isinstance(x, tuple(_SCALAR_TYPES)):
            call.arguments[name] = trace.call("scalar", [x], {})
    result = function(*call.args, **call.kwargs)
    return tuple(result) if isinstance(result, list) else result


def _caller(
    signature: inspect.Signature, trace: Callable[..., Any], inline: Callable[..., Any]
) -> Callable[..., Any]:
    """Makes a function with this signature, which Python binds far faster than `Signature.bind`."""
    parameters = signature.parameters.values()
    bare = [x.replace(annotation=x.empty, default=x.empty) for x in parameters]
    header = str(inspect.Signature(bare))[1:-1]
    args = f"({''.join(f'{x.name}, ' for x in parameters)})"
    source = (
        f"lambda {header}: "
        f"_fw_arrays.outside_dynamo(_fw_wrapper)({args}) if _fw_arrays.in_dynamo() "
        f"else _fw_call({args}, _fw_trace) if _fw_active_trace() is None "
        f"else _fw_nested({args})"
    )
    call = _native.Traces().call

    def nested(arguments: tuple[Any, ...]) -> Any:
        has_arrays = any(map(_arrays.is_array, arguments))
        has_values = any(isinstance(x, _trace.Value) for x in arguments)
        return call(arguments, trace) if has_arrays and not has_values else inline(arguments)

    scope = {
        "_fw_active_trace": _trace.active_trace,
        "_fw_arrays": _arrays,
        "_fw_call": call,
        "_fw_trace": trace,
        "_fw_nested": nested,
        "_fw_wrapper": lambda arguments: call(arguments, trace),
    }
    # With this file's name, its frame does not pass for a line of the user's.
    caller: Any = eval(compile(source, __file__, "eval"), scope)
    optional = [x for x in parameters if x.default is not x.empty]
    caller.__defaults__ = tuple(x.default for x in optional if x.kind != x.KEYWORD_ONLY)
    caller.__kwdefaults__ = {x.name: x.default for x in optional if x.kind == x.KEYWORD_ONLY}
    return cast(Callable[..., Any], caller)


def jit(
    function: Callable[..., Any] | None = None, *, batch_invariant: bool = False
) -> Callable[..., Any]:
    """Runs the function as fused kernels. It is written with operators and `fusewright.ops`.

    Arrays and floats are inputs. Any other argument, such as an int that names an axis, is a
    constant, and the function is traced again for each new value.

    With `@jit(batch_invariant=True)`, a row's result has the same bits whatever batch it is in.
    """
    if function is None:
        return functools.partial(jit, batch_invariant=batch_invariant)
    signature = inspect.signature(function)
    for parameter in signature.parameters.values():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise UserError(f"jit cannot take '{parameter}'; name each parameter")
    settings = function, signature, bool(batch_invariant)
    caller = _caller(
        signature, functools.partial(_compile, *settings), functools.partial(_inline, *settings)
    )
    functools.update_wrapper(caller, function)
    vars(caller)[_SETTINGS] = weakref.ref(caller), settings
    return caller


def is_jit_function(x: Any) -> bool:
    """Whether x is what `jit` returned, and not a decorator's wrapper around that.

    A wrapper copies the attributes, so the settings record which function they belong to.
    """
    return inspect.isfunction(x) and _SETTINGS in vars(x) and vars(x)[_SETTINGS][0]() is x


def traced_call(
    caller: Any, args: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[_native.Program, tuple[Any, ...]]:
    """The program that a call of a jit function runs, and that program's arguments."""
    _, (function, signature, batch_invariant) = vars(caller)[_SETTINGS]
    call = signature.bind(*args, **keywords)
    call.apply_defaults()
    arguments = tuple(map(_arrays.python_number, call.arguments.values()))
    program, _ = _compile(function, signature, batch_invariant, arguments)
    return program, tuple(filter(_arrays.is_input, arguments))
