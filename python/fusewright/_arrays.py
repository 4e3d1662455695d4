"""What differs between NumPy, PyTorch, CuPy and JAX. The extension calls these for rare cases."""

import numbers
import re
import secrets
import sys
from collections.abc import Callable
from typing import Any

from fusewright._native import DeviceError, UserError

DTYPE_NAMES = {
    "bool": "bool",
    "int8": "i8",
    "uint8": "u8",
    "int16": "i16",
    "int32": "i32",
    "int64": "i64",
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "float64": "f64",
    "complex64": "c64",
    "complex128": "c128",
    "float8_e4m3fn": "f8e4m3",
    "float8_e5m2": "f8e5m2",
    "float8_e8m0fnu": "f8e8m0",
}
# By the name of a type. NumPy 1 calls its bool `bool_`.
_PYTHON_DTYPES = {"bool_": "bool", "int": "int64", "float": "float64", "complex": "complex128"}


def dtype_name(dtype: Any) -> str | None:
    return DTYPE_NAMES.get(str(dtype).removeprefix("torch."))


def name_of_any_dtype(x: Any) -> str | None:
    """The .fuse name of a dtype, or None if x stands for none.

    It also takes what NumPy takes for a dtype, such as `np.float32`, `float` or "float32".
    """
    if isinstance(x, type):
        return dtype_name(_PYTHON_DTYPES.get(x.__name__, x.__name__))
    is_dtype = isinstance(x, str) or any(kind.__name__ == "dtype" for kind in type(x).__mro__)
    return dtype_name(x) if is_dtype else None


def python_number(x: Any) -> Any:
    """Converts a NumPy scalar to a Python number, and returns anything else as it is."""
    is_number = isinstance(x, numbers.Number) or type(x).__name__ in ("bool", "bool_")
    return x.item() if is_number and hasattr(x, "item") else x


def is_array(x: Any) -> bool:
    return hasattr(x, "__dlpack_device__") and not isinstance(x, type)


def is_input(x: Any) -> bool:
    """Whether a jit function takes this argument as an input, and not as a constant."""
    return isinstance(x, (float, complex)) or is_array(x)


def is_masked(x: Any) -> bool:
    return "numpy.ma" in sys.modules and isinstance(x, sys.modules["numpy.ma"].MaskedArray)


def why_no_array(x: Any, is_written: bool) -> str:
    """The message for an argument that cannot be taken."""
    if is_masked(x):
        return "a fusion would ignore a masked array's mask; pass x.filled(value), or x.data"
    kind = type(x).__name__ + (f" of {x.dtype}" if hasattr(x, "dtype") else "")
    if is_written:
        return f"expected a writable array, but got this {kind}"
    if is_array(x):
        return f"this {kind} cannot be exported by DLPack; convert it, as to float32"
    return f"expected a number or an array, but got this {kind}"


def random_seed() -> int:
    return secrets.randbits(64)


def device_error_type(message: str) -> type[DeviceError]:
    """DLPack's allocator tells a lack of memory from other failures only by its message."""
    if not _has_torch() or not re.search("out of memory|can't allocate memory", message):
        return DeviceError
    from fusewright._torch.tensors import OutOfMemoryError

    return OutOfMemoryError


def _has_torch() -> bool:
    return "torch" in sys.modules


# What torch.compiler.assume_constant_result sets. Dynamo would otherwise go through sys.modules,
# which its own imports change meanwhile.
vars(_has_torch)["_dynamo_marked_constant"] = True


def _look_for_dynamo() -> bool:
    global in_dynamo
    if not _has_torch():
        return False
    import torch

    if torch.compiler.is_dynamo_compiling():
        return True
    in_dynamo = torch.compiler.is_dynamo_compiling
    return False


# Every call asks this, so it becomes PyTorch's own function once that is imported.
in_dynamo: Callable[[], bool] = _look_for_dynamo


def outside_dynamo(function: Callable[..., Any]) -> Any:
    """Wraps a function so that torch.compile treats a call of it as a graph break.

    Do not pass a method of the extension module: Dynamo would call it without its object.
    """
    import torch

    return torch.compiler.disable(function)


def gpu_allocator_for(like: Any) -> Callable[[int], Any] | None:
    """For CuPy, a function that allocates so many bytes from CuPy's own pool.

    CuPy lets go of an array while kernels on its stream still read it, since its pool reuses the
    memory only on that stream. JAX waits for its kernels first, so any memory suits it.
    """
    cupy = sys.modules.get("cupy")
    if cupy is None or not isinstance(like, cupy.ndarray):
        return None

    def allocate(size: int) -> Any:
        with like.device:
            return cupy.empty(size, cupy.uint8)

    return allocate


def importer_for(like: Any, writes: bool) -> Any:
    """The `from_dlpack` of the array's library, or NumPy's for None."""
    if like is None:
        return __import__("numpy").from_dlpack
    has_namespace = hasattr(like, "__array_namespace__")
    library = like.__array_namespace__() if has_namespace else sys.modules[type(like).__module__]
    if writes and library.__name__.startswith("jax"):
        raise UserError("the fusion writes into an input, but a JAX array cannot change")
    return library.from_dlpack
