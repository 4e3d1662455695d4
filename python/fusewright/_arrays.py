"""What differs between NumPy, PyTorch, CuPy and JAX. The extension calls these for rare cases."""

import numbers
import secrets
import sys
from collections.abc import Callable
from typing import Any

from fusewright._native import UserError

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


def dtype_name(dtype: Any) -> str | None:
    return DTYPE_NAMES.get(str(dtype).removeprefix("torch."))


def python_number(x: Any) -> Any:
    """NumPy's scalars are numbers too."""
    return x.item() if isinstance(x, numbers.Number) and hasattr(x, "item") else x


def is_input(x: Any) -> bool:
    """Any other argument of a jit function is a constant."""
    return isinstance(x, (float, complex)) or hasattr(x, "__dlpack_device__")


def torch_seed(device: Any) -> Any:
    """Drawn by PyTorch, so it follows torch.manual_seed and changes at each replay of a graph."""
    return sys.modules["torch"].randint(1 << 62, (2,), device=device)


def seed_for(like: Any) -> Any:
    is_torch = _has_torch() and isinstance(like, sys.modules["torch"].Tensor)
    return torch_seed(like.device) if is_torch else secrets.randbits(64)


def holds_address(tensor: Any, address: int) -> bool:
    storage = tensor.untyped_storage()
    return bool(0 <= address - storage.data_ptr() < storage.nbytes())


def torch_maker(on_gpu: bool, element: str) -> tuple[Any, Any, Any, int]:
    """How Inductor's code allocates, which skips the dispatcher: its `empty_strided`, or None; the
    dtype; with several GPUs, a function that tells which it would use; and the address of a C
    function that gives a tensor's data."""
    torch = sys.modules["torch"]
    names = [theirs for theirs, ours in DTYPE_NAMES.items() if ours == element]
    try:
        guards = torch._C._dynamo.guards
        return (
            guards._empty_strided_cuda if on_gpu else guards._empty_strided_cpu,
            getattr(torch, names[0]),
            torch._C._cuda_getDevice if on_gpu and torch.cuda.device_count() > 1 else None,
            guards._torchinductor_pyobject_tensor_data_ptr,
        )
    except (AttributeError, IndexError):
        # A later PyTorch may lack these private functions, and packed dtypes have no name here.
        return None, None, None, 0


def plain_tensor(tensor: Any, is_written: bool) -> Any:
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        raise UserError(
            "a fusion does not record gradients; detach the tensor, or use "
            'torch.compile(backend="fusewright")'
        )
    if not is_written:
        # DLPack has no place for these flags.
        return tensor.resolve_conj().resolve_neg()
    if tensor.is_conj() or tensor.is_neg():
        raise UserError("a fusion cannot write into a conjugated or negated view; pass its base")
    # Autograd then refuses a backward pass that needs the old value.
    torch.autograd.graph.increment_version(tensor)
    return tensor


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
    """Inside torch.compile, a fusion is a graph break. It takes no method of the extension, which
    Dynamo would call without its object."""
    import torch

    return torch.compiler.disable(function)


def importer_for(like: Any, writes: bool) -> Any:
    """The `from_dlpack` of the array's library, or NumPy's for None."""
    if like is None:
        return __import__("numpy").from_dlpack
    has_namespace = hasattr(like, "__array_namespace__")
    library = like.__array_namespace__() if has_namespace else sys.modules[type(like).__module__]
    if writes and library.__name__.startswith("jax"):
        raise UserError("the fusion writes into an input, but a JAX array cannot change")
    return library.from_dlpack
