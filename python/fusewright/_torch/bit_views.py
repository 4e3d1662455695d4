"""Chooses the calls of `x.view(dtype)` that are generated.

Generated code loses the payload of a NaN when it takes a float apart or puts one together. That
would destroy packed data that is only stored as floats. So a float's bits are computed only if
arithmetic made it, and a float is made from bits only if arithmetic consumes it. PyTorch makes any
other view, over memory that the fusion then reads.
"""

import operator

import torch
from torch import fx

from fusewright._torch.in_place import readers_of
from fusewright._torch.lowerings import LOWERINGS, VIEWS, is_fusable
from fusewright._torch.lowerings.bits import FORMATS
from fusewright._torch.nodes import example_of

aten, prims = torch.ops.aten, torch.ops.prims
_CASTS = (aten._to_copy.default, prims.convert_element_type.default)
_CONSTANTS = (aten.full.default, aten.full_like.default, aten.scalar_tensor.default)
_MOVES = (aten.cat.default, aten.clone.default, aten.where.self, operator.getitem)
_REDUCTIONS = (aten.amax, aten.amin, aten.max, aten.mean, aten.min, aten.sum)


def _is_move(node: fx.Node) -> bool:
    return node.target in _MOVES or node.target in VIEWS


def _is_arithmetic(node: fx.Node) -> bool:
    """Whether it is generated, and promises nothing about the payload of a NaN."""
    if node.target not in LOWERINGS or _is_move(node):
        return False
    if node.target in _CASTS:
        return bool(example_of(node).dtype != example_of(node.args[0]).dtype)
    is_reduction = getattr(node.target, "overloadpacket", None) in _REDUCTIONS
    return is_reduction or torch.Tag.pointwise in getattr(node.target, "tags", ())


def _may_hold_nan(node: fx.Node) -> bool:
    example = node.meta.get("val")
    if isinstance(example, torch.Tensor):
        return bool(example.is_floating_point() or example.is_complex())
    return isinstance(example, (list, tuple))


def _computed(graph: fx.Graph) -> set[fx.Node]:
    """The values in which every NaN comes from arithmetic."""
    computed: set[fx.Node] = set()
    for node in graph.nodes:
        floats = filter(_may_hold_nan, node.all_input_nodes)
        moves_computed = _is_move(node) and computed.issuperset(floats)
        if moves_computed or _is_arithmetic(node) or node.target in _CONSTANTS:
            computed.add(node)
    return computed


def _consumers(graph: fx.Graph) -> set[fx.Node]:
    """The ops whose operands reach nothing but arithmetic through them."""
    consumers: set[fx.Node] = set()
    for node in reversed(graph.nodes):
        if _is_arithmetic(node) or (_is_move(node) and consumers.issuperset(node.users)):
            consumers.add(node)
    return consumers


def _keeps_every_bit(dtype: torch.dtype) -> bool:
    """Integers do, and float8_e8m0fnu, which has only one NaN."""
    is_integral = is_fusable(dtype) and not (dtype.is_floating_point or dtype.is_complex)
    return is_integral or dtype == torch.float8_e8m0fnu


def choose_bit_views(graph: fx.Graph) -> None:
    """Gives the chosen ones an equivalent op, which has a lowering."""
    views = graph.find_nodes(op="call_function", target=aten.view.dtype)
    if not views:
        return
    computed = _computed(graph)
    # A view that is returned needs no value, since PyTorch repeats it.
    consumers = _consumers(graph) | {graph.output_node()}
    chosen = []
    for view in views:
        old, new = example_of(view.args[0]).dtype, example_of(view).dtype
        can_read = _keeps_every_bit(old) or (old in FORMATS and view.args[0] in computed)
        is_consumed = new in FORMATS and consumers.issuperset(readers_of(view))
        # A byte other than 0 or 1 is no bool to the fusion.
        can_make = is_consumed or (_keeps_every_bit(new) and new != torch.bool)
        # A complex number is a pair of floats, whose bits need no computing.
        has_same_parts = old.to_real() == new.to_real() and is_fusable(old) and is_fusable(new)
        if has_same_parts or (can_read and can_make):
            chosen.append(view)
    for view in chosen:
        view.target = prims.view_of_dtype.default
