"""Compiles a Python function over arrays."""

import functools
import inspect
import numbers
import re
from collections.abc import Callable
from typing import Any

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


def _python_number(x: Any) -> Any:
    """NumPy's scalars are numbers too."""
    return x.item() if isinstance(x, numbers.Number) and hasattr(x, "item") else x


def _is_input(x: Any) -> bool:
    return isinstance(x, (float, complex)) or _arrays.is_array(x)


def _constant_key(name: str, x: Any) -> str:
    try:
        return _trace.spell(x)
    except _native.UserError:
        raise _native.UserError(
            f"argument '{name}' is a {type(x).__name__}; pass an array, a number, a string, None, "
            "or a list of numbers"
        ) from None


def _compile(
    function: Callable[..., Any], call: inspect.BoundArguments, types: dict[str, str]
) -> tuple[_native.Program, bool]:
    """The program, and whether the function returns several values."""
    names = {name: re.sub(r"\W", "", name, flags=re.A) + f"_{i}" for i, name in enumerate(types)}
    call.arguments.update({name: _trace.Value(text) for name, text in names.items()})
    with _trace.tracing() as statements:
        result = function(*call.args, **call.kwargs)
    several = isinstance(result, (tuple, list))
    outputs = [_trace.spell(x) for x in (result if several else [result])]
    name = re.sub(r"\W", "", getattr(function, "__name__", ""), flags=re.A)
    inputs = ", ".join(f"{names[name]}: {type_text}" for name, type_text in types.items())
    text = _trace.fusion_text(f"jit_{name}({inputs})", statements, outputs)
    return _native.parse(text, f"<{name}>"), several


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """Runs the function as fused kernels. It is written with operators and `fusewright.ops`.

    Arrays and floats are inputs. Any other argument, such as an int that names an axis, is a
    constant, and the function is traced again for each new value.
    """
    signature = inspect.signature(function)
    for parameter in signature.parameters.values():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise _native.UserError(f"jit cannot take '{parameter}'; name each parameter")
    compiled: dict[tuple[str, ...], tuple[_native.Program, bool]] = {}

    @_arrays.outside_dynamo
    @functools.wraps(function)
    def run(*args: Any, **keywords: Any) -> Any:
        call = signature.bind(*args, **keywords)
        call.apply_defaults()
        call.arguments.update({name: _python_number(x) for name, x in call.arguments.items()})
        inputs = {name: x for name, x in call.arguments.items() if _is_input(x)}
        sizes: dict[int, str] = {}
        types = {name: _type_of(name, x, sizes) for name, x in inputs.items()}
        key = tuple(types.get(name) or _constant_key(name, x) for name, x in call.arguments.items())
        if key not in compiled:
            compiled[key] = _compile(function, call, types)
        program, several = compiled[key]
        outputs = _arrays.run(program, list(inputs.values()), {}, None)
        return tuple(outputs) if several else outputs[0]

    return run
