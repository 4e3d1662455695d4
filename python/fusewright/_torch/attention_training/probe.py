"""Asks the compiler which attentions it would fuse, if the backward pass used none of their values.

The question is a small graph with only the attentions in it.
"""

import torch
from torch import fx

from fusewright._torch.attention_training.find import Attention, outer_users
from fusewright._torch.attention_training.saving import moves_to
from fusewright._torch.nodes import is_number_arithmetic
from fusewright._torch.options import Options
from fusewright._torch.sizes import plain_symbols
from fusewright._torch.translate import rewritten_products


def _members(attention: Attention, forward: set[fx.Node], constants: set[fx.Node]) -> set[fx.Node]:
    """The attention's nodes in the forward pass, their users, and the operands that matter."""
    members = {user for node in attention.inner for user in [node, *node.users]} & forward
    if attention.is_safe_softmax and attention.guard is not None:
        # The rewrite moves this guard behind the output.
        reduction = attention.guard.args[0].args[0]
        negated = reduction.args[0]
        members -= {attention.guard.args[1], reduction, negated, negated.args[0]}
    for operand in (*attention.scores.args, attention.output.args[1]):
        members.update(moves_to(operand)[1:])
    pending = [x for node in members for x in node.all_input_nodes]
    while pending:
        node = pending.pop()
        is_float = is_number_arithmetic(node) and not isinstance(node.meta["val"], torch.SymInt)
        is_wanted = is_float or node in constants
        if is_wanted and node not in members and node.op == "call_function":
            members.add(node)
            pending += node.all_input_nodes
    return members


def fused_attentions(
    attentions: list[Attention], forward: set[fx.Node], constants: set[fx.Node], options: Options
) -> list[Attention]:
    joint = attentions[0].softmax.graph
    members = set().union(*(_members(x, forward, constants) for x in attentions))
    unguarded = {x.guard: x.softmax for x in attentions if x.is_safe_softmax}
    operands = {x for node in members for x in node.all_input_nodes}
    # The operands' shapes may be formulas of these nodes' sizes.
    with_sizes = {x for x in joint.nodes if x.op == "placeholder" and x in forward}
    with_sizes = {x for x in with_sizes if any(plain_symbols(x.meta.get("val")))}

    probe = fx.Graph()
    copies = {}
    for node in sorted((operands | with_sizes) - members):
        copies[node] = probe.placeholder(node.name)
        copies[node].meta["val"] = node.meta.get("val")
    for node in sorted(members):
        is_skipped = node in unguarded
        copies[node] = copies[unguarded[node]] if is_skipped else probe.node_copy(node, copies.get)
    results = members & set().union(*(outer_users(x.inner) for x in attentions))
    probe.output([copies[node] for node in sorted(results)])

    fused = rewritten_products(probe, options)
    return [x for x in attentions if copies[x.scores] in fused and copies[x.output] in fused]
