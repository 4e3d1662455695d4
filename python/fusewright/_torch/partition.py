"""Cuts a training graph into a forward and a backward one."""

from typing import Any

import torch
from torch import fx
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.utils.checkpoint import CheckpointPolicy

from fusewright._torch.in_place import indexed_writes, may_escape
from fusewright._torch.padding import pad_products

aten = torch.ops.aten


def _remove_detaches(graph: fx.Graph) -> None:
    """The partitioner would save what autograd detached, rather than compute it again."""
    for node in graph.find_nodes(op="call_function", target=aten.detach.default):
        if not may_escape(node):
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)


def _protect_old_values(graph: fx.Graph) -> None:
    """The partitioner would save an input that the forward pass changes, and compute from that."""
    writes = indexed_writes(graph)
    for copy in graph.find_nodes(op="call_function", target=aten.copy_.default):
        target = copy.args[0]
        readers = [
            x for x in target.users if x is not copy and x not in writes and x.op != "output"
        ]
        if target.op != "placeholder" or not readers:
            continue
        with graph.inserting_before(min(readers)):
            old = graph.call_function(aten.clone.default, (target,))
        with target.meta["val"].fake_mode:
            old.meta = {"val": target.meta["val"].clone(), "recompute": CheckpointPolicy.MUST_SAVE}
        for reader in readers:
            reader.replace_input_with(target, old)


def partition(joint: fx.GraphModule, inputs: Any, **options: Any) -> Any:
    _remove_detaches(joint.graph)
    _protect_old_values(joint.graph)
    pad_products(joint.graph)
    return min_cut_rematerialization_partition(joint, inputs, **options)
