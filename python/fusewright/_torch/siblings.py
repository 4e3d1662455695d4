"""Joins linear layers of one tall input, such as attention's three, so that it is read once."""

import itertools
import operator

import torch
from torch import fx

from fusewright._torch.in_place import changes_memory_midway
from fusewright._torch.lowerings import LOWERINGS, VIEWS
from fusewright._torch.nodes import add_call, example_of

aten = torch.ops.aten
# With this many rows for each output column, joining the weights moves little beside the input.
_LEAST_ROWS_PER_COLUMN = 8
_ROW_ALIGNMENT = 16


def _takes_any_strides(node: fx.Node) -> bool:
    name = str(node.target)
    is_fused = node.target in LOWERINGS and node.target not in VIEWS and "as_strided" not in name
    return is_fused or name.startswith("aten._scaled_dot_product")


def _allows_gaps(node: fx.Node, width: int) -> bool:
    """Whether its users would work as well with gaps between rows of that width."""

    def allows(user: fx.Node) -> bool:
        if user.target in (aten.view.default, aten._unsafe_view.default):
            runs = itertools.accumulate(reversed(example_of(user).shape), operator.mul)
            return width in runs and _allows_gaps(user, width)
        if user.target is aten.permute.default:
            return all(map(_takes_any_strides, user.users))
        return _takes_any_strides(user)

    return all(map(allows, node.users))


def _is_linear_layer(node: fx.Node) -> bool:
    if node.target not in (aten.mm.default, aten.addmm.default) or node.kwargs:
        return False
    *bias, _, weight = node.args
    if weight.target is not aten.permute.default or weight.args[1] != [1, 0]:
        return False
    result = example_of(node)
    return (
        all(x.op == "placeholder" for x in (*bias, weight.args[0]))
        and isinstance(result.numel(), int)
        and all(example_of(x).shape == result.shape[1:] for x in bias)
        and result.size(1) * result.element_size() % _ROW_ALIGNMENT == 0
        and _allows_gaps(node, result.size(1))
    )


def _join(layers: list[fx.Node]) -> None:
    first = layers[0]
    with first.graph.inserting_before(first):
        weights = add_call(first, aten.cat.default, [x.args[-1].args[0] for x in layers])
        operands = [first.args[-2], add_call(first, aten.permute.default, weights, [1, 0])]
        if first.target is aten.addmm.default:
            operands.insert(0, add_call(first, aten.cat.default, [x.args[0] for x in layers]))
        joined, start = add_call(first, first.target, *operands), 0
        for layer in layers:
            end = start + example_of(layer).size(1)
            layer.replace_all_uses_with(add_call(layer, aten.slice.Tensor, joined, 1, start, end))
            start = end
    for layer in layers:
        first.graph.erase_node(layer)


def join_siblings(graph: fx.Graph) -> None:
    if changes_memory_midway(graph):
        return
    groups: dict[tuple[object, fx.Node], list[fx.Node]] = {}
    for node in filter(_is_linear_layer, graph.nodes):
        groups.setdefault((node.target, node.args[-2]), []).append(node)
    for (_, x), layers in groups.items():
        columns = sum(example_of(layer).size(1) for layer in layers)
        if len(layers) > 1 and example_of(x).size(0) >= _LEAST_ROWS_PER_COLUMN * columns:
            _join(layers)
