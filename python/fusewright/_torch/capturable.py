"""Finds out from an aten graph whether a CUDA graph can capture it, and how its values cross."""

import enum
import logging
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import has_free_symbols, has_free_unbacked_symbols

from fusewright._native import ReplayInput
from fusewright._torch.collectives import is_collective
from fusewright._torch.internals import TracingContext, pytree
from fusewright._torch.nodes import graph_modules, is_gradient, is_random, location_of
from fusewright._torch.options import Options
from fusewright._torch.workarounds.attention_seeds import has_seeds_in_a_body, is_attention_seed

aten = torch.ops.aten
logger = logging.getLogger("fusewright")

_HOST_DECIDES = "the host must read a value from the GPU"
# By the start of an op's name.
_REFUSED_OPS = {
    "aten._local_scalar_dense": _HOST_DECIDES,
    "cond": _HOST_DECIDES,
    "while_loop": _HOST_DECIDES,
    "with_effects": "it has a side effect",
    "run_and_save_rng_state": "it saves the state of a generator",
    "run_with_rng_state": "it restores the state of a generator",
    "aten.set_": "it gives an input other memory",
    "inductor.resize_storage_bytes_": "it gives an input other memory",
}


class Role(enum.Enum):
    INFERENCE = enum.auto()
    FORWARD = enum.auto()
    BACKWARD = enum.auto()


@dataclass(frozen=True)
class CaptureFacts:
    device: torch.device
    # The positions of the arguments: tensors on the GPU, each with how it is passed; those of them
    # whose shapes may change; symbolic numbers; and tensors of rank 0 on the CPU.
    tensors: dict[int, ReplayInput]
    dynamic_tensors: list[int]
    numbers: list[int]
    cpu_scalars: list[int]
    # The results from this one on are saved for the backward pass, and the user never sees them.
    first_saved: int


def log_no_capture(reason: str) -> None:
    logger.warning("a graph runs without a CUDA graph, since %s", reason)


def _tensors_of(node: fx.Node) -> list[torch.Tensor]:
    return [x for x in pytree.tree_leaves(node.meta.get("val")) if isinstance(x, torch.Tensor)]


def _is_written(node: fx.Node) -> bool:
    return any(x.target is aten.copy_.default and x.args[0] is node for x in node.users)


def _is_addressed_by_offset(node: fx.Node) -> bool:
    """Whether `as_strided` views it. That may read memory beside it, which a copy would lack."""
    return any(
        "as_strided" in str(user.target)
        or (getattr(user.target, "is_view", False) and _is_addressed_by_offset(user))
        for user in node.users
    )


def _why_not_op(node: fx.Node) -> str | None:
    is_wrapped = str(node.target).startswith("auto_functionalized")
    op = node.args[0] if is_wrapped else node.target
    for start, reason in _REFUSED_OPS.items():
        if str(op).startswith(start):
            return reason
    # Each process decides for itself when to capture, and NCCL needs them all to agree.
    if is_collective(node):
        return "it is a collective"
    tags = getattr(op, "tags", ())
    if torch.Tag.cudagraph_unsafe in tags:
        return "it is marked cudagraph_unsafe"
    if has_free_unbacked_symbols(_tensors_of(node)):
        return "its shape depends on data"
    example = node.meta.get("val")
    # Attention ops name a CPU tensor among their results, which a capture puts on the GPU.
    if not isinstance(example, torch.Tensor) or example.is_cuda or not tags:
        return None
    reads_gpu = any(x.is_cuda for operand in node.all_input_nodes for x in _tensors_of(operand))
    is_constant = example.dim() == 0 and not is_random(node.target)
    if reads_gpu or not is_constant or node.target is aten.copy_.default:
        return "it computes on the CPU"
    return None


def _why_not_value(example: Any) -> str | None:
    """Why an argument or a result keeps the graph from being captured, if it does."""
    if not isinstance(example, torch.Tensor):
        is_number = isinstance(example, (torch.SymInt, torch.SymFloat, torch.SymBool, int, float))
        return None if is_number or example is None else f"a {type(example).__name__} crosses it"
    if example.layout != torch.strided or example.is_neg() or example.is_conj():
        return "a sparse tensor, or a negated or conjugated view, crosses it"
    return None if example.is_cuda or example.dim() == 0 else "a tensor on the CPU crosses it"


def _why_not(module: fx.GraphModule, options: Options) -> str | None:
    if options.check:
        return "check mode is on"
    if has_seeds_in_a_body(module):
        return "a region in it has the backward pass of an attention with dropout"
    for part in graph_modules(module):
        for node in part.graph.nodes:
            if node.op == "call_function" and (reason := _why_not_op(node)):
                file, line = location_of(node)
                return f"it has {node.target} ({file}:{line}): {reason}"
    graph = module.graph
    crossing = [*graph.find_nodes(op="placeholder"), *graph.output_node().all_input_nodes]
    examples = [node.meta.get("val") for node in crossing]
    reason = next(filter(None, map(_why_not_value, examples)), None)
    if reason is None and options.skips_dynamic_cuda_graphs:
        is_dynamic = any(has_free_symbols(x) for x in examples if x is not None)
        return "its shapes are dynamic, and the options skip such graphs" if is_dynamic else None
    return reason


def _kind_of(node: fx.Node, role: Role, is_static: bool) -> ReplayInput:
    if role is Role.BACKWARD:
        # A gradient may be a negated view, or have no memory. Copying it deals with both.
        is_copied = is_gradient(node) or is_attention_seed(node)
        return ReplayInput.COPIED if is_copied else ReplayInput.IN_PLACE
    if is_static or _is_written(node) or _is_addressed_by_offset(node):
        return ReplayInput.IN_PLACE
    return ReplayInput.MOVABLE


def capture_facts(module: fx.GraphModule, role: Role, options: Options) -> CaptureFacts | None:
    """None if the graph is not to be captured. It must be functional, as AOTAutograd gives it."""
    if not options.cuda_graphs:
        return None
    gpus = {x.device for node in module.graph.nodes for x in _tensors_of(node) if x.is_cuda}
    if not gpus:
        return None
    if reason := "it uses several GPUs" if len(gpus) > 1 else _why_not(module, options):
        log_no_capture(reason)
        return None
    return facts_on(gpus.pop(), module.graph, role)


def facts_on(device: torch.device, graph: fx.Graph, role: Role) -> CaptureFacts:
    metadata = TracingContext.get().fw_metadata if role is not Role.BACKWARD else None
    # Parameters, buffers, and what `mark_static_address` has marked.
    static = set(metadata.static_input_indices) if metadata else set()
    result_count = len(graph.output_node().args[0])
    first_saved = metadata.num_forward if metadata and role is Role.FORWARD else result_count
    facts = CaptureFacts(device, {}, [], [], [], first_saved)
    for position, node in enumerate(graph.find_nodes(op="placeholder")):
        example = node.meta.get("val")
        if not isinstance(example, torch.Tensor):
            facts.numbers.append(position)
        elif example.device == device or is_attention_seed(node):
            facts.tensors[position] = _kind_of(node, role, position in static)
            if has_free_symbols(example):
                facts.dynamic_tensors.append(position)
        else:
            facts.cpu_scalars.append(position)
    return facts
