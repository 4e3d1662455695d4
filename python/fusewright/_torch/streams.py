"""Runs a graph that uses streams or events.

Such an effect orders the work around it, though no data flows through it. A fusion would move work
across it, and has only one stream. So Dynamo's graph is cut at each effect and at each change of
stream, and every stretch between two cuts is compiled as a program of its own. Autograd then runs a
stretch's backward pass on its stream, as it does an eager op's.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch._dynamo import graph_bytecode_inputs as user_objects
from torch.utils import _pytree as pytree

Compile = Callable[[fx.GraphModule], Callable[..., Any]]
_DATA = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)


def _stream_of(node: fx.Node) -> int | None:
    """The number under which Dynamo has registered the stream of the node's `with` block."""
    index: int | None = node.meta.get("custom", {}).get("stream")
    return index


def _involves(node: fx.Node, kinds: Any) -> bool:
    examples = [x.meta.get("example_value") for x in (node, *node.all_input_nodes)]
    return any(isinstance(x, kinds) for x in pytree.tree_leaves(examples))


def _is_stream_effect(node: fx.Node) -> bool:
    if node.op not in ("call_function", "call_method"):
        return False
    is_stream_op = str(node.target).startswith("streams.")
    return is_stream_op or _involves(node, (torch.Stream, torch.Event))


def uses_streams(graph: fx.Graph) -> bool:
    return any(_stream_of(node) is not None or _is_stream_effect(node) for node in graph.nodes)


def _is_computation(node: fx.Node) -> bool:
    """A call without data sets a mode, such as autocast, whose scope may span several stretches."""
    if node.op in ("placeholder", "output") or _is_stream_effect(node):
        return False
    return node.op == "get_attr" or _involves(node, _DATA)


@dataclass
class _Stretch:
    run: Callable[..., Any]
    inputs: list[fx.Node]
    outputs: list[fx.Node]


def _stretch_of(module: fx.GraphModule, nodes: list[fx.Node], compile: Compile) -> _Stretch:
    members = set(nodes)
    operands = dict.fromkeys(x for node in nodes for x in node.all_input_nodes)
    inputs = [x for x in operands if x not in members]
    outputs = [node for node in nodes if not members.issuperset(node.users)]
    graph = fx.Graph()
    copies = {node: graph.placeholder(node.name) for node in inputs}
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(tuple(copies[node] for node in outputs))
    return _Stretch(compile(fx.GraphModule(module, graph)), inputs, outputs)


@contextlib.contextmanager
def _keeping_user_objects() -> Iterator[None]:
    """Dynamo has one registry of a call's streams and events, which each compiled call resets."""
    registry, alive = user_objects.index_to_external_object_weakref, user_objects.keep_alive
    entries, objects = dict(registry), list(alive)
    try:
        yield
    finally:
        registry.clear()
        registry.update(entries)
        alive[:] = objects


def _on_stream(index: int | None) -> contextlib.AbstractContextManager[Any]:
    if index is None:
        return contextlib.nullcontext()
    stream = user_objects.get_external_object_by_index(index)
    # A stream remembers only one earlier stream, so the user's own object must not be entered.
    return torch.Stream(stream.stream_id, stream.device_index, stream.device_type)


class CutAtStreams:
    def __init__(self, module: fx.GraphModule, compile: Compile) -> None:
        self._module = module
        # Each step has the number of its stream.
        self._steps: list[tuple[_Stretch | fx.Node, int | None]] = []
        runs = itertools.groupby(module.graph.nodes, lambda x: (_is_computation(x), _stream_of(x)))
        for (computes, stream), nodes in runs:
            steps = [_stretch_of(module, list(nodes), compile)] if computes else nodes
            self._steps += [(step, stream) for step in steps]

    def __call__(self, *args: Any) -> Any:
        # Every value lives until the end. Its memory could otherwise be reused on the stream that
        # made it while another stream still reads it.
        interpreter = fx.Interpreter(self._module, garbage_collect_values=False)
        interpreter.args_iter, values = iter(args), interpreter.env
        for step, stream in self._steps:
            with _on_stream(stream):
                if isinstance(step, fx.Node):
                    values[step] = interpreter.run_node(step)
                    continue
                with _keeping_user_objects():
                    results = step.run(*(values[node] for node in step.inputs))
                values.update(zip(step.outputs, results, strict=True))
        return values[self._module.graph.output_node()]
