"""Has an attention's forward pass give its statistics, and makes the weights again from those."""

import operator
from dataclasses import dataclass, field

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from fusewright._torch.attention_training import dropout, saving
from fusewright._torch.attention_training.building import (
    add_shape,
    adding_before,
    as_column_of,
    with_dtype,
    zero_where,
)
from fusewright._torch.attention_training.find import Attention
from fusewright._torch.attention_training.statistics import (
    Statistics,
    add_softmax,
    add_statistics,
    add_weights,
    repeats_the_weights,
)
from fusewright._torch.nodes import add_node, example_of

aten, prims = torch.ops.aten, torch.ops.prims
# In the meta of an attention's two products: the name of its softmax.
_PART_OF = "fusewright_attention"


@dataclass
class ForwardPass:
    statistics: Statistics
    # Whether the weights are made again from those statistics, or by a softmax of their own.
    shares_statistics: bool
    # The attention's result, in the shape of its second product.
    output: fx.Node
    # The products that the compiler must fuse. The first two are those around the softmax.
    products: list[fx.Node]
    # The random numbers of its dropout.
    draws: list[fx.Node] = field(default_factory=list)
    # Each of the attention's inner nodes, as it is made from the statistics.
    copies: dict[fx.Node, fx.Node] = field(default_factory=dict)
    # The softmax's result among those, before it is rounded.
    weights: fx.Node = field(init=False)


def _guard_output(attention: Attention, is_hidden: fx.Node) -> fx.Node:
    """Zeroes the output of the queries that see no key, in place of their weights."""
    users = list(attention.output.users)
    guarded = zero_where(as_column_of(is_hidden, attention.output), attention.output)
    for user in users:
        user.replace_input_with(attention.output, guarded)
    return guarded


def _add_copy(node: fx.Node, attention: Attention, forward: ForwardPass) -> None:
    copies = forward.copies
    if node is attention.softmax and forward.shares_statistics:
        forward.weights = add_weights(copies[attention.logits], forward.statistics)
    elif node is attention.softmax:
        forward.weights = add_softmax(copies[attention.logits], attention.guard is not None)
    if node is attention.softmax or repeats_the_weights(node, attention):
        copies[node] = with_dtype(forward.weights, example_of(node).dtype)
    elif node is attention.guard:
        copies[node] = with_dtype(copies[node.args[2]], example_of(node).dtype)
    elif node is attention.dropout:
        results = dropout.add_dropout(copies[node.args[0]], node.args[1], forward.draws)
        copies |= {item: results[item.args[1]] for item in node.users}
    elif node.target is not operator.getitem or node.args[0] is not attention.dropout:
        copies[node] = node.graph.node_copy(node, lambda x: copies.get(x, x))


def _add_copies(attention: Attention, forward: ForwardPass, place: fx.Node) -> None:
    for node in attention.inner:
        with adding_before(max(node, place), CheckpointPolicy.MUST_RECOMPUTE):
            _add_copy(node, attention, forward)


def _separate_scores(scores: fx.Node) -> None:
    """Keeps the scores of the softmax from being merged with their copy.

    An attention is fused only if nothing else uses its scores, and with dropout or a checkpoint
    both are in one graph. The clones cost nothing, since the kernel reads through them. They also
    keep the compiler from moving a factor of an operand behind the product, so that both passes
    multiply the same numbers.
    """
    with adding_before(scores, CheckpointPolicy.MUST_RECOMPUTE):
        scores.args = tuple(add_node(x, prims.clone.default, x) for x in scores.args)


def _in_one_pass(
    attention: Attention, policy: CheckpointPolicy | None, shares_statistics: bool
) -> ForwardPass:
    output, place = attention.output, attention.output.next
    with adding_before(place, policy):
        statistics = add_statistics(attention)
        if attention.is_safe_softmax and statistics.is_hidden is not None:
            output = _guard_output(attention, statistics.is_hidden)
    forward = ForwardPass(
        statistics, shares_statistics, output, [attention.scores, attention.output]
    )
    _add_copies(attention, forward, place)
    return forward


def _add_product_with_zeros(attention: Attention) -> fx.Node:
    weights, values = attention.output.args
    kind = {"dtype": example_of(values).dtype, "device": example_of(values).device}
    zeros = add_node(values, aten.full.default, [*add_shape(values)[:-1], 1], 0, **kind)
    return add_node(attention.output, attention.output.target, weights, zeros)


def _in_two_passes(attention: Attention, policy: CheckpointPolicy | None) -> ForwardPass:
    """The attention kernels take no op between the softmax and the second product.

    So an attention whose values are one column of zeros finds the statistics. The output is then a
    product of weights that are made again, like those of the backward pass.
    """
    output = attention.output
    assert attention.dropout is not None
    with adding_before(output, None):
        draws = dropout.add_draws(attention.dropout)
    with adding_before(output, policy):
        zeros = _add_product_with_zeros(attention)
        statistics = add_statistics(attention, zeros)
    forward = ForwardPass(statistics, True, output, [attention.scores, zeros, output], draws)
    _add_copies(attention, forward, output)
    output.update_arg(0, forward.copies[output.args[0]])
    forward.products.append(forward.copies[attention.scores])
    undropped = attention.dropout.args[0]
    for item in attention.dropout.users:
        if item.args[1] == 0:
            item.replace_all_uses_with(undropped, [*attention.inner, zeros].__contains__)
    return forward


def rewrite_forward(attention: Attention, shares_statistics: bool) -> ForwardPass:
    """Only a fused backward pass may share the statistics.

    A kernel leaves out some roundings of the scores. Scores that are rounded would not fit its
    statistics: in bfloat16, one of 100 would give a weight that is off by up to a quarter.
    """
    # A checkpoint has the backward pass run the whole attention again, with its statistics.
    policy = CheckpointPolicy.MUST_RECOMPUTE if saving.is_recomputed(attention.output) else None
    if attention.dropout is None:
        forward = _in_one_pass(attention, policy, shares_statistics)
    else:
        forward = _in_two_passes(attention, policy)
    if attention.guard is not None and attention.is_safe_softmax:
        attention.guard.replace_all_uses_with(attention.softmax)
    _separate_scores(attention.scores)
    for product in forward.products[:2]:
        product.meta[_PART_OF] = attention.softmax.name
    return forward


def keep_products_together(backward_graph: fx.Graph) -> None:
    """Moves the output of each attention that a checkpoint repeats up to its scores.

    The partitioner repeats each op where it is first needed. The statistics may then have users
    ahead of the output, which one kernel could not serve.
    """
    scores: dict[str, fx.Node] = {}
    for product in [node for node in backward_graph.nodes if _PART_OF in node.meta]:
        first = scores.setdefault(product.meta[_PART_OF], product)
        late, pending = set(), [product]
        while pending:
            if (node := pending.pop()) > first and node not in late:
                late.add(node)
                pending += node.all_input_nodes
        for node in sorted(late, reverse=True):
            first.append(node)


def erase_unused(graph: fx.Graph, attentions: list[Attention]) -> None:
    """fx would keep a replaced dropout, since it takes a random op to have an effect."""
    dropouts = {attention.dropout for attention in attentions}
    graph.eliminate_dead_code(lambda node: node not in dropouts and node.is_impure())
