"""Compiles the bodies of cond, while_loop, scan, map and nested_compile_region as fusions.

Each such op becomes a NestedGraph, whose Python code calls the compiled bodies. If a body changes
an operand, the op comes in a functional form, which mutating_ops.py then makes a call in place.
"""

import copy
import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusewright._torch.aliases import may_escape
from fusewright._torch.host_calls import Compiled, NestedGraph
from fusewright._torch.internals import pytree
from fusewright._torch.mutating_ops import MutatingRegion
from fusewright._torch.nodes import GraphHolder, higher_order_name
from fusewright._torch.sizes import typical

_REASON = "its body is a fusion of its own"


@dataclass
class _Cond:
    """Takes the predicate, and then the operands."""

    if_true: Compiled
    if_false: Compiled
    launch_estimate = 1

    def __call__(self, args: list[Any]) -> Any:
        return (self.if_true if args.pop(0) else self.if_false)(args)


def _stacked(rows: Sequence[Sequence[Any]]) -> list[Any]:
    columns = zip(*rows, strict=True)
    return [None if column[0] is None else torch.stack(column) for column in columns]


def _copies(values: list[Any]) -> list[Any]:
    return [x.clone() if isinstance(x, torch.Tensor) else x for x in values]


@dataclass
class _WhileLoop:
    """Takes the carried values, and then those that stay the same."""

    condition: Compiled
    body: Compiled
    carried_count: int
    # Whether it gives the values after every step, as the backward pass needs them.
    stacks: bool
    launch_estimate = 1

    def __call__(self, args: list[Any]) -> Any:
        carried, fixed = args[: self.carried_count], args[self.carried_count :]
        args.clear()
        if not self.condition([*carried, *fixed]):
            is_stacked = [self.stacks and isinstance(x, torch.Tensor) for x in carried]
            return _copies([x[None] if s else x for x, s in zip(carried, is_stacked, strict=True)])
        steps = []
        while True:
            carried = self.body([*carried, *fixed])
            if self.stacks:
                steps.append(carried)
            if not self.condition([*carried, *fixed]):
                return _stacked(steps) if self.stacks else carried


@dataclass
class _Scan:
    """Takes the carried values, the tensors that it walks along, and those that stay the same.

    A map is a scan that carries nothing.
    """

    body: Compiled
    carried_count: int
    walked_count: int
    launch_estimate: int

    def __call__(self, args: list[Any]) -> Any:
        first, last = self.carried_count, self.carried_count + self.walked_count
        carried, walked, fixed = args[:first], args[first:last], args[last:]
        args.clear()
        rows = []
        for slices in zip(*(x.unbind() for x in walked), strict=True):
            results = self.body([*carried, *slices, *fixed])
            carried = results[:first]
            rows.append(results[first:])
        return [*carried, *_stacked(rows)]


class _Regions:
    def __init__(
        self, module: fx.GraphModule, compile: Callable[[fx.GraphModule], Compiled]
    ) -> None:
        self._module = module

        # A region that is called many times is one module. Another graph may share that.
        @functools.cache
        def compiled(body: fx.GraphModule) -> Compiled:
            return compile(GraphHolder(body, copy.deepcopy(body.graph)))

        self._compiled = compiled

    def _attribute(self, node: fx.Node) -> Any:
        return operator.attrgetter(node.target)(self._module)

    def _run(self, node: fx.Node) -> Compiled:
        return self._compiled(self._attribute(node))

    def _kept(self, *bodies: fx.Node) -> set[int]:
        """The numbers of the arguments that a body may return."""
        lists = [self._attribute(body).graph.find_nodes(op="placeholder") for body in bodies]
        return {number for inputs in lists for number, x in enumerate(inputs) if may_escape(x)}

    def replace(self, node: fx.Node, name: str) -> None:
        if not node.kwargs and (replacement := self._replacement(name, node.args)):
            node.target, operands = replacement
            node.args = (operands,)

    def replace_in_functional_form(self, node: fx.Node) -> None:
        """Its keywords are the op's flattened arguments, and a schema that has their structure."""
        keywords = dict(node.kwargs)
        schema = pytree.tree_unflatten([], self._attribute(keywords.pop("_op_schema"))).schema
        # An operand that the body changes has no keyword, so its name fills its place in the tree.
        leaves = [keywords.get(x.name, x.name) for x in schema.arguments]
        args = pytree.tree_unflatten(leaves, schema.tree_spec)[0] if schema.tree_spec else leaves
        replacement = self._replacement(node.args[0].name(), args)
        if replacement is None or replacement[0].kept:
            return
        target, operands = replacement
        # Besides the operands and the bodies, a region has an identifier, which comes first.
        names = [x.name for x in schema.arguments if not self._is_body(keywords.get(x.name))]
        names = names[len(names) - len(operands) :]
        for argument in schema.arguments:
            if argument.name not in names:
                del keywords[argument.name]
        changed = [x.name for x in schema.arguments if x.name in names and x.name not in keywords]
        node.args, node.kwargs = (MutatingRegion(target, names, changed),), keywords

    def _is_body(self, x: Any) -> bool:
        is_attribute = isinstance(x, fx.Node) and x.op == "get_attr"
        return is_attribute and isinstance(self._attribute(x), fx.GraphModule)

    def _replacement(self, name: str, args: Sequence[Any]) -> tuple[NestedGraph, list[Any]] | None:
        """The target and arguments that replace a higher-order op, or None for an unknown form."""
        run: Compiled
        match name, args:
            case "invoke_subgraph", (body, _, *operands):
                run, kept = self._run(body), self._kept(body)
            case "cond", (predicate, if_true, if_false, others):
                run = _Cond(self._run(if_true), self._run(if_false))
                operands = [predicate, *others]
                kept = {number + 1 for number in self._kept(if_true, if_false)}
            case "while_loop" | "while_loop_stack_output", (condition, body, carried, fixed):
                stacks = name != "while_loop"
                run = _WhileLoop(self._run(condition), self._run(body), len(carried), stacks)
                operands, kept = [*carried, *fixed], self._kept(body)
            case "scan", (body, carried, walked, fixed) if _length(walked):
                run = self._scan(body, carried, walked)
                operands, kept = [*carried, *walked, *fixed], self._kept(body)
            case "map_impl", (body, walked, fixed) if _length(walked):
                run, operands, kept = self._scan(body, [], walked), [*walked, *fixed], set()
            case _:
                return None
        return NestedGraph(name, _REASON, run, kept), operands

    def _scan(self, body: fx.Node, carried: Sequence[Any], walked: Sequence[fx.Node]) -> _Scan:
        run = self._run(body)
        return _Scan(run, len(carried), len(walked), run.launch_estimate * _length(walked))


def _length(walked: Sequence[fx.Node]) -> int:
    """How many steps a scan takes in the example call. It is 0 if any call may take none."""
    length = walked[0].meta["val"].size(0) if walked else 0
    return typical(length) if statically_known_true(length > 0) else 0


def compile_regions(module: fx.GraphModule, compile: Callable[[fx.GraphModule], Compiled]) -> None:
    regions = _Regions(module, compile)
    for node in list(module.graph.nodes):
        name = higher_order_name(node)
        if name == "auto_functionalized_v2" and "_op_schema" in node.kwargs:
            regions.replace_in_functional_form(node)
        elif name is not None:
            regions.replace(node, name)
    # A module of fx would keep the graph out of the cache.
    for node in module.graph.find_nodes(op="get_attr"):
        if not node.users:
            module.graph.erase_node(node)
