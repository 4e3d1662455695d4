"""Rewrites both passes of each attention whose forward pass the compiler will fuse."""

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from fusewright._torch.attention_training import saving
from fusewright._torch.attention_training.backward import (
    store_gradients_by_rows,
    use_copies,
    use_saved_output,
)
from fusewright._torch.attention_training.find import Attention, find_attentions, forward_nodes
from fusewright._torch.attention_training.forward import erase_unused, rewrite_forward
from fusewright._torch.attention_training.probe import Fused, fused_passes
from fusewright._torch.in_place import find_updates
from fusewright._torch.options import Options

aten = torch.ops.aten
# The annotation of an attention that was written out in place of a kernel that stores no scores.
MUST_FUSE = "fusewright_must_fuse_attention"


class NotFusedError(Exception):
    """An attention that must be fused cannot be, so the graph must be traced again without it."""


def _rewrite(attention: Attention, fused: Fused, forward_nodes: set[fx.Node]) -> list[fx.Node]:
    """Gives the new nodes that the forward pass must save."""
    forward = rewrite_forward(attention, shares_statistics=fused is Fused.BOTH)
    saving.recompute(attention.inner)
    saved = list(forward.draws)
    if fused is Fused.BOTH:
        saved += use_saved_output(attention, forward, forward_nodes)
        store_gradients_by_rows(attention)
        if not saving.is_recomputed(attention.output):
            saved += forward.statistics.saved
    use_copies(attention, forward)
    for node in saved:
        node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    return saved


def _check_fused(graph: fx.Graph, fused: set[fx.Node]) -> None:
    for softmax in graph.find_nodes(op="call_function", target=aten._softmax.default):
        if MUST_FUSE in softmax.meta.get("custom", {}) and softmax not in fused:
            raise NotFusedError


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
    constants = saving.constants_in(graph)
    answers = fused_passes(attentions, forward, constants, options) if attentions else []
    pairs = list(zip(attentions, answers, strict=True))
    _check_fused(graph, {x.softmax for x, fused in pairs if fused is Fused.BOTH})
    if not attentions:
        return []
    # These write into an input, so the backward pass cannot repeat them.
    writes = find_updates(graph).steps
    rewritten, saved = [], []
    for attention, fused in pairs:
        # With dropout the forward pass takes two kernels, which only a fused backward pass repays.
        if fused is Fused.BOTH or (fused is Fused.FORWARD and attention.dropout is None):
            for operand in attention.operands:
                saving.save_operand(operand, writes)
            saving.rebuild_masks(attention, constants, writes)
            saved += _rewrite(attention, fused, forward)
            rewritten.append(attention)
    # The passes that follow count the users of a node.
    erase_unused(graph, rewritten)
    return [node for node in saved if node.users]
