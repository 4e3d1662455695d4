"""What the passes over an aten graph share: reading a node's facts, and adding a node."""

import operator
import os
import re
from typing import Any, TypeGuard

import torch
from torch import fx

from fusewright._torch.host_calls import HostCall
from fusewright._torch.internals import (
    FakeTensor,
    HigherOrderOperator,
    OpOverload,
    OpOverloadPacket,
    PlainAOTInput,
    schema_of,
)
from fusewright._trace import Location

_TORCH = os.path.dirname(torch.__file__) + os.sep
_NAME = "fusewright_name"
# In a node's meta: the positions of the operands that its op needs aligned to 16 bytes.
ALIGNED_OPERANDS = "fusewright_aligned_operands"
_PYTORCHS_NAMESPACES = {"aten", "prims", "c10d", "_c10d_functional"}
aten = torch.ops.aten
_EMPTY = (
    aten.empty.memory_format,
    aten.empty_like.default,
    aten.empty_permuted.default,
    aten.empty_strided.default,
    aten.new_empty_strided.default,
)
_SHAPE_READERS = (aten.sym_numel.default, aten.sym_size.int)


class GraphHolder(fx.GraphModule):  # type: ignore[misc, unused-ignore]
    """A graph with its attributes, to be compiled. fx would also write Python code for it."""

    def recompile(self) -> Any:
        """Nothing would run that code, and fx cannot spell the arguments of every HostCall."""


def graph_modules(module: fx.GraphModule) -> list[fx.GraphModule]:
    """The module itself, and the bodies of its control flow."""
    return [part for part in module.modules() if isinstance(part, fx.GraphModule)]


def all_nodes(module: fx.GraphModule) -> list[fx.Node]:
    """The nodes of the module's graph, and of the bodies of its control flow."""
    return [node for part in graph_modules(module) for node in part.graph.nodes]


def dynamo_example(node: fx.Node) -> Any:
    """The fake value of a node in Dynamo's graph, or None. `example_of` is for aten graphs."""
    return node.meta.get("example_value")


def is_strided_fake(example: Any) -> TypeGuard[torch.Tensor]:
    """Whether it is a fake tensor with strides and a storage, and no subclass."""
    return type(example) is FakeTensor and example.layout == torch.strided


def is_in_pytorch(file: str) -> bool:
    return file.startswith(_TORCH)


def example_of(node: fx.Node) -> torch.Tensor:
    example: torch.Tensor = node.meta["val"]
    return example


def arguments_of(call: fx.Node) -> dict[str, Any]:
    """The arguments that the call of an op is given, by their names in its schema."""
    names = (argument.name for argument in schema_of(call.target).arguments)
    return dict(zip(names, call.args, strict=False)) | dict(call.kwargs)


def add_node(like: fx.Node, op: Any, *args: Any, **keywords: Any) -> fx.Node:
    """Adds a call at the graph's insertion point, with its example and the origin of `like`."""
    node = like.graph.call_function(op, args, keywords)
    with example_of(like).fake_mode:
        example = op(*fx.node.map_arg(args, example_of), **keywords)
    node.meta = {key: x for key, x in like.meta.items() if key != "tensor_meta"}
    node.meta["val"] = example
    return node


def add_item(call: fx.Node, position: int) -> fx.Node:
    """Adds one of the call's results at the graph's insertion point."""
    item = call.graph.call_function(operator.getitem, (call, position))
    item.meta["val"] = call.meta["val"][position]
    item.stack_trace = call.stack_trace
    return item


def higher_order_name(node: fx.Node) -> str | None:
    """The name of its op, if that is one of PyTorch's higher-order ops."""
    return node.target.name() if isinstance(node.target, HigherOrderOperator) else None


def location_of(node: fx.Node) -> Location:
    """The innermost line of the user's own that led to the node, or else one of PyTorch's."""
    frames = re.findall(r'^\s*File "(.*)", line (\d+)', node.stack_trace or "", re.MULTILINE)
    users = [frame for frame in frames if not is_in_pytorch(frame[0])]
    file, line = (users or frames or [("", "0")])[-1]
    return file, int(line)


def name_inputs(aten_graph: fx.Graph, dynamo_graph: fx.Graph) -> None:
    """Dynamo names an input after the user's variable, as `l_ids_`, and AOTAutograd numbers it."""
    names = [node.name for node in dynamo_graph.find_nodes(op="placeholder")]
    for node in aten_graph.find_nodes(op="placeholder"):
        if isinstance(description := node.meta.get("desc"), PlainAOTInput):
            node.meta[_NAME] = re.sub("^l_(.+)_$", r"\1", names[description.idx])


def name_of(node: fx.Node) -> str:
    """What messages and generated code call it."""
    return str(node.meta.get(_NAME, node.name))


def is_gradient(placeholder: fx.Node) -> bool:
    """Whether an input of a backward graph is a gradient, and not something that was saved."""
    return "tangents" in placeholder.name


def is_empty(node: fx.Node) -> bool:
    """Whether it makes a tensor without values."""
    return node.target in _EMPTY


def is_number_arithmetic(node: fx.Node) -> bool:
    """Whether it computes a symbolic number from other numbers, or from a tensor's shape."""
    if node.op != "call_function" or node.target is operator.getitem:
        return False
    is_number = isinstance(node.meta.get("val"), (torch.SymInt, torch.SymFloat, torch.SymBool))
    is_python = schema_of(node.target) is None and not isinstance(node.target, HostCall)
    return node.target in _SHAPE_READERS or (is_number and is_python)


def descendants(sources: list[fx.Node]) -> set[fx.Node]:
    """The sources, and the nodes that depend on their elements."""
    found, pending = set(sources), list(sources)
    while pending:
        users = [x for x in pending.pop().users if x not in found and not is_number_arithmetic(x)]
        found.update(users)
        pending += users
    return found


def is_training_graph(graph: fx.Graph) -> bool:
    """Whether it takes upstream gradients, as AOTAutograd's graph of both passes does."""
    return any(map(is_gradient, graph.find_nodes(op="placeholder")))


def gradients_in(joint_graph: fx.Graph) -> set[fx.Node]:
    """The nodes that depend on an upstream gradient, and so belong to the backward pass."""
    return descendants(list(filter(is_gradient, joint_graph.find_nodes(op="placeholder"))))


def is_users_op(target: Any) -> bool:
    is_op = isinstance(target, (OpOverload, OpOverloadPacket))
    return is_op and str(target).partition(".")[0] not in _PYTORCHS_NAMESPACES


def is_random(op: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())
