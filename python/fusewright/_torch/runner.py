"""Runs a translated graph: the fusion, which calls back for PyTorch's ops."""

import collections
import logging
import operator
import tempfile
from dataclasses import dataclass
from typing import Any

from torch import fx

from fusewright import _native
from fusewright._torch.calls import last_uses, write_calls
from fusewright._torch.donation import reusing_nodes, take_over
from fusewright._torch.handover import fold_views
from fusewright._torch.internals import autocast_disabled, is_any_autocast_enabled
from fusewright._torch.tensors import foreign_kind, random_seed
from fusewright._torch.translate import Translation

logger = logging.getLogger("fusewright")


@dataclass(frozen=True)
class Options:
    """What torch.compile's `options` may set."""

    check: bool = False
    batch_invariant: bool = False


class Runner:
    def __init__(self, module: fx.GraphModule, translation: Translation, options: Options) -> None:
        # Tells AOTAutograd to pass the arguments as one list, which a call may empty.
        self._boxed_call = True
        self.translation, self.check = translation, options.check
        graph = module.graph
        placeholders = graph.find_nodes(op="placeholder")
        others = [node for node in graph.nodes if node.op != "placeholder"]
        # A call keeps Python's values in one list, which starts with the arguments.
        slots = {node: slot for slot, node in enumerate([*placeholders, *others])}
        self.rest = [
            operator.attrgetter(node.target)(module) if node.op == "get_attr" else None
            for node in others
        ]
        fold_views(translation, graph.output_node())
        self.functions = write_calls(translation, slots, graph.output_node())
        self.input_slots = [slots[node] for node in translation.inputs]
        needed = last_uses(translation, graph.output_node())
        self.unneeded_slots = [slots[node] for node in placeholders if node not in needed]
        self.size_sources = [
            (name, slots[node], axis) for name, (node, axis) in translation.sizes.sources.items()
        ]
        self.donated_slots = [slots[node] for node in reusing_nodes(others).values()]
        self.program = translation.program
        self.is_random = self.program.draws_random_numbers
        self.gpu = translation.device.index if translation.device.type == "cuda" else None
        self._report()

    def _report(self) -> None:
        counts = collections.Counter(
            (str(n.target), why) for n, why in self.translation.reasons.items()
        )
        lines = [f"\n  {count} x {op}: {why}" for (op, why), count in counts.most_common()]
        logger.info("a graph leaves %d ops to PyTorch%s", counts.total(), "".join(lines))
        if logger.isEnabledFor(logging.DEBUG):
            logger.debug("its fusion is\n%s", self.program.text)

    def reproducible(self, error: Exception) -> Exception:
        with tempfile.NamedTemporaryFile(
            "w", prefix="fusewright-", suffix=".fuse", delete=False
        ) as file:
            file.write(self.program.text)
        return _native.InternalError(f"{error}\nThis file reproduces it: {file.name}")

    def _repair(self, inputs: list[Any]) -> bool:
        """Copies each input that the fusion cannot take as it is, and says whether there was one.

        Weights that are mapped from a file may start at any byte. A tensor that one of PyTorch's
        kernels has saved for the backward pass may have another dtype than was traced.
        """
        repaired = False
        for number, (x, node) in enumerate(zip(inputs, self.translation.inputs, strict=False)):
            dtype = node.meta["val"].dtype
            fits = x.dtype == dtype and (foreign_kind(x) or x.data_ptr() % x.element_size() == 0)
            if not fits and number not in self.program.written_inputs:
                inputs[number], repaired = x.to(dtype, copy=True), True
        return repaired

    def __call__(self, args: list[Any]) -> Any:
        # The graph has all its casts already, but a backward pass may be called under autocast.
        if is_any_autocast_enabled():
            with autocast_disabled():
                return self._run(args)
        return self._run(args)

    def _run(self, args: list[Any]) -> Any:
        values = args + self.rest
        args.clear()
        for slot in self.donated_slots:
            take_over(values, slot)
        sizes = {}
        for name, slot, axis in self.size_sources:
            sizes[name] = values[slot] if axis is None else values[slot].size(axis)
        # The fusion frees each input after its last kernel, unless PyTorch still needs it.
        inputs = [values[slot] for slot in self.input_slots]
        for slot in self.unneeded_slots:
            values[slot] = None

        def call_opaque(number: int, received: list[Any]) -> Any:
            return self.functions[number](values, sizes, received)

        seed = random_seed(self.translation.device) if self.is_random else 0
        while True:
            try:
                outputs = self.program.run_graph(
                    inputs, self.gpu, sizes, seed, call_opaque, self.check
                )
                return self.functions[-1](values, sizes, outputs)
            except _native.InternalError as error:
                raise self.reproducible(error) from error
            except _native.UserError:
                # Looking at every input beforehand would slow down every call.
                if not self._repair(inputs):
                    raise
