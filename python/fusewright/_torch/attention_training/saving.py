"""Tells the partitioner what to save of an attention's operands, masks and output.

Left to itself it saves each operand of a product as the product takes it, which is a copy with
the heads transposed or repeated. The attention kernels read such views for nothing.
"""

import functools
from collections.abc import Iterable

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from fusewright._torch.aliases import REARRANGEMENTS, is_view, may_escape
from fusewright._torch.attention_training.building import add_reshape, add_shape
from fusewright._torch.attention_training.find import (
    CASTS,
    MOVES,
    Attention,
    is_cheap,
    tensor_inputs,
)
from fusewright._torch.internals import aot_config
from fusewright._torch.nodes import add_node, example_of
from fusewright._torch.sizes import are_equal, typical

aten = torch.ops.aten
_RECOMPUTING = (CheckpointPolicy.MUST_RECOMPUTE, CheckpointPolicy.PREFER_RECOMPUTE)


def recompute(nodes: Iterable[fx.Node]) -> None:
    for node in nodes:
        if isinstance(node.meta.get("val"), torch.Tensor):
            node.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE
            # The partitioner saves what passes from one numbered checkpoint to another.
            node.meta.pop("ac_graph_id", None)


def is_recomputed(node: fx.Node) -> bool:
    return node.meta.get("recompute") in _RECOMPUTING


def prefer_saving(node: fx.Node) -> None:
    """Has the node saved, unless the user trades time for memory by a checkpoint or a budget."""
    if aot_config.activation_memory_budget >= 1:
        node.meta.setdefault("recompute", CheckpointPolicy.MUST_SAVE)


def _rounds(node: fx.Node) -> bool:
    example, source = example_of(node), example_of(node.args[0])
    return node.target in CASTS and example.element_size() <= source.element_size()


def moves_to(operand: fx.Node) -> list[fx.Node]:
    """A tensor, and the views, copies and widening casts that lead from it to the operand."""
    chain = [operand]
    while chain[0].target in MOVES and not _rounds(chain[0]):
        if example_of(chain[0]).device != example_of(chain[0].args[0]).device:
            break
        chain.insert(0, chain[0].args[0])
    return chain


def save_operand(operand: fx.Node, kept: set[fx.Node]) -> None:
    """Has a query, key or value saved as it was computed. `kept` nodes are left alone."""
    source, *moves = moves_to(operand)
    recompute(x for x in moves if x not in kept)
    # The backward kernels would otherwise need it computed again, as by a rotary embedding.
    if is_cheap(source) and not is_view(source):
        prefer_saving(source)


def constants_in(graph: fx.Graph) -> set[fx.Node]:
    """The tensors that cheap ops make from nothing but positions, numbers and sizes."""
    found = set(graph.find_nodes(op="get_attr"))
    for node in graph.nodes:
        if is_cheap(node) and found.issuperset(tensor_inputs(node)):
            found.add(node)
    return found


def rebuild_masks(attention: Attention, constants: set[fx.Node], kept: set[fx.Node]) -> None:
    """Has the backward pass make the other operands of the score function as the forward pass does.

    It then stores no mask, and the compiler sees which tiles a mask hides.
    """
    lengths = sorted(typical(n) for n in example_of(attention.scores).shape[-2:])

    def is_quadratic(node: fx.Node) -> bool:
        largest = sorted([1, 1, *map(typical, example_of(node).shape)])[-2:]
        return all(side >= length for side, length in zip(largest, lengths, strict=True))

    @functools.cache
    def is_rebuilt(node: fx.Node) -> bool:
        if node in kept or not is_cheap(node):
            return False
        inputs = tensor_inputs(node)
        if node in constants or not any(example_of(x).is_floating_point() for x in [node, *inputs]):
            return all(map(is_free, inputs))
        return (is_quadratic(node) or is_view(node)) and all(map(is_free, inputs))

    def is_free(node: fx.Node) -> bool:
        """Whether the backward pass can have it without storing anything of the scores' size."""
        return node.op != "call_function" or not is_quadratic(node) or is_rebuilt(node)

    seen = set(attention.inner)
    pending = [x for node in attention.inner[1:] for x in tensor_inputs(node)]
    while pending:
        node = pending.pop()
        if node not in seen and is_rebuilt(node):
            seen.add(node)
            recompute([node])
            pending += tensor_inputs(node)


def _is_copy(node: fx.Node) -> bool:
    if node.target is aten.copy.default:
        copy, source = example_of(node), example_of(node.args[1])
        return copy.dtype == source.dtype and are_equal(copy.numel(), source.numel())
    return node.target is aten.clone.default


def _source_of(step: fx.Node) -> fx.Node:
    return step.args[1] if step.target is aten.copy.default else step.args[0]


def _undo(step: fx.Node, x: fx.Node) -> fx.Node:
    if step.target is aten.permute.default:
        order = [axis % len(step.args[1]) for axis in step.args[1]]
        return add_node(x, step.target, x, [order.index(axis) for axis in range(len(order))])
    keeps_shape = _is_copy(step) and example_of(step).dim() == example_of(_source_of(step)).dim()
    return x if keeps_shape else add_reshape(x, add_shape(_source_of(step)))


def may_change(output: fx.Node) -> bool:
    """Whether the caller may change it in place, which eager allows unless it saves it too."""
    functions = [function for _, function in output.meta.get("source_fn_stack", [])]
    is_of_flex = any(getattr(x, "__name__", None) == "flex_attention" for x in functions[-1:])
    return may_escape(output) and not is_of_flex


def steps_to_saved_output(output: fx.Node, forward: set[fx.Node]) -> list[fx.Node]:
    """The views and copies from the output to its last copy, which the next layer saves anyway."""
    steps = [output]
    while len(users := forward.intersection(steps[-1].users)) == 1:
        (user,) = users
        is_move = user.target in REARRANGEMENTS or _is_copy(user)
        if not is_move or _source_of(user) is not steps[-1]:
            break
        steps.append(user)
    while len(steps) > 1 and (not _is_copy(steps[-1]) or may_change(steps[-1])):
        steps.pop()
    return steps


def add_restored_output(steps: list[fx.Node], saved: fx.Node) -> fx.Node:
    """Views what is saved of the last step in the shape of the first."""
    return functools.reduce(lambda x, step: _undo(step, x), reversed(steps[1:]), saved)
