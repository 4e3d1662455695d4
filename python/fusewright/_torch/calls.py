"""Writes what Python does at each opaque call as a function, so that a run interprets no graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from fusewright._torch.donation import release, reusing_nodes
from fusewright._torch.handover import is_static, layout_formula
from fusewright._torch.translate import Call, Translation, inverse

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


def _row_major(tensor: torch.Tensor) -> torch.Tensor:
    """Almost always the tensor itself, since its axes are in the order of the example's strides."""
    tensor = tensor.contiguous()
    return tensor if tensor.data_ptr() % 16 == 0 else tensor.clone()


def _taken(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """The dtype is the traced one, which some kernels do not give: a decomposition predicts it."""
    return _row_major(tensor if tensor.dtype is dtype else tensor.to(dtype))


def _written(buffer: Any, order: list[int], saved: torch.Tensor | None) -> torch.Tensor:
    """Its buffer may be an input, with any strides."""
    tensor = buffer.array()
    if saved is not None:
        release(saved, tensor)
    # Detached, since autograd would take a view for an alias of something.
    return _row_major(tensor.permute(order)).permute(inverse(order)).detach()


class _Writer:
    """The source names nothing but slots and constants' numbers, so no text of a user gets in."""

    def __init__(self, translation: Translation, slots: dict[fx.Node, int]) -> None:
        self.translation, self.slots = translation, slots
        self.constants: dict[str, Any] = {"taken": _taken, "written": _written}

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
        name = f"constant{len(self.constants)}"
        self.constants[name] = x
        return name

    def _formula(self, text: str) -> str:
        """A formula has nothing but integers, operators and PyTorch's names for sizes."""
        return f"eval({self.spell(compile(text, '<size>', 'eval'))}, {{}}, sizes)"

    def _evaluation(self, node: fx.Node) -> str:
        if node in self.translation.formulas:
            return self._formula(self.translation.formulas[node])
        arguments = [self.spell(x) for x in node.args]
        if node.kwargs:
            arguments.append(f"**{self.spell(node.kwargs)}")
        target = node.target if node.kwargs else _QUICKER.get(node.target, node.target)
        return f"{self.spell(target)}({', '.join(arguments)})"

    def _received(self, number: int, node: fx.Node) -> str:
        if node in self.translation.written:
            saved = self.spell(reusing_nodes([node]).get(node))
            return f"written(received[{number}], {self.translation.orders[node]}, {saved})"
        layout = layout_formula(self.translation, node)
        if not is_static(node):
            layout = f"*{self._formula(layout)}"
        return f"received[{number}].view({layout})"

    def returned(self, node: fx.Node) -> str:
        order = self.translation.orders[node]
        permute = "" if order == sorted(order) else f".permute({order})"
        return f"taken({self.spell(node)}{permute}, {self.spell(node.meta['val'].dtype)})"

    def function(self, call: Call, result: str, dropped: list[fx.Node]) -> Function:
        lines = [f"{self.spell(x)} = {self._received(i, x)}" for i, x in enumerate(call.receives)]
        lines += [f"{self.spell(node)} = {self._evaluation(node)}" for node in call.evaluates]
        lines += [f"result = {result}", *(f"{self.spell(node)} = None" for node in dropped)]
        body = "".join(f"    {line}\n" for line in [*lines, "return result"])
        exec(f"def function(values, sizes, received):\n{body}", self.constants)
        function: Function = self.constants.pop("function")
        return function


def last_uses(translation: Translation, output: fx.Node) -> dict[fx.Node, Call]:
    """For each value that Python needs, the last call that does."""
    last: dict[fx.Node, Call] = {}
    for call in [*translation.calls, translation.epilogue]:
        last.update(dict.fromkeys(reusing_nodes(call.receives).values(), call))
        for node in call.evaluates:
            last.update(dict.fromkeys([node, *node.all_input_nodes], call))
    return last | dict.fromkeys(output.all_input_nodes, translation.epilogue)


def write_calls(
    translation: Translation, slots: dict[fx.Node, int], output: fx.Node
) -> list[Function]:
    """One for each opaque call, and a last one that gives the graph's outputs."""
    dropped: dict[int, list[fx.Node]] = {}
    for node, call in last_uses(translation, output).items():
        dropped.setdefault(id(call), []).append(node)
    writer = _Writer(translation, slots)
    functions = [
        writer.function(
            call, f"[{', '.join(map(writer.returned, call.returns))}]", dropped.get(id(call), [])
        )
        for call in translation.calls
    ]
    return [*functions, writer.function(translation.epilogue, writer.spell(output.args[0]), [])]
