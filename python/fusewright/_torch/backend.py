"""The entry point: AOTAutograd makes forward and backward graphs, and each becomes one fusion."""

import functools
from collections.abc import Callable
from typing import Any, cast

from torch import fx

from fusewright._torch import pipeline
from fusewright._torch.attention_training import NotFusedError, use_plain_softmax
from fusewright._torch.cache import CompiledGraph, as_compiler, caching, for_precompile
from fusewright._torch.calls import UnfusedGraph
from fusewright._torch.capturable import CaptureFacts, Role, capture_facts
from fusewright._torch.collectives import overlap_collectives
from fusewright._torch.decompositions import decompositions
from fusewright._torch.flex_attention import expand_flex_attention
from fusewright._torch.internals import aot_autograd
from fusewright._torch.nodes import location_of, name_inputs
from fusewright._torch.options import Options, logger, options_of
from fusewright._torch.partition import partition
from fusewright._torch.replays import with_replays
from fusewright._torch.resize_gradients import tracing_resizes
from fusewright._torch.sdpa.tracing import tracing_attention
from fusewright._torch.shortcut import Shortcut, has_plain_boundary, needs_no_wrappers
from fusewright._torch.streams import CutAtStreams, uses_streams
from fusewright._torch.transforms import Backward, with_forward_mode
from fusewright._torch.workarounds import margin_loss, scalar_inputs
from fusewright._torch.workarounds.attention_seeds import move_attention_seeds
from fusewright._torch.workarounds.corrections import correct_graph, safe_tracing, why_untraceable
from fusewright._torch.workarounds.shared_inputs import with_overlap_check


def compile_graph(
    module: fx.GraphModule,
    example_inputs: list[Any],
    options: dict[str, Any] | None = None,
    mode: str | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """The backend that torch.compile calls with each of Dynamo's graphs.

    `name` is a label that torch.compile passes for its own diagnostics.
    """
    return compile_with(module, example_inputs, options_of(mode, options or {}))


def compile_with(
    module: fx.GraphModule, example_inputs: list[Any], options: Options
) -> Callable[..., Any]:
    if objection := why_untraceable(module):
        reason, node = objection
        logger.warning("PyTorch runs a graph, since %s (%s:%d)", reason, *location_of(node))
        return cast("Callable[..., Any]", module)
    compile = functools.partial(_compile_on_one_stream, options=options)
    if uses_streams(module.graph):
        return CutAtStreams(module, example_inputs, compile)
    return compile(module, example_inputs)


class _Compilers:
    """Compiles the aten graphs that AOTAutograd makes of one graph of Dynamo's."""

    def __init__(self, module: fx.GraphModule, options: Options) -> None:
        self._dynamo_graph, self._options = module.graph, options

    def for_role(self, role: Role) -> Any:
        compile = {
            Role.INFERENCE: self._inference,
            Role.FORWARD: self._forward,
            Role.BACKWARD: self._backward,
        }[role]

        def prepare_and_compile(module: fx.GraphModule) -> CompiledGraph:
            if role is not Role.BACKWARD:
                name_inputs(module.graph, self._dynamo_graph)
            elif self._options.cuda_graphs:
                move_attention_seeds(module)
            overlap_collectives(module.graph)
            return compile(module, capture_facts(module, role, self._options))

        return as_compiler(prepare_and_compile)

    def _inference(self, module: fx.GraphModule, facts: CaptureFacts | None) -> CompiledGraph:
        runner = pipeline.compile_inference(module, self._options)
        skips_wrappers = facts is None and needs_no_wrappers(runner.translation)
        shortcut = Shortcut(runner, module.graph) if skips_wrappers else None
        return CompiledGraph(with_replays(runner, facts), shortcut)

    def _forward(self, module: fx.GraphModule, facts: CaptureFacts | None) -> CompiledGraph:
        return CompiledGraph(with_replays(pipeline.compile_aten(module, self._options), facts))

    def _backward(self, module: fx.GraphModule, facts: CaptureFacts | None) -> CompiledGraph:
        # The passes add writes in place, which batched gradients would not fit.
        unfused = UnfusedGraph(module)
        runner = pipeline.compile_backward(module, self._options)
        return CompiledGraph(Backward(module.graph, with_replays(runner, facts), unfused))


def _compile_on_one_stream(
    module: fx.GraphModule, example_inputs: list[Any], options: Options
) -> Callable[..., Any]:
    correct_graph(module)
    expand_flex_attention(module)
    use_plain_softmax(module)
    try:
        return _trace_and_compile(module, example_inputs, options, trains_attention=True)
    except NotFusedError:
        logger.info("PyTorch's kernels train a graph's attention, since some of it would not fuse")
    return _trace_and_compile(module, example_inputs, options, trains_attention=False)


def _trace_and_compile(
    module: fx.GraphModule, example_inputs: list[Any], options: Options, trains_attention: bool
) -> Callable[..., Any]:
    is_plain = has_plain_boundary(module, example_inputs)
    compilers = _Compilers(module, options)
    backend = aot_autograd(
        fw_compiler=compilers.for_role(Role.FORWARD),
        bw_compiler=compilers.for_role(Role.BACKWARD),
        inference_compiler=compilers.for_role(Role.INFERENCE),
        partition_fn=functools.partial(partition, settings=options),
        decompositions=decompositions(options.eager_random),
        keep_inference_input_mutations=True,
    )
    with (
        margin_loss.left_whole(),
        tracing_attention(options, trains_attention),
        tracing_resizes(),
        scalar_inputs.kept_as_tensors(),
        safe_tracing(module),
        caching(module, example_inputs, options) as graphs,
    ):
        wrapped: Callable[..., Any] = backend(module, example_inputs)
    shortcut = graphs[-1].shortcut if graphs and is_plain else None
    if shortcut is not None and shortcut.input_count == len(example_inputs):
        call = shortcut.direct_call()
    else:
        call = with_overlap_check(wrapped, module, example_inputs)
    return for_precompile(with_forward_mode(call, module), wrapped)
