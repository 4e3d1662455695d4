"""Finds the parts of Dynamo's graph for which PyTorch's tracing would depart from eager.

The faults arise above autograd, where a backend's table of decompositions has no say.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import fx

from fusewright._torch.internals import (
    aot_config,
    base_of,
    inductor_config,
    is_dense,
    may_have_changed,
)
from fusewright._torch.nodes import (
    all_nodes,
    dynamo_example,
    graph_modules,
    is_strided_fake,
    is_users_op,
)
from fusewright._torch.sizes import typical
from fusewright._torch.workarounds.bin_dtypes import BINCOUNTS, typed_bincount
from fusewright._torch.workarounds.index_rules import checked_one_hot

aten = torch.ops.aten
_UNFOLDS = ("unfold", torch.Tensor.unfold, aten.unfold, aten.unfold.default)
# Each of these returns a view if its operand's strides allow one, and otherwise a copy.
_VIEWS_OR_COPIES = {"contiguous", "flatten", "ravel", "reshape", "reshape_as"}
_REPLACEMENTS: dict[Any, Callable[..., torch.Tensor]] = {
    torch.nn.functional.one_hot: checked_one_hot,
    **dict.fromkeys(BINCOUNTS, typed_bincount),
}


def _has_view_of(result: Any, base: torch.Tensor) -> bool:
    parts = result if isinstance(result, (list, tuple)) else [result]
    tensors = [x for x in parts if is_strided_fake(x)]
    return any(x.untyped_storage() is base.untyped_storage() for x in tensors)


def _may_be_written(view: fx.Node) -> bool:
    """Whether an op may mutate the view. An in-place op returns its operand, or None."""
    example = dynamo_example(view)
    pending, seen = [view] if may_have_changed(example) else [], {view}
    while pending:
        node = pending.pop()
        for user in node.users.keys() - seen:
            result = dynamo_example(user)
            if user.op != "output" and (result is None or result is dynamo_example(node)):
                return True
            if _has_view_of(result, example):
                pending.append(user)
                seen.add(user)
    return False


def _written_unfold(module: fx.GraphModule) -> fx.Node | None:
    """Finds an `unfold` view that the graph may write through.

    Functionalization would zero the elements that the windows of such a write do not cover.
    """
    nodes = all_nodes(module)
    unfolds = (node for node in nodes if node.op.startswith("call") and node.target in _UNFOLDS)
    return next(filter(_may_be_written, unfolds), None)


def _differentiable_with_gaps(nodes: Iterable[fx.Node]) -> dict[fx.Node, torch.Tensor]:
    """The nodes that need a gradient, and whose elements have gaps or share memory."""
    examples = {node: dynamo_example(node) for node in nodes}
    plain = {node: x for node, x in examples.items() if is_strided_fake(x)}
    return {node: x for node, x in plain.items() if x.requires_grad and not is_dense(x)}


def _returned_view_of_expanded_input(graph: fx.Graph) -> fx.Node | None:
    """Finds an output that views an expanded input which needs a gradient.

    AOTAutograd repeats such a view by `as_strided`, whose gradient averages shared elements.
    """
    inputs = _differentiable_with_gaps(graph.find_nodes(op="placeholder")).values()
    expanded = [x for x in inputs if 0 in map(typical, x.stride())]
    for node in graph.output_node().all_input_nodes:
        if any(_has_view_of(dynamo_example(node), x) for x in expanded):
            return node
    return None


def why_untraceable(module: fx.GraphModule) -> tuple[str, fx.Node] | None:
    """Why PyTorch must run the whole graph as it is, and the node that is the cause."""
    if node := _written_unfold(module):
        return "it writes through unfold", node
    if node := _returned_view_of_expanded_input(module.graph):
        return "it returns a view of an expanded tensor that needs a gradient", node
    return None


def _is_row_major(x: torch.Tensor) -> bool:
    strides = [typical(stride) for stride in x.stride()]
    return is_dense(x) and strides == sorted(strides, reverse=True)


def _needs_its_view_ops(x: Any, inputs: list[torch.Tensor]) -> bool:
    """Whether x is a view that `as_strided` on its functionalized base would get wrong."""
    if not is_strided_fake(x) or (base := base_of(x)) is None:
        return False
    # To AOTAutograd an input is a base, even if it is a view to the caller.
    bases = [base, *(y for y in inputs if y is not x and _has_view_of(x, y))]
    return any(y.dtype != x.dtype or not _is_row_major(y) for y in bases)


@contextlib.contextmanager
def safe_tracing(module: fx.GraphModule) -> Iterator[None]:
    """Turns off those of AOTAutograd's shortcuts that would be wrong for this graph."""
    nodes = all_nodes(module)
    operands = [x for node in nodes if is_users_op(node.target) for x in node.all_input_nodes]
    inputs = [
        x
        for node in nodes
        if node.op == "placeholder" and is_strided_fake(x := dynamo_example(node))
    ]
    with contextlib.ExitStack() as stack:
        # A gradient would be copied into its result's layout, where windows overwrite each other.
        if _differentiable_with_gaps(module.graph.output_node().all_input_nodes):
            stack.enter_context(aot_config.patch(guess_tangent_strides_as_outputs=False))
        # auto_functionalized_v2 rebuilds a mutated view from strides. Version 1 replays its ops.
        if any(_needs_its_view_ops(dynamo_example(x), inputs) for x in operands):
            stack.enter_context(inductor_config.patch(enable_auto_functionalized_v2=False))
        yield


def _replace_calls(graph: fx.Graph) -> bool:
    calls = [x for x in graph.nodes if x.op.startswith("call") and x.target in _REPLACEMENTS]
    for node in calls:
        with graph.inserting_before(node):
            replacement = graph.call_function(_REPLACEMENTS[node.target], node.args, node.kwargs)
        node.replace_all_uses_with(replacement, propagate_meta=True)
        graph.erase_node(node)
    return bool(calls)


def _copies_changed_tensor(node: fx.Node) -> bool:
    name = getattr(node.target, "__name__", node.target)
    if not node.op.startswith("call") or name not in _VIEWS_OR_COPIES or not node.all_input_nodes:
        return False
    x, result = (dynamo_example(n) for n in (node.all_input_nodes[0], node))
    return (
        is_strided_fake(x)
        and may_have_changed(x)
        and not _is_row_major(x)
        and not _has_view_of(result, x)
    )


def _keep_copies(graph: fx.Graph) -> bool:
    """Clones the results of reshapes that copy a changed tensor, and says whether there were any.

    Functionalization may make the tensor row-major, and such a reshape would then be a view.
    """
    copies = list(filter(_copies_changed_tensor, graph.nodes))
    for node in copies:
        with graph.inserting_after(node):
            copy = graph.call_method("clone")
        node.replace_all_uses_with(copy, propagate_meta=True)
        copy.args = (node,)
    return bool(copies)


def correct_graph(module: fx.GraphModule) -> None:
    for part in graph_modules(module):
        changes = [_replace_calls(part.graph), _keep_copies(part.graph)]
        if any(changes):
            part.recompile()
