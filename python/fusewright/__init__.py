"""A JIT fusion compiler for tensor operations. See docs/python.md."""

from fusewright import _environment  # noqa: F401

# isort: split
from fusewright import ops
from fusewright._explain import explain
from fusewright._fusion import Fusion, load
from fusewright._jit import jit
from fusewright._model import Model
from fusewright._native import DeviceError, InternalError, UserError, counters
from fusewright._native import version as __version__
from fusewright._report import Report
from fusewright._timer import KernelTime, time_kernels
from fusewright._trace import Value

__all__ = [
    "DeviceError",
    "Fusion",
    "InternalError",
    "KernelTime",
    "Model",
    "Report",
    "UserError",
    "Value",
    "__version__",
    "counters",
    "explain",
    "jit",
    "load",
    "ops",
    "time_kernels",
]
