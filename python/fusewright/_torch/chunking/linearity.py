"""Proves that a region's gradients can be made in the forward pass.

The upstream gradient is not known then. But if it reaches the region as one number, the *scale*,
and only through linear ops, then each gradient is the scale times what it is for a scale of 1.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from fusewright._torch.aliases import REARRANGEMENTS
from fusewright._torch.chunking.region import Region
from fusewright._torch.nodes import example_of
from fusewright._torch.sizes import are_equal

aten = torch.ops.aten
_LINEAR_IN_FIRST = (
    *REARRANGEMENTS,
    aten._to_copy.default,
    aten.clone.default,
    aten.div.Scalar,
    aten.div.Tensor,
    aten.expand.default,
    aten.gather.default,
    aten.mean.dim,
    aten.neg.default,
    aten.slice.Tensor,
    aten.sum.default,
    aten.sum.dim_IntList,
)
_LINEAR_IN_EITHER = (aten.mm.default, aten.mul.Scalar, aten.mul.Tensor)
# The ops that only add or choose among some of their arguments, with the positions of those.
_TERMS = {
    aten.add.Tensor: (0, 1),
    aten.constant_pad_nd.default: (0, 2),
    aten.scatter.src: (0, 3),
    aten.scatter.value: (0, 3),
    aten.scatter_add.default: (0, 3),
    aten.sub.Tensor: (0, 1),
    aten.where.self: (1, 2),
}
# A gradient that is made for a scale of 1 would underflow in float16, which is why such programs
# scale their loss. These dtypes have the range of float32.
_WIDE_RANGE = (torch.bfloat16, torch.float32, torch.float64)


@dataclass
class Scale:
    node: fx.Node
    # The nodes from the scale to the region's gradients, including those.
    path: set[fx.Node]


def _is_zero(x: Any) -> bool:
    if not isinstance(x, fx.Node):
        return bool(x == 0)
    if x.target in (aten.full.default, aten.full_like.default):
        return _is_zero(x.args[1])
    return x.target in (aten.scalar_tensor.default, aten._to_copy.default) and _is_zero(x.args[0])


def _is_linear(node: fx.Node, gradients: set[fx.Node]) -> bool:
    """Whether multiplying its operands that are gradients by a number does that to its result."""
    places = {i for i, x in enumerate(node.args) if isinstance(x, fx.Node) and x in gradients}
    if node.target in _LINEAR_IN_FIRST:
        return places == {0}
    if node.target in _LINEAR_IN_EITHER:
        return len(places) == 1
    terms = {i for i in _TERMS.get(node.target, ()) if i < len(node.args)}
    return bool(places) and places <= terms and all(_is_zero(node.args[i]) for i in terms - places)


def _can_run_early(
    node: fx.Node, region: Region, gradients: set[fx.Node], too_late: set[fx.Node]
) -> bool:
    if not _is_linear(node, gradients) or example_of(node).dtype not in _WIDE_RANGE:
        return False
    if example_of(node).device != example_of(region.product).device:
        return False
    # Whatever the chunks take from outside must be there before the first of them starts.
    return all(
        node in region if x in region else x in gradients or x not in too_late
        for x in node.all_input_nodes
    )


def find_scale(region: Region, gradients: set[fx.Node], too_late: set[fx.Node]) -> Scale | None:
    """Finds the earliest number that all of the region's gradients are proportional to.

    The earliest is usually the upstream gradient itself. That is usually 1, and the gradients are
    then rounded just as in eager. `too_late` has the nodes that the loop cannot wait for.
    """
    pending = {x for x in region.results if x in gradients}
    path: set[fx.Node] = set()
    found = None
    while pending:
        node = max(pending)
        pending.remove(node)
        example = node.meta.get("val")
        is_number = isinstance(example, torch.Tensor) and are_equal(example.numel(), 1)
        if is_number and not pending and node not in region:
            found = Scale(node, set(path))
        if not _can_run_early(node, region, gradients, too_late):
            break
        path.add(node)
        pending.update(x for x in node.all_input_nodes if x in gradients)
    return found
