"""Adds nodes to a graph, at its insertion point."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from fusewright._torch.nodes import add_node, example_of
from fusewright._torch.sizes import are_equal

aten = torch.ops.aten


@contextlib.contextmanager
def adding_before(place: fx.Node, policy: CheckpointPolicy | None) -> Iterator[None]:
    """The new nodes get that policy, and not the one of the nodes that they are made like."""
    node = place.prev
    with place.graph.inserting_before(place):
        yield
    while (node := node.next) is not place:
        node.meta.pop("ac_graph_id", None)
        node.meta.pop("recompute", None)
        if policy is not None and isinstance(node.meta["val"], torch.Tensor):
            node.meta["recompute"] = policy


def with_dtype(x: fx.Node, dtype: torch.dtype) -> fx.Node:
    return x if example_of(x).dtype == dtype else add_node(x, aten._to_copy.default, x, dtype=dtype)


def zero_where(condition: fx.Node, x: fx.Node) -> fx.Node:
    example = example_of(x)
    zero = add_node(x, aten.scalar_tensor.default, 0, dtype=example.dtype, device=example.device)
    return add_node(x, aten.where.self, condition, zero, x)


def add_shape(x: fx.Node) -> list[Any]:
    """Its extents, with a node for each symbolic one."""
    extents = enumerate(example_of(x).shape)
    return [n if isinstance(n, int) else add_node(x, aten.sym_size.int, x, i) for i, n in extents]


def is_row_major(x: fx.Node) -> bool:
    """Whether it is contiguous in every call. It adds no guard."""
    example, step = example_of(x), 1
    for extent, stride in zip(example.shape[::-1], example.stride()[::-1], strict=True):
        if not are_equal(extent, 1) and not are_equal(stride, step):
            return False
        step *= extent
    return True


def add_reshape(x: fx.Node, shape: list[Any]) -> fx.Node:
    if not is_row_major(x):
        x = add_node(x, aten.clone.default, x, memory_format=torch.contiguous_format)
    return add_node(x, aten.view.default, x, shape)


def as_column_of(x: fx.Node, matrix: fx.Node) -> fx.Node:
    """Reshapes one number for each row of the matrix, so that it broadcasts along the rows."""
    return add_reshape(x, [*add_shape(matrix)[:-1], 1])
