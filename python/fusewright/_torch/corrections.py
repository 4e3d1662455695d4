"""Corrects Dynamo's graph where PyTorch's tracing would depart from eager.

These ops are rewritten above autograd, where a backend's table of decompositions has no say.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from fusewright._torch.index_rules import checked_one_hot
from fusewright._torch.nodes import graph_modules

aten = torch.ops.aten
_UNFOLDS = ("unfold", torch.Tensor.unfold, aten.unfold, aten.unfold.default)


def _unfold_by_strides(x: torch.Tensor, *args: Any, **keywords: Any) -> torch.Tensor:
    """Functionalization zeroes the elements that a write through `unfold` does not cover."""
    windows = x.unfold(*args, **keywords)
    return x.as_strided(windows.shape, windows.stride())


def _has_view_of(result: Any, base: torch.Tensor) -> bool:
    parts = result if isinstance(result, (list, tuple)) else [result]
    tensors = [x for x in parts if isinstance(x, torch.Tensor) and x.layout == torch.strided]
    return any(x.untyped_storage() is base.untyped_storage() for x in tensors)


def _may_be_written(view: fx.Node) -> bool:
    """An update in place gives either its operand or nothing."""
    pending, seen = [view], {view}
    while pending:
        node = pending.pop()
        for user in node.users.keys() - seen:
            result = user.meta.get("example_value")
            if user.op != "output" and (result is None or result is node.meta["example_value"]):
                return True
            if _has_view_of(result, view.meta["example_value"]):
                pending.append(user)
                seen.add(user)
    return False


def _replacement_of(node: fx.Node) -> Callable[..., Any] | None:
    if node.op not in ("call_function", "call_method"):
        return None
    if node.target is torch.nn.functional.one_hot:
        return checked_one_hot
    return _unfold_by_strides if node.target in _UNFOLDS and _may_be_written(node) else None


def correct_graph(module: fx.GraphModule) -> None:
    for part in graph_modules(module):
        graph = part.graph
        replacements = {node: f for node in graph.nodes if (f := _replacement_of(node))}
        for node, function in replacements.items():
            with graph.inserting_before(node):
                replacement = graph.call_function(function, node.args, node.kwargs)
            node.replace_all_uses_with(replacement, propagate_meta=True)
            graph.erase_node(node)
        if replacements:
            part.recompile()
