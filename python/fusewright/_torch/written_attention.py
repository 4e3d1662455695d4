"""Attention in PyTorch's ordinary ops, for the ops that are expanded before autograd sees them.

The compiler finds this form again, and runs it without storing the scores. Its scores are in
float32, and its weights are rounded to the values' dtype, as in PyTorch's own kernels.
"""

import math
from collections.abc import Callable
from typing import Any

import torch

aten = torch.ops.aten


class _WidenedProduct(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """`a @ b` of 16-bit floats, with its sums left in float32.

    Its gradient is rounded to 16 bits, so that tensor cores can take the backward products too.
    """

    @staticmethod
    def forward(context: Any, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(a, b)
        return a.float() @ b.float()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        a, b = context.saved_tensors
        gradient = gradient.to(a.dtype)
        return gradient @ b.mT, (gradient.mT @ a).mT


def _grouped_product(
    a: torch.Tensor, b: torch.Tensor, product: Callable[..., torch.Tensor] = torch.matmul
) -> torch.Tensor:
    """`a @ b`, where each head of b may serve a group of neighbouring heads of a."""
    if min(a.dim(), b.dim()) < 3 or a.size(-3) in (1, b.size(-3)):
        return product(a, b)
    return product(a.unflatten(-3, (b.size(-3), -1)), b.unsqueeze(-3)).flatten(-4, -3)


def scaled_scores(query: torch.Tensor, key: torch.Tensor, scale: Any) -> torch.Tensor:
    product = _WidenedProduct.apply if query.element_size() == 2 else torch.matmul
    scores: torch.Tensor = _grouped_product(query, key.mT, product) * scale
    return scores


def weighted_values(logits: torch.Tensor, value: torch.Tensor, dropout: float = 0) -> torch.Tensor:
    """The softmax of the logits times the values. A query that sees no key gives 0."""
    needs_gradient = torch.is_grad_enabled() and (logits.requires_grad or value.requires_grad)
    if needs_gradient or dropout:
        weights = torch.dropout(aten._safe_softmax(logits, -1), dropout, train=True)
        return _grouped_product(weights.to(value.dtype), value)
    output = _grouped_product(logits.softmax(-1).to(value.dtype), value)
    return torch.where(logits.logsumexp(-1, keepdim=True) == -math.inf, 0, output)


def laid_out(x: torch.Tensor, order: list[int]) -> torch.Tensor:
    """A copy of x whose axes lie in memory in this order, outermost first."""
    return torch.empty_permuted(x.shape, order, dtype=x.dtype, device=x.device).copy_(x)
