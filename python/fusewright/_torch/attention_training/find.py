"""Finds what may be attention in a joint graph: a product, a softmax and a product.

The search is lenient about the forward pass, since the compiler has the last word on that.
"""

import math
import operator
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from fusewright._torch.aliases import REARRANGEMENTS, is_view
from fusewright._torch.chunking.row_ops import is_elementwise
from fusewright._torch.nodes import example_of, gradients_in, is_number_arithmetic
from fusewright._torch.sizes import are_equal

aten = torch.ops.aten
PRODUCTS = (aten.bmm.default, aten.mm.default)
CASTS = (aten._to_copy.default, torch.ops.prims.convert_element_type.default)
# These keep each element's value, but for a rounding.
MOVES = (*REARRANGEMENTS, *CASTS, aten.clone.default, aten.detach.default, aten.expand.default)
# These make a tensor of one number, which is their last argument.
FILLS = (aten.full.default, aten.full_like.default, aten.scalar_tensor.default)
_PICKS = (
    aten.arange.start_step,
    aten.cat.default,
    aten.constant_pad_nd.default,
    aten.copy.default,
    aten.embedding.default,
    aten.flip.default,
    aten.gather.default,
    aten.index.Tensor,
    aten.index_select.default,
    aten.lift_fresh_copy.default,
    aten.repeat.default,
    aten.select_scatter.default,
    aten.slice_scatter.default,
)


@dataclass
class SoftmaxGradient:
    """Autograd's `p * dp - p * sum(p * dp)`, where `dp` is `do @ v^T`."""

    result: fx.Node
    # dp, in the shape of the logits and in float32.
    of_weights: fx.Node
    # do @ v^T.
    product: fx.Node


@dataclass
class Attention:
    # The two products, and the softmax between them.
    scores: fx.Node
    softmax: fx.Node
    output: fx.Node
    # The scores, and all that has an element for each and is made from them without a gradient.
    inner: list[fx.Node]
    # A `where` that sets the weights of the queries that see no key to zero.
    guard: fx.Node | None
    # A `native_dropout` of the weights.
    dropout: fx.Node | None
    # None if only the values need a gradient.
    gradient: SoftmaxGradient | None = None
    # The gradients that have an element for each score, and the ops that take those or the weights.
    backward: list[fx.Node] = field(default_factory=list)

    @property
    def logits(self) -> fx.Node:
        return self.softmax.args[0]

    @property
    def operands(self) -> list[fx.Node]:
        """The queries, the keys and the values."""
        return [*self.scores.args, self.output.args[1]]

    @property
    def is_safe_softmax(self) -> bool:
        """Whether the guard tests the logits for -inf, and not the weights for NaN."""
        return self.guard is not None and _tests_for_hidden_rows(self.guard.args[0], self.logits)


def is_cheap(node: fx.Node) -> bool:
    """Whether a kernel can compute one of its elements where that is needed."""
    if node.op != "call_function" or not isinstance(node.meta.get("val"), torch.Tensor):
        return False
    return is_elementwise(node) or is_view(node) or node.target in (*MOVES, *FILLS, *_PICKS)


def tensor_inputs(node: fx.Node) -> list[fx.Node]:
    return [x for x in node.all_input_nodes if isinstance(x.meta.get("val"), torch.Tensor)]


def before_moves(node: Any) -> Any:
    while isinstance(node, fx.Node) and node.target in MOVES:
        node = node.args[0]
    return node


def fill_value(x: Any) -> Any:
    """The number that all of the operand's elements are, or None."""
    x = before_moves(x)
    if isinstance(x, fx.Node) and x.target in FILLS:
        x = x.args[-1]
    return x if isinstance(x, (int, float)) else None


def _is_last_axis(axis: Any, x: fx.Node) -> bool:
    axes = list(axis) if isinstance(axis, (list, tuple)) else [axis]
    return axes in ([-1], [example_of(x).dim() - 1])


def _has_size_of(node: fx.Node, other: fx.Node) -> bool:
    return are_equal(example_of(node).numel(), example_of(other).numel())


