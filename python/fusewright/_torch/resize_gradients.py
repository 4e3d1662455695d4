"""Keeps the backward pass of `interpolate` whole, so that it can be generated as gathers.

PyTorch decomposes `interpolate` above autograd, which then derives a scatter for each tap.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from fusewright._torch.internals import (
    COMPOSITE_KEY,
    FakeTensor,
    FunctionalTensor,
    in_forward_mode,
    in_transform,
    python_kernel,
    suggest_memory_format,
)
from fusewright._torch.workarounds.interpolation import as_in_eager

aten = torch.ops.aten
# For each aten op, its mode as `interpolate` names it. Its backward op has the suffix "_backward".
MODES = {
    "upsample_nearest1d": "nearest",
    "upsample_nearest2d": "nearest",
    "upsample_nearest3d": "nearest",
    "_upsample_nearest_exact1d": "nearest-exact",
    "_upsample_nearest_exact2d": "nearest-exact",
    "_upsample_nearest_exact3d": "nearest-exact",
    "upsample_linear1d": "linear",
    "upsample_bilinear2d": "linear",
    "upsample_trilinear3d": "linear",
    "upsample_bicubic2d": "cubic",
}


def _backward_op(name: str) -> Any:
    return getattr(aten, f"{name}_backward").default


def _call_backward(
    name: str, grad: torch.Tensor, shape: Any, align_corners: bool, scales: Any
) -> Any:
    options = [] if "nearest" in name else [align_corners]
    return _backward_op(name)(grad, grad.shape[2:], shape, *options, *(scales or []))


def _format_of(name: str, grad: torch.Tensor) -> Any:
    """The layout that eager gives the input's gradient."""
    keeps_format = name in (
        "upsample_nearest2d",
        "_upsample_nearest_exact2d",
        "upsample_bilinear2d",
    )
    return suggest_memory_format(grad) if keeps_format else torch.contiguous_format


@torch.library.custom_op(  # type: ignore[misc, unused-ignore]
    "fusewright::interpolate_backward", mutates_args=()
)
def interpolate_backward(
    grad: torch.Tensor, name: str, shape: list[int], align_corners: bool, scales: list[float] | None
) -> torch.Tensor:
    """Stands for all of PyTorch's backward ops, most of which cannot trace dynamic shapes."""
    result: torch.Tensor = _call_backward(name, grad, shape, align_corners, scales)
    return result.contiguous(memory_format=_format_of(name, grad))


def _example_gradient(grad: torch.Tensor, name: str, shape: list[Any], *_: Any) -> torch.Tensor:
    layout = _format_of(name, grad)
    return torch.empty(shape, dtype=grad.dtype, device=grad.device, memory_format=layout)


interpolate_backward.register_fake(_example_gradient)
INTERPOLATE_BACKWARD = torch.ops.fusewright.interpolate_backward.default


def _as_one_op(
    name: str, grad: torch.Tensor, _: Any, shape: list[Any], *args: Any, **keywords: Any
) -> Any:
    align_corners, *scales = (False, *args) if "nearest" in name else (args or [None])
    scales = [scale for scale in scales if scale is not None and scale > 0]
    if keywords or len(scales) not in (0, grad.dim() - 2):
        return NotImplemented
    return INTERPOLATE_BACKWARD(grad, name, shape, align_corners, scales or None)


def resize_decompositions() -> dict[Any, Callable[..., Any]]:
    return {_backward_op(name): functools.partial(_as_one_op, name) for name in MODES}


class _Interpolate(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """A decomposition, with the backward op that eager has."""

    @staticmethod
    def forward(ctx: Any, name: str, split: Any, x: torch.Tensor, *args: Any) -> Any:
        ctx.name, ctx.shape, ctx.args = name, x.shape, args
        return split(x, *args)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        _, *align_corners, scales = ctx.args
        result = _call_backward(ctx.name, grad, ctx.shape, any(align_corners), scales)
        return None, None, result, *[None] * len(ctx.args)


def _trace(name: str, split: Any, x: torch.Tensor, *args: Any, **keywords: Any) -> Any:
    is_plain = type(x) in (FakeTensor, FunctionalTensor) and not keywords
    if not is_plain or in_transform() or in_forward_mode():
        return split(x, *args, **keywords)
    forward = functools.partial(as_in_eager, name, MODES[name], split)
    if not (x.requires_grad and torch.is_grad_enabled()):
        return forward(x, *args)
    return _Interpolate.apply(name, forward, x, *args)  # type: ignore[no-untyped-call, unused-ignore]


@contextlib.contextmanager
def tracing_resizes() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name in MODES:
            op = getattr(aten, name).vec
            kernel = functools.partial(_trace, name, op.py_kernels[COMPOSITE_KEY])
            stack.enter_context(python_kernel(op, COMPOSITE_KEY, kernel))
        yield
