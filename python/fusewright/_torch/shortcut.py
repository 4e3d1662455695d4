"""Finds the graphs for which AOTAutograd's wrappers do nothing, so that a call can skip them.

Around an inference graph they flatten subclasses, pass on parameters and effect tokens, turn off
gradients and autocast, apply mutations, rebuild aliases, and mark the outputs' dynamic axes.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from fusewright import _native
from fusewright._torch.handover import is_static
from fusewright._torch.internals import FakeTensor, InputAliasInfo, OutputType, TracingContext
from fusewright._torch.lowerings import VIEWS
from fusewright._torch.runner import Runner
from fusewright._torch.translate import Translation

_PLAIN_TYPES = {torch.Tensor, torch.nn.Parameter, FakeTensor, torch.SymInt, int}


def has_plain_boundary(module: fx.GraphModule, inputs: list[Any]) -> bool:
    """Whether Dynamo's graph takes and gives only ordinary tensors and sizes."""
    graph = module.graph
    nodes = [*graph.find_nodes(op="placeholder"), *graph.output_node().all_input_nodes]
    kinds = {type(node.meta.get("example_value")) for node in nodes} | set(map(type, inputs))
    return kinds <= _PLAIN_TYPES and not [*module.parameters(), *module.buffers()]


def _is_changed(facts: InputAliasInfo) -> bool:
    return bool(
        facts.mutates_data
        or facts.mutates_metadata
        or facts.mutates_storage_metadata
        or facts.mutation_inductor_storage_resize
    )


def needs_no_wrappers(translation: Translation) -> bool:
    """Whether AOTAutograd's wrappers would do nothing. Call it while the graph is compiled."""
    context = TracingContext.try_get()
    facts = context.fw_metadata if context else None
    # Gradient mode and autocast matter only to what PyTorch computes.
    computes = translation.calls or any(
        x.target not in VIEWS for x in translation.epilogue.evaluates
    )
    if facts is None or computes:
        return False
    return not (
        facts.tokens
        or facts.is_rng_op_functionalized
        or facts.grad_enabled_mutation is not None
        or any(map(_is_changed, facts.input_info))
        or any(x.output_type != OutputType.non_alias or x.dynamic_dims for x in facts.output_info)
    )


def _needs_no_python(runner: Runner, graph: fx.Graph) -> bool:
    translation = runner.translation
    outputs = list(graph.output_node().args[0])
    return (
        not (runner.is_random or runner.size_sources or translation.written or runner.watch)
        and all(node.op == "placeholder" for node in translation.inputs)
        and outputs == translation.epilogue.receives
        and all(map(is_static, outputs))
    )


class Shortcut:
    """How to call a graph without the wrappers. It can be pickled."""

    def __init__(self, runner: Runner, graph: fx.Graph) -> None:
        self._runner = runner
        self.input_count = len(graph.find_nodes(op="placeholder"))
        # The results' shapes and strides, if the whole call can be made in C++.
        self._layouts: list[tuple[Sequence[int], Sequence[int]]] | None = None
        if _needs_no_python(runner, graph):
            examples = [node.meta["val"] for node in runner.translation.epilogue.receives]
            self._layouts = [(x.shape, x.stride()) for x in examples]

    def direct_call(self) -> Callable[..., Any]:
        """What Dynamo calls in place of the wrappers."""
        runner, run = self._runner, self._runner.run
        if self._layouts is None:
            return lambda *args: run([*args])
        run_plain = _native.PlainGraph(
            runner.program, runner.gpu, runner.input_slots, self._layouts, runner.check
        ).call

        def call(*args: Any) -> Any:
            try:
                outputs = run_plain(args)
            except _native.InternalError as error:
                raise runner.reproducible(error) from error
            return run([*args]) if outputs is None else outputs

        return call
