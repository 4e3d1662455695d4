"""Runs a translated graph: the fusion, which calls back for PyTorch's ops."""

import collections
import contextlib
import logging
import operator
import tempfile
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx

from fusewright import _arrays, _native
from fusewright._torch.translate import Call, Translation, inverse, memory_order

logger = logging.getLogger("fusewright")
Values = dict[fx.Node, Any]


def _last_uses(translation: Translation, kept: list[fx.Node]) -> list[list[fx.Node]]:
    """For each call, the values that Python needs no longer afterwards."""
    last: dict[fx.Node, int] = {}
    for number, call in enumerate([*translation.calls, translation.epilogue]):
        for node in call.evaluates:
            last.update(dict.fromkeys([node, *node.all_input_nodes], number))
    uses: list[list[fx.Node]] = [[] for _ in range(len(translation.calls) + 1)]
    for node in last.keys() - kept:
        uses[last[node]].append(node)
    return uses


def _row_major(tensor: torch.Tensor, order: list[int]) -> torch.Tensor:
    """Almost always a view, since the order is that of the example's strides."""
    tensor = tensor.permute(order).contiguous()
    return tensor if tensor.data_ptr() % 16 == 0 else tensor.clone()


class Runner:
    def __init__(self, module: fx.GraphModule, translation: Translation) -> None:
        # Tells AOTAutograd to pass the arguments as one list.
        self._boxed_call = True
        self.translation = translation
        graph = module.graph
        self.placeholders = graph.find_nodes(op="placeholder")
        self.constants = {
            node: operator.attrgetter(node.target)(module)
            for node in graph.find_nodes(op="get_attr")
        }
        self.output = graph.output_node()
        self.last_uses = _last_uses(translation, self.output.all_input_nodes)
        calls = [*translation.calls, translation.epilogue]
        crossing = [node for call in calls for node in call.receives + call.returns]
        self.orders = {node: memory_order(node.meta["val"]) for node in crossing}
        self.inverses = {node: inverse(order) for node, order in self.orders.items()}
        # Their text has nothing but integers, operators and PyTorch's names for sizes.
        self.formulas = {
            node: compile(text, "<size>", "eval") for node, text in translation.formulas.items()
        }
        with self._reproducible(_native.UserError, _native.InternalError):
            self.program = _native.parse(translation.text, "<graph>")
        self._report()

    def _report(self) -> None:
        counts = collections.Counter(
            (str(n.target), why) for n, why in self.translation.reasons.items()
        )
        lines = [f"\n  {count} x {op}: {why}" for (op, why), count in counts.most_common()]
        logger.info("a graph leaves %d ops to PyTorch%s", counts.total(), "".join(lines))
        logger.debug("its fusion is\n%s", self.translation.text)

    @contextlib.contextmanager
    def _reproducible(self, *faults: type[Exception]) -> Iterator[None]:
        try:
            yield
        except faults as error:
            with tempfile.NamedTemporaryFile(
                "w", prefix="fusewright-", suffix=".fuse", delete=False
            ) as file:
                file.write(self.translation.text)
            raise _native.InternalError(f"{error}\nThis file reproduces it: {file.name}") from error

    def _evaluate(
        self, call: Call, received: list[Any], values: Values, sizes: dict[str, int]
    ) -> None:
        for node, tensor in zip(call.receives, received, strict=False):
            # Detached, since autograd would take a view for an alias of something.
            values[node] = tensor.permute(self.inverses[node]).detach()
        for node in call.evaluates:
            if node in self.formulas:
                values[node] = eval(self.formulas[node], {}, sizes)
            else:
                args, keywords = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
                values[node] = node.target(*args, **keywords)

    def __call__(self, args: list[Any]) -> Any:
        translation, device = self.translation, self.translation.device
        values: Values = self.constants | dict(zip(self.placeholders, args, strict=True))
        args.clear()
        sizes = {
            name: values[node] if axis is None else values[node].size(axis)
            for name, (node, axis) in translation.sizes.sources.items()
        }

        def call_opaque(number: int, received: list[Any]) -> list[Any]:
            call = translation.calls[number]
            self._evaluate(call, received, values, sizes)
            results = [_row_major(values[node], self.orders[node]) for node in call.returns]
            for node in self.last_uses[number]:
                values.pop(node, None)
            return results

        inputs = [values[node] for node in translation.inputs]
        seed = _arrays.torch_seed(device) if self.program.draws_random_numbers else 0
        gpu = device.index if device.type == "cuda" else None
        with self._reproducible(_native.InternalError):
            outputs = self.program.run(inputs, torch.Tensor, gpu, sizes, seed, call_opaque)
        self._evaluate(translation.epilogue, outputs, values, sizes)
        return fx.node.map_arg(self.output.args[0], values.__getitem__)
