"""Rewrites both passes of each attention that the compiler will fuse."""

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from fusewright._torch.attention_training import saving
from fusewright._torch.attention_training.building import adding_before, as_column_of, with_dtype
from fusewright._torch.attention_training.find import (
    Attention,
    SoftmaxGradient,
    find_attentions,
    forward_nodes,
    is_guards_gradient,
    outer_users,
)
from fusewright._torch.attention_training.forward import erase_unused, rewrite_forward
from fusewright._torch.attention_training.probe import fused_attentions
from fusewright._torch.in_place import find_updates
from fusewright._torch.nodes import add_node
from fusewright._torch.options import Options

aten, prims = torch.ops.aten, torch.ops.prims


def _replace_gradient(gradient: SoftmaxGradient, weights: fx.Node, output: fx.Node) -> None:
    """A row's `sum(p * dp)` equals its `sum(do * o)`, which needs no pass over the scores."""
    like = gradient.result
    with adding_before(like, None):
        of_output = with_dtype(gradient.of_output, torch.float32)
        terms = add_node(like, aten.mul.Tensor, of_output, output)
        delta = add_node(like, aten.sum.dim_IntList, terms, [-1], True)
        delta = as_column_of(delta, gradient.of_weights)
        centred = add_node(like, aten.sub.Tensor, gradient.of_weights, delta)
        like.replace_all_uses_with(add_node(like, aten.mul.Tensor, weights, centred))


def _rewrite(attention: Attention, forward_nodes: set[fx.Node]) -> list[fx.Node]:
    """Gives the new nodes that the forward pass must save."""
    backward_users = sorted(outer_users(attention.inner) - forward_nodes)
    is_checkpointed = saving.is_recomputed(attention.output)
    forward = rewrite_forward(attention)
    saving.recompute(attention.inner)
    saved = forward.draws if is_checkpointed else [*forward.draws, *forward.statistics.saved]

    if attention.gradient is not None:
        steps = saving.steps_to_saved_output(forward.output, forward_nodes)
        output = steps[-1]
        if saving.may_change(output) and not is_checkpointed:
            with adding_before(output.next, None):
                output = add_node(output, prims.clone.default, output)
            saved.append(output)
        saving.prefer_saving(output)
        with adding_before(attention.gradient.result, CheckpointPolicy.MUST_RECOMPUTE):
            output = with_dtype(saving.add_restored_output(steps, output), torch.float32)
        _replace_gradient(attention.gradient, forward.weights, output)

    for user in backward_users:
        # The weights of a hidden row are zero already.
        if is_guards_gradient(user, attention.guard):
            user.replace_all_uses_with(user.args[2])
        for operand in user.all_input_nodes:
            user.replace_input_with(operand, forward.copies.get(operand, operand))
    for node in saved:
        node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    return saved


def recompute_attention_weights(
    graph: fx.Graph, own_outputs: int, options: Options
) -> list[fx.Node]:
    """Gives the nodes that the forward pass must compute for the backward pass."""
    if not graph.find_nodes(op="call_function", target=aten._softmax.default):
        return []
    graph.eliminate_dead_code()
    forward = forward_nodes(graph, own_outputs)
    attentions = find_attentions(graph, forward)
    attentions = [x for x in attentions if x.dropout is None or not options.eager_random]
    if not attentions:
        return []
    constants = saving.constants_in(graph)
    attentions = fused_attentions(attentions, forward, constants, options)
    # These write into an input, so the backward pass cannot repeat them.
    writes = find_updates(graph).steps
    saved = []
    for attention in attentions:
        for operand in attention.operands:
            saving.save_operand(operand, writes)
        saving.rebuild_masks(attention, constants, writes)
        saved += _rewrite(attention, forward)
    # The passes that follow count the users of a node.
    erase_unused(graph, attentions)
    return [node for node in saved if node.users]
