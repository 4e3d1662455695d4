"""Which nodes of an aten graph share memory, and which ops use or change it."""

import operator
from collections.abc import Iterator

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from fusewright._torch.host_calls import HostCall
from fusewright._torch.internals import schema_of
from fusewright._torch.lowerings import VIEWS
from fusewright._torch.nodes import example_of

aten = torch.ops.aten
RESHAPES = (
    aten._unsafe_view.default,
    aten.alias.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
    aten.unsqueeze.default,
    aten.view.default,
)
# The views that show each element once.
REARRANGEMENTS = (*RESHAPES, aten.permute.default)


def is_view(node: fx.Node) -> bool:
    op = node.args[0].target if node.target is operator.getitem else node.target
    return op in VIEWS or getattr(op, "is_view", False)


def views_to(node: fx.Node) -> list[fx.Node]:
    """A tensor, and the views that lead from it to the node.

    An offset of `as_strided` counts from the start of the storage, so such a view ends the chain.
    """
    chain = [node]
    while (view := chain[-1]).op == "call_function" and is_view(view) and not view.kwargs:
        if view.target is aten.as_strided.default and len(view.args) > 3:
            break
        chain.append(view.args[0])
    return chain[::-1]


def uses_of(node: fx.Node) -> Iterator[tuple[fx.Node, fx.Node]]:
    """The ops that use the node's memory, each after the node or the view of it that it takes."""
    for user in node.users:
        if user.target in VIEWS or user.target is operator.getitem:
            yield from uses_of(user)
        else:
            yield node, user


def readers_of(node: fx.Node) -> Iterator[fx.Node]:
    return (reader for _, reader in uses_of(node))


def is_whole(node: fx.Node, target: fx.Node) -> bool:
    """Whether the two have the same shape and strides."""
    x, y = example_of(node), example_of(target)
    if x.dim() != y.dim():
        return False
    return bool(statically_known_true(sym_eq((*x.shape, *x.stride()), (*y.shape, *y.stride()))))


def may_keep(operand: fx.Node, reader: fx.Node) -> bool:
    """Whether the reader's result may share memory with the operand."""
    if reader.target is aten.copy_.default:
        return False
    if isinstance(reader.target, HostCall):
        return reader.target.may_keep(reader, operand)
    schema = schema_of(reader.target)
    return schema is None or any(result.alias_info for result in schema.returns)


def may_escape(node: fx.Node) -> bool:
    """Whether the caller could come to hold the node's memory."""
    return any(may_keep(*use) for use in uses_of(node))


def changes_memory_midway(graph: fx.Graph) -> bool:
    """Whether any op writes an operand, other than the copies into inputs at the end."""
    ops = {node.target for node in graph.nodes} - {aten.copy_.default}
    return any(schema.is_mutable for schema in map(schema_of, ops) if schema is not None)


def is_copy_into_input(node: fx.Node) -> bool:
    """A functional graph changes its inputs only by such copies, at its end."""
    return node.target is aten.copy_.default and node.args[0].op == "placeholder"


def copies_into_inputs(graph: fx.Graph) -> list[fx.Node]:
    copies = graph.find_nodes(op="call_function", target=aten.copy_.default)
    return list(filter(is_copy_into_input, copies))


def _shows_the_same(view: fx.Node, base: fx.Node) -> bool:
    x, y = view.meta.get("val"), base.meta.get("val")
    if not isinstance(x, torch.Tensor) or not isinstance(y, torch.Tensor):
        return False
    return (
        (x.dtype, x.is_conj(), x.is_neg()) == (y.dtype, y.is_conj(), y.is_neg())
        and is_whole(view, base)
        and bool(statically_known_true(x.storage_offset() == y.storage_offset()))
    )


def skip_identity_views(graph: fx.Graph) -> None:
    """Has the ops that take such a view as `x.detach()` or `x.t().t()` take x itself."""
    for view in list(graph.nodes):
        same = next((x for x in views_to(view)[:-1] if _shows_the_same(view, x)), None)
        if same is not None:
            view.replace_all_uses_with(same, lambda user: user.op != "output")
            for unused in reversed(views_to(view)[1:]):
                if not unused.users:
                    graph.erase_node(unused)
