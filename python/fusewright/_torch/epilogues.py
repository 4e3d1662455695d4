"""Has the backward pass compute an MLP's activation again, where a product's epilogue can store it.

The gradient of the second layer's weight is a product with the activation. PyTorch's partitioner
saves any operand of a product, since computing it again would take a kernel of its own. But the
gradient of the activation is a product too, and the ops after that read the very values that the
activation was made of. Its epilogue can store the activation as one more result, provided that it
runs before the weight's gradient.
"""

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from fusewright._torch.aliases import REARRANGEMENTS
from fusewright._torch.chunking.row_ops import is_elementwise
from fusewright._torch.lowerings import products
from fusewright._torch.nodes import example_of, gradients_in
from fusewright._torch.sizes import are_equal, typical

aten = torch.ops.aten
# A gated MLP's epilogue then moves five 16-bit numbers for each element. A product must sum this
# many terms to hide that traffic: an H100 does about 115 multiply-adds while it moves a byte.
LEAST_DEPTH = 2048


def _large_operands(node: fx.Node) -> list[fx.Node]:
    """The operands that are not broadcast."""
    count = example_of(node).numel()
    tensors = [x for x in node.all_input_nodes if isinstance(x.meta.get("val"), torch.Tensor)]
    return [x for x in tensors if are_equal(example_of(x).numel(), count)]


def _views_to(node: fx.Node) -> list[fx.Node]:
    """A computed tensor, and the reshapes and transposes that lead from it to the node."""
    chain = [node]
    while chain[0].target in REARRANGEMENTS:
        chain.insert(0, chain[0].args[0])
    return chain


def _hides_its_epilogue(product: fx.Node) -> bool:
    """Only a product that widens its rows counts, since only there is much memory to gain."""
    result, depth = example_of(product), typical(example_of(product.args[0]).size(1))
    is_16_bit = result.dtype in (torch.float16, torch.bfloat16)
    is_deep = LEAST_DEPTH <= depth < typical(result.size(1))
    return products.is_on_gpu(result) and is_16_bit and is_deep


def _read_by_epilogue(product: fx.Node, gradients: set[fx.Node]) -> set[fx.Node]:
    """The whole tensors of the forward pass that the elementwise ops after the product read."""
    epilogue, pending = {product}, set(product.users)
    read: set[fx.Node] = set()
    while pending:
        node = min(pending)
        pending.remove(node)
        if not (is_elementwise(node) or node.target in REARRANGEMENTS):
            continue
        operands = _large_operands(node)
        if operands and all(x in epilogue or x not in gradients for x in operands):
            epilogue.add(node)
            pending.update(node.users)
            read.update(_views_to(x)[0] for x in operands if x not in gradients)
    return read


def _made_from(node: fx.Node, read: set[fx.Node]) -> set[fx.Node] | None:
    """The ops that lead from values in `read` to the node, if those are elementwise or views."""
    ops, pending = set(), [node]
    while pending:
        source, *views = _views_to(pending.pop())
        if source in read or source in ops:
            continue
        if not is_elementwise(source) or not _large_operands(source):
            return None
        ops.update([source, *views])
        pending += _large_operands(source)
    return ops


def _sibling_products(product: fx.Node) -> list[fx.Node]:
    """The other products that take its first operand, which is a layer's upstream gradient."""
    users = list(product.args[0].users)
    users += [y for x in users if x.target in REARRANGEMENTS for y in x.users]
    return [x for x in users if x.target is aten.mm.default and x is not product]


def _move_before(product: fx.Node, place: fx.Node) -> bool:
    """Makes sure that the product comes first, with the views of its weight. False if it cannot."""
    late = [x for x in [*_views_to(product.args[1])[1:], product] if x > place]
    if any(x > place and x not in late for node in late for x in node.all_input_nodes):
        return False
    for node in late:
        place.prepend(node)
    return True


def recompute_activations(joint_graph: fx.Graph) -> None:
    gradients = gradients_in(joint_graph)
    for product in joint_graph.find_nodes(op="call_function", target=aten.mm.default):
        if product.args[0] not in gradients or not _hides_its_epilogue(product):
            continue
        read = _read_by_epilogue(product, gradients)
        for sibling in _sibling_products(product):
            saved = [x for x in sibling.args if x not in gradients]
            ops = _made_from(saved[0], read) if saved else None
            # A checkpoint has a policy of its own.
            if not ops or any("recompute" in x.meta for x in ops):
                continue
            if _move_before(product, sibling):
                for node in ops:
                    node.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE
