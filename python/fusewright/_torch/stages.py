"""Cuts a graph into stages, each of which becomes a fusion of its own.

A fusion needs all its sizes when it starts. So a graph is cut between an op whose result's size
depends on data, such as `x[mask]`, and the first op that could be fused if that size were known.
reinplace.py has the other reason for a cut.
"""

import operator
from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch import fx

from fusewright._torch.aliases import is_view
from fusewright._torch.host_calls import Compiled, HostCall, NestedGraph
from fusewright._torch.internals import pytree
from fusewright._torch.lowerings import LOWERINGS
from fusewright._torch.lowerings.products import PRODUCTS
from fusewright._torch.nodes import GraphHolder, add_item, is_empty
from fusewright._torch.sizes import plain_symbols

aten = torch.ops.aten


class _Cut(HostCall):
    """Marks the start of a stage."""

    def __call__(self) -> None:
        raise AssertionError("a cut does not run")


def cut_before(place: fx.Node, reason: str, like: fx.Node | None = None) -> None:
    """Starts a new stage at `place`. The cut has the source line of `like`, or else of `place`."""
    if not isinstance(place.prev.target, _Cut) and not isinstance(place.target, _Cut):
        with place.graph.inserting_before(place):
            cut = place.graph.call_function(_Cut("cut", reason))
        cut.stack_trace = (like or place).stack_trace


def cuts_of(graph: fx.Graph) -> list[fx.Node]:
    return [node for node in graph.nodes if isinstance(node.target, _Cut)]


def _symbols_of(node: fx.Node) -> set[sympy.Symbol]:
    """The symbols in the node's shape or, if the node is a number, in its value."""
    symbols = set()
    for x in pytree.tree_leaves(node.meta.get("val")):
        for n in x.shape if isinstance(x, torch.Tensor) else [x]:
            if isinstance(n, torch.SymInt) and not n.node.is_nested_int():
                symbols |= n.node.expr.free_symbols
    return symbols


def _is_worth_a_cut(node: fx.Node) -> bool:
    if node.target in (aten.index.Tensor, aten.index_put.default):
        return all(x is None or x.meta["val"].dtype != torch.bool for x in node.args[1])
    # PyTorch runs a product whose size depends on data.
    is_fused = node.target in LOWERINGS and node.target not in PRODUCTS
    return is_fused and not is_view(node) and not is_empty(node)


def cut_at_unknown_sizes(graph: fx.Graph) -> None:
    # The symbols that have a value by now, and those of them that have got it in this stage.
    bound: set[sympy.Symbol] = set()
    unknown: set[sympy.Symbol] = set()
    # A view's position may depend on a symbol that is not in its shape.
    needs: dict[fx.Node, set[sympy.Symbol]] = {}
    for node in list(graph.nodes):
        own = _symbols_of(node)
        all_needs = own.union(*(needs[x] for x in node.all_input_nodes)) if unknown else own
        needs[node] = all_needs if is_view(node) else own
        if isinstance(node.target, _Cut):
            unknown = set()
        elif not unknown.isdisjoint(all_needs) and _is_worth_a_cut(node):
            cut_before(node, "a size depends on data")
            unknown = set()
        found = {symbol for symbol, _ in plain_symbols(node.meta.get("val"))} - bound
        bound |= found
        if node.op != "placeholder":
            unknown |= found


