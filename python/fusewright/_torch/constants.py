"""Computes, while compiling, those tensors of an aten graph that are the same at every call."""

import operator
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_symbols

from fusewright._torch.internals import (
    autocast_disabled,
    pytree,
    schema_of,
    unset_fake_temporarily,
)
from fusewright._torch.nodes import is_empty, is_random, is_strided_fake

aten = torch.ops.aten
_CPU = torch.device("cpu")
# The most that the steps of one evaluation may allocate in all. This bounds its time too.
MOST_BYTES = 1 << 31


def _is_literal(node: fx.Node) -> bool:
    """Whether it is the data of a `torch.tensor(...)`. Any other attribute may change later."""
    return node.op == "get_attr" and all(
        x.target is aten.lift_fresh_copy.default for x in node.users
    )


def _is_pure(node: fx.Node) -> bool:
    """Whether it gives tensors of fixed shapes, whose values follow from its operands alone."""
    if node.target is operator.getitem or _is_literal(node):
        return True
    schema = schema_of(node.target)
    if schema is None or node.target.namespace != "aten" or schema.is_mutable:
        return False
    if is_random(node.target) or is_empty(node):
        return False
    results = pytree.tree_leaves(node.meta.get("val"))
    return all(is_strided_fake(x) and not free_symbols(x) for x in results)


def constant_steps(result: fx.Node) -> list[fx.Node] | None:
    """The nodes that compute the result, in order, or None if it may differ between calls."""
    steps, pending = {result}, [result]
    while pending:
        node = pending.pop()
        if not _is_pure(node):
            return None
        operands = [x for x in node.all_input_nodes if x not in steps]
        steps.update(operands)
        pending += operands
    return sorted(steps)


def _allocated_bytes(steps: list[fx.Node]) -> int:
    examples = pytree.tree_leaves([node.meta.get("val") for node in steps])
    storages = {x.untyped_storage() for x in examples if is_strided_fake(x)}
    return sum(storage.nbytes() for storage in storages)


def graph_on_cpu(steps: list[fx.Node]) -> fx.Graph:
    """A graph of the steps alone. Its nodes get new names, so equal steps give equal text."""
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}

    def copy(x: Any) -> Any:
        if isinstance(x, fx.Node):
            return copies[x]
        return _CPU if isinstance(x, torch.device) else x

    for node in steps:
        args, keywords = fx.node.map_aggregate((node.args, node.kwargs), copy)
        copies[node] = graph.create_node(node.op, node.target, args, keywords)
    graph.output(copies[steps[-1]])
    return graph


def evaluate(module: torch.nn.Module, steps: list[fx.Node]) -> torch.Tensor | None:
    """Runs the steps on the CPU. Gives None if they are too large, or fail there."""
    if _allocated_bytes(steps) > MOST_BYTES:
        return None
    graph = graph_on_cpu(steps)
    interpreter = fx.Interpreter(module, graph=graph)
    try:
        with unset_fake_temporarily(), autocast_disabled(), _CPU:
            literals = {x: interpreter.run_node(x).cpu() for x in graph.find_nodes(op="get_attr")}
            result: torch.Tensor = interpreter.run(initial_env=literals)
            return result
    except (IndexError, RuntimeError):
        # If the fault is the program's, such as a bad index, its call will report it.
        return None
