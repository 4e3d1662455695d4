"""Runs a translated graph: the fusion, which calls back for PyTorch's ops."""

import collections
import logging
import tempfile
from typing import Any

from torch import fx

from fusewright import _native
from fusewright._torch.calls import last_uses, other_values, slots_of, write_calls
from fusewright._torch.donation import reusing_nodes, take_over
from fusewright._torch.handover import fold_views
from fusewright._torch.host_calls import HostCall
from fusewright._torch.internals import autocast_disabled, is_any_autocast_enabled, pytree
from fusewright._torch.options import Options
from fusewright._torch.sizes import evaluate
from fusewright._torch.tensors import foreign_kind, random_seed
from fusewright._torch.translate import Translation

logger = logging.getLogger("fusewright")


class Runner:
    """A compiled graph, which can be pickled. A call takes one list of arguments and empties it."""

    def __init__(self, module: fx.GraphModule, translation: Translation, options: Options) -> None:
        # Only a runner that was compiled in this process has it.
        self.translation = translation
        graph, output = module.graph, module.graph.output_node()
        self.watch = options.watch and options.watch(module, translation)
        slots = slots_of(graph)
        self.rest = other_values(module)
        fold_views(translation, output)
        self.functions = write_calls(translation, slots, output)
        self.input_slots = [slots[node] for node in translation.inputs]
        self.input_dtypes = [node.meta["val"].dtype for node in translation.inputs]
        needed = last_uses(translation, output)
        placeholders = graph.find_nodes(op="placeholder")
        self.unneeded_slots = [slots[node] for node in placeholders if node not in needed]
        self.size_sources = [
            (name, slots[node], axis) for name, (node, axis) in translation.sizes.sources.items()
        ]
        self.derived_sizes, self.signed_symbols = (
            translation.sizes.derived,
            translation.sizes.signed,
        )
        self.positions = translation.positions
        self.donated_slots = [slots[node] for node in reusing_nodes(graph.nodes).values()]
        self.result_count = len(pytree.tree_leaves(output.args))
        # As a rule, there is one kernel between two of PyTorch's ops or products.
        self.launch_estimate = 2 * (len(translation.calls) + len(translation.products)) + 1
        hosted = [node.target for node in graph.nodes if isinstance(node.target, HostCall)]
        self.launch_estimate += sum(target.launch_estimate for target in hosted)
        calls = [*translation.calls, translation.epilogue]
        self.has_kernels = bool(translation.inputs or any(x.receives or x.returns for x in calls))
        self.program, self.check = translation.program, options.check
        self.is_random = self.program.draws_random_numbers
        self.device = translation.device
        self.gpu = self.device.index if self.device.type == "cuda" else None
        self._report()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "translation"}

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
        for number, (x, dtype) in enumerate(zip(inputs, self.input_dtypes, strict=False)):
            fits = x.dtype == dtype and (foreign_kind(x) or x.data_ptr() % x.element_size() == 0)
            if not fits and number not in self.program.written_inputs:
                inputs[number], repaired = x.to(dtype, copy=True), True
        return repaired

    def __call__(self, args: list[Any]) -> Any:
        self.take_donations(args)
        return self.run(args)

    def take_donations(self, args: list[Any]) -> None:
        for slot in self.donated_slots:
            take_over(args, slot)

    def run(self, args: list[Any]) -> Any:
        """Runs the graph. `take_donations` must have been called on the arguments."""
        # The graph has all its casts already, but a backward pass may be called under autocast.
        if is_any_autocast_enabled():
            with autocast_disabled():
                return self._run(args)
        return self._run(args)

    def _run(self, args: list[Any]) -> Any:
        values = args + self.rest
        args.clear()
        sizes = {}
        for name, slot, axis in self.size_sources:
            sizes[name] = values[slot] if axis is None else values[slot].size(axis)
        for name, source in self.derived_sizes.items():
            sizes[name] = evaluate(source, sizes)
        for name in self.signed_symbols:
            del sizes[name]
        # The fusion frees each input after its last kernel, unless PyTorch still needs it.
        inputs = [values[slot] for slot in self.input_slots]
        for slot in self.unneeded_slots:
            values[slot] = None
        if self.watch:
            self.watch(inputs, sizes)
        functions = self.functions.compiled
        if not self.has_kernels:
            for function in functions[:-1]:
                function(values, sizes, [])
            return functions[-1](values, sizes, [])

        def call_opaque(number: int, received: list[Any]) -> Any:
            return functions[number](values, sizes, received)

        seed = random_seed(self.device) if self.is_random else 0
        while True:
            try:
                outputs = self.program.run_graph(
                    inputs, self.gpu, sizes, seed, call_opaque, self.check
                )
                return functions[-1](values, sizes, outputs)
            except _native.InternalError as error:
                raise self.reproducible(error) from error
            except _native.UserError:
                for position in self.positions:
                    position.check(sizes)
                # Looking at every input beforehand would slow down every call.
                if not self._repair(inputs):
                    raise
