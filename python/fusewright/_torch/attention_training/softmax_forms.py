"""Rewrites the other ways to write an attention's softmax, before autograd differentiates them.

The compiler finds these forms by itself in a forward pass. But autograd's derivative of each is
another, and sums along the keys, which the backward pass must not do. With `e = exp(x - max(x))`:

    softmax(x - max(x))                 becomes   softmax(x)
    exp(x - logsumexp(x))                         softmax(x)
    e / sum(e)                                    softmax(x)
    (e @ v) / sum(e)                              softmax(x) @ v
    softmax(cat(x, sink))[..., :-1] @ v           (softmax(x) @ v) * sigmoid(logsumexp(x) - sink)

Dynamo's graph still has ops that work in place. Such an op counts as a user of its operand, so each
form requires that its intermediate values have no other users.
"""

import operator
from typing import Any

import torch
from torch import fx

from fusewright._torch.attention_training import spellings as ops
from fusewright._torch.attention_training.spellings import (
    calls,
    is_along_last_axis,
    is_plain,
    is_trained,
    only_user,
    row_statistic,
)
from fusewright._torch.nodes import dynamo_example, graph_modules
from fusewright._torch.sizes import are_equal

aten = torch.ops.aten


class _LogSumExp(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """Takes the softmax as its derivative. Autograd's own is NaN in a row of -inf."""

    @staticmethod
    def forward(context: Any, logits: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(weights)
        return logits.logsumexp(-1, keepdim=True)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradient * context.saved_tensors[0], None


def softmax_beside_sink(
    logits: torch.Tensor, sink: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The softmax of the logits alone, and the share of each row that the sink leaves to them."""
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    weights = aten._safe_softmax(logits, -1)
    return weights, torch.sigmoid(_LogSumExp.apply(logits, weights.detach()) - sink)


def _comes_from_a_product(logits: fx.Node) -> bool:
    """Whether it does so by ops that keep the number of elements, or that add a sink."""
    pending, seen = [logits], {logits}
    while pending:
        node = pending.pop()
        if calls(node, ops.PRODUCT):
            return True
        count = dynamo_example(node).numel()
        for x in filter(is_trained, set(node.all_input_nodes) - seen):
            if calls(node, ops.CAT) or are_equal(dynamo_example(x).numel(), count):
                pending.append(x)
                seen.add(x)
    return False


def _scales_elements(node: Any, operand: fx.Node) -> bool:
    """Whether it is a cast or a dropout of the operand, which leaves that as it is."""
    if calls(node, ops.DROPOUT) and (node.kwargs.get("inplace") or any(node.args[3:])):
        return False
    return calls(node, (*ops.CAST, *ops.DROPOUT)) and node.args[0] is operand and is_trained(node)


def _product_after(weights: fx.Node, user: fx.Node | None) -> fx.Node | None:
    """The product that the weights reach by way of that user, through casts and dropout."""
    while user is not None and _scales_elements(user, weights):
        weights, user = user, only_user(user)
    if user is None or not calls(user, ops.PRODUCT) or not is_trained(user):
        return None
    is_left = user.args[0] is weights and user.args[1:] != (weights,)
    return user if is_left or user.target is torch.einsum else None


def _keeps_rows(product: fx.Node) -> bool:
    """Whether a factor for each row of its left operand can be applied to its result instead."""
    return is_plain(product, ops.MATMUL) and dynamo_example(product.args[1]).dim() >= 2


def _is_weights(node: fx.Node) -> bool:
    return is_trained(node) and _product_after(node, only_user(node)) is not None


def _shift_of(node: Any, reduction: ops.Spellings) -> list[fx.Node] | None:
    """If the node is `logits - reduction(logits)`, gives the calls that make it."""
    if not is_plain(node, ops.SUB) or not is_trained(node) or len(node.users) != 1:
        return None
    logits, shift = node.args
    steps = row_statistic(shift, reduction, logits) if is_trained(logits) else None
    return [*steps, node] if steps and _comes_from_a_product(logits) else None


def _add(like: fx.Node, target: Any, *args: Any) -> fx.Node:
    op = "call_method" if isinstance(target, str) else "call_function"
    node = like.graph.create_node(op, target, args)
    node.meta = {key: x for key, x in like.meta.items() if key != "example_value"}
    return node


def _add_cast_like(like: fx.Node, x: fx.Node) -> fx.Node:
    cast = _add(like, "to", x, dynamo_example(like).dtype)
    cast.meta["example_value"] = dynamo_example(like)
    return cast


def _erase_unused(nodes: list[fx.Node]) -> None:
    for node in sorted(nodes, reverse=True):
        # Dynamo also takes the indices out of the result of `max`.
        for item in [x for x in node.users if x.target is operator.getitem and not x.users]:
            node.graph.erase_node(item)
        if not node.users:
            node.graph.erase_node(node)


def _replace_by_softmax(weights: fx.Node, shift: list[fx.Node]) -> None:
    difference = shift[-1]
    with weights.graph.inserting_before(difference):
        softmax = _add(weights, torch.softmax, difference.args[0], -1)
        weights.replace_all_uses_with(_add_cast_like(weights, softmax))


def _drop_shift(softmax: fx.Node) -> bool:
    shift = _shift_of(softmax.args[0], ops.MAX)
    if shift is None or not is_along_last_axis(softmax, shift[-1]):
        return False
    user = only_user(softmax)
    is_cut = user is not None and user.target is operator.getitem and _is_weights(user)
    if not is_cut and not _is_weights(softmax):
        return False
    difference = shift[-1]
    logits = difference.args[0]
    # Nothing may change the logits in place before the softmax reads them.
    is_adjacent = softmax.prev is difference
    if not is_adjacent or dynamo_example(logits).dtype != dynamo_example(difference).dtype:
        return False
    softmax.update_arg(0, logits)
    _erase_unused(shift)
    return True


def _from_log_sum_exp(weights: fx.Node) -> bool:
    shift = _shift_of(weights.args[0], ops.LOGSUMEXP)
    if shift is None or not all(map(is_trained, shift)) or not _is_weights(weights):
        return False
    # Nothing may change the logits or their log-sum-exp in place on the way.
    if any(step.next is not following for step, following in zip(shift, shift[1:], strict=False)):
        return False
    _replace_by_softmax(weights, shift)
    _erase_unused([*shift, weights])
    return True


def _from_quotient(terms: fx.Node) -> bool:
    """`terms` is the exponential, which is divided by its sum before or after the product."""
    shift = _shift_of(terms.args[0], ops.MAX)
    sums = [user for user in terms.users if calls(user, ops.SUM)]
    if shift is None or len(terms.users) != 2 or len(sums) != 1:
        return False
    quotient = only_user(sums[0])
    while quotient is not None and not is_plain(quotient, ops.DIV):
        quotient = only_user(quotient)
    if quotient is None or not is_trained(quotient):
        return False
    numerator, divisor = quotient.args
    total = row_statistic(divisor, ops.SUM, terms)
    if total is None or not all(map(is_trained, total)):
        return False

    if numerator is terms and _is_weights(quotient):
        _replace_by_softmax(quotient, shift)
        _erase_unused([*shift, terms, *total, quotient])
        return True
    (user,) = terms.users.keys() - sums
    result = _product_after(terms, user)
    if result is None or not _keeps_rows(result):
        return False
    while (cast := only_user(result)) and _scales_elements(cast, result):
        result = cast
    if result is not numerator or len(numerator.users) != 1:
        return False
    with terms.graph.inserting_before(quotient):
        quotient.replace_all_uses_with(_add_cast_like(quotient, numerator))
    _erase_unused([*total, quotient])
    _replace_by_softmax(terms, shift)
    _erase_unused([*shift, terms])
    return True


def _kept_part(cut: fx.Node, rank: int) -> int | None:
    """0 if the subscript cuts off only the last column, and 1 if it cuts off only the first."""
    if cut.target is not operator.getitem or not isinstance(cut.args[1], tuple):
        return None
    *leading, last = cut.args[1]
    if leading not in ([...], [slice(None)] * (rank - 1)):
        return None
    if last in (slice(None, -1), slice(0, -1)):
        return 0
    return 1 if last == slice(1, None) else None


def _from_sink(softmax: fx.Node) -> bool:
    joined, cut = softmax.args[0], only_user(softmax)
    if not calls(joined, ops.CAT) or len(joined.users) != 1 or not is_trained(joined) or not cut:
        return False
    parts, side = joined.args[0], _kept_part(cut, dynamo_example(joined).dim())
    if side is None or not isinstance(parts, (list, tuple)) or len(parts) != 2:
        return False
    logits, sink = parts[side], parts[1 - side]
    is_column = dynamo_example(sink).dim() > 1 and are_equal(dynamo_example(sink).size(-1), 1)
    if not is_column or not all(is_along_last_axis(x, joined) for x in (joined, softmax)):
        return False
    product = _product_after(cut, only_user(cut))
    if product is None or not _keeps_rows(product) or not _comes_from_a_product(logits):
        return False

    with softmax.graph.inserting_before(joined):
        pair = _add(softmax, softmax_beside_sink, logits, sink)
        weights, share = (_add(softmax, operator.getitem, pair, i) for i in range(2))
        cut.replace_all_uses_with(_add_cast_like(cut, weights))
    users = list(product.users)
    with softmax.graph.inserting_before(product.next):
        scaled = _add_cast_like(product, _add(product, operator.mul, product, share))
    for user in users:
        user.replace_input_with(product, scaled)
    _erase_unused([joined, softmax, cut])
    return True


def _rewrite(node: fx.Node) -> bool:
    if calls(node, ops.SOFTMAX):
        changes = [_drop_shift(node), _from_sink(node)]
        return any(changes)
    return _from_log_sum_exp(node) or _from_quotient(node)


def use_plain_softmax(module: fx.GraphModule) -> None:
    for part in graph_modules(module):
        roots = [x for x in part.graph.nodes if calls(x, (*ops.SOFTMAX, *ops.EXP))]
        changes = [_rewrite(node) for node in roots if is_trained(node)]
        if any(changes):
            part.recompile()
