"""Dropout on the weights, whose mask any kernel can compute again for any tile.

Each query and each key of each head draws one odd 32-bit number. A weight is kept if the product
of its two numbers, modulo 2^32, reaches a threshold. That is multiply-shift hashing: the product is
uniform, and those of one row, or of one column, are independent. It costs one multiplication for
each weight, where Philox would cost more than all the rest of the attention.
"""

import torch
from torch import fx

from fusewright._torch.attention_training.building import add_shape, with_dtype
from fusewright._torch.nodes import add_node, example_of

aten = torch.ops.aten
_HALF_RANGE = 1 << 31


def add_draws(dropout: fx.Node) -> list[fx.Node]:
    """The numbers of the queries and those of the keys, which broadcast to the weights."""
    weights = dropout.args[0]
    *heads, queries, keys = add_shape(weights)
    kind = {"dtype": torch.int32, "device": example_of(weights).device}
    draws = []
    for shape in ([*heads, queries, 1], [*heads, 1, keys]):
        bits = add_node(weights, aten.randint.low, -_HALF_RANGE, _HALF_RANGE, shape, **kind)
        draws.append(add_node(weights, aten.bitwise_or.Scalar, bits, 1))
    return draws


def add_dropout(weights: fx.Node, chance: float, draws: list[fx.Node]) -> tuple[fx.Node, fx.Node]:
    """The two results of `native_dropout`."""
    hashed = add_node(weights, aten.mul.Tensor, *draws)
    threshold = min(round(chance * 2 * _HALF_RANGE) - _HALF_RANGE, _HALF_RANGE - 1)
    is_kept = add_node(weights, aten.ge.Scalar, hashed, threshold)
    scale = add_node(weights, aten.mul.Tensor, with_dtype(is_kept, torch.float32), 1 / (1 - chance))
    scaled = add_node(weights, aten.mul.Tensor, with_dtype(weights, torch.float32), scale)
    return with_dtype(scaled, example_of(weights).dtype), is_kept