class _Splitter:
    def __init__(self, module: fx.GraphModule) -> None:
        self.module, self.graph = module, module.graph
        # For each symbol, a node that is that number.
        self.numbers: dict[sympy.Symbol, fx.Node] = {}
        for node in list(self.graph.nodes):
            self._name_symbols(node)
            if node.target is operator.getitem and not is_view(node):
                node.args[0].append(node)
            # A stage would fill an `empty` that it returns, so make it in the stage that uses it.
            elif is_empty(node) and node.users:
                min(node.users).prepend(node)
        self.cuts = cuts_of(self.graph)
        self.stages: list[list[fx.Node]] = [[]]
        for node in self.graph.nodes:
            if isinstance(node.target, _Cut):
                self.stages.append([])
            elif node.op == "call_function" and not _is_repeated(node):
                self.stages[-1].append(node)

    def _name_symbols(self, node: fx.Node) -> None:
        example = node.meta.get("val")
        for symbol, axis in plain_symbols(example):
            if symbol in self.numbers:
                continue
            if axis is None:
                self.numbers[symbol] = node
                continue
            with self.graph.inserting_after(node):
                self.numbers[symbol] = self.graph.call_function(aten.sym_size.int, (node, axis))
            self.numbers[symbol].meta["val"] = example.shape[axis]

    def _complete(self, nodes: list[fx.Node], results: list[fx.Node]) -> tuple[Any, Any]:
        """A stage's nodes with those that it repeats, and its inputs."""
        members, inputs = set(nodes), set()
        pending = [*results, *(x for node in nodes for x in node.all_input_nodes)]
        while pending:
            node = pending.pop()
            if node in members:
                continue
            if _is_repeated(node):
                members.add(node)
                pending += node.all_input_nodes
            else:
                inputs.add(node)
        offered = {s for x in inputs for s, _ in plain_symbols(x.meta.get("val"))}
        for symbol in set().union(*map(_symbols_of, members | inputs)) - offered:
            if symbol in self.numbers and self.numbers[symbol] not in members:
                inputs.add(self.numbers[symbol])
        return sorted(members), sorted(inputs)

    def _module_of(
        self, members: list[fx.Node], inputs: list[fx.Node], results: list[fx.Node]
    ) -> fx.GraphModule:
        graph = fx.Graph()
        copies = {node: _placeholder_like(graph, node) for node in inputs}
        for node in members:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output([copies[node] for node in results])
        return GraphHolder(self.module, graph)

    def split(self, compile: Callable[[fx.GraphModule], Compiled]) -> fx.GraphModule:
        output = self.graph.output_node()
        # From the last stage to the first, since each returns what the later ones need.
        needed = {x for x in output.all_input_nodes if not _is_repeated(x)}
        parts = []
        for number, nodes in reversed(list(enumerate(self.stages))):
            results = [node for node in nodes if node in needed]
            if number == len(self.cuts):
                results += filter(_is_repeated, output.all_input_nodes)
            members, inputs = self._complete(nodes, results)
            needed.update(inputs)
            parts.append((self.cuts[max(number - 1, 0)], members, inputs, results))

        outer = fx.Graph()
        values = {x: _placeholder_like(outer, x) for x in self.graph.find_nodes(op="placeholder")}
        for cut, members, inputs, results in reversed(parts):
            if not members:
                continue
            reason = f"it is a fusion of its own, since {cut.target.reason}"
            run = compile(self._module_of(members, inputs, results))
            target = NestedGraph("stage", reason, run, kept=set(range(len(inputs))))
            call = outer.call_function(target, ([values[node] for node in inputs],))
            call.meta["val"] = [node.meta.get("val") for node in results]
            call.stack_trace = cut.stack_trace
            values |= {node: add_item(call, number) for number, node in enumerate(results)}
        outer.output(fx.node.map_arg(output.args[0], values.__getitem__))
        return GraphHolder({}, outer)


def _is_repeated(node: fx.Node) -> bool:
    """Whether each stage recomputes the node, so that it sees which tensors share memory."""
    return node.op == "get_attr" or (node.op == "call_function" and is_view(node))


def _placeholder_like(graph: fx.Graph, node: fx.Node) -> fx.Node:
    placeholder = graph.placeholder(node.name)
    placeholder.meta = dict(node.meta)
    return placeholder


def split_at_cuts(
    module: fx.GraphModule, compile: Callable[[fx.GraphModule], Compiled]
) -> fx.GraphModule:
    """Gives a graph that only calls the stages, one after the other."""
    return _Splitter(module).split(compile)
