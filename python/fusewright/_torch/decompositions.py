"""Which aten ops are rewritten into simpler ones before they are translated."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from fusewright._torch.lowerings import LOWERINGS

aten = torch.ops.aten

_ALSO_SPLIT = [
    aten._native_batch_norm_legit_functional,
    aten._native_batch_norm_legit_no_training,
    aten._native_batch_norm_legit.no_stats,
    aten.native_group_norm,
    aten.native_layer_norm,
]
_LEFT_WHOLE = [
    # Its decomposition saves probabilities where its backward expects their log-sum-exp.
    aten._scaled_dot_product_flash_attention_for_cpu.default,
    # PyTorch's own kernels beat the scatters that these become.
    aten.embedding_dense_backward.default,
    aten.index_copy.default,
]
_MEAN = 1


def _nll_loss_backward(
    grad: torch.Tensor,
    x: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None,
    reduction: int,
    ignore_index: int,
    total_weight: torch.Tensor,
) -> torch.Tensor:
    """A comparison fuses, where the usual scatter into zeros would not."""
    grad = (grad / total_weight if reduction == _MEAN else grad).unsqueeze(-1)
    target = target.unsqueeze(-1)
    hit = (torch.arange(x.shape[-1], device=x.device) == target) & (target != ignore_index)
    return torch.where(hit, -grad if weight is None else -grad * weight, 0).reshape(x.shape)


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = {**core_aten_decompositions(), **get_decompositions(_ALSO_SPLIT)}
    table[aten.nll_loss_backward.default] = _nll_loss_backward
    return {op: f for op, f in table.items() if op not in LOWERINGS and op not in _LEFT_WHOLE}
