"""The entry point: AOTAutograd makes forward and backward graphs, and each becomes one fusion."""

import functools
from collections.abc import Callable
from typing import Any

from torch import fx

from fusewright._native import UserError
from fusewright._torch import margin_loss, scalar_inputs
from fusewright._torch.decompositions import decompositions
from fusewright._torch.donation import donated_inputs, reuse_donated
from fusewright._torch.duplicates import merge_duplicates
from fusewright._torch.in_place import (
    restore_index_puts,
    return_inputs_themselves,
    return_views_of_inputs,
)
from fusewright._torch.index_rules import check_one_hot_classes
from fusewright._torch.internals import aot_autograd, autocast_disabled
from fusewright._torch.nodes import name_inputs
from fusewright._torch.padding import pad_products
from fusewright._torch.partition import partition
from fusewright._torch.peak import lower_peak
from fusewright._torch.runner import Options, Runner
from fusewright._torch.saturation import saturate_e4m3
from fusewright._torch.shortcut import direct_call, has_plain_boundary, needs_no_wrappers
from fusewright._torch.streams import CutAtStreams, uses_streams
from fusewright._torch.transforms import Backward, with_forward_mode
from fusewright._torch.translate import translate


def compile_aten(module: fx.GraphModule, example_inputs: list[Any], options: Options) -> Runner:
    # A backward pass is compiled at its first call, which may come under autocast.
    with autocast_disabled():
        return_inputs_themselves(module.graph)
        restore_index_puts(module.graph)
        saturate_e4m3(module.graph)
        pad_products(module.graph)
        return Runner(module, translate(module, options.batch_invariant), options)


def compile_inference(
    module: fx.GraphModule, example_inputs: list[Any], options: Options
) -> Runner:
    return_views_of_inputs(module.graph)
    # For training, the partitioner does this.
    merge_duplicates(module.graph)
    return compile_aten(module, example_inputs, options)


def compile_backward(
    module: fx.GraphModule, example_inputs: list[Any], options: Options
) -> Backward:
    def compile() -> Runner:
        donated = donated_inputs()
        reuse_donated(module.graph, donated)
        lower_peak(module.graph, set(donated))
        return compile_aten(module, example_inputs, options)

    return Backward(module, compile)


def _checked_options(options: dict[str, Any], mode: str | None) -> Options:
    if mode is not None or options.keys() - {"check", "batch_invariant"}:
        raise UserError(
            "the backend has no modes, and only the options 'check' and 'batch_invariant', but got "
            f"{mode or options!r}"
        )
    return Options(**{name: bool(value) for name, value in options.items()})


def compile_graph(
    module: fx.GraphModule,
    example_inputs: list[Any],
    options: dict[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    chosen = _checked_options(options or {}, mode)
    compile = functools.partial(_compile_on_one_stream, chosen=chosen)
    if uses_streams(module.graph):
        return CutAtStreams(module, example_inputs, compile)
    return compile(module, example_inputs)


def _compile_on_one_stream(
    module: fx.GraphModule, example_inputs: list[Any], chosen: Options
) -> Callable[..., Any]:
    check_one_hot_classes(module)
    is_plain = has_plain_boundary(module, example_inputs)
    direct: list[Callable[..., Any]] = []

    def forward_compiler(aten_module: fx.GraphModule, aten_inputs: list[Any]) -> Runner:
        name_inputs(aten_module.graph, module.graph)
        return compile_aten(aten_module, aten_inputs, chosen)

    def inference_compiler(aten_module: fx.GraphModule, aten_inputs: list[Any]) -> Runner:
        name_inputs(aten_module.graph, module.graph)
        runner = compile_inference(aten_module, aten_inputs, chosen)
        same_inputs = len(aten_inputs) == len(example_inputs)
        if is_plain and same_inputs and needs_no_wrappers(runner.translation):
            direct.append(direct_call(runner, aten_module.graph))
        return runner

    backend = aot_autograd(
        fw_compiler=forward_compiler,
        bw_compiler=functools.partial(compile_backward, options=chosen),
        inference_compiler=inference_compiler,
        partition_fn=partition,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    with margin_loss.left_whole(), scalar_inputs.kept_as_tensors():
        compiled: Callable[..., Any] = backend(module, example_inputs)
    return with_forward_mode(direct[0] if direct else compiled, module)
