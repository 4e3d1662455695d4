"""Explains a PyTorch function by running it once under torch.compile, and watching each graph.

Only a real run finds the graphs after a graph break, and the layouts that reach each fusion.
"""

import contextlib
import dataclasses
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import torch
from torch import fx
from torch.autograd.graph import GradientEdge, get_gradient_edge

from fusewright._report import Graph, GraphBreak, Report, UnfusedOp
from fusewright._torch.backend import compile_with
from fusewright._torch.host_calls import NestedGraph
from fusewright._torch.internals import TracingContext, dynamo_config, pytree, uncompiled
from fusewright._torch.nodes import is_in_pytorch, location_of
from fusewright._torch.options import options_of
from fusewright._torch.translate import Translation
from fusewright._torch.undo import SavedTensors, undoing
from fusewright._torch.workarounds.corrections import why_untraceable

_one_at_a_time = threading.RLock()


def _source_of(node: fx.Node) -> str:
    file, line = location_of(node)
    return f"{file}:{line}" if line else ""


def _graph_break_of(cause: Any) -> GraphBreak:
    """Makes a short report of one of Dynamo's graph breaks.

    Dynamo's message has a headline and an explanation, and then hints for its developers.
    """
    headline, *details = [line.strip() for line in cause.reason.strip().splitlines()] or [""]
    label = "Explanation:"
    explanations = [x.removeprefix(label).strip() for x in details if x.startswith(label)]
    users = [frame for frame in cause.user_stack if not is_in_pytorch(frame.filename)]
    frames = users or cause.user_stack
    source = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    return GraphBreak(": ".join([headline.rstrip("."), *explanations]), source)


def _tensors_in(x: Any) -> Iterator[torch.Tensor]:
    """The tensors in x, also those in attributes, as of a dataclass or a KV cache."""
    seen, pending = {}, [x]
    while pending:
        for leaf in pytree.tree_leaves(pending.pop()):
            if id(leaf) in seen:
                continue
            seen[id(leaf)] = leaf
            if isinstance(leaf, torch.Tensor):
                yield leaf
            elif isinstance(leaf, torch.nn.Module):
                pending.append(list(leaf.buffers()))
            elif not callable(leaf) and not isinstance(leaf, type(os)):
                pending.append(getattr(leaf, "__dict__", None))


def _as_fusion_takes(x: torch.Tensor, node: fx.Node) -> torch.Tensor:
    """Copies an input that is misaligned or not of the traced dtype, as the runner does."""
    dtype = node.meta["val"].dtype
    fits = x.dtype == dtype and x.data_ptr() % x.element_size() == 0
    return x.detach() if fits else x.detach().to(dtype, copy=True)


def _explain_fusion(translation: Translation, inputs: list[Any], sizes: dict[str, int]) -> Graph:
    arguments = tuple(
        _as_fusion_takes(x, node) if isinstance(x, torch.Tensor) else x
        for x, node in zip(inputs, translation.inputs, strict=True)
    )
    graph = Graph.of(translation.program.explain(arguments, sizes, translation.place))
    for node, reason in translation.reasons.items():
        calls = graph.nested_calls if isinstance(node.target, NestedGraph) else graph.fallbacks
        calls.append(UnfusedOp(str(node.target), reason, _source_of(node)))
    return graph


class _WatchedGraph:
    """A graph of Dynamo's that tells the current trial of its runs.

    Dynamo's cache keeps it for later trials, so it must not refer to any.
    """

    def __init__(self, module: fx.GraphModule, example_inputs: list[Any]) -> None:
        cause = getattr(module, "compile_subgraph_reason", None)
        is_break = cause is not None and cause.graph_break
        self.graph_break = _graph_break_of(cause) if is_break else None
        if objection := why_untraceable(module):
            reason, node = objection
            self.graph_break = GraphBreak(
                f"PyTorch runs the graph, since {reason}", _source_of(node)
            )
        # The positions of the inputs that it changes.
        self.written: set[int] = set()
        # Those of its fusions that run at other times belong to the backward pass.
        self.is_running = False
        self._input_count = len(example_inputs)
        # A CUDA graph would replay the same kernels.
        options = dataclasses.replace(options_of(None, {}), watch=self._watch, cuda_graphs=False)
        self._compiled = compile_with(module, example_inputs, options)

    def call(self, *args: Any) -> Any:
        if _Trial.current:
            _Trial.current.before_graph(self, args)
        self.is_running = True
        try:
            return self._compiled(*args)
        finally:
            self.is_running = False

    def _note_writes(self) -> None:
        """Records which inputs the graph changes. Call it while AOTAutograd compiles the graph."""
        context = TracingContext.try_get()
        inputs = context.fw_metadata.input_info if context and context.fw_metadata else []
        written = {i for i, facts in enumerate(inputs) if facts.mutates_data}
        # AOTAutograd numbers the inputs anew if it takes subclasses apart or merges aliases.
        is_renumbered = len(inputs) != self._input_count
        self.written.update(range(self._input_count) if written and is_renumbered else written)

    def _watch(
        self, module: fx.GraphModule, translation: Translation
    ) -> Callable[[list[Any], dict[str, int]], None]:
        self._note_writes()

        def before_run(inputs: list[Any], sizes: dict[str, int]) -> None:
            if _Trial.current:
                _Trial.current.before_fusion(self, translation, inputs, sizes)

        return before_run


