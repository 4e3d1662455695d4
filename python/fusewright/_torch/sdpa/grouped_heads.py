"""Gives PyTorch's attention kernels the keys and values of grouped heads without repeating them.

A model with grouped-query attention often repeats each head of its keys and values for the query
heads that share it. When decoding, that copies the whole cache several times over at each step,
though the kernels take the unrepeated heads just as well.
"""

from collections.abc import Sequence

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


def _are_equal(a: Sequence[int], b: Sequence[int]) -> bool:
    return len(a) == len(b) and bool(statically_known_true(sym_eq(list(a), list(b))))


def _show_same_elements(a: torch.Tensor, b: torch.Tensor) -> bool:
    """For two views of one storage."""
    if not _are_equal([a.storage_offset(), *a.shape], [b.storage_offset(), *b.shape]):
        return False
    axes = [axis for axis in range(a.dim()) if not statically_known_true(a.size(axis) == 1)]
    return _are_equal([a.stride(axis) for axis in axes], [b.stride(axis) for axis in axes])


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
    is_flattened = _are_equal(example_of(repeated).shape, [batch, heads * group, length, size])
    if not is_flattened or not statically_known_true(group > 1):
        return None
    while source.target in _ADD_AN_AXIS and example_of(source).dim() > _RANK:
        source = source.args[0]
    with expanded.fake_mode:
        one_of_each_group = expanded.select(2, 0)
    return source if _show_same_elements(example_of(source), one_of_each_group) else None


def _kernels_can_read(x: torch.Tensor) -> bool:
    """They need contiguous rows that start at multiples of 16 bytes."""
    *outer, last = x.stride()
    conditions = [last == 1, *(n > 0 for n in outer), *(n % 8 == 0 for n in outer)]
    return all(map(statically_known_true, conditions))


def _readable(x: fx.Node) -> fx.Node:
    if _kernels_can_read(example_of(x)):
        return x
    return add_node(x, aten.clone.default, x, memory_format=torch.contiguous_format)


def _erase_unused_moves(starts: list[fx.Node]) -> None:
    """Erases those of the nodes that nothing uses, and then the views and copies that they used."""
    erased = set()
    while starts:
        node = starts.pop()
        is_move = node.target in (*_RESHAPES, *_ADD_AN_AXIS, aten.clone.default)
        if is_move and not node.users and node not in erased:
            starts.append(node.args[0])
            node.graph.erase_node(node)
            erased.add(node)


def unrepeated(keys: fx.Node, values: fx.Node) -> tuple[fx.Node, fx.Node]:
    """The two before their heads were repeated, or else as they are."""
    few_keys, few_values = _before_repeat(keys), _before_repeat(values)
    if few_keys is None or few_values is None:
        return keys, values
    are_alike = statically_known_true(
        example_of(few_keys).size(1) == example_of(few_values).size(1)
    )
    return (few_keys, few_values) if are_alike else (keys, values)


def unrepeat_heads(graph: fx.Graph) -> None:
    """For a graph without a backward pass, which would expect the repeated heads."""
    for attention in [node for node in graph.nodes if node.target in _TAKE_GROUPS]:
        repeated = attention.args[1:3]
        keys, values = unrepeated(*repeated)
        if (keys, values) == repeated:
            continue
        with graph.inserting_before(attention):
            attention.update_arg(1, _readable(keys))
            attention.update_arg(2, _readable(values))
        attention.meta[ALIGNED_OPERANDS] = (1, 2)
        _erase_unused_moves(list(repeated))
