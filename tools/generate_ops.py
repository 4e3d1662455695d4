"""Writes python/fusewright/ops.py from the function table of src/text/functions.cpp.

usage: PYTHONPATH=python python tools/generate_ops.py     after building the Python package
"""

import textwrap
from pathlib import Path

from fusewright import _native

PATH = Path(__file__).parents[1] / "python/fusewright/ops.py"
WIDTH = 100
HEAD = '''\
# tools/generate_ops.py wrote this file. To change it, edit src/text/functions.cpp and run that.
"""The functions of the .fuse language, for use under `fusewright.jit`. docs/ops.md describes them.

A dtype's name is a cast, as in `ops.f32(x)`, and also stands for the dtype, as in
`ops.full([4], 0, ops.f32)`.
"""

from typing import Any as _Any

from fusewright._trace import DTYPES as _DTYPES
from fusewright._trace import traced as _traced
'''
# The defaults that Python spells another way.
DEFAULTS = {"false": "False", "true": "True", "[]": "()"}
# The table lets these be called with one argument only so that it can point to amin and amax.
PARAMETERS = {"min": "a, b", "max": "a, b"}


def parameter_of(text: str) -> str:
    name, _, default = text.partition("=")
    return f"{name}: _Any = {DEFAULTS.get(default, default)}" if default else f"{name}: _Any"


def function_of(name: str, parameter_list: str, summary: str) -> str:
    parameters = [parameter_of(text) for text in parameter_list.split(", ")]
    header = f"def {name}({', '.join(parameters)}) -> _Any:"
    if len(header) > WIDTH:
        lines = "".join(f"    {parameter},\n" for parameter in parameters)
        header = f"def {name}(\n{lines}) -> _Any:"
    docstring = textwrap.indent(textwrap.fill(f'"""{summary}"""', WIDTH - 4), "    ")
    return f"@_traced\n{header}\n{docstring}\n"


def source() -> str:
    dtype_names = _native.dtype_handles().keys()
    dtypes, functions, names = [], [], []
    for signature, summary in _native.describe_functions():
        name, _, parameter_list = signature.removesuffix(")").partition("(")
        names.append(f'    "{name}",\n')
        if name in dtype_names:
            dtypes.append(f'{name} = _DTYPES["{name}"]\n"""{summary}"""\n')
        else:
            functions.append(function_of(name, PARAMETERS.get(name, parameter_list), summary))
    exports = f"__all__ = [\n{''.join(sorted(names))}]\n"
    return "\n\n".join([f"{HEAD}\n{''.join(dtypes)}", *functions, exports])


if __name__ == "__main__":
    PATH.write_text(source())
