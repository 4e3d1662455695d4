"""Gives PyTorch's attention kernels the keys and values of grouped heads without repeating them.

A model with grouped-query attention often repeats each head of its keys and values for the query
heads that share it. When decoding, that copies the whole cache several times over at each step,
though the kernels take the unrepeated heads just as well.
"""

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from fusewright._torch.nodes import ALIGNED_OPERANDS, add_node, example_of

aten = torch.ops.aten
# The memory-efficient kernel is not among them, since it needs as many key heads as query heads.
_TAKE_GROUPS = (
    aten._scaled_dot_product_cudnn_attention.default,
    aten._scaled_dot_product_flash_attention.default,
    aten._scaled_dot_product_flash_attention_for_cpu.default,
)
_RESHAPES = (aten.view.default, aten._unsafe_view.default)
_ADD_AN_AXIS = (aten.expand.default, aten.unsqueeze.default, aten.slice.Tensor)
_RANK = 4


def _has_shape(node: fx.Node, shape: list[int]) -> bool:
    example = example_of(node)
    if example.dim() != len(shape):
        return False
    return bool(statically_known_true(sym_eq(list(example.shape), shape)))


def _before_repeat(repeated: fx.Node) -> fx.Node | None:
    """Finds x in `x[:, :, None].expand(batch, heads, group, length, size).flatten(1, 2)`."""
    while repeated.target is aten.clone.default:
        repeated = repeated.args[0]
    if repeated.target not in _RESHAPES or repeated.args[0].target is not aten.clone.default:
        return None
    source = repeated.args[0].args[0]
    expanded = example_of(source)
    if expanded.dim() != _RANK + 1 or not statically_known_true(expanded.stride(2) == 0):
        return None
    batch, heads, group, length, size = expanded.shape
    while source.target in _ADD_AN_AXIS and example_of(source).dim() > _RANK:
        source = source.args[0]
    is_repeat = _has_shape(source, [batch, heads, length, size]) and _has_shape(
        repeated, [batch, heads * group, length, size]
    )
    return source if is_repeat else None


def _kernels_can_read(x: torch.Tensor) -> bool:
    """They need contiguous rows that start at multiples of 16 bytes."""
    *outer, last = x.stride()
    conditions = [last == 1, *(n > 0 for n in outer), *(n % 8 == 0 for n in outer)]
    return all(map(statically_known_true, conditions))


def _readable(x: fx.Node) -> fx.Node:
    if _kernels_can_read(example_of(x)):
        return x
    return add_node(x, aten.clone.default, x, memory_format=torch.contiguous_format)


def _erase_if_unused(node: fx.Node, source: fx.Node) -> None:
    """Erases the node and what it is made from, back to `source`, as far as nothing uses them."""
    while node is not source and not node.users:
        operand = node.args[0]
        node.graph.erase_node(node)
        node = operand


def unrepeat_heads(graph: fx.Graph) -> None:
    """For a graph without a backward pass, which would expect the repeated heads."""
    for attention in [node for node in graph.nodes if node.target in _TAKE_GROUPS]:
        repeated = attention.args[1:3]
        keys, values = map(_before_repeat, repeated)
        if keys is None or values is None:
            continue
        if not statically_known_true(example_of(keys).size(1) == example_of(values).size(1)):
            continue
        with graph.inserting_before(attention):
            attention.update_arg(1, _readable(keys))
            attention.update_arg(2, _readable(values))
        attention.meta[ALIGNED_OPERANDS] = (1, 2)
        for node, source in dict(zip(repeated, (keys, values), strict=True)).items():
            _erase_if_unused(node, source)
