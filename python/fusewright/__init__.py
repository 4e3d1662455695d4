"""A JIT fusion compiler for tensor operations. See docs/python.md."""

from fusewright import ops
from fusewright._fusion import Fusion, load
from fusewright._jit import jit
from fusewright._model import Model
from fusewright._native import DeviceError, InternalError, UserError, counters
from fusewright._trace import Value

__all__ = [
    "DeviceError",
    "Fusion",
    "InternalError",
    "Model",
    "UserError",
    "Value",
    "counters",
    "jit",
    "load",
    "ops",
]
