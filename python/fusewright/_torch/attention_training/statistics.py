"""What the forward pass saves of a softmax, and how the backward pass gets the weights from it.

One number for each row is enough as a rule: the log-sum-exp. But where a finite mask such as -1e9
hides a whole row, `max + log(sum)` rounds to the maximum, and every weight would come out as 1. So
the maximum and the sum stay apart if anything large but finite may have been put into the logits.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from fusewright._torch.attention_training.building import as_column_of, with_dtype, zero_where
from fusewright._torch.attention_training.find import MOVES, Attention, before_moves, fill_value
from fusewright._torch.nodes import add_node, example_of

aten = torch.ops.aten
_SCALINGS = (aten.div, aten.mul, aten.neg, aten.tanh, aten.true_divide)


@dataclass
class Statistics:
    """The weights are `exp(logits - shift) * factor`. Each has the logits' rank."""

    shift: fx.Node
    factor: fx.Node | None
    # Whether a query sees no key. It is None if the attention has no guard.
    is_hidden: fx.Node | None

    @property
    def saved(self) -> list[fx.Node]:
        return [self.shift] if self.factor is None else [self.shift, self.factor]


def _terms_of(node: fx.Node) -> tuple[Any, ...] | None:
    """The operands that the node adds up or chooses between, if that is all that it does."""
    if node.target is aten.where.self:
        return tuple(node.args[1:])
    is_sum = getattr(node.target, "overloadpacket", None) in (aten.add, aten.sub)
    return tuple(node.args[:2]) if is_sum else None


def _may_swamp_a_row(attention: Attention) -> bool:
    inner = set(attention.inner)
    seen, pending = {attention.scores}, [attention.logits]
    while pending:
        x = before_moves(pending.pop())
        if (number := fill_value(x)) is not None:
            if number != 0 and not math.isinf(number):
                return True
        elif x not in seen:
            seen.add(x)
            if x in inner and getattr(x.target, "overloadpacket", None) in _SCALINGS:
                pending += inner.intersection(x.all_input_nodes)
            elif (terms := _terms_of(x)) is not None:
                pending += terms
            else:
                return True
    return False


def add_statistics(attention: Attention, zeros: fx.Node | None = None) -> Statistics:
    """The compiler merges these reductions with the softmax's own.

    `zeros` is an output of the attention that nothing else uses. It is added to the sum, since the
    compiler finds no attention without an output.
    """
    like = attention.softmax
    logits = with_dtype(attention.logits, torch.float32)
    largest = add_node(like, aten.amax.default, logits, [-1], True)
    terms = add_node(like, aten.exp.default, add_node(like, aten.sub.Tensor, logits, largest))
    total = add_node(like, aten.sum.dim_IntList, terms, [-1], True)
    if zeros is not None:
        column = with_dtype(as_column_of(zeros, logits), torch.float32)
        total = add_node(like, aten.add.Tensor, total, column)
    if _may_swamp_a_row(attention):
        shift, factor = largest, add_node(like, aten.reciprocal.default, total)
    else:
        logarithm = add_node(like, aten.log.default, total)
        shift, factor = add_node(like, aten.add.Tensor, largest, logarithm), None
    if attention.guard is None:
        return Statistics(shift, factor, None)
    # With finite statistics, a row of -inf has weights of zero, and so no gradient.
    is_hidden = add_node(like, aten.eq.Scalar, largest, -math.inf)
    shift = zero_where(is_hidden, shift)
    return Statistics(shift, factor and zero_where(is_hidden, factor), is_hidden)


def add_weights(logits: fx.Node, statistics: Statistics) -> fx.Node:
    """The softmax's result, in float32."""
    logits = with_dtype(logits, torch.float32)
    shifted = add_node(logits, aten.sub.Tensor, logits, statistics.shift)
    weights = add_node(logits, aten.exp.default, shifted)
    if statistics.factor is None:
        return weights
    return add_node(logits, aten.mul.Tensor, weights, statistics.factor)


def add_softmax(logits: fx.Node, is_guarded: bool) -> fx.Node:
    """The same without statistics. With a guard, a row of -inf gives zeros."""
    logits = with_dtype(logits, torch.float32)
    weights = add_node(logits, aten._softmax.default, logits, -1, False)
    if not is_guarded:
        return weights
    largest = add_node(logits, aten.amax.default, logits, [-1], True)
    return zero_where(add_node(logits, aten.eq.Scalar, largest, -math.inf), weights)


def repeats_the_weights(node: fx.Node, attention: Attention) -> bool:
    """Matches `exp(logits - logsumexp(logits))`, which is the derivative of the log-sum-exp."""
    if node.target is not aten.exp.default or node.args[0].target is not aten.sub.Tensor:
        return False
    logits, shift = node.args[0].args
    reduction = before_moves(shift)
    if not isinstance(reduction, fx.Node) or reduction.target is not aten.logsumexp.default:
        return False
    is_widened = logits.target in MOVES and example_of(logits).dtype == torch.float32
    is_same = logits is attention.logits or (is_widened and logits.args[0] is attention.logits)
    # The compiler has made sure that the reduction is along the keys.
    return is_same and reduction.args[0] is logits
