"""Cuts a training graph into a forward and a backward one."""

from typing import Any

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from fusewright._torch.aliases import copies_into_inputs, may_escape
from fusewright._torch.attention_training import keep_products_together, recompute_attention_weights
from fusewright._torch.chunking import chunk_losses
from fusewright._torch.epilogues import recompute_activations
from fusewright._torch.in_place import find_updates, return_views_of_inputs
from fusewright._torch.internals import min_cut_rematerialization_partition
from fusewright._torch.mutating_ops import mutating_nodes, note_aliases
from fusewright._torch.nodes import add_node, is_random
from fusewright._torch.one_hot import simplify_one_hots
from fusewright._torch.options import Options
from fusewright._torch.padding import pad_products
from fusewright._torch.sdpa.masks import remove_constant_masks

aten = torch.ops.aten


def _remove_detaches(graph: fx.Graph) -> None:
    """Removes `detach` nodes, whose results the partitioner would save and not recompute."""
    for node in graph.find_nodes(op="call_function", target=aten.detach.default):
        if not may_escape(node):
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)


def _protect_old_values(graph: fx.Graph) -> None:
    """Gives the readers of an input that the forward pass changes a saved copy of it.

    The partitioner would otherwise save the input itself, and recompute from its new value.
    """
    # The partitioner never repeats a mutating op, which must also get the input itself.
    writes = find_updates(graph).steps | mutating_nodes(graph)
    for copy in copies_into_inputs(graph):
        target = copy.args[0]
        readers = [
            x for x in target.users if x is not copy and x not in writes and x.op != "output"
        ]
        if not readers:
            continue
        with graph.inserting_before(min(readers)):
            old = graph.call_function(aten.clone.default, (target,))
        with target.meta["val"].fake_mode:
            old.meta = {"val": target.meta["val"].clone(), "recompute": CheckpointPolicy.MUST_SAVE}
        for reader in readers:
            reader.replace_input_with(target, old)


def _random_ops(graph: fx.Graph) -> set[str]:
    return {node.name for node in graph.nodes if is_random(node.target)}


def _save_old_inputs(forward: fx.Graph, first_saved: int) -> None:
    """Saves a copy in place of each saved input that the forward pass changes.

    With a memory budget of 0 the partitioner saves the inputs alone, even one that changes.
    """
    changed = {copy.args[0] for copy in copies_into_inputs(forward)}
    output = forward.output_node()
    results = list(output.args[0])
    with forward.inserting_after(forward.find_nodes(op="placeholder")[-1]):
        saved = [
            add_node(x, aten.clone.default, x) if x in changed else x for x in results[first_saved:]
        ]
    output.update_arg(0, (*results[:first_saved], *saved))


def _splice_outputs(graph: fx.Graph, start: int, count: int, nodes: list[fx.Node]) -> None:
    """Replaces `count` of the graph's outputs with the nodes."""
    output = graph.output_node()
    results = output.args[0]
    output.update_arg(0, (*results[:start], *nodes, *results[start + count :]))
    if (descriptions := output.meta.get("desc")) is not None:
        before, after = descriptions[:start], descriptions[start + count :]
        output.meta["desc"] = [*before, *[None] * len(nodes), *after]


def partition(joint: fx.GraphModule, inputs: Any, settings: Options, **options: Any) -> Any:
    note_aliases(joint.graph)
    _remove_detaches(joint.graph)
    remove_constant_masks(joint)
    simplify_one_hots(joint.graph)
    own_outputs = options["num_fwd_outputs"]
    early = recompute_attention_weights(joint.graph, own_outputs, settings)
    early += chunk_losses(joint.graph, settings)
    # Only what leads to an output of the forward pass is sure to be computed in it.
    _splice_outputs(joint.graph, own_outputs, 0, early)
    options["num_fwd_outputs"] += len(early)
    _protect_old_values(joint.graph)
    recompute_activations(joint.graph)
    # Padding depends on the number of rows, and could change how a batch-invariant sum is split.
    if settings.pads_products and not settings.batch_invariant:
        pad_products(joint.graph)
    forward, backward = min_cut_rematerialization_partition(joint, inputs, **options)
    # Under a small memory budget the partitioner repeats random ops, which would draw anew. Once
    # they are marked as it marks those of a checkpoint, it saves the generator's state for them.
    repeated = _random_ops(forward.graph) & _random_ops(backward.graph)
    if repeated:
        for node in joint.graph.nodes:
            if node.name in repeated:
                node.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE
        forward, backward = min_cut_rematerialization_partition(joint, inputs, **options)
    _splice_outputs(forward.graph, own_outputs, len(early), [])
    _save_old_inputs(forward.graph, own_outputs)
    return_views_of_inputs(forward.graph, own_outputs)
    keep_products_together(backward.graph)
    return forward, backward
