"""The ops that keep the rows of their operands apart, and what each is for a chunk of rows.

A tensor of any rank is seen as a matrix. One of its axes, the *class axis*, gives the columns. All
the others, in their order, give the rows. A tensor with one number for each row has no class axis.
A chunk is always such a matrix, so reshapes and transposes leave it as it is.
"""

import math
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusewright._torch.aliases import RESHAPES
from fusewright._torch.lowerings import LOWERINGS
from fusewright._torch.nodes import example_of, is_random
from fusewright._torch.sizes import are_equal

aten = torch.ops.aten
# A class axis, or None for a tensor with one column.
Axis = int | None
# Adds a call of an op to the graph.
Add = Callable[..., fx.Node]

REDUCTIONS = (
    aten.amax.default,
    aten.amin.default,
    aten.any.dim,
    aten.argmax.default,
    aten.argmin.default,
    aten.logsumexp.default,
    aten.mean.dim,
    aten.sum.dim_IntList,
)
PRODUCTS = (aten.mm.default, aten.addmm.default)


def is_elementwise(node: fx.Node) -> bool:
    if node.target not in LOWERINGS or is_random(node.target):
        return False
    return node.target is aten._to_copy.default or torch.Tag.pointwise in node.target.tags


def may_fail(node: fx.Node, computed: Container[fx.Node]) -> bool:
    """Whether the op may raise an error on a row that the program never gives it.

    `computed` has the nodes that are computed for such rows. Any other operand is zero there.
    """
    packet = getattr(node.target, "overloadpacket", None)
    if packet in (aten.gather, aten.scatter, aten.scatter_add):
        return node.args[2] in computed
    divides = packet in (aten.div, aten.floor_divide, aten.fmod, aten.remainder)
    is_integral = not example_of(node).is_floating_point()
    return divides and is_integral and isinstance(node.args[1], fx.Node)


def rows_of(node: fx.Node, axis: Axis) -> Any:
    return math.prod(n for i, n in enumerate(example_of(node).shape) if i != axis)


def _holds(condition: Any) -> bool:
    """Whether it is true in the example call. If it cannot be proved, Dynamo gets a guard for it.

    With several dynamic axes, one number has many spellings. The labels have symbols of their own,
    and a reshape of `b * t` rows may have the shape `[c, b * t // c]`.
    """
    if statically_known_true(condition):
        return True
    # One that depends on data has no hint.
    return isinstance(condition, torch.SymBool) and bool(condition.node.hint) and bool(condition)


def are_same_rows(a: Any, b: Any) -> bool:
    return _holds(a == b)


def columns_of(node: fx.Node, axis: Axis) -> Any:
    return 1 if axis is None else example_of(node).shape[axis]


def class_axes_of(node: fx.Node) -> list[Axis]:
    """All that the node's class axis could be."""
    return [None, *(i for i, n in enumerate(example_of(node).shape) if not are_equal(n, 1))]


@dataclass(frozen=True, eq=False)
class Window:
    """The rows that a slice such as `logits[:, :-1]` keeps.

    With all rows seen as [outer, extent, inner], they are `length` positions of the middle axis.
    """

    outer: Any
    extent: Any
    inner: Any
    start: Any
    length: Any

    def is_same_as(self, other: "Window") -> bool:
        return all(map(are_same_rows, vars(self).values(), vars(other).values()))


@dataclass
class RowOp:
    # The class axis of each operand that has rows. A chunk takes any other operand whole.
    operands: dict[fx.Node, Axis]
    # Takes `add` and a function that gives an operand's chunk, and returns the result's chunk.
    on_chunk: Callable[[Add, Callable[[fx.Node], fx.Node]], fx.Node]
    # Set if the op drops rows, or pads them back. A chunk has all its rows either way.
    window: Window | None = None


def _as_class_axis(node: fx.Node, axis: int) -> Axis:
    shape = example_of(node).shape
    return None if are_equal(shape[axis], 1) else axis % len(shape)


def _is_shaped(x: Any) -> bool:
    example = x.meta.get("val") if isinstance(x, fx.Node) else None
    return isinstance(example, torch.Tensor) and example.dim() > 0


def _unchanged(x: fx.Node, axis: Axis, window: Window | None = None) -> RowOp:
    return RowOp({x: axis}, lambda add, chunk: chunk(x), window)


def _broadcast_axis(operand: fx.Node, node: fx.Node, axis: Axis) -> Axis:
    missing = example_of(node).dim() - example_of(operand).dim()
    return None if axis is None or axis < missing else _as_class_axis(operand, axis - missing)


