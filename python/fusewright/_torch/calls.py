"""Writes what Python does at each opaque call as a function, so that a run interprets no graph."""

import functools
import operator
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from fusewright._torch.donation import release, reusing_nodes
from fusewright._torch.handover import layout_formula
from fusewright._torch.host_calls import NestedGraph
from fusewright._torch.internals import base_of
from fusewright._torch.layouts import inverse
from fusewright._torch.nodes import ALIGNED_OPERANDS
from fusewright._torch.traced_strides import restrided
from fusewright._torch.translate import Call, Translation

aten = torch.ops.aten
# Takes the values by slot, the named sizes and the buffers that the fusion hands over.
Function = Callable[[list[Any], dict[str, int], list[Any]], Any]

# The same ops, through bindings that take microseconds less.
_QUICKER = {
    aten.addmm.default: torch.addmm,
    aten.bmm.default: torch.bmm,
    aten.expand.default: torch.Tensor.expand,
    aten.mm.default: torch.mm,
    aten.permute.default: torch.permute,
    aten.unsqueeze.default: torch.unsqueeze,
    aten.view.default: torch.Tensor.view,
}


def _aligned(tensor: torch.Tensor) -> torch.Tensor:
    """Dynamo does not guard the address of an input, so each call must look at it."""
    return tensor if tensor.data_ptr() % 16 == 0 else tensor.clone()


def _row_major(tensor: torch.Tensor) -> torch.Tensor:
    """Makes a tensor contiguous and aligned. That rarely copies: its axes are in memory order."""
    return _aligned(tensor.contiguous())


