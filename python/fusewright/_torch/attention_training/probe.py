"""Asks the compiler which attentions it would fuse, once they are rewritten.

The question is a small graph with only their forward passes in it.
"""

import torch
from torch import fx

from fusewright._torch.attention_training.find import Attention, outer_users
from fusewright._torch.attention_training.forward import erase_unused, rewrite_forward
from fusewright._torch.attention_training.saving import moves_to
from fusewright._torch.nodes import is_number_arithmetic
from fusewright._torch.options import Options
from fusewright._torch.sizes import plain_symbols
from fusewright._torch.translate import rewritten_products


def _members(attention: Attention, forward: set[fx.Node], constants: set[fx.Node]) -> set[fx.Node]:
    """The attention's nodes in the forward pass, their users, and the operands that matter."""
    members = forward.intersection([*attention.inner, *outer_users(attention.inner)])
    if attention.guard is not None:
        members.add(attention.guard.args[0])
    for operand in attention.operands:
        members.update(moves_to(operand)[1:])
    pending = [x for node in members for x in node.all_input_nodes]
    while pending:
        node = pending.pop()
        is_float = is_number_arithmetic(node) and not isinstance(node.meta["val"], torch.SymInt)
        if (is_float or node in constants) and node not in members and node.op == "call_function":
            members.add(node)
            pending += node.all_input_nodes
    return members


def _results(attention: Attention, forward: set[fx.Node]) -> set[fx.Node]:
    """What the rest of the forward pass takes from the attention."""
    results = outer_users(attention.inner) & forward
    if attention.guard is not None and attention.is_safe_softmax:
        # The rewrite tests for hidden rows by the statistics.
        results.remove(attention.guard.args[0].args[0])
    return results


def _copy_of(attention: Attention, copies: dict[fx.Node, fx.Node]) -> Attention:
    return Attention(
        scores=copies[attention.scores],
        softmax=copies[attention.softmax],
        output=copies[attention.output],
        inner=[copies[node] for node in attention.inner if node in copies],
        guard=attention.guard and copies[attention.guard],
        dropout=attention.dropout and copies[attention.dropout],
    )


def fused_attentions(
    attentions: list[Attention], forward: set[fx.Node], constants: set[fx.Node], options: Options
) -> list[Attention]:
    members = set().union(*(_members(x, forward, constants) for x in attentions))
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
    output = probe.output([copies[node] for x in attentions for node in _results(x, forward)])

    copied = [_copy_of(attention, copies) for attention in attentions]
    passes = [rewrite_forward(attention) for attention in copied]
    statistics = [node for own in passes for node in own.statistics.saved]
    output.update_arg(0, [*output.args[0], *statistics])
    erase_unused(probe, copied)
    fused = rewritten_products(probe, options)
    return [x for x, own in zip(attentions, passes, strict=True) if fused.issuperset(own.products)]
