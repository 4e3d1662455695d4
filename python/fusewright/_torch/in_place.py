"""Finds the indexed writes into inputs, so that updating a KV cache copies nothing."""

import operator

import torch
from torch import fx
from torch.utils import _pytree as pytree

from fusewright._torch.lowerings import VIEWS
from fusewright._torch.lowerings.scatters import is_plain_put

aten = torch.ops.aten
_WRITES = (aten.index_copy.default, aten.index_put.default, aten.scatter.src, aten.scatter.value)


def _may_escape(node: fx.Node) -> bool:
    """Whether the caller could come to hold the node's memory."""
    for user in node.users:
        schema = getattr(user.target, "_schema", None)
        if user.target in VIEWS or user.target is operator.getitem:
            if _may_escape(user):
                return True
        elif user.target is not aten.copy_.default and (
            schema is None or any(result.alias_info for result in schema.returns)
        ):
            return True
    return False


def indexed_writes(graph: fx.Graph) -> dict[fx.Node, fx.Node]:
    """Functionalization spells each as a changed copy of an input, and a copy of that back into it.

    These are the changed copies that may as well be the input itself, each with its copy back.
    """
    return {
        write: copy
        for copy in graph.find_nodes(op="call_function", target=aten.copy_.default)
        for target, write in [copy.args[:2]]
        if write.target in _WRITES
        and target.op == "placeholder"
        and write.args[0] is target
        and not copy.users
        and not _may_escape(write)
    }


def restore_index_puts(graph: fx.Graph) -> None:
    """Has PyTorch do in place the ones that are not generated."""
    for write, copy in indexed_writes(graph).items():
        if write.target is not aten.index_put.default:
            continue
        _, indices, _, *accumulate = fx.node.map_arg(write.args, lambda x: x.meta["val"])
        if (
            not is_plain_put(indices, any(accumulate))
            and set(write.args[0].users) == {write, copy}
            and write.args[0] not in pytree.tree_leaves(write.args[1:])
        ):
            write.target = aten.index_put_.default
            graph.erase_node(copy)
