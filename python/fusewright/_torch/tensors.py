"""The rare cases of taking and making PyTorch's tensors, for native/torch_tensors.cpp."""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from fusewright._arrays import DTYPE_NAMES
from fusewright._native import DeviceError
from fusewright._torch.internals import (
    current_gpu,
    empty_strided_cpu,
    empty_strided_cuda,
    is_inside_transform,
    is_zero_tensor,
    storage_users,
)

_DTYPES = {ours: theirs for theirs, ours in DTYPE_NAMES.items()}


class OutOfMemoryError(DeviceError, torch.OutOfMemoryError):  # type: ignore[misc, unused-ignore]
    """Both what fusewright documents and what PyTorch's users catch."""


def random_seed(device: torch.device) -> torch.Tensor:
    """Draws the seed of a fusion's random numbers.

    PyTorch draws it, so it follows torch.manual_seed and changes at each replay of a graph.
    """
    return torch.randint(1 << 62, (2,), device=device)


def has_tangent(tensor: torch.Tensor) -> bool:
    """Whether it is a dual tensor of forward-mode differentiation."""
    return forward_ad.unpack_dual(tensor).tangent is not None


def foreign_kind(tensor: torch.Tensor) -> str | None:
    """Names the kind of a tensor whose elements do not lie in strided memory of its own."""
    if tensor.is_nested:
        return "nested tensor"
    if tensor.layout != torch.strided:
        return f"{tensor.layout} tensor"
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return type(tensor).__name__
    if is_inside_transform(tensor):
        return "tensor inside vmap or another transform of torch.func"
    return None if tensor.is_cpu or tensor.is_cuda else f"tensor on {tensor.device}"


def why_not_plain(tensor: torch.Tensor, is_written: bool) -> str | None:
    """Why a fusion cannot take the tensor, even through `plain_tensor`."""
    if kind := foreign_kind(tensor):
        return f"a fusion takes only plain strided tensors, but this is a {kind}"
    if is_written and (tensor.is_conj() or tensor.is_neg() or is_zero_tensor(tensor)):
        return "a fusion cannot write into a conjugated or negated view; pass its base"
    return None


def plain_tensor(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor with the same values, which DLPack describes fully."""
    if is_zero_tensor(tensor):
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    return tensor.resolve_conj().resolve_neg()


def note_write(tensor: torch.Tensor) -> None:
    """Bumps the tensor's version, so that autograd notices if it has saved the old value."""
    torch.autograd.graph.increment_version(tensor)


def maker(on_gpu: bool, index: int, element: str) -> tuple[Callable[..., Any], torch.dtype]:
    """A function of a shape, strides and a dtype that makes a tensor there, and that dtype.

    The functions that Inductor's code calls skip the dispatcher, but they use the current GPU.
    """
    dtype = getattr(torch, _DTYPES[element])
    if not on_gpu:
        return empty_strided_cpu, dtype
    if torch.cuda.device_count() == 1:
        return empty_strided_cuda, dtype

    def make(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> Any:
        if current_gpu() == index:
            return empty_strided_cuda(shape, strides, dtype)
        return torch.empty_strided(shape, strides, dtype=dtype, device=f"cuda:{index}")

    return make, dtype


def view_like(base: torch.Tensor, wrapper: torch.Tensor) -> torch.Tensor:
    """The view of `base` that has the same elements as a DLPack wrapper of a part of its memory."""
    typed = base if base.dtype == wrapper.dtype else base.view(wrapper.dtype)
    offset = (wrapper.data_ptr() - base.untyped_storage().data_ptr()) // wrapper.element_size()
    return typed.as_strided(wrapper.shape, wrapper.stride(), offset)


def new_storage(size: int) -> torch.UntypedStorage:
    return torch.UntypedStorage(size, device="cpu")


def is_reusable(storage: torch.UntypedStorage, size: int, address: int) -> bool:
    """Whether no tensor uses it, and none has resized it, shared it or lent it to NumPy."""
    is_unchanged = (storage.nbytes(), storage.data_ptr()) == (size, address)
    return is_unchanged and storage.resizable() and storage_users(storage) == 0
