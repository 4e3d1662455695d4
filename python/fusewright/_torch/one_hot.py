"""Keeps the one-hot gradient of a loss out of memory, and out of reductions.

Picking each row's label out of the logits has a gradient with one number a row. Written as
`where(arange(n) == labels, values, 0)` it fuses with its users, and its sum over a row is known.
The gradient of the logits is then elementwise, and its kernel needs far fewer registers.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from fusewright._torch.nodes import example_of
from fusewright._torch.sizes import Unsupported
from fusewright._torch.writer import Writer

aten = torch.ops.aten


def class_dtype(count: Any) -> torch.dtype:
    """The dtype in which to compare each class with a label. A GPU compares 32 bits at a time."""
    return torch.int32 if statically_known_true(count < 2**31) else torch.int64


def _is_call(x: Any, op: Any) -> bool:
    return isinstance(x, fx.Node) and x.target is op


def _has_shape(x: fx.Node, shape: Any) -> bool:
    own = tuple(example_of(x).shape)
    return len(own) == len(shape) and bool(statically_known_true(sym_eq(own, tuple(shape))))


def _has_one_column(x: fx.Node, matrix: fx.Node) -> bool:
    return _has_shape(x, [*example_of(matrix).shape[:-1], 1])


def _is_last_axis(x: fx.Node, axis: int) -> bool:
    return axis in (-1, example_of(x).dim() - 1)


def _undoes_a_gather(scatter: fx.Node) -> bool:
    """Whether it is the gradient of picking one element a row. The gather checks the labels."""
    zeros, axis, labels, values = scatter.args
    gathers = [x for x in labels.users if x.target is aten.gather.default and x.args[1] == axis]
    return (
        _is_call(zeros, aten.full.default)
        and zeros.args[1] == 0
        and _is_last_axis(scatter, axis)
        and all(_has_one_column(x, scatter) for x in (labels, values))
        and any(_has_shape(x.args[0], example_of(scatter).shape) for x in gathers)
    )


def _contiguous(x: fx.Node) -> fx.Node:
    """A replacement must have the strides that its users were traced with."""
    return Writer(x).add(aten.clone.default, x, memory_format=torch.contiguous_format)


def _as_comparison(scatter: fx.Node) -> fx.Node:
    add, example = Writer(scatter).add, example_of(scatter)
    labels, values = map(_contiguous, scatter.args[2:])
    dtype = class_dtype(example.size(-1))
    classes = add(aten.arange.start_step, 0, example.size(-1), dtype=dtype, device=example.device)
    hit = add(aten.eq.Tensor, classes, add(aten._to_copy.default, labels, dtype=dtype))
    zero = add(aten.scalar_tensor.default, 0, dtype=example.dtype, device=example.device)
    return add(aten.where.self, hit, values, zero)


def _is_one_hot(x: fx.Node) -> bool:
    if not _is_call(x, aten.where.self):
        return False
    hit, values, zero = x.args
    is_zero = _is_call(zero, aten.scalar_tensor.default) and zero.args[0] == 0
    if not (is_zero and _is_call(hit, aten.eq.Tensor) and _has_one_column(values, x)):
        return False
    classes, labels = hit.args
    return (
        _is_call(classes, aten.arange.start_step)
        and classes.args[:-1] == (0,)
        and _has_one_column(labels, x)
        and all(example_of(y).dtype in (torch.int32, torch.int64) for y in hit.args)
    )


def _sums_one_hot_rows(total: fx.Node) -> bool:
    matrix, axes = total.args[:2]
    return (
        _is_one_hot(matrix)
        and len(axes or ()) == 1
        and _is_last_axis(matrix, axes[0])
        and _has_one_column(total, matrix)
        and example_of(total).dtype == example_of(matrix).dtype
    )


def _without_sum(total: fx.Node) -> fx.Node:
    add = Writer(total).add
    hit, values, zero = total.args[0].args
    classes, labels = hit.args
    is_low, is_high = add(aten.lt.Scalar, labels, 0), add(aten.ge.Scalar, labels, classes.args[1])
    misses = add(aten.bitwise_or.Tensor, is_low, is_high)
    return _contiguous(add(aten.where.self, misses, zero, values))


def _replace(node: fx.Node, rewrite: Callable[[fx.Node], fx.Node]) -> None:
    # The number of classes may depend on data.
    with node.graph.inserting_before(node), contextlib.suppress(Unsupported):
        node.replace_all_uses_with(rewrite(node))
        node.graph.erase_node(node)


def simplify_one_hots(joint_graph: fx.Graph) -> None:
    for node in list(joint_graph.nodes):
        if node.target is aten.scatter_add.default and _undoes_a_gather(node):
            _replace(node, _as_comparison)
        elif node.target is aten.sum.dim_IntList and _sums_one_hot_rows(node):
            _replace(node, _without_sum)
