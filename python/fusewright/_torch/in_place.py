"""Turns an indexed write back into an in-place one, so that updating a KV cache copies nothing."""

import operator

import torch
from torch import fx
from torch.utils import _pytree as pytree

from fusewright._torch.lowerings import VIEWS

aten = torch.ops.aten
_IN_PLACE = {
    aten.index_copy.default: aten.index_copy_.default,
    aten.index_put.default: aten.index_put_.default,
}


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


def restore_indexed_writes(graph: fx.Graph) -> None:
    """Functionalization wrote them as a changed copy, and a copy of that into the input."""
    for copy in graph.find_nodes(op="call_function", target=aten.copy_.default):
        target, write = copy.args[:2]
        if (
            write.target in _IN_PLACE
            and target.op == "placeholder"
            and write.args[0] is target
            and set(target.users) == {write, copy}
            and target not in pytree.tree_leaves(write.args[1:])
            and not copy.users
            and not _may_escape(write)
        ):
            write.target = _IN_PLACE[write.target]
            graph.erase_node(copy)
