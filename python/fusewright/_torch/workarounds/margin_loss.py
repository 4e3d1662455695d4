"""Keeps `multilabel_margin_loss` whole.

PyTorch's decomposition counts the classes that follow a target's first -1, so its loss is wrong.
It is applied above autograd, where a backend's table of decompositions has no say.
"""

import contextlib

import torch

from fusewright._torch.internals import AUTOGRAD_KEY, python_kernel

aten = torch.ops.aten
FORWARD = aten.multilabel_margin_loss_forward.default
BACKWARD = aten.multilabel_margin_loss_backward.default


def left_whole() -> contextlib.AbstractContextManager[None]:
    """Takes the decomposition out of the dispatcher while AOTAutograd traces."""
    return python_kernel(FORWARD, AUTOGRAD_KEY, None)


@torch.library.custom_op(  # type: ignore[misc, unused-ignore]
    "fusewright::multilabel_margin_loss_backward", mutates_args=()
)
def backward(
    grad: torch.Tensor, x: torch.Tensor, target: torch.Tensor, reduction: int, hits: torch.Tensor
) -> torch.Tensor:
    """Wraps PyTorch's op, which has no rule for its shape and so fails with dynamic shapes."""
    return BACKWARD(grad, x, target, reduction, hits).contiguous()


backward.register_fake(lambda grad, x, *_: x.new_empty(x.shape))
