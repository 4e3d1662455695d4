"""Pads large matrix products, since cuBLAS has its fast kernels only for rows of whole 16 bytes."""

import torch
from torch import fx

from fusewright._torch.nodes import add_node, example_of

aten = torch.ops.aten
_ALIGNMENT = 8
# With every side this long, a product takes far longer than copying its operands.
_LEAST_SIDE = 512


def _is_slow(product: fx.Node) -> bool:
    a, b = map(example_of, product.args[-2:])
    sides = [*a.shape, b.shape[1]]
    if not all(isinstance(n, int) and n >= _LEAST_SIDE for n in sides):
        return False
    strides = [max(x.stride()) for x in (a, b, example_of(product))]
    return a.is_cuda and a.element_size() == 2 and any(n % _ALIGNMENT for n in strides)


class _Padder:
    def __init__(self, graph: fx.Graph) -> None:
        self.graph = graph
        self.padded: dict[fx.Node, fx.Node] = {}

    def _pad(self, x: fx.Node) -> fx.Node:
        """Pads beneath a transpose, so that both products of a backward pass share one copy."""
        amounts = [n for side in reversed(example_of(x).shape) for n in (0, -side % _ALIGNMENT)]
        if not any(amounts):
            return x
        if x.target is aten.permute.default:
            return add_node(x, x.target, self._pad(x.args[0]), x.args[1])
        if x not in self.padded:
            self.padded[x] = add_node(x, aten.constant_pad_nd.default, x, amounts)
        return self.padded[x]

    def rewrite(self, product: fx.Node) -> None:
        with self.graph.inserting_before(product):
            result = add_node(product, product.target, *map(self._pad, product.args))
            for axis, side in enumerate(example_of(product).shape):
                result = add_node(product, aten.slice.Tensor, result, axis, 0, side)
            # Its users expect the strides that it had. Those that are fused pay for no copy.
            layout = torch.contiguous_format
            result = add_node(product, aten.clone.default, result, memory_format=layout)
        product.replace_all_uses_with(result)
        self.graph.erase_node(product)


def pad_products(graph: fx.Graph) -> None:
    padder = _Padder(graph)
    for node in list(graph.nodes):
        has_plain_bias = (
            node.target is aten.addmm.default
            and example_of(node.args[0]).shape == example_of(node).shape[1:]
        )
        if (
            (node.target is aten.mm.default or has_plain_bias)
            and not node.kwargs
            and _is_slow(node)
        ):
            padder.rewrite(node)
