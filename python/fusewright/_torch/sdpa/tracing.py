"""Stands in for `scaled_dot_product_attention` while AOTAutograd traces.

Only then is the user's choice of kernels in force, and only then can a call be written out so that
autograd derives its backward pass. Calls from within other ops, as by MultiheadAttention, pass
through here too.
"""

import contextlib
import functools
import math
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.fx.traceback import annotate

from fusewright._torch.attention_training import MUST_FUSE
from fusewright._torch.internals import (
    COMPOSITE_KEY,
    FakeTensor,
    FunctionalTensor,
    autocast_disabled,
    call_composite,
    has_chosen_attention_kernels,
    python_kernel,
    traced_node,
)
from fusewright._torch.layouts import memory_order
from fusewright._torch.nodes import is_training_graph
from fusewright._torch.options import Options
from fusewright._torch.sdpa.choice import beats_kernel, can_fuse
from fusewright._torch.sdpa.mask_values import Hides, MaskValues
from fusewright._torch.written_attention import laid_out, scaled_scores, weighted_values

aten = torch.ops.aten
ATTENTION = aten.scaled_dot_product_attention.default
_MATH = aten._scaled_dot_product_attention_math.default
# The nodes that PyTorch makes of a call have this annotation. It says if the compiler may take it.
_MAY_REPLACE = "fusewright_may_replace_attention"


def is_part_of_attention(node: fx.Node) -> bool:
    return _MAY_REPLACE in node.meta.get("custom", {})


def may_replace(kernel: fx.Node) -> bool:
    return bool(kernel.meta.get("custom", {}).get(_MAY_REPLACE))


def _written_out(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    with autocast_disabled():
        scale = 1 / math.sqrt(query.size(-1)) if scale is None else scale
        logits = scaled_scores(query, key, scale)
        if attn_mask is not None and attn_mask.dtype == torch.bool:
            logits = torch.where(attn_mask, logits, -math.inf)
        elif attn_mask is not None:
            logits = logits + attn_mask
        if is_causal:
            queries, keys = (torch.arange(n, device=query.device) for n in logits.shape[-2:])
            logits = torch.where(keys <= queries[:, None], logits, -math.inf)
        return weighted_values(logits, value, dropout_p)


def _untraced(op: Any, *args: Any, **keywords: Any) -> Any:
    """Gives an example of PyTorch's result, or its error, and leaves no node in the graph."""
    with torch.no_grad(), disable_proxy_modes_tracing():
        return call_composite(op, *args, **keywords)


class _TrainingChoice:
    """Decides which calls of one training graph are written out only because that is faster."""

    def __init__(self, options: Options) -> None:
        self._options, self._masks = options, MaskValues()

    def takes(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        attn_mask: torch.Tensor | None = None,
        dropout_p: float = 0,
        *_: Any,
        **__: Any,
    ) -> bool:
        if not torch.is_grad_enabled() or not any(x.requires_grad for x in (query, key, value)):
            return False
        traced = traced_node(query if attn_mask is None else attn_mask)
        # The body of a `cond` or a loop is a graph of its own, which would save the weights.
        if traced is None or not is_training_graph(traced[1].graph):
            return False
        # PyTorch's fused kernels take four axes.
        if query.dim() != 4 or key.dim() != 4 or (dropout_p and self._options.eager_random):
            return False
        if attn_mask is None:
            return beats_kernel(query, key, None)
        if attn_mask.requires_grad:
            return False
        module, mask = traced
        hides = self._masks.what_is_hidden(module, mask, query.size(-2), key.size(-2))
        # PyTorch's kernels will run without a mask that is known.
        return beats_kernel(query, key, mask if hides is Hides.UNKNOWN else None)


def _trace(options: Options, choice: _TrainingChoice | None, *args: Any, **keywords: Any) -> Any:
    tensors = [x for x in args if isinstance(x, torch.Tensor)]
    # A subclass, such as DTensor, has its own rules for PyTorch's kernels.
    are_plain = all(type(x) in (FakeTensor, FunctionalTensor) for x in tensors)
    is_open = are_plain and not has_chosen_attention_kernels() and can_fuse(*args[:3])

    def in_place_of_call() -> torch.Tensor:
        order = memory_order(_untraced(ATTENTION, *args, **keywords))
        return laid_out(_written_out(*args, **keywords), order)

    if is_open and options.batch_invariant:
        return in_place_of_call()
    if is_open and choice is not None and choice.takes(*args, **keywords):
        with annotate({MUST_FUSE: True}):
            return in_place_of_call()

    def in_place_of_math(*math_args: Any, **math_keywords: Any) -> Any:
        """It uses the call's own mask, which PyTorch has made additive by now."""
        _, unused_weights = _untraced(_MATH, *math_args, **math_keywords)
        return _written_out(*args, **keywords), unused_weights

    math_kernel = in_place_of_math if is_open else None
    with python_kernel(_MATH, COMPOSITE_KEY, math_kernel), annotate({_MAY_REPLACE: is_open}):
        return call_composite(ATTENTION, *args, **keywords)


def tracing_attention(
    options: Options, takes_training: bool
) -> contextlib.AbstractContextManager[None]:
    """With `takes_training`, the partitioner raises NotFusedError if a call does not fuse."""
    choice = _TrainingChoice(options) if takes_training else None
    return python_kernel(ATTENTION, COMPOSITE_KEY, functools.partial(_trace, options, choice))
