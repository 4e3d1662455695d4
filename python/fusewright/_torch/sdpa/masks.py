"""Takes from PyTorch's attention kernels the masks that are always causal, or hide nothing.

Under torch.compile, transformers builds its causal mask as a tensor. A kernel must then read that
mask and compute every tile, whereas `is_causal` lets it skip the tiles above the diagonal.

PyTorch has already chosen each kernel, and that choice stays. So do the strides of its results,
and the numbers that its dropout draws.
"""

from typing import Any

import torch
from torch import fx

from fusewright._torch.constants import constant_steps
from fusewright._torch.internals import schema_of
from fusewright._torch.nodes import arguments_of, example_of
from fusewright._torch.sdpa.mask_values import Hides, MaskValues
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


def _erase_unused(steps: list[fx.Node]) -> None:
    for node in reversed(steps):
        if not node.users:
            node.graph.erase_node(node)


def remove_constant_masks(module: fx.GraphModule) -> None:
    """For an inference graph, or a training graph that has not been partitioned yet."""
    masks = MaskValues()
    for call in [node for node in module.graph.nodes if node.target in MASK_NAMES]:
        arguments, mask_name = arguments_of(call), MASK_NAMES[call.target]
        bias = arguments.get(mask_name)
        if bias is None or (bias_steps := constant_steps(bias)) is None:
            continue
        queries, keys = (example_of(arguments[name]).size(-2) for name in ("query", "key"))
        hides = masks.what_is_hidden(module, users_mask(bias), queries, keys)
        if hides is Hides.UNKNOWN:
            continue
        _set_argument(call, mask_name, None)
        if hides is Hides.LATER_KEYS:
            _set_argument(call, "is_causal", True)
        _erase_unused(bias_steps)
