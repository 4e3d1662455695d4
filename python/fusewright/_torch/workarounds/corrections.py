"""Finds the ops in Dynamo's graph for which PyTorch's tracing would depart from eager.

They are rewritten above autograd, where a backend's table of decompositions has no say.
"""

from typing import Any

import torch
from torch import fx

from fusewright._torch.internals import may_have_changed
from fusewright._torch.nodes import graph_modules
from fusewright._torch.workarounds.index_rules import checked_one_hot

aten = torch.ops.aten
_UNFOLDS = ("unfold", torch.Tensor.unfold, aten.unfold, aten.unfold.default)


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


def check_one_hot_classes(module: fx.GraphModule) -> None:
    for part in graph_modules(module):
        calls = part.graph.find_nodes(op="call_function", target=torch.nn.functional.one_hot)
        for node in calls:
            with part.graph.inserting_before(node):
                checked = part.graph.call_function(checked_one_hot, node.args, node.kwargs)
            node.replace_all_uses_with(checked, propagate_meta=True)
            part.graph.erase_node(node)
        if calls:
            part.recompile()
