"""Compiles a Python function over arrays."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, cast

from fusewright import _arrays, _native, _trace

_SCALAR_TYPES = {float: "f64", complex: "c128"}


def _type_of(name: str, x: Any, sizes: dict[int, str]) -> str:
    """Equal extents share a named size. An extent of 1 stays a constant, so that it broadcasts."""
    for python_type, dtype in _SCALAR_TYPES.items():
        if isinstance(x, python_type):
            return dtype
    element = _arrays.dtype_name(x.dtype)
    if element is None:
        raise _native.UserError(f"argument '{name}' has the unsupported dtype {x.dtype}")
    extents = ("1" if n == 1 else sizes.setdefault(n, f"n{len(sizes)}") for n in x.shape)
    return f"{element}[{', '.join(extents)}]"


def _check_constant(name: str, x: Any) -> None:
    try:
        _trace.spell(x)
    except _native.UserError:
        raise _native.UserError(
            f"argument '{name}' is a {type(x).__name__}; pass an array, a number, a string, None, "
            "or a list of numbers"
        ) from None


def _input_types(arguments: dict[str, Any]) -> dict[str, str]:
    """native/traces.cpp must tell apart all calls for which this or a constant differs."""
    sizes: dict[int, str] = {}
    types = {name: _type_of(name, x, sizes) for name, x in arguments.items() if _arrays.is_input(x)}
    for name, x in arguments.items():
        if name not in types:
            _check_constant(name, x)
    return types


def _compile(
    function: Callable[..., Any],
    signature: inspect.Signature,
    batch_invariant: bool,
    args: tuple[Any, ...],
) -> tuple[_native.Program, bool]:
    """The program, and whether the function returns several values."""
    call = signature.bind_partial()
    call.arguments.update(zip(signature.parameters, map(_arrays.python_number, args), strict=True))
    types = _input_types(call.arguments)
    names = {name: re.sub(r"\W", "", name, flags=re.A) + f"_{i}" for i, name in enumerate(types)}
    call.arguments.update({name: _trace.Value(text) for name, text in names.items()})
    with _trace.tracing() as statements:
        result = function(*call.args, **call.kwargs)
    several = isinstance(result, (tuple, list))
    outputs = [_trace.spell(x) for x in (result if several else [result])]
    name = re.sub(r"\W", "", getattr(function, "__name__", ""), flags=re.A)
    inputs = ", ".join(f"{names[name]}: {type_text}" for name, type_text in types.items())
    text = _trace.fusion_text(f"jit_{name}({inputs})", statements, outputs)
    return _native.parse(text, f"<{name}>", batch_invariant), several


def _caller(signature: inspect.Signature, trace: Callable[..., Any]) -> Callable[..., Any]:
    """A function with these parameters, since Python binds far quicker than `Signature.bind`."""
    parameters = signature.parameters.values()
    bare = [x.replace(annotation=x.empty, default=x.empty) for x in parameters]
    header = str(inspect.Signature(bare))[1:-1]
    args = f"({''.join(f'{x.name}, ' for x in parameters)})"
    source = (
        f"lambda {header}: _fw_arrays.outside_dynamo(_fw_wrapper)({args}) "
        f"if _fw_arrays.in_dynamo() else _fw_call({args}, _fw_trace)"
    )
    call = _native.Traces().call
    scope = {
        "_fw_arrays": _arrays,
        "_fw_call": call,
        "_fw_trace": trace,
        "_fw_wrapper": lambda arguments: call(arguments, trace),
    }
    caller: Any = eval(source, scope)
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
            raise _native.UserError(f"jit cannot take '{parameter}'; name each parameter")
    trace = functools.partial(_compile, function, signature, bool(batch_invariant))
    return functools.wraps(function)(_caller(signature, trace))
