"""Runs a graph that uses streams or events.

Such an effect orders the work around it, though no data flows through it. A fusion would move work
across it, and has only one stream. So Dynamo's graph is cut at each effect and at each change of
stream, and every stretch between two cuts is compiled as a graph of its own. Autograd then runs a
stretch's backward pass on its stream, as it does an eager op's.
"""

import contextlib
import copy
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from fusewright._torch.internals import (
    TracingContext,
    enable_python_dispatcher,
    get_external_object_by_index,
    pytree,
    to_fake_tensor,
    tracing,
)

Compile = Callable[[fx.GraphModule, list[Any]], Callable[..., Any]]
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
    """Whether the node computes data, and so belongs to a stretch.

    A call without data sets a mode, such as autocast, whose scope may span several stretches.
    """
    if node.op in ("placeholder", "output") or _is_stream_effect(node):
        return False
    return node.op == "get_attr" or _involves(node, _DATA)


class _Stretch:
    """Neighbouring computations on one stream. They run in PyTorch until they are compiled."""

    def __init__(self, module: fx.GraphModule, nodes: list[fx.Node]) -> None:
        members = set(nodes)
        operands = dict.fromkeys(x for node in nodes for x in node.all_input_nodes)
        self.inputs = [x for x in operands if x not in members]
        self.outputs = [node for node in nodes if not members.issuperset(node.users)]
        graph = fx.Graph()
        copies: dict[fx.Node, fx.Node] = {}
        for node in self.inputs:
            copies[node] = graph.placeholder(node.name)
            copies[node].meta["example_value"] = node.meta.get("example_value")
        for node in nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(tuple(copies[node] for node in self.outputs))
        self.function: Callable[..., Any] = fx.GraphModule(module, graph)

    def run(self, values: dict[fx.Node, Any]) -> None:
        results = self.function(*(values[node] for node in self.inputs))
        values.update(zip(self.outputs, results, strict=True))


def _on_stream(index: int | None) -> contextlib.AbstractContextManager[Any]:
    if index is None:
        return contextlib.nullcontext()
    stream = get_external_object_by_index(index)
    # A stream remembers only one earlier stream, so the user's own object must not be entered.
    same: contextlib.AbstractContextManager[Any] = torch.Stream(
        stream.stream_id, stream.device_index, stream.device_type
    )
    return same


class CutAtStreams:
    def __init__(self, module: fx.GraphModule, inputs: list[Any], compile: Compile) -> None:
        self._module = module
        # Each step has the number of its stream.
        self._steps: list[tuple[_Stretch | fx.Node, int | None]] = []
        # A graph's own iterator would start again when groupby reads past its end.
        all_nodes = list(module.graph.nodes)
        runs = itertools.groupby(all_nodes, lambda x: (_is_computation(x), _stream_of(x)))
        for (computes, stream), nodes in runs:
            steps = [_Stretch(module, list(nodes))] if computes else nodes
            self._steps += [(step, stream) for step in steps]
        # AOTAutograd cannot take a size that depends on data from one graph into the next.
        if not any(node.meta.get("unbacked_bindings") for node in all_nodes):
            with torch.set_grad_enabled(torch.is_grad_enabled()):
                self._compile_stretches(inputs, compile)

    def _interpreter(self, args: Any) -> fx.Interpreter:
        # Every value lives until the end. Its memory could otherwise be reused on the stream that
        # made it while another stream still reads it.
        interpreter = fx.Interpreter(self._module, garbage_collect_values=False)
        interpreter.args_iter = iter(args)
        return interpreter

    def _compile_stretches(self, inputs: list[Any], compile: Compile) -> None:
        """Runs the steps on fake tensors, which gives each stretch its inputs and its modes."""
        context = TracingContext.get()
        interpreter = self._interpreter(
            to_fake_tensor(x, context.fake_mode) if isinstance(x, torch.Tensor) else x
            for x in inputs
        )
        values = interpreter.env
        for step, _ in self._steps:
            if isinstance(step, _Stretch):
                # AOTAutograd keeps a graph's facts in the context, for its backward pass.
                with tracing(copy.copy(context)):
                    compiled = compile(step.function, [values[node] for node in step.inputs])
                with context.fake_mode, enable_python_dispatcher():
                    step.run(values)
                step.function = compiled
            elif _is_stream_effect(step):
                values[step] = step.meta.get("example_value")
            else:
                values[step] = interpreter.run_node(step)

    def __call__(self, *args: Any) -> Any:
        interpreter = self._interpreter(args)
        for step, stream in self._steps:
            with _on_stream(stream):
                if isinstance(step, _Stretch):
                    step.run(interpreter.env)
                else:
                    interpreter.env[step] = interpreter.run_node(step)
        return interpreter.env[self._module.graph.output_node()]
