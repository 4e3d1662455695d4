"""Decides whether and how to chunk each large product, and puts its loops into the graph.

In training, the backward pass needs the logits again. There are two ways to do without them:

- *Early gradients*: each chunk makes its share of the gradients in the forward pass, for an
  upstream gradient of 1. The backward pass only scales them. That keeps to eager's three products.
- *Recomputation*: the backward pass has a loop of its own, which computes each chunk's logits
  again. It is right for any program, but it costs a fourth product.
"""

import contextlib
import operator

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from fusewright._torch.chunking.linearity import Scale, find_scale
from fusewright._torch.chunking.loop import CHUNKS_PER_SUM, Loop
from fusewright._torch.chunking.region import Region, find_region
from fusewright._torch.chunking.row_ops import PRODUCTS
from fusewright._torch.chunking.widen import IN_EARLY_LOOP
from fusewright._torch.lowerings import LOWERINGS
from fusewright._torch.nodes import (
    add_node,
    descendants,
    example_of,
    gradients_in,
    is_number_arithmetic,
    is_random,
    location_of,
)
from fusewright._torch.options import Options, logger
from fusewright._torch.sizes import Unsupported, typical
from fusewright._torch.writer import Writer

aten = torch.ops.aten
# Smaller logits are not worth the launches of several chunks.
LEAST_BYTES = 1 << 28
# Only logits of this size are worth a fourth product.
LEAST_BYTES_TO_RECOMPUTE = 1 << 32
# With fewer rows, a chunk's products would wait for their weight to arrive from memory.
LEAST_CHUNK_ROWS = 512
# More chunks are made only while each is larger than this.
LARGE_CHUNK_BYTES = 1 << 30
# Each chunk adds its ops to the graph, and so to the time that it takes to compile.
_CHUNK_COUNTS = (4, 8, 16)
# Chunks must bring the memory down to this share of that of the logits.
_LARGEST_SHARE = 0.8
_EXTREMES = {
    aten.max.dim: (aten.amax.default, aten.argmax.default),
    aten.min.dim: (aten.amin.default, aten.argmin.default),
}
_RECOMPUTED = (CheckpointPolicy.MUST_RECOMPUTE, CheckpointPolicy.PREFER_RECOMPUTE)


def _bytes_of(node: fx.Node) -> int:
    return int(typical(example_of(node).numel()) * example_of(node).element_size())


