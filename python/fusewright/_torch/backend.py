"""The entry point: AOTAutograd makes forward and backward graphs, and each becomes one fusion."""

import functools
from collections.abc import Callable
from typing import Any

from torch import fx

from fusewright._torch import margin_loss, pipeline, scalar_inputs
from fusewright._torch.attention_seeds import move_attention_seeds
from fusewright._torch.cache import CompiledGraph, as_compiler, caching
from fusewright._torch.calls import UnfusedGraph
from fusewright._torch.capturable import Role, capture_facts
from fusewright._torch.decompositions import decompositions
from fusewright._torch.index_rules import check_one_hot_classes
from fusewright._torch.internals import aot_autograd
from fusewright._torch.nodes import name_inputs
from fusewright._torch.options import Options, options_of
from fusewright._torch.partition import partition
from fusewright._torch.replays import with_replays
from fusewright._torch.shortcut import Shortcut, has_plain_boundary, needs_no_wrappers
from fusewright._torch.streams import CutAtStreams, uses_streams
from fusewright._torch.transforms import Backward, with_forward_mode


def compile_graph(
    module: fx.GraphModule,
    example_inputs: list[Any],
    options: dict[str, Any] | None = None,
    mode: str | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """`name` is a label that torch.compile passes for its own diagnostics."""
    return compile_with(module, example_inputs, options_of(mode, options or {}))


def compile_with(
    module: fx.GraphModule, example_inputs: list[Any], options: Options
) -> Callable[..., Any]:
    compile = functools.partial(_compile_on_one_stream, options=options)
    if uses_streams(module.graph):
        return CutAtStreams(module, example_inputs, compile)
    return compile(module, example_inputs)


class _Compilers:
    """Compiles the aten graphs that AOTAutograd makes of one graph of Dynamo's."""

    def __init__(self, module: fx.GraphModule, options: Options) -> None:
        self._dynamo_graph, self._options = module.graph, options

    def inference(self, module: fx.GraphModule) -> CompiledGraph:
        name_inputs(module.graph, self._dynamo_graph)
        facts = capture_facts(module, Role.INFERENCE, self._options)
        runner = pipeline.compile_inference(module, self._options)
        skips_wrappers = facts is None and needs_no_wrappers(runner.translation)
        shortcut = Shortcut(runner, module.graph) if skips_wrappers else None
        return CompiledGraph(with_replays(runner, facts), shortcut)

    def forward(self, module: fx.GraphModule) -> CompiledGraph:
        name_inputs(module.graph, self._dynamo_graph)
        facts = capture_facts(module, Role.FORWARD, self._options)
        return CompiledGraph(with_replays(pipeline.compile_aten(module, self._options), facts))

    def backward(self, module: fx.GraphModule) -> CompiledGraph:
        if self._options.cuda_graphs:
            move_attention_seeds(module.graph)
        # The passes add writes in place, which batched gradients would not fit.
        unfused = UnfusedGraph(module)
        facts = capture_facts(module, Role.BACKWARD, self._options)
        runner = pipeline.compile_backward(module, self._options)
        return CompiledGraph(Backward(module.graph, with_replays(runner, facts), unfused))


def _compile_on_one_stream(
    module: fx.GraphModule, example_inputs: list[Any], options: Options
) -> Callable[..., Any]:
    check_one_hot_classes(module)
    is_plain = has_plain_boundary(module, example_inputs)
    compilers = _Compilers(module, options)
    backend = aot_autograd(
        fw_compiler=as_compiler(compilers.forward),
        bw_compiler=as_compiler(compilers.backward),
        inference_compiler=as_compiler(compilers.inference),
        partition_fn=functools.partial(partition, pads_products=options.pads_products),
        decompositions=decompositions(options.eager_random),
        keep_inference_input_mutations=True,
    )
    with (
        margin_loss.left_whole(),
        scalar_inputs.kept_as_tensors(),
        caching(module, example_inputs, options) as graphs,
    ):
        wrapped: Callable[..., Any] = backend(module, example_inputs)
    shortcut = graphs[-1].shortcut if graphs and is_plain else None
    if shortcut is not None and shortcut.input_count == len(example_inputs):
        call = with_forward_mode(shortcut.direct_call(), module)
    else:
        call = with_forward_mode(wrapped, module)
    # PyTorch's precompile saves a graph through this.
    call.serialize = getattr(wrapped, "serialize", None)  # type: ignore[attr-defined]
    return call
