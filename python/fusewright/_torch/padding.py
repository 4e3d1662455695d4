"""Pads the matrix products of a training graph before it is cut into its two passes.

The compiler decides what to pad, and pads any other graph itself. But it sees one pass at a time.
Here the forward pass can save its padded operands and results, such as the logits of GPT-2, so that
the backward pass need not copy them again.
"""

import torch
from torch import fx

from fusewright import _native
from fusewright._torch.chunking.calls import ACCUMULATES
from fusewright._torch.chunking.widen import widen_chunks
from fusewright._torch.lowerings import products
from fusewright._torch.nodes import add_node, example_of

aten = torch.ops.aten
_IS_DECIDED = "fusewright_padding_is_decided"


def is_padding_decided(product: fx.Node) -> bool:
    """If so, the compiler must not pad it. It cannot tell which saved tensors are transposed."""
    return _IS_DECIDED in product.meta


def _padding_of(product: fx.Node) -> list[int]:
    """The zeros to append to M, K and N."""
    a, b = map(example_of, product.args[-2:])
    sides = [*a.shape, b.shape[1]]
    if not products.is_on_gpu(a) or not all(isinstance(n, int) for n in sides):
        return [0, 0, 0]
    are_transposed = [isinstance(x.stride(0), int) and x.stride(0) == 1 for x in (a, b)]
    return _native.matmul_padding(a.element_size(), sides, *are_transposed)


class _Padder:
    def __init__(self, graph: fx.Graph) -> None:
        self.graph = graph
        self.padded: dict[tuple[fx.Node, tuple[int, ...]], fx.Node] = {}
        # For each product's result, the padded product that it is a slice of.
        self.sources: dict[fx.Node, fx.Node] = {}

    def _pad(self, x: fx.Node, zeros: tuple[int, ...]) -> fx.Node:
        """Pads beneath a transpose, so that both products of a backward pass share one copy."""
        if not any(zeros):
            return x
        if x.target is aten.permute.default and list(x.args[1]) == [1, 0]:
            return add_node(x, x.target, self._pad(x.args[0], zeros[::-1]), x.args[1])
        if (x, zeros) not in self.padded:
            amounts = [n for count in reversed(zeros) for n in (0, count)]
            self.padded[x, zeros] = add_node(x, aten.constant_pad_nd.default, x, amounts)
        return self.padded[x, zeros]

    def rewrite(self, product: fx.Node, rows: int, depth: int, columns: int) -> None:
        *bias, a, b = product.args
        with self.graph.inserting_before(product):
            is_sum = ACCUMULATES in product.meta
            operands = [self.sources[x] if is_sum else self._pad(x, (columns,)) for x in bias]
            operands += [self._pad(a, (rows, depth)), self._pad(b, (depth, columns))]
            result = padded = add_node(product, product.target, *operands)
            for axis, side in enumerate(example_of(product).shape):
                result = add_node(product, aten.slice.Tensor, result, axis, 0, side)
            # Its users expect the strides that it had. Those that are fused pay for no copy.
            layout = torch.contiguous_format
            result = add_node(product, aten.clone.default, result, memory_format=layout)
        self.sources[result] = padded
        product.replace_all_uses_with(result)
        self.graph.erase_node(product)

    def follow_sum(self, product: fx.Node) -> None:
        """Pads a product like the one that it adds to, so that their sum needs no copy."""
        if (source := self.sources.get(product.args[0])) is not None:
            sides = zip(example_of(source).shape, example_of(product).shape, strict=True)
            rows, columns = (padded - side for padded, side in sides)
            self.rewrite(product, rows, _padding_of(product)[1], columns)


def pad_products(joint_graph: fx.Graph) -> None:
    padder = _Padder(joint_graph)
    for node in list(joint_graph.nodes):
        has_plain_bias = (
            node.target is aten.addmm.default
            and example_of(node.args[0]).shape == example_of(node).shape[1:]
        )
        if ACCUMULATES in node.meta:
            padder.follow_sum(node)
        elif (node.target is aten.mm.default or has_plain_bias) and not node.kwargs:
            node.meta[_IS_DECIDED] = True
            if any(zeros := _padding_of(node)):
                padder.rewrite(node, *zeros)
    widen_chunks(joint_graph, padder.sources)