def _backend(module: fx.GraphModule, example_inputs: list[Any]) -> Callable[..., Any]:
    """The backend of all trials. A new one for each would count as another recompile."""
    return _WatchedGraph(module, example_inputs).call


class _Trial:
    """One run of the function, and the report on it."""

    # It is not a thread's own, since a GPU's backward pass runs on another thread.
    current: ClassVar["_Trial | None"] = None

    def __init__(self, saved: SavedTensors) -> None:
        self.report = Report([])
        self._saved = saved
        self._graph_numbers: dict[_WatchedGraph, int] = {}
        # For each title, the ids of its translations.
        self._fusions: dict[str, list[int]] = {}
        self._runs_seen: set[tuple[Any, ...]] = set()
        # Where the gradients of the graphs' inputs arrive.
        self._edges: list[GradientEdge] = []

    def before_graph(self, graph: _WatchedGraph, args: tuple[Any, ...]) -> None:
        if graph not in self._graph_numbers:
            self._graph_numbers[graph] = len(self._graph_numbers)
            if graph.graph_break:
                self.report.graph_breaks.append(graph.graph_break)
        for position in graph.written:
            self._saved.save_elements(args[position])
        for x in args:
            if isinstance(x, torch.Tensor) and x.requires_grad and torch.is_grad_enabled():
                self._saved.save_trainable(x)
                self._edges.append(get_gradient_edge(x))

    def before_fusion(
        self,
        graph: _WatchedGraph,
        translation: Translation,
        inputs: list[Any],
        sizes: dict[str, int],
    ) -> None:
        layouts = [(x.shape, x.stride()) for x in inputs if isinstance(x, torch.Tensor)]
        run = id(translation), *sizes.values(), *layouts
        if run not in self._runs_seen:
            self._runs_seen.add(run)
            explained = _explain_fusion(translation, inputs, sizes)
            explained.title = self._title_of(graph, translation)
            explained.is_backward = not graph.is_running
            self.report.graphs.append(explained)

    def _title_of(self, graph: _WatchedGraph, translation: Translation) -> str:
        graph_number = self._graph_numbers.setdefault(graph, len(self._graph_numbers))
        title = f"graph {graph_number}, {'forward' if graph.is_running else 'backward'}"
        fusions = self._fusions.setdefault(title, [])
        if id(translation) not in fusions:
            fusions.append(id(translation))
        number = fusions.index(id(translation))
        return f"{title}, nested fusion {number}" if number else title

    def run_backward(self, result: Any) -> None:
        """Runs the backward graphs, unless the function has. It stops at the graphs' inputs."""
        outputs = [x for x in _tensors_in(result) if x.grad_fn is not None]
        if outputs and self._edges and not any(x.is_backward for x in self.report.graphs):
            gradients = [torch.ones_like(x) for x in outputs]
            # An argument's own history may be on the way, and the user still needs that.
            torch.autograd.grad(
                outputs, self._edges, gradients, retain_graph=True, allow_unused=True
            )


@contextlib.contextmanager
def _new_trial(saved: SavedTensors) -> Iterator[_Trial]:
    outer, _Trial.current = _Trial.current, _Trial(saved)
    try:
        yield _Trial.current
    finally:
        _Trial.current = outer


def explain_compiled(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Report:
    with _one_at_a_time, undoing() as saved, _new_trial(saved) as trial:
        for x in _tensors_in((getattr(function, "__self__", function), args, kwargs)):
            saved.save_elements(x)
            saved.save_trainable(x)
        if uncompiled(function) is function:
            function = torch.compile(function, backend=_backend)
        # The stance gives the backend also to the parts that the user has compiled. Their graphs
        # may be near the limit, past which Dynamo would never compile those parts again.
        with (
            torch.compiler.set_stance(force_backend=_backend),
            dynamo_config.patch(recompile_limit=dynamo_config.accumulated_recompile_limit),
        ):
            result = function(*args, **kwargs)
        trial.run_backward(result)
    return trial.report
