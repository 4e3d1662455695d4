"""The entry point: AOTAutograd makes forward and backward graphs, and each becomes one fusion."""

from collections.abc import Callable
from typing import Any

from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from fusewright._torch.decompositions import decompositions
from fusewright._torch.in_place import restore_indexed_writes
from fusewright._torch.runner import Runner
from fusewright._torch.translate import translate


def compile_aten(module: fx.GraphModule, example_inputs: list[Any]) -> Runner:
    restore_indexed_writes(module.graph)
    return Runner(module, translate(module))


def compile_graph(module: fx.GraphModule, example_inputs: list[Any]) -> Callable[..., Any]:
    compiled: Callable[..., Any] = aot_autograd(
        fw_compiler=compile_aten,
        partition_fn=min_cut_rematerialization_partition,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )(module, example_inputs)
    return compiled
