"""The entry point: AOTAutograd makes forward and backward graphs, and each becomes one fusion."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from fusewright._native import UserError
from fusewright._torch.decompositions import decompositions
from fusewright._torch.in_place import restore_index_puts
from fusewright._torch.padding import pad_products
from fusewright._torch.runner import Runner
from fusewright._torch.translate import translate


def _partition(joint: fx.GraphModule, inputs: Any, **options: Any) -> Any:
    # The partitioner would save what autograd detached, rather than compute it again.
    for node in joint.graph.find_nodes(op="call_function", target=torch.ops.aten.detach.default):
        if all(user.op != "output" for user in node.users):
            node.replace_all_uses_with(node.args[0])
            joint.graph.erase_node(node)
    pad_products(joint.graph)
    return min_cut_rematerialization_partition(joint, inputs, **options)


def compile_aten(module: fx.GraphModule, example_inputs: list[Any], check: bool = False) -> Runner:
    restore_index_puts(module.graph)
    pad_products(module.graph)
    return Runner(module, translate(module), check)


def compile_graph(
    module: fx.GraphModule,
    example_inputs: list[Any],
    options: dict[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    options = options or {}
    if mode is not None or options.keys() - {"check"}:
        raise UserError(
            f"the backend has no modes, and only the option 'check', but got {mode or options!r}"
        )
    compiled: Callable[..., Any] = aot_autograd(
        fw_compiler=functools.partial(compile_aten, check=bool(options.get("check"))),
        partition_fn=_partition,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )(module, example_inputs)
    return compiled
