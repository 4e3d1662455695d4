"""Finds the two products of written-out attention, which the compiler fuses."""

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

aten = torch.ops.aten
_PRODUCTS = (aten.bmm.default, aten.mm.default)
_MOVES = (
    aten._to_copy.default,
    aten._unsafe_view.default,
    aten.clone.default,
    aten.expand.default,
    aten.permute.default,
    aten.squeeze.dim,
    aten.unsqueeze.default,
    aten.view.default,
)
# Far more than a score function has.
_MAX_SEARCHED = 64
# No kernel takes more, so PyTorch keeps such products, as those of a router.
_MAX_HEAD_SIZE = 576


def _is_fusable(product: fx.Node) -> bool:
    if product.target not in _PRODUCTS or product.kwargs:
        return False
    example = product.meta["val"]
    is_narrow = example.dtype in (torch.float16, torch.bfloat16)
    return is_narrow or (example.is_cpu and example.dtype == torch.float32)


def _product_after(softmax: fx.Node) -> fx.Node | None:
    node = softmax
    while len(node.users) == 1:
        [user] = node.users
        if user.target not in _MOVES:
            return user if _is_fusable(user) and user.args[0] is node else None
        node = user
    return None


def _product_before(softmax: fx.Node) -> fx.Node | None:
    waiting = list(softmax.all_input_nodes)
    for node in waiting:
        if _is_fusable(node):
            return node
        is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
        if (is_pointwise or node.target in _MOVES) and len(waiting) < _MAX_SEARCHED:
            waiting += node.all_input_nodes
    return None


def _has_small_heads(before: fx.Node, after: fx.Node) -> bool:
    sizes = (x.meta["val"].shape[-1] for x in (before.args[0], after))
    return not any(statically_known_true(size > _MAX_HEAD_SIZE) for size in sizes)


def attention_products(graph: fx.Graph) -> set[fx.Node]:
    """If the compiler finds that it cannot fuse a pair after all, a library runs them."""
    found = set()
    for softmax in graph.find_nodes(op="call_function", target=aten._softmax.default):
        before, after = _product_before(softmax), _product_after(softmax)
        if before and after and _has_small_heads(before, after):
            found |= {before, after}
    return found