def _chunk_count(region: Region) -> int:
    logits, rows = _bytes_of(region.product), typical(example_of(region.product).size(0))

    def peak(count: int) -> int:
        """A chunk's logits and their gradient exist together with the results."""
        copies = {x: count // CHUNKS_PER_SUM if x in region.sums else 1 for x in region.results}
        return 2 * logits // count + sum(n * _bytes_of(x) for x, n in copies.items())

    first, *others = _CHUNK_COUNTS
    if rows < first * LEAST_CHUNK_ROWS or peak(first) > _LARGEST_SHARE * logits:
        raise Unsupported("they have too few rows for chunks to save memory")
    best = first
    for count in others:
        is_large = logits > best * LARGE_CHUNK_BYTES and rows >= count * LEAST_CHUNK_ROWS
        if is_large and peak(count) < peak(best):
            best = count
    return best


def _detach_sizes(tensors: set[fx.Node], product: fx.Node) -> None:
    """Has the nodes that read a size of one of the tensors compute it from the graph's inputs."""
    for reader in sorted({x for tensor in tensors for x in tensor.users}):
        if is_number_arithmetic(reader):
            with product.graph.inserting_before(reader), contextlib.suppress(Unsupported):
                size = Writer(product).argument(reader.meta["val"])
                if isinstance(size, fx.Node):
                    reader.replace_all_uses_with(size)


class _Rewrite:
    """Raises Unsupported before it has changed what the graph computes, or else not at all."""

    def __init__(self, region: Region, gradients: set[fx.Node], options: Options) -> None:
        self.region, self.gradients = region, gradients
        self.graph = region.product.graph
        self.count = _chunk_count(region)
        self.forward = [x for x in region.results if x not in gradients]
        self.backward = [x for x in region.results if x in gradients]
        if not self.forward:
            raise Unsupported("only the backward pass uses them")
        self.scale = self._choose_scale(options) if self.backward else None
        self.loop = Loop(region, self.count, self.scale, self._description())

    def _choose_scale(self, options: Options) -> Scale | None:
        """Returns the scale for early gradients, or None for recomputation."""
        # A checkpoint has the logits computed again anyway, and is meant to keep nothing.
        if self.region.product.meta.get("recompute") in _RECOMPUTED:
            return None
        # Scaling rounds a row's gradient once more, which must not depend on the size of its batch.
        may_scale = not options.batch_invariant
        scale = find_scale(self.region, self.gradients, self._too_late()) if may_scale else None
        if scale is None and _bytes_of(self.region.product) < LEAST_BYTES_TO_RECOMPUTE:
            raise Unsupported("their gradient cannot be made early, and they are not very large")
        return scale

    def _first_use(self, results: list[fx.Node]) -> fx.Node:
        users = [user for x in results for user in x.users if user not in self.region]
        return min(x for x in users if not is_number_arithmetic(x))

    def _too_late(self) -> set[fx.Node]:
        """The nodes that cannot be computed before the forward pass's loop."""
        place = self._first_use(self.forward)
        fixed = [x for x in self.graph.nodes if x >= place and not _may_move(x)]
        return descendants([self.region.product, *fixed])

    def _description(self) -> str:
        text = f"the logits are computed in {self.count} chunks of rows"
        if not self.backward:
            return text
        return f"{text}, {'each with its gradients' if self.scale else 'once in each pass'}"

    def run(self) -> list[fx.Node]:
        _detach_sizes(descendants([self.region.product]) | self.gradients, self.region.product)
        if self.scale is not None:
            values = self._add_loop(self.region.results, self.forward, self.gradients)
            for node in self.loop.writer.added:
                node.meta[IN_EARLY_LOOP] = self.region.product.name
            early = [values[x] for x in self.backward]
            values |= {x: self._scaled(x, values[x], self.scale.node) for x in self.backward}
        else:
            values, early = self._add_loop(self.forward, self.forward, self.gradients), []
            if self.backward:
                for value in self.loop.wide_values():
                    value.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE
                values |= self._add_loop(self.backward, self.backward, set())
        for result, value in values.items():
            result.replace_all_uses_with(value)
        return early

    def _add_loop(
        self, results: list[fx.Node], needed_now: list[fx.Node], unknown: set[fx.Node]
    ) -> dict[fx.Node, fx.Node]:
        """Adds a loop before the first use of `needed_now`. It may not depend on `unknown`."""
        first = len(self.loop.writer.added)
        with self.graph.inserting_before(self._first_use(needed_now)):
            values = self.loop.compute(results)
        self._move_operands_up(self.loop.writer.added[first:], {*results, *unknown})
        return values

    def _move_operands_up(self, added: list[fx.Node], unknown: set[fx.Node]) -> None:
        """Moves before the loop whatever it needs that the graph computes only later."""
        own, late, pending = set(added), set(), list(added)
        while pending:
            for x in pending.pop().all_input_nodes:
                if x in unknown or x in self.region.wide:
                    raise Unsupported("a row's result depends on other rows")
                if x not in own and x not in late and x > added[0]:
                    late.add(x)
                    pending.append(x)
        if not all(map(_may_move, late)):
            raise Unsupported("an op that must keep its place comes between them and their loss")
        for node in sorted(late):
            added[0].prepend(node)

    def _scaled(self, result: fx.Node, early: fx.Node, scale: fx.Node) -> fx.Node:
        """Multiplies an early gradient by the scale, where the backward pass had computed it."""
        add, dtype = Writer(result, adds_guards=False).add, example_of(result).dtype
        wide = torch.promote_types(dtype, torch.float32)
        with self.graph.inserting_before(result):
            factor = add(aten._to_copy.default, add(aten.view.default, scale, []), dtype=wide)
            # An infinite scale makes eager's sums NaN, as their terms have both signs.
            factor = add(aten.add.Tensor, factor, add(aten.mul.Tensor, factor, 0))
            product = add(aten.mul.Tensor, add(aten._to_copy.default, early, dtype=wide), factor)
            # The gradient of an ignored row is 0 even then.
            is_zero = add(aten.eq.Scalar, early, 0)
            rounded = add(aten._to_copy.default, product, dtype=dtype)
            return add(aten.where.self, is_zero, early, rounded)


def _may_move(node: fx.Node) -> bool:
    """Collectives, random ops and a user's own ops must keep their order."""
    if node.target is operator.getitem or node.op == "get_attr" or is_number_arithmetic(node):
        return True
    is_atens = getattr(node.target, "namespace", None) == "aten"
    return is_atens and not is_random(node.target) and not node.is_impure()


def _may_erase(node: fx.Node) -> bool:
    """An op that PyTorch runs may be there only to check its operands."""
    return _may_move(node) and (node.target in LOWERINGS or is_number_arithmetic(node))


def _split_extremes(graph: fx.Graph) -> None:
    """Gives each of the two results of a large `max` or `min` along an axis an op of its own."""
    for item in graph.find_nodes(op="call_function", target=operator.getitem):
        pair, position = item.args
        if pair.target in _EXTREMES and _bytes_of(pair.args[0]) >= LEAST_BYTES:
            x, axis, *keeps_axis = pair.args
            op, axes = _EXTREMES[pair.target][position], [[axis], axis][position]
            with graph.inserting_before(item):
                item.replace_all_uses_with(add_node(item, op, x, axes, *keeps_axis))
            graph.erase_node(item)
            if not pair.users:
                graph.erase_node(pair)


def _is_large_product(node: fx.Node) -> bool:
    return node.target in PRODUCTS and _bytes_of(node) >= LEAST_BYTES


def chunk_losses(graph: fx.Graph, options: Options) -> list[fx.Node]:
    """Rewrites a joint or an inference graph.

    Returns the early gradients. The partitioner must put those into the forward pass.
    """
    early: list[fx.Node] = []
    candidates = list(filter(_is_large_product, graph.nodes))
    if candidates:
        # A dead op may use the logits.
        _erase_if_unused(graph, set(filter(_may_erase, graph.nodes)))
        _split_extremes(graph)
    for product in candidates:
        gradients = gradients_in(graph)
        if product in gradients or not product.users:
            continue
        before = set(graph.nodes)
        try:
            region = find_region(product, gradients)
            early += _Rewrite(region, gradients, options).run()
            sizes = [x for y in region.axes for x in y.users if is_number_arithmetic(x)]
            unused = {*region.axes, *region.sums, *sizes}
        except Unsupported as reason:
            file, line = location_of(product)
            logger.debug("a product's results are all held, since %s (%s:%d)", reason, file, line)
            unused = set()
        _erase_if_unused(graph, unused | (set(graph.nodes) - before))
    return early


def _erase_if_unused(graph: fx.Graph, nodes: set[fx.Node]) -> None:
    """Erases those of the nodes that have no users, and then the operands that only they used."""
    for node in reversed(graph.nodes):
        if node in nodes and not node.users:
            nodes.update(filter(_may_erase, node.all_input_nodes))
            graph.erase_node(node)