def _pointwise(node: fx.Node, axis: Axis) -> RowOp:
    """An operand of rank 0 keeps that rank, since type promotion depends on it."""
    shaped = filter(_is_shaped, node.all_input_nodes)
    operands = {x: _broadcast_axis(x, node, axis) for x in shaped}

    def on_chunk(add: Add, chunk: Callable[[fx.Node], fx.Node]) -> fx.Node:
        args = fx.node.map_arg(node.args, lambda x: chunk(x) if x in operands else x)
        return add(node.target, *args, **node.kwargs)

    return RowOp(operands, on_chunk)


def _copy(node: fx.Node, axis: Axis) -> RowOp:
    return _unchanged(node.args[0], axis)


def _cast(node: fx.Node, axis: Axis) -> RowOp | None:
    x, result = node.args[0], example_of(node)
    if example_of(x).device != result.device:
        return None
    return RowOp({x: axis}, lambda add, chunk: add(node.target, chunk(x), dtype=result.dtype))


def _expand(node: fx.Node, axis: Axis) -> RowOp | None:
    x, shape = node.args[0], [-1, columns_of(node, axis)]
    if not _is_shaped(x):
        return None
    operands = {x: _broadcast_axis(x, node, axis)}
    if are_equal(rows_of(x, operands[x]), 1):
        return None
    return RowOp(operands, lambda add, chunk: add(node.target, chunk(x), shape))


def _reshape(node: fx.Node, axis: Axis) -> RowOp | None:
    x = node.args[0]
    if axis is None:
        return _unchanged(x, None)
    before, after = example_of(x).shape, example_of(node).shape
    for i, extent in enumerate(before):
        has_same_step = are_equal(math.prod(before[i + 1 :]), math.prod(after[axis + 1 :]))
        if has_same_step and are_equal(extent, after[axis]):
            return _unchanged(x, i)
    return None


def _permute(node: fx.Node, axis: Axis) -> RowOp | None:
    x, shape = node.args[0], example_of(node).shape
    order = [i % len(shape) for i in node.args[1]]
    row_axes = [i for place, i in enumerate(order) if place != axis and _as_class_axis(x, i) == i]
    if row_axes != sorted(row_axes):
        return None
    return _unchanged(x, None if axis is None else order[axis])


def _window_of(whole: fx.Node, part: fx.Node, axis: Axis, dim: int, start: Any) -> Window:
    shape = [1 if i == axis else n for i, n in enumerate(example_of(whole).shape)]
    outer, inner = math.prod(shape[:dim]), math.prod(shape[dim + 1 :])
    return Window(outer, shape[dim], inner, start, example_of(part).shape[dim])


def _slice(node: fx.Node, axis: Axis) -> RowOp | None:
    defaults: list[Any] = [None, 0, None, None, 1]
    x, dim, start, end, step = list(node.args) + defaults[len(node.args) :]
    dim %= example_of(x).dim()
    extent = example_of(x).shape[dim]
    if are_equal(example_of(node).shape[dim], extent):
        return _unchanged(x, axis)
    if dim == axis:
        return RowOp({x: axis}, lambda add, chunk: add(node.target, chunk(x), 1, start, end, step))
    start = start or 0
    if step != 1 or not isinstance(start, int):
        return None
    # With a negative start and an end, the first position depends on how the start is clamped.
    if start < 0 and not (end is None or (isinstance(end, int) and end >= 2**31)):
        return None
    first = start if start >= 0 else extent - example_of(node).shape[dim]
    return _unchanged(x, axis, _window_of(x, node, axis, dim, first))


