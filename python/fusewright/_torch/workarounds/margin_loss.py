"""Keeps `multilabel_margin_loss` whole.

PyTorch's decomposition counts the classes that follow a target's first -1, so its loss is wrong.
It is applied above autograd, where a backend's table of decompositions has no say.
"""

import contextlib
from collections.abc import Iterator

import torch

from fusewright._torch.internals import AUTOGRAD_KEY, forget_dispatch

aten = torch.ops.aten
FORWARD = aten.multilabel_margin_loss_forward.default
BACKWARD = aten.multilabel_margin_loss_backward.default


@contextlib.contextmanager
def left_whole() -> Iterator[None]:
    """Takes the decomposition out of the dispatcher while AOTAutograd traces."""
    kernels = dict(FORWARD.py_kernels)
    FORWARD.py_kernels.pop(AUTOGRAD_KEY, None)
    forget_dispatch(FORWARD)
    try:
        yield
    finally:
        FORWARD.py_kernels.update(kernels)
        forget_dispatch(FORWARD)


@torch.library.custom_op(  # type: ignore[misc, unused-ignore]
    "fusewright::multilabel_margin_loss_backward", mutates_args=()
)
def backward(
    grad: torch.Tensor, x: torch.Tensor, target: torch.Tensor, reduction: int, hits: torch.Tensor
) -> torch.Tensor:
    """Wraps PyTorch's op, which has no rule for its shape and so fails with dynamic shapes."""
    return BACKWARD(grad, x, target, reduction, hits).contiguous()


backward.register_fake(lambda grad, x, *_: x.new_empty(x.shape))
