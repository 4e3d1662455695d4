"""Adds nodes to an aten graph, with arguments that may be symbolic integers."""

import contextlib
import functools
import operator
from typing import Any

import sympy
import torch
from torch import fx

from fusewright._torch.internals import sympy_functions
from fusewright._torch.nodes import example_of
from fusewright._torch.sizes import Unsupported, plain_symbols

aten = torch.ops.aten
_OPERATORS = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    sympy_functions.FloorDiv: operator.floordiv,
    sympy_functions.Max: torch.sym_max,
    sympy_functions.Min: torch.sym_min,
}


class Writer:
    """Adds nodes at the graph's insertion point."""

    def __init__(self, like: fx.Node, adds_guards: bool = True) -> None:
        self._graph, self._fake_mode = like.graph, example_of(like).fake_mode
        shape_env = self._fake_mode.shape_env
        keeps_guards = adds_guards or shape_env is None
        self._guard_scope = contextlib.nullcontext if keeps_guards else shape_env.suppress_guards
        # New nodes get the source line of this one.
        self.like = like
        self.added: list[fx.Node] = []
        self._sizes: dict[sympy.Expr, Any] = {}

    def add(self, op: Any, *args: Any, **keywords: Any) -> fx.Node:
        args = fx.node.map_aggregate(args, self.argument)
        with self._fake_mode, self._guard_scope():
            example = op(*fx.node.map_arg(args, example_of), **keywords)
        node = self._graph.call_function(op, args, keywords)
        node.meta["val"] = example
        node.stack_trace = self.like.stack_trace
        self.added.append(node)
        return node

    def argument(self, x: Any) -> Any:
        """Turns a symbolic integer into a node that computes it from the graph's inputs."""
        return self._size(x.node.expr) if isinstance(x, torch.SymInt) else x

    def _size(self, expr: sympy.Expr) -> Any:
        if expr not in self._sizes:
            self._sizes[expr] = self._symbol(expr) if expr.is_Symbol else self._combine(expr)
        return self._sizes[expr]

    def _symbol(self, wanted: sympy.Symbol) -> fx.Node:
        for node in self._graph.find_nodes(op="placeholder"):
            for symbol, axis in plain_symbols(node.meta.get("val")):
                if symbol == wanted:
                    return node if axis is None else self.add(aten.sym_size.int, node, axis)
        raise Unsupported("a size depends on data")

    def _combine(self, expr: sympy.Expr) -> Any:
        if expr.is_Integer:
            return int(expr)
        if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
            op, terms = operator.mul, [expr.base] * int(expr.exp)
        elif type(expr) in _OPERATORS:
            op, terms = _OPERATORS[type(expr)], expr.args
        else:
            raise Unsupported(f"a size involves {expr}")
        return functools.reduce(functools.partial(self.add, op), map(self._size, terms))