def _pad(node: fx.Node, axis: Axis) -> RowOp | None:
    x, amounts, *value = node.args
    before, after = example_of(x).shape, example_of(node).shape
    numbers = fx.node.map_arg(amounts, example_of)
    padded = {len(after) - 1 - i // 2 for i, n in enumerate(numbers) if not are_equal(n, 0)}
    if not padded:
        return _unchanged(x, axis)
    dim = padded.pop()
    left, right = numbers[2 * (len(after) - 1 - dim) :][:2]
    if padded or are_equal(before[dim], 1) or not _holds(after[dim] >= before[dim]):
        return None
    if dim == axis:
        return RowOp(
            {x: axis}, lambda add, chunk: add(node.target, chunk(x), [left, right], *value)
        )
    if any(value) or not (_holds(left >= 0) and _holds(right >= 0)):
        return None
    return _unchanged(x, axis, _window_of(node, x, axis, dim, left))


def _reduction(node: fx.Node, axis: Axis) -> RowOp | None:
    x, dims = node.args[0], node.args[1] if len(node.args) > 1 else None
    dims = [dims] if isinstance(dims, int) else dims
    if axis is not None or not _is_shaped(x) or not dims or len(dims) > 1:
        return None
    dim = 1 if isinstance(node.args[1], int) else [1]
    return RowOp(
        {x: _as_class_axis(x, dims[0])},
        lambda add, chunk: add(node.target, chunk(x), dim, True, **node.kwargs),
    )


def _along_classes(node: fx.Node, axis: Axis) -> RowOp | None:
    """For an op that takes a tensor, an axis, and perhaps indices and values for each row."""
    x, dim, *others = node.args
    if not _is_shaped(x) or _as_class_axis(node, dim) != axis:
        return None
    operands = {y: _as_class_axis(y, dim) for y in (x, *others) if _is_shaped(y)}
    rank = example_of(node).dim()
    row_shapes = [
        [n for i, n in enumerate(example_of(y).shape) if i != dim % rank] for y in (node, *operands)
    ]
    if not all(all(map(are_same_rows, shape, row_shapes[0])) for shape in row_shapes):
        return None

    def on_chunk(add: Add, chunk: Callable[[fx.Node], fx.Node]) -> fx.Node:
        rest = [chunk(y) if _is_shaped(y) else y for y in others]
        return add(node.target, chunk(x), 1, *rest, **node.kwargs)

    return RowOp(operands, on_chunk)


def _product(node: fx.Node, axis: Axis) -> RowOp | None:
    """The rows are those of the first operand, or else the columns of the second."""
    *bias, a, b = node.args
    if a is b or node.kwargs or _as_class_axis(a, 1) is None:
        return None
    if axis == 1 and all(example_of(x).dim() == 1 for x in bias):
        return RowOp({a: 1}, lambda add, chunk: add(node.target, *bias, chunk(a), b))
    if axis == 0 and not bias:
        return RowOp(
            {b: 0},
            lambda add, chunk: add(node.target, chunk(b), add(aten.permute.default, a, [1, 0])),
        )
    return None


_RULES: dict[Any, Callable[[fx.Node, Axis], RowOp | None]] = {
    **dict.fromkeys(RESHAPES, _reshape),
    **dict.fromkeys(REDUCTIONS, _reduction),
    **dict.fromkeys(PRODUCTS, _product),
    aten._softmax.default: _along_classes,
    aten._to_copy.default: _cast,
    aten.clone.default: _copy,
    aten.constant_pad_nd.default: _pad,
    aten.cumsum.default: _along_classes,
    aten.detach.default: _copy,
    aten.expand.default: _expand,
    aten.full_like.default: _pointwise,
    aten.gather.default: _along_classes,
    aten.permute.default: _permute,
    aten.scatter.src: _along_classes,
    aten.scatter.value: _along_classes,
    aten.scatter_add.default: _along_classes,
    aten.slice.Tensor: _slice,
}


def as_row_op(node: fx.Node, axis: Axis) -> RowOp | None:
    """What the node does to a chunk if it has this class axis. None if it mixes rows."""
    if not (node.target in LOWERINGS or node.target in _RULES) or is_random(node.target):
        return None
    if not isinstance(node.meta.get("val"), torch.Tensor):
        return None
    if any(isinstance(x, fx.Node) for x in node.kwargs.values()):
        return None
    if node.target in _RULES:
        return _RULES[node.target](node, axis)
    return _pointwise(node, axis) if is_elementwise(node) else None


def as_sum_of_rows(node: fx.Node, x: fx.Node, axis: Axis) -> dict[fx.Node, Axis] | None:
    """If the node adds up all rows of x, the class axes of its operands.

    The gradient of a weight is such a sum, and so is that of a bias.
    """
    if node.target is aten.mm.default:
        a, b = node.args
        operands: dict[fx.Node, Axis] = {a: 0, b: 1}
        return operands if a is not b and operands[x] == axis else None
    if node.target not in (aten.sum.default, aten.sum.dim_IntList):
        return None
    rank = example_of(x).dim()
    summed = {i % rank for i in (*node.args, None)[1] or range(rank)}
    kept = set(class_axes_of(x)) - summed - {None, axis}
    return {x: axis} if example_of(node).is_floating_point() and not kept else None
