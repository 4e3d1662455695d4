"""Finds the ops around a product that can run on one chunk of its rows at a time."""

from dataclasses import dataclass, field

from torch import fx

from fusewright._torch.chunking.row_ops import (
    PRODUCTS,
    REDUCTIONS,
    Axis,
    RowOp,
    Window,
    are_same_rows,
    as_row_op,
    as_sum_of_rows,
    class_axes_of,
    columns_of,
    may_fail,
    rows_of,
)
from fusewright._torch.nodes import example_of, is_number_arithmetic
from fusewright._torch.sizes import Unsupported, typical


@dataclass
class Region:
    """The ops from a product to the small results that are left of its logits."""

    product: fx.Node
    # The logits, and the nodes with a class axis that come from them. None may exist as a whole.
    wide: set[fx.Node]
    # The nodes that are computed for each chunk, with their class axes.
    axes: dict[fx.Node, Axis] = field(default_factory=dict)
    ops: dict[fx.Node, RowOp] = field(default_factory=dict)
    # The nodes that add up the rows of all chunks, with the class axes of their operands.
    sums: dict[fx.Node, dict[fx.Node, Axis]] = field(default_factory=dict)
    # What the rest of the graph takes from the region, in the graph's order.
    results: list[fx.Node] = field(default_factory=list)
    # The rows that are left, if some are sliced off.
    window: Window | None = None

    def __contains__(self, node: fx.Node) -> bool:
        return node in self.axes or node in self.sums

    def has_all_rows(self, node: fx.Node, axis: Axis) -> bool:
        return are_same_rows(rows_of(node, axis), rows_of(self.product, 1))


def _keeps_rows(op: RowOp, node: fx.Node, axis: Axis, operand: fx.Node) -> bool:
    """Whether the operand's rows are the node's, and are not broadcast to them."""
    rows = rows_of(operand, op.operands[operand])
    return op.window is not None or are_same_rows(rows, rows_of(node, axis))


class _Finder:
    def __init__(self, product: fx.Node, gradients: set[fx.Node]) -> None:
        self.product, self.gradients = product, gradients
        # The nodes that are computed row by row from the logits, with their class axes.
        self.derived: dict[fx.Node, Axis] = {product: 1}
        # The nodes that make something small of a wide one.
        self.ends: dict[fx.Node, Axis] = {}
        self.region = Region(product, wide={product})

    def follow_users(self) -> None:
        """Goes forward from the product. Raises Unsupported if an op needs all of a wide node."""
        pending = set(self.product.users)
        while pending:
            node = min(pending)
            pending.remove(node)
            if not is_number_arithmetic(node) and self._follow(node):
                pending.update(node.users)

    def _follow(self, node: fx.Node) -> bool:
        """Returns whether to follow the node's users too."""
        operands = [x for x in node.all_input_nodes if x in self.derived]
        wide = [x for x in operands if x in self.region.wide]
        if wide and node.op == "output":
            raise Unsupported("they are also returned")
        if wide and node.target in PRODUCTS and node not in self.gradients:
            raise Unsupported("they lead to another product")
        for axis in class_axes_of(node) if _is_tensor(node) else []:
            op = as_row_op(node, axis)
            if op and all(self._fits(op, node, axis, x) for x in operands):
                return self._add_derived(node, axis, takes_wide=bool(wide))
        if not wide:
            return False
        axes = as_sum_of_rows(node, wide[0], self.derived[wide[0]])
        if axes is None or len(operands) > 1:
            raise Unsupported(f"{node.target} needs all of them")
        if node.target in PRODUCTS and not self.region.has_all_rows(wide[0], axes[wide[0]]):
            raise Unsupported("a product takes a slice of them")
        self.region.sums[node] = axes
        return False

    def _fits(self, op: RowOp, node: fx.Node, axis: Axis, operand: fx.Node) -> bool:
        has_axis = operand in op.operands and op.operands[operand] == self.derived[operand]
        return has_axis and _keeps_rows(op, node, axis, operand)

    def _add_derived(self, node: fx.Node, axis: Axis, takes_wide: bool) -> bool:
        if node.target in PRODUCTS:
            self.ends[node] = axis
            return False
        self.derived[node] = axis
        if axis is not None:
            self.region.wide.add(node)
        elif takes_wide:
            self.ends[node] = axis
        return True

    def _needed_nodes(self) -> dict[fx.Node, tuple[Axis, RowOp]]:
        """Goes back from the ends and the sums, as far as ops keep rows apart."""
        axes = dict(self.ends)
        for operands in self.region.sums.values():
            axes |= {x: axis for x, axis in operands.items() if x in self.region.wide}
        pending, needed = set(axes), {}
        while pending:
            node = max(pending)
            pending.remove(node)
            axis = axes[node]
            op = as_row_op(node, axis)
            is_own = node in self.derived or node in self.ends
            if op is None or not (is_own or self._may_join(node, axis, op)):
                continue
            needed[node] = axis, op
            for x in [] if node is self.product else op.operands:
                if x not in axes and _keeps_rows(op, node, axis, x):
                    axes[x] = self.derived.get(x, op.operands[x])
                    pending.add(x)
        return needed

    def _may_join(self, node: fx.Node, axis: Axis, op: RowOp) -> bool:
        """Whether a node that does not come from the logits may be computed for each chunk.

        The one-hot matrix of the labels is one. It would take as much memory as the logits.
        """
        is_as_wide = 2 * typical(columns_of(node, axis)) > typical(columns_of(self.product, 1))
        return node.target not in PRODUCTS and op.window is None and (axis is None or is_as_wide)

    def collect(self) -> Region:
        region = self.region
        for node, (axis, op) in reversed(self._needed_nodes().items()):
            if axis is not None or any(x in region.axes for x in op.operands):
                region.axes[node], region.ops[node] = axis, op
                self._note_window(op)
        if not any(self._reduces_rows(node) for node in region.axes):
            raise Unsupported("their rows are not reduced")
        if region.window and any(may_fail(node, region.axes) for node in region.axes):
            raise Unsupported("an op might fail on the rows that are sliced off")
        own = self.ends.keys() | self.derived.keys()
        small = [x for x in region.axes if x in own and x not in region.wide]
        used = [
            x
            for x in small
            if any(y not in region and not is_number_arithmetic(y) for y in x.users)
        ]
        region.results = sorted([*used, *region.sums])
        if not all(example_of(x).is_contiguous() for x in region.results):
            raise Unsupported("a result is not contiguous")
        return region

    def _reduces_rows(self, node: fx.Node) -> bool:
        return node in self.ends and node.target in REDUCTIONS and node not in self.gradients

    def _note_window(self, op: RowOp) -> None:
        if op.window is None:
            return
        window = self.region.window = self.region.window or op.window
        all_rows = window.outer * window.extent * window.inner
        if not (window.is_same_as(op.window) and are_same_rows(all_rows, rows_of(self.product, 1))):
            raise Unsupported("they are sliced in several ways")


def _is_tensor(node: fx.Node) -> bool:
    return hasattr(node.meta.get("val"), "shape")


def find_region(product: fx.Node, gradients: set[fx.Node]) -> Region:
    """`gradients` has the nodes that depend on an upstream gradient. May raise Unsupported."""
    finder = _Finder(product, gradients)
    finder.follow_users()
    return finder.collect()
