"""What differs between NumPy, PyTorch, CuPy and JAX."""

import functools
import secrets
import sys
from collections.abc import Callable, Sequence
from typing import Any

from fusewright._native import Program, UserError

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
_DLPACK_CUDA = 2


def dtype_name(dtype: Any) -> str | None:
    return DTYPE_NAMES.get(str(dtype).removeprefix("torch."))


def is_array(x: Any) -> bool:
    return hasattr(x, "__dlpack_device__")


def torch_seed(device: Any) -> Any:
    """Drawn by PyTorch, so it follows torch.manual_seed and changes at each replay of a graph."""
    return sys.modules["torch"].randint(1 << 62, (2,), device=device)


def _is_torch(x: Any) -> bool:
    return "torch" in sys.modules and isinstance(x, sys.modules["torch"].Tensor)


def _plain_tensor(tensor: Any, is_written: bool) -> Any:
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


def outside_dynamo(function: Callable[..., Any]) -> Callable[..., Any]:
    """Inside torch.compile, a fusion is a graph break."""

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        if _has_torch():
            import torch

            if torch.compiler.is_compiling():
                return torch.compiler.disable(function)(*args, **keywords)
        return function(*args, **keywords)

    return call


def _gpu_of(array: Any) -> int | None:
    kind, index = array.__dlpack_device__()
    return index if kind == _DLPACK_CUDA else None


def run(
    program: Program, args: Sequence[Any], sizes: dict[str, int], seed: Any, check: bool = False
) -> list[Any]:
    """The outputs are arrays like the first argument on a GPU, or else the first of all."""
    arrays = [x for x in args if is_array(x)]
    if not arrays:
        arrays = [__import__("numpy").empty(0)]
    like = next((x for x in arrays if _gpu_of(x) is not None), arrays[0])
    written = program.written_inputs
    plain = [_plain_tensor(x, i in written) if _is_torch(x) else x for i, x in enumerate(args)]
    if isinstance(seed, int):
        seed %= 1 << 64
    if _is_torch(like):
        if seed is None:
            seed = torch_seed(like.device) if program.draws_random_numbers else 0
        return program.run(plain, type(like), _gpu_of(like), sizes, seed, check=check)

    has_namespace = hasattr(like, "__array_namespace__")
    library = like.__array_namespace__() if has_namespace else sys.modules[type(like).__module__]
    if library.__name__.startswith("jax") and max(written) >= 0:
        raise UserError("the fusion writes into an input, but a JAX array cannot change")
    seed = secrets.randbits(64) if seed is None else seed
    outputs = program.run(plain, type(like), _gpu_of(like), sizes, seed, check=check)
    return [y if i >= 0 else library.from_dlpack(y) for y, i in zip(outputs, written, strict=True)]
