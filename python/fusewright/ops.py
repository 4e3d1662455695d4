"""The functions of the .fuse language, for use under `fusewright.jit`.

Each has the name and the parameters that docs/language.md gives it. A dtype's name is a cast, as in
`ops.f32(x)`, and also stands for the dtype, as in `ops.full([4], 0, ops.f32)`.
"""

from typing import Any

from fusewright import _native, _trace

_FUNCTIONS = {name: _trace.Function(name) for name in _native.function_names()} | _trace.DTYPES


def __getattr__(name: str) -> Any:
    if name not in _FUNCTIONS:
        raise AttributeError(f"fusewright has no op {name!r}")
    return _FUNCTIONS[name]


def __dir__() -> list[str]:
    return sorted(_FUNCTIONS)
