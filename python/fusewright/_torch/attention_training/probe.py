"""Asks the compiler which passes of each attention it would fuse, once they are rewritten.

The question is a small graph with only the attentions in it.
"""

import dataclasses
import enum
from typing import Any

import torch
from torch import fx

from fusewright._torch.attention_training.backward import use_copies, use_saved_output
from fusewright._torch.attention_training.find import (
    PRODUCTS,
    Attention,
    SoftmaxGradient,
    outer_users,
)
from fusewright._torch.attention_training.forward import erase_unused, rewrite_forward
from fusewright._torch.attention_training.saving import moves_to
from fusewright._torch.nodes import is_number_arithmetic
from fusewright._torch.options import Options
from fusewright._torch.sizes import plain_symbols
from fusewright._torch.translate import rewritten_products


class Fused(enum.Enum):
    NEITHER = enum.auto()
    FORWARD = enum.auto()
    BOTH = enum.auto()


def _members(attention: Attention, constants: set[fx.Node]) -> set[fx.Node]:
    """The attention's nodes, and those of their operands that the compiler would look into."""
    members = {*attention.inner, *outer_users(attention.inner), *attention.backward}
    if attention.guard is not None:
        members.add(attention.guard.args[0])
    for product in [node for node in members if node.target in PRODUCTS]:
        members.update(x for operand in product.args for x in moves_to(operand)[1:])
    pending = [x for node in members for x in node.all_input_nodes]
    while pending:
        node = pending.pop()
        is_float = is_number_arithmetic(node) and not isinstance(node.meta["val"], torch.SymInt)
        if (is_float or node in constants) and node not in members and node.op == "call_function":
            members.add(node)
            pending += node.all_input_nodes
    return members


def _results(attention: Attention, forward: set[fx.Node]) -> list[fx.Node]:
    """What the rest of the graph takes from the attention."""
    results = outer_users(attention.inner) & forward
    if attention.guard is not None and attention.is_safe_softmax:
        # The rewrite tests for hidden rows by the statistics.
        results.remove(attention.guard.args[0].args[0])
    backward = set(attention.backward)
    results.update(node for node in backward if not outer_users([node]) <= backward)
    return sorted(results)


def _copy_of(facts: Any, copies: dict[fx.Node, fx.Node]) -> Any:
    """A dataclass of nodes, with their copies in their place."""
    if not isinstance(facts, (Attention, SoftmaxGradient)):
        return fx.node.map_arg(facts, copies.__getitem__)
    fields = {name: _copy_of(x, copies) for name, x in vars(facts).items()}
    return dataclasses.replace(facts, **fields)


def fused_passes(
    attentions: list[Attention], forward: set[fx.Node], constants: set[fx.Node], options: Options
) -> list[Fused]:
    members = set().union(*(_members(x, constants) for x in attentions))
    operands = {x for node in members for x in node.all_input_nodes}
    # The operands' shapes may be formulas of the inputs' sizes.
    inputs = attentions[0].softmax.graph.find_nodes(op="placeholder")
    operands.update(x for x in inputs if any(plain_symbols(x.meta.get("val"))))

    probe = fx.Graph()
    copies = {}
    for node in sorted(operands - members):
        copies[node] = probe.placeholder(node.name)
        copies[node].meta["val"] = node.meta.get("val")
    for node in sorted(members):
        copies[node] = probe.node_copy(node, copies.__getitem__)
    probe.output([copies[node] for x in attentions for node in _results(x, forward)])

    copied = [_copy_of(attention, copies) for attention in attentions]
    passes = []
    for attention in copied:
        passes.append(rewrite_forward(attention, shares_statistics=True))
        use_saved_output(attention, passes[-1], forward_nodes=set())
        use_copies(attention, passes[-1])
    erase_unused(probe, copied)
    fused = rewritten_products(probe, options)

    answers = []
    for attention, own in zip(copied, passes, strict=True):
        gradients = [node for node in attention.backward if node.target in PRODUCTS]
        if not fused.issuperset(own.products):
            answers.append(Fused.NEITHER)
        elif own.copies[attention.scores] in fused and not fused.isdisjoint(gradients):
            # A kernel that stores the scores' gradient leaves one product to read it.
            answers.append(Fused.BOTH)
        else:
            answers.append(Fused.FORWARD)
    return answers
