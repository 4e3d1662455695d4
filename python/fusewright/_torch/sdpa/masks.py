"""Takes from PyTorch's attention kernels the masks that are always causal, or hide nothing.

Under torch.compile, transformers builds its causal mask as a tensor. A kernel must then read that
mask and compute every tile, whereas `is_causal` lets it skip the tiles above the diagonal.

PyTorch has already chosen each kernel, and that choice stays. So do the strides of its results,
and the numbers that its dropout draws.
"""

import enum
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import is_concrete_int

from fusewright._torch.constants import constant_steps, evaluate, graph_on_cpu
from fusewright._torch.internals import schema_of, unset_fake_temporarily
from fusewright._torch.nodes import arguments_of, example_of
from fusewright._torch.sdpa.tracing import is_part_of_attention

aten = torch.ops.aten
# Each kernel's name for its mask. Flash attention on a GPU takes none.
MASK_NAMES = {
    aten._scaled_dot_product_cudnn_attention.default: "attn_bias",
    aten._scaled_dot_product_cudnn_attention_backward.default: "attn_bias",
    aten._scaled_dot_product_efficient_attention.default: "attn_bias",
    aten._scaled_dot_product_efficient_attention_backward.default: "attn_bias",
    aten._scaled_dot_product_flash_attention_for_cpu.default: "attn_mask",
    aten._scaled_dot_product_flash_attention_for_cpu_backward.default: "attn_mask",
}
_PREPARATIONS = (
    aten.constant_pad_nd.default,
    aten.expand.default,
    aten.slice.Tensor,
    aten.where.self,
)


class _Hides(enum.Enum):
    NOTHING = enum.auto()
    LATER_KEYS = enum.auto()
    UNKNOWN = enum.auto()


def _set_argument(call: fx.Node, name: str, value: Any) -> None:
    names = [argument.name for argument in schema_of(call.target).arguments]
    if name in names[: len(call.args)]:
        call.update_arg(names.index(name), value)
    else:
        call.update_kwarg(name, value)


def users_mask(bias: fx.Node) -> fx.Node:
    """Looks through the steps by which PyTorch makes a mask additive, aligned and of full size.

    For cuDNN, some releases make a bool mask additive with -65504, and not with -inf.
    """
    while bias.target in _PREPARATIONS and is_part_of_attention(bias):
        bias = bias.args[0]
    return bias


def _what_is_hidden(mask: torch.Tensor, queries: int, keys: int) -> _Hides:
    """Only -inf hides a key in an additive mask: a large enough score outweighs any finite term."""
    # One of the copies along each expanded axis stands for all.
    mask = mask[tuple(slice(None if stride else 1) for stride in mask.stride())]
    if mask.dtype == torch.bool:
        shown, hidden = mask, ~mask
    else:
        shown, hidden = mask == 0, mask.isneginf()
    if shown.all():
        return _Hides.NOTHING
    if mask.shape[-2:] != (queries, keys):
        return _Hides.UNKNOWN
    # With `is_causal`, query i sees keys 0 to i, also if the two lengths differ.
    causal = shown.new_ones(queries, keys).tril_().expand_as(mask)
    is_causal = torch.where(causal, shown, hidden).all()
    return _Hides.LATER_KEYS if is_causal else _Hides.UNKNOWN


def _verdict(module: fx.GraphModule, steps: list[fx.Node], queries: int, keys: int) -> _Hides:
    with unset_fake_temporarily():
        mask = evaluate(module, steps)
        return _Hides.UNKNOWN if mask is None else _what_is_hidden(mask, queries, keys)


def _erase_unused(steps: list[fx.Node]) -> None:
    for node in reversed(steps):
        if not node.users:
            node.graph.erase_node(node)


def remove_constant_masks(module: fx.GraphModule) -> None:
    """For an inference graph, or a training graph that has not been partitioned yet."""
    # As a rule, all layers have the same mask, and it is evaluated once.
    verdicts: dict[tuple[str, int, int], _Hides] = {}
    for call in [node for node in module.graph.nodes if node.target in MASK_NAMES]:
        arguments, mask_name = arguments_of(call), MASK_NAMES[call.target]
        bias = arguments.get(mask_name)
        if bias is None or (bias_steps := constant_steps(bias)) is None:
            continue
        queries, keys = (example_of(arguments[name]).size(-2) for name in ("query", "key"))
        if not (is_concrete_int(queries) and is_concrete_int(keys)):
            continue
        steps = bias_steps[: bias_steps.index(users_mask(bias)) + 1]
        question = str(graph_on_cpu(steps)), int(queries), int(keys)
        if question not in verdicts:
            verdicts[question] = _verdict(module, steps, int(queries), int(keys))
        if verdicts[question] is _Hides.UNKNOWN:
            continue
        _set_argument(call, mask_name, None)
        if verdicts[question] is _Hides.LATER_KEYS:
            _set_argument(call, "is_causal", True)
        _erase_unused(bias_steps)
