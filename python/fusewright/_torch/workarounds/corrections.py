"""Finds the ops in Dynamo's graph for which PyTorch's tracing would depart from eager.

They are rewritten above autograd, where a backend's table of decompositions has no say.
"""

from typing import Any

import torch
from torch import fx

from fusewright._torch.internals import FakeTensor, is_dense, may_have_changed
from fusewright._torch.nodes import graph_modules
from fusewright._torch.workarounds.index_rules import checked_one_hot

aten = torch.ops.aten
_UNFOLDS = ("unfold", torch.Tensor.unfold, aten.unfold, aten.unfold.default)
# Whether these copy depends on their operand's strides.
_VIEWS_OR_COPIES = {"contiguous", "flatten", "ravel", "reshape", "reshape_as"}


def _has_view_of(result: Any, base: torch.Tensor) -> bool:
    parts = result if isinstance(result, (list, tuple)) else [result]
    tensors = [x for x in parts if isinstance(x, torch.Tensor) and x.layout == torch.strided]
    return any(x.untyped_storage() is base.untyped_storage() for x in tensors)


def _may_be_written(view: fx.Node) -> bool:
    """An update in place gives either its operand or nothing."""
    example = view.meta["example_value"]
    pending, seen = [view] if may_have_changed(example) else [], {view}
    while pending:
        node = pending.pop()
        for user in node.users.keys() - seen:
            result = user.meta.get("example_value")
            if user.op != "output" and (result is None or result is node.meta["example_value"]):
                return True
            if _has_view_of(result, example):
                pending.append(user)
                seen.add(user)
    return False


def written_unfold(module: fx.GraphModule) -> fx.Node | None:
    """Functionalization would zero the elements that the windows of such a write do not cover."""
    nodes = (node for part in graph_modules(module) for node in part.graph.nodes)
    unfolds = (node for node in nodes if node.op.startswith("call") and node.target in _UNFOLDS)
    return next(filter(_may_be_written, unfolds), None)


def _check_one_hot_classes(graph: fx.Graph) -> bool:
    calls = graph.find_nodes(op="call_function", target=torch.nn.functional.one_hot)
    for node in calls:
        with graph.inserting_before(node):
            checked = graph.call_function(checked_one_hot, node.args, node.kwargs)
        node.replace_all_uses_with(checked, propagate_meta=True)
        graph.erase_node(node)
    return bool(calls)


def _copies_changed_gaps(node: fx.Node) -> bool:
    name = getattr(node.target, "__name__", node.target)
    if not node.op.startswith("call") or name not in _VIEWS_OR_COPIES or not node.all_input_nodes:
        return False
    x, result = (n.meta.get("example_value") for n in (node.all_input_nodes[0], node))
    is_plain = type(x) is FakeTensor and x.layout == torch.strided
    return is_plain and may_have_changed(x) and not is_dense(x) and not _has_view_of(result, x)


def _keep_copies(graph: fx.Graph) -> bool:
    """Functionalization closes the gaps of a tensor that it updates, so a copy becomes a view."""
    copies = list(filter(_copies_changed_gaps, graph.nodes))
    for node in copies:
        with graph.inserting_after(node):
            copy = graph.call_method("clone")
        node.replace_all_uses_with(copy, propagate_meta=True)
        copy.args = (node,)
    return bool(copies)


def correct(module: fx.GraphModule) -> None:
    for part in graph_modules(module):
        changes = [_check_one_hot_classes(part.graph), _keep_copies(part.graph)]
        if any(changes):
            part.recompile()
