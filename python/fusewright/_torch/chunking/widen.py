"""Runs a chunk's ops on the padded rows of its logits, if the vocabulary has an odd size.

Padding the products leaves a slice after the first, and a pad before the other two. The reductions
in between then have shorter rows than the gradient that is stored. They cannot share its kernel, so
the logits are read twice. Here the ops keep the spare columns. Those hold arbitrary values, and are
masked wherever they could reach a result.
"""

import math
from typing import Any

import torch
from torch import fx

from fusewright._torch.chunking.row_ops import is_elementwise
from fusewright._torch.nodes import example_of
from fusewright._torch.one_hot import class_dtype
from fusewright._torch.writer import Writer

aten = torch.ops.aten
# In a node's meta: it belongs to a loop that makes both a loss and its gradients. The value names
# the loop.
IN_EARLY_LOOP = "fusewright_in_early_loop"
# In a product's meta: it makes the logits of a chunk.
IS_LOGITS = "fusewright_is_logits"
# The ops that must not see the spare columns, each with the value that it ignores.
_IDENTITIES = {
    aten.amax.default: -math.inf,
    aten.argmax.default: -math.inf,
    aten.logsumexp.default: -math.inf,
    aten.sum.dim_IntList: 0.0,
}


class _Widener:
    def __init__(self, logits: dict[fx.Node, fx.Node]) -> None:
        """`logits` maps each chunk's logits to the padded product that they are a slice of."""
        narrow, padded = next(iter(logits.items()))
        self.writer = Writer(narrow)
        self.columns, self.width = example_of(narrow).size(1), example_of(padded).size(1)
        self.device = example_of(narrow).device
        self.widened = dict(logits)
        # The value that a widened node is known to have in its spare columns.
        self.spare: dict[fx.Node, float] = {}

    def has_columns(self, x: Any) -> bool:
        example = x.meta.get("val") if isinstance(x, fx.Node) else None
        return isinstance(example, torch.Tensor) and example.shape[-1:] == (self.columns,)

    def widen(self, x: fx.Node) -> fx.Node:
        if x not in self.widened:
            self.widened[x] = self._widened(x)
        return self.widened[x]

    def _widened(self, x: fx.Node) -> fx.Node:
        add = self.writer.add
        if x.target is aten.arange.start_step and x.args == (0, self.columns):
            return add(x.target, 0, self.width, **x.kwargs)
        if x.target is aten.view.default and self.has_columns(x.args[0]):
            return add(x.target, self.widen(x.args[0]), [*example_of(x).shape[:-1], self.width])
        if x.target is aten.expand.default and not self.has_columns(x.args[0]):
            return add(x.target, x.args[0], [*example_of(x).shape[:-1], self.width])
        if not (IN_EARLY_LOOP in x.meta and is_elementwise(x)):
            return add(aten.constant_pad_nd.default, x, [0, self.width - self.columns])
        args = fx.node.map_arg(x.args, lambda y: self.widen(y) if self.has_columns(y) else y)
        self.writer.like = x
        result = add(x.target, *args, **x.kwargs)
        # Following a softmax this far spares its sum a mask, so the compiler still recognizes it.
        if self.spare.get(args[0]) == -math.inf:
            if x.target is aten.exp.default:
                self.spare[result] = 0.0
            elif _subtracts_maximum(x, args[0]):
                self.spare[result] = -math.inf
        return result

    def masked(self, x: fx.Node, value: float) -> fx.Node:
        """Widens x, with that value in its spare columns."""
        add, wide = self.writer.add, self.widen(x)
        if self.spare.get(wide) != value:
            device, dtype = self.device, class_dtype(self.width)
            classes = add(aten.arange.start_step, 0, self.width, dtype=dtype, device=device)
            is_real = add(aten.lt.Scalar, classes, self.columns)
            filler = add(aten.full.default, [], value, dtype=example_of(x).dtype, device=device)
            wide = add(aten.where.self, is_real, wide, filler)
            self.spare[wide] = value
        return wide

    def rewrite(self, node: fx.Node) -> None:
        x = node.args[0]
        if node.target is aten.constant_pad_nd.default:
            node.replace_all_uses_with(self.masked(x, 0.0))
        elif node.args[1] in (1, [1]):
            node.update_arg(0, self.masked(x, _IDENTITIES[node.target]))
            if node.target is aten.amax.default:
                self.widened[x] = node.args[0]
        else:
            total = self.writer.add(node.target, self.widen(x), *node.args[1:], **node.kwargs)
            sliced = self.writer.add(aten.slice.Tensor, total, 0, 0, self.columns)
            sliced.meta = node.meta | sliced.meta
            node.replace_all_uses_with(sliced)

    def can_rewrite(self, node: fx.Node) -> bool:
        if not example_of(node.args[0]).is_floating_point():
            return False
        if node.target is aten.constant_pad_nd.default:
            return bool(node.args[1:] == ([0, self.width - self.columns, 0, 0],))
        return node.target in _IDENTITIES


def _subtracts_maximum(node: fx.Node, x: fx.Node) -> bool:
    """If a row's maximum is NaN or -inf, its real columns make the softmax NaN by themselves."""
    if node.target is not aten.sub.Tensor or node.kwargs:
        return False
    other = node.args[1]
    return isinstance(other, fx.Node) and other.target is aten.amax.default and other.args[0] is x


def _widen_loop(nodes: list[fx.Node], logits: dict[fx.Node, fx.Node]) -> None:
    widener = _Widener(logits)
    rows = set(logits)
    ends = []
    for node in nodes:
        if not any(x in rows for x in node.all_input_nodes):
            # The one-hot matrix of the labels starts from a comparison.
            if is_elementwise(node) and widener.has_columns(node) and example_of(node).dim() == 2:
                rows.add(node)
        elif is_elementwise(node):
            rows.add(node)
        elif node.target is not aten.gather.default:
            ends.append(node)
    if all(map(widener.can_rewrite, ends)):
        for node in ends:
            with node.graph.inserting_before(node):
                widener.rewrite(node)


def _has_only_spare_columns(logits: fx.Node, padded: fx.Node) -> bool:
    (rows, columns), (height, width) = example_of(logits).shape, example_of(padded).shape
    return bool(height == rows and width > columns)


def widen_chunks(graph: fx.Graph, padded: dict[fx.Node, fx.Node]) -> None:
    """`padded` maps the result of each padded product to the product that it is a slice of."""
    loops: dict[str, list[fx.Node]] = {}
    for node in graph.nodes:
        if IN_EARLY_LOOP in node.meta and node.users:
            loops.setdefault(node.meta[IN_EARLY_LOOP], []).append(node)
    for nodes in loops.values():
        logits = {x: padded[x] for x in nodes if x in padded and IS_LOGITS in x.meta}
        if logits and all(_has_only_spare_columns(*pair) for pair in logits.items()):
            _widen_loop(nodes, logits)
