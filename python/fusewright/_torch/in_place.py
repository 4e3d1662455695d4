"""Finds the indexed writes into inputs, so that updating a KV cache copies nothing."""

import contextlib
import operator

import torch
from torch import fx
from torch.utils import _pytree as pytree

from fusewright._torch.lowerings import VIEWS
from fusewright._torch.lowerings.scatters import SLICE_WRITES, is_plain_put
from fusewright._torch.sizes import Unsupported, hint

aten = torch.ops.aten
_WRITES = (aten.index_copy.default, aten.index_put.default, aten.scatter.src, aten.scatter.value)


def may_escape(node: fx.Node) -> bool:
    """Whether the caller could come to hold the node's memory."""
    for user in node.users:
        schema = getattr(user.target, "_schema", None)
        if user.target in VIEWS or user.target is operator.getitem:
            if may_escape(user):
                return True
        elif user.target is not aten.copy_.default and (
            schema is None or any(result.alias_info for result in schema.returns)
        ):
            return True
    return False


def changes_memory_midway(graph: fx.Graph) -> bool:
    """Whether any op writes an operand, other than the copies into inputs at the end."""
    ops = {node.target for node in graph.nodes} - {aten.copy_.default}
    return any(op._schema.is_mutable for op in ops if hasattr(op, "_schema"))


def _is_write(node: fx.Node) -> bool:
    if node.target not in SLICE_WRITES:
        return node.target in _WRITES
    # A large slice is as quick to write along with the rest.
    whole, piece = (hint(x.meta["val"].numel()) for x in node.args[:2])
    return 4 * piece <= whole


def return_inputs_themselves(graph: fx.Graph) -> None:
    """A changed input that is returned appears as the copy into it, which would need a value."""
    for copy in graph.find_nodes(op="call_function", target=aten.copy_.default):
        if copy.args[0].op == "placeholder":
            graph.output_node().replace_input_with(copy, copy.args[0])


def indexed_writes(graph: fx.Graph) -> dict[fx.Node, fx.Node]:
    """Functionalization spells each as a changed copy of an input, and a copy of that back into it.

    These are the changed copies that may as well be the input itself, each with its copy back.
    """
    writes = {}
    for copy in graph.find_nodes(op="call_function", target=aten.copy_.default):
        target, node = copy.args[:2]
        chain = []
        with contextlib.suppress(Unsupported):
            while _is_write(node) and not may_escape(node):
                chain.append(node)
                node = node.args[0]
        if node is target and target.op == "placeholder" and not copy.users:
            writes.update(dict.fromkeys(chain, copy))
    return writes


def restore_index_puts(graph: fx.Graph) -> None:
    """Has PyTorch do in place the ones that are not generated."""
    for write, copy in indexed_writes(graph).items():
        if write.target is not aten.index_put.default or copy.args != (write.args[0], write):
            continue
        _, indices, _, *accumulate = fx.node.map_arg(write.args, lambda x: x.meta["val"])
        if (
            not is_plain_put(indices, any(accumulate))
            and set(write.args[0].users) == {write, copy}
            and write.args[0] not in pytree.tree_leaves(write.args[1:])
        ):
            write.target = aten.index_put_.default
            graph.erase_node(copy)