def _nearest_product(softmax: fx.Node) -> fx.Node | None:
    pending, seen = deque([softmax.args[0]]), set()
    while pending:
        node = pending.popleft()
        if node in seen or not _has_size_of(node, softmax):
            continue
        seen.add(node)
        if node.target in PRODUCTS:
            return node
        if is_cheap(node):
            pending += tensor_inputs(node)
    return None


def _is_dropout(node: fx.Node) -> bool:
    if node.target is not aten.native_dropout.default:
        return False
    weights, chance, is_training = node.args
    is_random = isinstance(chance, float) and 0 < chance < 1 and is_training is not False
    return is_random and example_of(weights).dim() >= 2


def _dropout_of(node: fx.Node) -> fx.Node | None:
    """The dropout that the node is a result of."""
    return node.args[0] if node.target is operator.getitem and _is_dropout(node.args[0]) else None


def _made_from(start: fx.Node, softmax: fx.Node, gradients: set[fx.Node]) -> list[fx.Node]:
    """The start, and what cheap ops, the softmax and dropout make of it in the same size."""
    found, pending = {start}, list(start.users)
    while pending:
        node = pending.pop()
        if node in found or node in gradients:
            continue
        is_dropout = _is_dropout(node) or _dropout_of(node) is not None
        if node is softmax or is_dropout or (is_cheap(node) and _has_size_of(node, softmax)):
            found.add(node)
            pending += node.users
    return sorted(found)


def outer_users(inner: list[fx.Node]) -> set[fx.Node]:
    """The other nodes that read the elements of those."""
    users = {user for node in inner for user in node.users if not is_number_arithmetic(user)}
    return users.difference(inner)


def _tests_for_nan(condition: fx.Node, softmax: fx.Node) -> bool:
    is_test = condition.target in (aten.isnan.default, aten.ne.Tensor)
    return is_test and all(before_moves(x) is softmax for x in condition.args)


def _tests_for_hidden_rows(condition: fx.Node, logits: fx.Node) -> bool:
    """Matches `(logits == -inf).all(-1, keepdim=True)`, as PyTorch decomposes it."""
    steps = [condition]
    for op in (aten.logical_not.default, aten.any.dim, aten.logical_not.default):
        if steps[-1].target is not op:
            return False
        steps.append(steps[-1].args[0])
    _, reduction, _, test = steps
    if reduction.args[2:] != (True,) or not _is_last_axis(reduction.args[1], logits):
        return False
    is_comparison = test.target is aten.eq.Scalar and test.args[1] == -math.inf
    return (is_comparison or test.target is aten.isneginf.default) and test.args[0] is logits


def _is_guard(node: fx.Node, softmax: fx.Node) -> bool:
    if node.target is not aten.where.self:
        return False
    condition, filled, kept = node.args
    if fill_value(filled) != 0 or before_moves(kept) is not softmax:
        return False
    is_safe_softmax = kept is softmax and _tests_for_hidden_rows(condition, softmax.args[0])
    return is_safe_softmax or _tests_for_nan(condition, softmax)


def is_guards_gradient(node: fx.Node, guard: fx.Node | None) -> bool:
    if guard is None or node.target is not aten.where.self:
        return False
    return node.args[0] is guard.args[0] and fill_value(node.args[1]) == 0


def _is_dropouts_gradient(node: fx.Node, dropout: fx.Node | None) -> bool:
    """Matches `gradient * (mask * scale)`."""
    if dropout is None or node.target is not aten.mul.Tensor:
        return False
    factor = node.args[1]
    if not isinstance(factor, fx.Node) or factor.target is not aten.mul.Tensor:
        return False
    return _dropout_of(before_moves(factor.args[0])) is dropout


def _undoes_a_step(node: fx.Node, attention: Attention) -> bool:
    """Whether it is the gradient of a step between the softmax and the second product."""
    return (
        node.target in MOVES
        or is_guards_gradient(node, attention.guard)
        or _is_dropouts_gradient(node, attention.dropout)
    )