def _taken(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Prepares one of PyTorch's results for the fusion.

    It converts to the traced dtype, since some kernels give another than their decompositions.
    """
    return _row_major(tensor if tensor.dtype is dtype else tensor.to(dtype))


def _written(buffer: Any, order: list[int], saved: torch.Tensor | None) -> torch.Tensor:
    """The tensor for a buffer that the fusion has written in place, which may have any strides."""
    tensor = buffer.array()
    if saved is not None:
        release(saved, tensor)
    # A cache comes this way at every step of decoding, so skip the views where they do nothing.
    if order == sorted(order) and base_of(tensor) is None:
        return _row_major(tensor)
    # Detached, since autograd would take a view for an alias of something.
    return _row_major(tensor.permute(order)).permute(inverse(order)).detach()


class Functions:
    """Python functions as source, which can be pickled. Each is compiled when first needed."""

    def __init__(self, source: str, constants: dict[str, Any]) -> None:
        self._source, self._constants = source, constants

    def __reduce__(self) -> Any:
        return Functions, (self._source, self._constants)

    @functools.cached_property
    def compiled(self) -> list[Function]:
        functions: list[Function] = []
        helpers = {
            "aligned": _aligned,
            "restrided": restrided,
            "taken": _taken,
            "written": _written,
        }
        exec(self._source, {"register": functions.append, **helpers, **self._constants})
        return functions


def slots_of(graph: fx.Graph) -> dict[fx.Node, int]:
    """Each node's place in the list in which a run keeps its values. The arguments are first."""
    nodes = sorted(graph.nodes, key=lambda node: node.op != "placeholder")
    return {node: slot for slot, node in enumerate(nodes)}


def other_values(module: fx.GraphModule) -> list[Any]:
    """What that list of values starts with after the arguments: the constants, and else None."""
    return [
        operator.attrgetter(node.target)(module) if node.op == "get_attr" else None
        for node in module.graph.nodes
        if node.op != "placeholder"
    ]


class _Writer:
    """Writes Python source. It names only slots, constants and sizes, so no user's text gets in."""

    def __init__(self, slots: dict[fx.Node, int]) -> None:
        self.slots = slots
        self.constants: dict[str, Any] = {}
        self.source = ""

    def spell(self, x: Any) -> str:
        if isinstance(x, fx.Node):
            return f"values[{self.slots[x]}]"
        if isinstance(x, (list, tuple)):
            items = "".join(f"{self.spell(item)}, " for item in x)
            return f"[{items}]" if isinstance(x, list) else f"({items})"
        if isinstance(x, dict):
            return f"{{{', '.join(f'{self.spell(k)}: {self.spell(v)}' for k, v in x.items())}}}"
        if isinstance(x, slice):
            return f"slice{self.spell((x.start, x.stop, x.step))}"
        if x is None or type(x) in (bool, int):
            return repr(x)
        name = f"constant{len(self.constants)}"
        self.constants[name] = x
        return name

    def call_of(self, node: fx.Node) -> str:
        arguments = [self.spell(x) for x in node.args]
        for position in node.meta.get(ALIGNED_OPERANDS, ()):
            arguments[position] = f"aligned({arguments[position]})"
        if node.kwargs:
            arguments.append(f"**{self.spell(node.kwargs)}")
        target = node.target if node.kwargs else _QUICKER.get(node.target, node.target)
        return f"{self.spell(target)}({', '.join(arguments)})"

    def add_function(self, lines: list[str]) -> None:
        body = "".join(f"    {line}\n" for line in lines)
        self.source += f"@register\ndef function(values, sizes, received):\n{body}"

    def functions(self) -> Functions:
        return Functions(self.source, self.constants)


def _formula(text: str) -> str:
    """Makes a formula look its names up in `sizes`.

    A formula has nothing but integers, operators, `min`, `max` and PyTorch's names for sizes.
    """
    return re.sub(r"\b[A-Za-z_]\w*\b(?!\()", r"sizes['\g<0>']", text)


class _CallWriter(_Writer):
    def __init__(self, translation: Translation, slots: dict[fx.Node, int]) -> None:
        super().__init__(slots)
        self.translation = translation

    def _check_strides(self, node: fx.Node) -> list[str]:
        if node not in self.translation.checked_layouts:
            return []
        shape, strides = map(_formula, self.translation.checked_layouts[node])
        x = self.spell(node)
        # A kernel may leave out a result that its fake version has.
        return [
            f"if {x} is not None and {x}.stride() != {strides}:",
            f"    {x} = restrided({x}, {shape}, {strides})",
        ]

    def _evaluate(self, node: fx.Node, dropped: list[fx.Node]) -> list[str]:
        if node in self.translation.formulas:
            return [f"{self.spell(node)} = {_formula(self.translation.formulas[node])}"]
        if not isinstance(node.target, NestedGraph):
            return [f"{self.spell(node)} = {self.call_of(node)}", *self._check_strides(node)]
        # The nested graph can then free each argument after its last use.
        return [
            f"arguments = {self.spell(node.args[0])}",
            *(f"{self.spell(x)} = None" for x in node.all_input_nodes if x in dropped),
            f"{self.spell(node)} = {self.spell(node.target)}(arguments)",
        ]

    def _received(self, number: int, node: fx.Node) -> str:
        if node in self.translation.written:
            saved = self.spell(reusing_nodes([node]).get(node))
            return f"written(received[{number}], {self.translation.orders[node]}, {saved})"
        return f"received[{number}].view({_formula(layout_formula(self.translation, node))})"

    def returned(self, node: fx.Node) -> str:
        order = self.translation.orders[node]
        permute = "" if order == sorted(order) else f".permute({order})"
        return f"taken({self.spell(node)}{permute}, {self.spell(node.meta['val'].dtype)})"

    def add_call(self, call: Call, result: str, dropped: list[fx.Node]) -> None:
        lines = [f"{self.spell(x)} = {self._received(i, x)}" for i, x in enumerate(call.receives)]
        for node in call.evaluates:
            lines += self._evaluate(node, dropped)
        lines += [f"result = {result}", *(f"{self.spell(node)} = None" for node in dropped)]
        self.add_function([*lines, "return result"])


def last_uses(translation: Translation, output: fx.Node) -> dict[fx.Node, Call]:
    """For each value that Python needs, the last call that does."""
    last: dict[fx.Node, Call] = {}
    for call in [*translation.calls, translation.epilogue]:
        last.update(dict.fromkeys(reusing_nodes(call.receives).values(), call))
        for node in call.evaluates:
            last.update(dict.fromkeys([node, *node.all_input_nodes], call))
    return last | dict.fromkeys(output.all_input_nodes, translation.epilogue)


def write_calls(translation: Translation, slots: dict[fx.Node, int], output: fx.Node) -> Functions:
    """Writes a function for each opaque call, and a last one that gives the graph's outputs."""
    dropped: dict[int, list[fx.Node]] = {}
    for node, call in last_uses(translation, output).items():
        dropped.setdefault(id(call), []).append(node)
    writer = _CallWriter(translation, slots)
    for call in translation.calls:
        results = ", ".join(map(writer.returned, call.returns))
        writer.add_call(call, f"[{results}]", dropped.get(id(call), []))
    writer.add_call(translation.epilogue, writer.spell(output.args[0]), [])
    return writer.functions()


class UnfusedGraph:
    """Runs all of a graph in PyTorch, as it is now. Unlike a module of fx, it can be pickled."""

    def __init__(self, module: fx.GraphModule) -> None:
        graph = module.graph
        writer = _Writer(slots_of(graph))
        calls = [node for node in graph.nodes if node.op == "call_function"]
        lines = [f"{writer.spell(node)} = {writer.call_of(node)}" for node in calls]
        writer.add_function([*lines, f"return {writer.spell(graph.output_node().args[0])}"])
        self._functions = writer.functions()
        self._rest = [
            UnfusedGraph(x).unboxed if isinstance(x, fx.GraphModule) else x
            for x in other_values(module)
        ]

    def __call__(self, args: list[Any]) -> Any:
        return self._functions.compiled[0](args + self._rest, {}, [])

    def unboxed(self, *args: Any) -> Any:
        return self(list(args))
