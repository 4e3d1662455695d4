"""Lets a backward pass overwrite a large saved tensor, as a loss's gradient does its logits."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import fx

from fusewright._torch.aliases import may_escape
from fusewright._torch.host_calls import HostCall
from fusewright._torch.internals import TracingContext, reinterpret, storage_users
from fusewright._torch.lowerings import LOWERINGS, VIEWS
from fusewright._torch.lowerings.products import PRODUCTS

aten = torch.ops.aten
# A smaller saving is not worth the risk of a copy, which a tensor that is still in use needs.
_LEAST_BYTES = 1 << 23
_REUSES = "fusewright_reuses"


def static_bytes(node: fx.Node) -> int:
    x = node.meta.get("val")
    is_static = isinstance(x, torch.Tensor) and isinstance(x.numel(), int)
    return int(x.numel() * x.element_size()) if is_static else 0


def _are_alike(a: fx.Node, b: fx.Node) -> bool:
    if static_bytes(a) != static_bytes(b):
        return False
    x, y = a.meta["val"], b.meta["val"]
    return (x.dtype, x.shape, x.stride()) == (y.dtype, y.shape, y.stride()) and x.is_contiguous()


def is_call(node: fx.Node) -> bool:
    """Whether PyTorch or a library runs it, so that its operands and its result are in memory."""
    return node.target not in LOWERINGS or node.target in PRODUCTS


def leads_to_calls(node: fx.Node) -> bool:
    """Whether it is a call, or a view that only calls use."""
    return is_call(node) or (node.target in VIEWS and all(map(leads_to_calls, node.users)))


class Release(HostCall):
    """Passes on the new value of an overwritten tensor, so that its memory can be freed early.

    A fusion holds an input that it writes until it ends. Handing the value to Python detaches the
    input from that memory (see `release`), and a fusion frees a call's result after its last use.
    """

    def __init__(self) -> None:
        super().__init__("release", "it lets the backward pass free an overwritten tensor early")

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        return x


def _successor(saved: fx.Node) -> fx.Node | None:
    """The value that can overwrite a saved tensor, if there is one.

    All uses of the tensor must lead to it, it must have the same layout, and only calls may use it.
    """
    pending = set(saved.users)
    while pending:
        node = min(pending)
        pending.remove(node)
        if is_call(node):
            return None
        if not pending and _are_alike(node, saved) and all(map(leads_to_calls, node.users)):
            return None if may_escape(node) else node
        pending.update(node.users)
    return None


def _overwrite(graph: fx.Graph, saved: fx.Node, successor: fx.Node) -> None:
    # PyTorch makes a view for itself, so the fusion needs another node to hand over.
    with graph.inserting_after(successor):
        stored = graph.call_function(aten.clone.default, (successor,))
    with graph.inserting_after(stored):
        released = graph.call_function(Release(), (stored,))
    successor.replace_all_uses_with(released, lambda user: user is not stored)
    with graph.inserting_before(graph.output_node()):
        copy = graph.call_function(aten.copy_.default, (saved, stored))
    copy.meta = {"val": saved.meta["val"]}
    stored.meta = {"val": successor.meta["val"], _REUSES: saved}
    released.meta = {"val": successor.meta["val"]}


def reusing_nodes(nodes: Iterable[fx.Node]) -> dict[fx.Node, fx.Node]:
    """Maps each of the nodes that overwrites a saved input to that input."""
    return {node: node.meta[_REUSES] for node in nodes if _REUSES in node.meta}


def cancel_reuse(graph: fx.Graph) -> None:
    """Undoes `reuse_donated`, since a graph that is cut into stages overwrites no saved tensor."""
    for stored, saved in reusing_nodes(graph.nodes).items():
        del stored.meta[_REUSES]
        (copy,) = (x for x in saved.users if x.target is aten.copy_.default)
        graph.erase_node(copy)


def take_over(values: list[Any], slot: int) -> None:
    """Replaces a saved tensor with one that the backward pass alone holds, and so may overwrite.

    It is a copy if anything else uses the memory, as a saved-tensor hook or a retained graph does.
    """
    saved = values[slot]
    values[slot] = own = reinterpret(saved, tuple(saved.shape), saved.stride(), 0)
    del saved
    storage = own.untyped_storage()
    # A storage that cannot be resized has another owner, such as a NumPy array.
    if storage_users(storage) > 1 or not storage.resizable():
        values[slot] = own.clone()


def release(taken_over: torch.Tensor, received: torch.Tensor) -> None:
    """Detaches a saved tensor from its memory, if the fusion has handed that very memory over.

    The fusion holds an input that it writes until it ends. The memory can now go with `received`.
    """
    if received.data_ptr() == taken_over.data_ptr():
        taken_over.set_()


def donated_inputs() -> list[int]:
    """Takes autograd's list of the saved tensors that are no input or output of the forward pass.

    Autograd refuses `retain_graph` unless the list is empty, which `take_over` makes unnecessary.
    """
    context = TracingContext.try_get()
    offered = (context and context.fw_metadata and context.fw_metadata.bw_donated_idxs) or []
    taken = list(offered)
    offered.clear()
    return taken


def reuse_donated(graph: fx.Graph, offered: list[int]) -> None:
    inputs = graph.find_nodes(op="placeholder")
    # The peak of memory comes at the end otherwise, when all the gradients are there.
    gradient_bytes = sum(map(static_bytes, graph.output_node().all_input_nodes))
    for number in offered:
        saved = inputs[number]
        if static_bytes(saved) > gradient_bytes + _LEAST_BYTES and (successor := _successor(saved)):
            _overwrite(graph, saved, successor)