def _only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _weights_gradients(attention: Attention, gradients: set[fx.Node]) -> list[fx.Node]:
    """The products `do @ v^T`."""
    values = attention.output.args[1]
    rank = example_of(values).dim()
    transposed = [*range(rank - 2), rank - 1, rank - 2]
    views = [x for x in values.users if x.target is aten.permute.default]
    return [
        product
        for view in views
        if list(view.args[1]) == transposed
        for product in view.users
        if product.target in PRODUCTS and product.args[1] is view and product in gradients
    ]


def _softmax_gradient(attention: Attention, product: fx.Node) -> SoftmaxGradient | None:
    """Follows `do @ v^T` to the gradient of the logits."""
    of_weights, weighted = product, _only_user(product)
    while weighted and _undoes_a_step(weighted, attention):
        of_weights, weighted = weighted, _only_user(weighted)
    if weighted is None or weighted.target is not aten.mul.Tensor or len(weighted.users) != 2:
        return None
    weights = weighted.args[1]
    if before_moves(weights) not in (attention.softmax, attention.guard):
        return None
    total, result = sorted(weighted.users)
    if total.target is not aten.sum.dim_IntList or not _is_last_axis(total.args[1], weighted):
        return None
    share = _only_user(total)
    if share is None or share.target is not aten.mul.Tensor or share.args != (weights, total):
        return None
    if result.target is not aten.sub.Tensor or result.args != (weighted, share):
        return None
    return SoftmaxGradient(result, of_weights, product)


def _with_users(nodes: set[fx.Node], attention: Attention) -> list[fx.Node]:
    """The nodes, and in turn the users of those that have an element for each score."""
    found, pending = set(nodes), list(nodes)
    while pending:
        node = pending.pop()
        is_first = attention.gradient is not None and node is attention.gradient.product
        if is_first or (is_cheap(node) and _has_size_of(node, attention.softmax)):
            users = {x for x in outer_users([node]) if x.op != "output"} - found
            found.update(users)
            pending += users
    return sorted(found)


def _attention_at(
    softmax: fx.Node, forward: set[fx.Node], gradients: set[fx.Node]
) -> Attention | None:
    scores = _nearest_product(softmax)
    if scores is None or not _is_last_axis(softmax.args[1], softmax):
        return None
    if are_equal(example_of(softmax).numel(), 0):
        return None
    inner = _made_from(scores, softmax, gradients)
    users = outer_users(inner)
    products = [x for x in users & forward if x.target in PRODUCTS]
    if softmax not in inner or len(products) != 1:
        return None
    (output,) = products
    weights = before_moves(output.args[0])
    if dropout := _dropout_of(weights):
        weights = before_moves(dropout.args[0])
    if any(_is_dropout(node) and node is not dropout for node in inner):
        return None
    if weights is not softmax and not _is_guard(weights, softmax):
        return None
    # A backward pass that compares the scores with their maximum would need the very same bits.
    backward_users = users - forward
    if not backward_users or not backward_users <= gradients:
        return None
    if softmax.graph.output_node() in users:
        return None
    guard = None if weights is softmax else weights
    attention = Attention(scores, softmax, output, inner, guard, dropout)
    if candidates := _weights_gradients(attention, gradients):
        matches = (_softmax_gradient(attention, product) for product in candidates)
        attention.gradient = next(filter(None, matches), None)
        if attention.gradient is None:
            return None
        backward_users.add(attention.gradient.product)
    attention.backward = _with_users(backward_users, attention)
    return attention


def forward_nodes(graph: fx.Graph, own_outputs: int) -> set[fx.Node]:
    """What leads to the first `own_outputs` outputs, or to an effect of the forward pass."""
    gradients = gradients_in(graph)
    results = graph.output_node().args[0][:own_outputs]
    found = {x for x in results if isinstance(x, fx.Node)}
    for node in reversed(graph.nodes):
        has_effect = node.op == "call_function" and not node.users and node.is_impure()
        if node in found or (has_effect and node not in gradients):
            found.update([node, *node.all_input_nodes])
    return found


def find_attentions(graph: fx.Graph, forward: set[fx.Node]) -> list[Attention]:
    gradients = gradients_in(graph)
    softmaxes = graph.find_nodes(op="call_function", target=aten._softmax.default)
    found = (_attention_at(x, forward, gradients) for x in softmaxes if x in forward)
    return [attention for attention in found if attention is not None]
