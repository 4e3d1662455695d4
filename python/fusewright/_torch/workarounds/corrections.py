"""Finds the parts of Dynamo's graph for which PyTorch's tracing would depart from eager.

The faults arise above autograd, where a backend's table of decompositions has no say.
"""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, TypeGuard

import torch
from torch import fx

from fusewright._torch.internals import (
    FakeTensor,
    aot_config,
    base_of,
    inductor_config,
    is_dense,
    may_have_changed,
)
from fusewright._torch.nodes import graph_modules, is_users_op
from fusewright._torch.sizes import typical
from fusewright._torch.workarounds.index_rules import checked_one_hot

aten = torch.ops.aten
_UNFOLDS = ("unfold", torch.Tensor.unfold, aten.unfold, aten.unfold.default)
# Whether these copy depends on their operand's strides.
_VIEWS_OR_COPIES = {"contiguous", "flatten", "ravel", "reshape", "reshape_as"}


def _example(node: fx.Node) -> Any:
    return node.meta.get("example_value")


def _is_plain(example: Any) -> TypeGuard[torch.Tensor]:
    return type(example) is FakeTensor and example.layout == torch.strided


def _has_view_of(result: Any, base: torch.Tensor) -> bool:
    parts = result if isinstance(result, (list, tuple)) else [result]
    tensors = [x for x in parts if _is_plain(x)]
    return any(x.untyped_storage() is base.untyped_storage() for x in tensors)


def _may_be_written(view: fx.Node) -> bool:
    """An update in place gives either its operand or nothing."""
    example = _example(view)
    pending, seen = [view] if may_have_changed(example) else [], {view}
    while pending:
        node = pending.pop()
        for user in node.users.keys() - seen:
            result = _example(user)
            if user.op != "output" and (result is None or result is _example(node)):
                return True
            if _has_view_of(result, example):
                pending.append(user)
                seen.add(user)
    return False


def _written_unfold(module: fx.GraphModule) -> fx.Node | None:
    """Functionalization would zero the elements that the windows of such a write do not cover."""
    nodes = (node for part in graph_modules(module) for node in part.graph.nodes)
    unfolds = (node for node in nodes if node.op.startswith("call") and node.target in _UNFOLDS)
    return next(filter(_may_be_written, unfolds), None)


def _differentiable_with_gaps(nodes: Iterable[fx.Node]) -> dict[fx.Node, torch.Tensor]:
    """Those that need a gradient, and whose elements have gaps or share memory."""
    examples = {node: _example(node) for node in nodes}
    plain = {node: x for node, x in examples.items() if _is_plain(x)}
    return {node: x for node, x in plain.items() if x.requires_grad and not is_dense(x)}


def _returned_view_of_expanded_input(graph: fx.Graph) -> fx.Node | None:
    """AOTAutograd repeats such a view by `as_strided`, whose gradient averages shared elements."""
    inputs = _differentiable_with_gaps(graph.find_nodes(op="placeholder")).values()
    expanded = [x for x in inputs if 0 in map(typical, x.stride())]
    for node in graph.output_node().all_input_nodes:
        if any(_has_view_of(_example(node), x) for x in expanded):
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


def _is_no_window_of_its_base(x: Any, inputs: list[torch.Tensor]) -> bool:
    """Whether sizes, strides and an offset into its base's functional copy fail to describe it."""
    if not _is_plain(x) or (base := base_of(x)) is None:
        return False
    # To AOTAutograd an input is a base, even if it is a view to the caller.
    bases = [base, *(y for y in inputs if y is not x and _has_view_of(x, y))]
    return any(y.dtype != x.dtype or not _is_row_major(y) for y in bases)


@contextlib.contextmanager
def safe_tracing(module: fx.GraphModule) -> Iterator[None]:
    """Turns off those of AOTAutograd's shortcuts that would be wrong for this graph."""
    nodes = [node for part in graph_modules(module) for node in part.graph.nodes]
    operands = [x for node in nodes if is_users_op(node.target) for x in node.all_input_nodes]
    inputs = [x for node in nodes if node.op == "placeholder" and _is_plain(x := _example(node))]
    with contextlib.ExitStack() as stack:
        # A gradient would be copied into its result's layout, where windows overwrite each other.
        if _differentiable_with_gaps(module.graph.output_node().all_input_nodes):
            stack.enter_context(aot_config.patch(guess_tangent_strides_as_outputs=False))
        # The second version would give a mutating op other elements. The first keeps the views.
        if any(_is_no_window_of_its_base(_example(x), inputs) for x in operands):
            stack.enter_context(inductor_config.patch(enable_auto_functionalized_v2=False))
        yield


def _check_one_hot_classes(graph: fx.Graph) -> bool:
    calls = graph.find_nodes(op="call_function", target=torch.nn.functional.one_hot)
    for node in calls:
        with graph.inserting_before(node):
            checked = graph.call_function(checked_one_hot, node.args, node.kwargs)
        node.replace_all_uses_with(checked, propagate_meta=True)
        graph.erase_node(node)
    return bool(calls)


def _copies_changed_tensor(node: fx.Node) -> bool:
    name = getattr(node.target, "__name__", node.target)
    if not node.op.startswith("call") or name not in _VIEWS_OR_COPIES or not node.all_input_nodes:
        return False
    x, result = (_example(n) for n in (node.all_input_nodes[0], node))
    return (
        _is_plain(x)
        and may_have_changed(x)
        and not _is_row_major(x)
        and not _has_view_of(result, x)
    )


def _keep_copies(graph: fx.Graph) -> bool:
    """Functionalization may make a tensor row-major as it updates it. A copy is then a view."""
    copies = list(filter(_copies_changed_tensor, graph.nodes))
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
