"""Turns the functional forms of users' mutating ops and Triton kernels back into plain calls.

A functional form copies each tensor that the op changes, and returns the copies. Its replacement
changes its *bases* themselves, and returns them after the op's results. The op's arguments are
views of the bases. reinplace.py then makes sure that each base may be changed.
"""

import collections
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusewright._torch.aliases import REARRANGEMENTS, is_whole, skip_identity_views, views_to
from fusewright._torch.host_calls import HostCall, NestedGraph
from fusewright._torch.internals import pytree, schema_of, slices_count_from_storage
from fusewright._torch.nodes import add_item, example_of, higher_order_name

aten = torch.ops.aten
# A view op with its arguments after the tensor. The offset of as_strided counts from the tensor's.
Step = tuple[Any, ...]
# The number of a base, and the steps from it.
View = tuple[int, list[Step]]

_TRITON = "triton_kernel_wrapper_functional"
_SCATTERS = {
    aten.select.int: aten.select_scatter.default,
    aten.slice.Tensor: aten.slice_scatter.default,
}
_ALIASED = "fusewright_aliased"


def _viewed(bases: list[torch.Tensor], view: Any) -> Any:
    """Takes a View, a tensor or None, or a list of those."""
    if isinstance(view, list):
        return [_viewed(bases, item) for item in view]
    if not isinstance(view, tuple):
        return view
    x = bases[view[0]]
    for op, *args in view[1]:
        if op is aten.as_strided.default:
            x = x.as_strided(args[0], args[1], x.storage_offset() + sum(args[2:]))
        else:
            x = op(x, *args)
    return x


@dataclass
class MutatingRegion:
    """Compiled control flow that changes operands. Like an op, it takes them by name."""

    graph: NestedGraph
    names: list[str]
    changed: list[str]

    def __call__(self, **operands: Any) -> tuple[Any, ...]:
        # A functional form has None in place of no results.
        return tuple(self.graph([operands[name] for name in self.names])) or (None,)


class InPlaceCall(HostCall):
    """Its arguments are the bases, the op's arguments that are views of them, and the others."""

    def __init__(self, name: str, op: Callable[..., Any]) -> None:
        super().__init__(name, "it is the user's own op, which runs in place")
        self._op = op
        if isinstance(op, MutatingRegion):
            self.reason, self.launch_estimate = op.graph.reason, op.graph.launch_estimate

    def __call__(
        self, bases: list[Any], views: dict[str, Any], others: dict[str, Any], **launch: Any
    ) -> tuple[Any, ...]:
        """Only a Triton kernel has a `launch`."""
        arguments = {name: _viewed(bases, view) for name, view in views.items()} | others
        results = self._op(kwargs=arguments, **launch) if launch else self._op(**arguments)
        return (*results, *bases) if isinstance(results, tuple) else (results, *bases)

    def may_keep(self, call: fx.Node, operand: fx.Node) -> bool:
        return operand in call.args[0]


def new_value(call: fx.Node, number: int) -> fx.Node:
    """The node for a base of an InPlaceCall once that has run."""
    position = len(call.meta["val"]) - len(call.args[0]) + number
    return next(item for item in call.users if item.args[1] == position)


def _steps_of(views: list[fx.Node]) -> list[Step]:
    return [(view.target, *view.args[1:]) for view in views]


def _steps_between(base: fx.Node, node: fx.Node) -> list[Step] | None:
    chain = views_to(node)
    return _steps_of(chain[chain.index(base) + 1 :]) if base in chain else None


def _is_functional_form(node: fx.Node) -> bool:
    name = higher_order_name(node)
    return name in (_TRITON, "auto_functionalized", "auto_functionalized_v2")


def _arguments_of(node: fx.Node) -> dict[str, Any]:
    return dict(node.kwargs["kwargs"] if higher_order_name(node) == _TRITON else node.kwargs)


def _roots_of(argument: Any) -> list[fx.Node]:
    return [views_to(x)[0] for x in pytree.tree_leaves(argument) if isinstance(x, fx.Node)]


def note_aliases(graph: fx.Graph) -> None:
    """Notes the arguments that share memory with another. Merging equal nodes would hide that."""
    forms = list(filter(_is_functional_form, graph.nodes))
    if forms:
        skip_identity_views(graph)
    for node in forms:
        arguments = _arguments_of(node)
        counts = collections.Counter(_roots_of(arguments))
        arguments.pop("_all_bases", None)
        node.meta[_ALIASED] = [
            name for name, x in arguments.items() if any(counts[root] > 1 for root in _roots_of(x))
        ]


def mutating_nodes(graph: fx.Graph) -> set[fx.Node]:
    """The functional forms, and the views and scatters that serve nothing but one of those."""
    found = set(filter(_is_functional_form, graph.nodes))
    for node in sorted(found):
        for operand in node.all_input_nodes:
            for view in reversed(views_to(operand)[1:]):
                if all(x in found or x.target in _SCATTERS.values() for x in view.users):
                    found.update([view, *view.users])
        scatters = (x for item in node.users for x in item.users)
        found.update(x for x in scatters if x.target in _SCATTERS.values())
    return found


class _Restorer:
    """Replaces one functional form."""

    def __init__(self, node: fx.Node) -> None:
        self.node, self.graph = node, node.graph
        self.others = _arguments_of(node)
        self.aliased = node.meta.get(_ALIASED, [])
        self.views: dict[str, Any] = {}
        self.bases: list[fx.Node] = []
        # For each base, the nodes that stand for its new value.
        self.new_values: list[list[fx.Node]] = []

    def replace(self, target: InPlaceCall, results: tuple[Any, ...], **launch: Any) -> None:
        """`results` has the examples of what the op itself returns."""
        self._share_bases()
        with self.graph.inserting_before(self.node):
            call = self.graph.call_function(target, (self.bases, self.views, self.others), launch)
            call.meta = self.node.meta | {"val": (*results, *map(example_of, self.bases))}
            for number in range(len(call.meta["val"])):
                if number < len(results):
                    old = self._items(self.node, number)
                else:
                    old = self.new_values[number - len(results)]
                item = add_item(call, number)
                for node in old:
                    node.replace_all_uses_with(item)
        _erase_with_users(self.node)

    def _share_bases(self) -> None:
        """An argument that the op only reads must still see what it writes through another."""
        for name in [name for name in self.aliased if name in self.others]:
            self.views[name] = self._as_view(self.others.pop(name))

    def _as_view(self, argument: Any) -> Any:
        """The argument itself, unless it is a view of a base."""
        if isinstance(argument, (list, tuple)):
            return [self._as_view(item) for item in argument]
        for number, base in enumerate(self.bases if isinstance(argument, fx.Node) else []):
            if (steps := _steps_between(base, argument)) is not None:
                return number, steps
        return argument

    def _items(self, node: fx.Node, key: Any) -> list[fx.Node]:
        return [x for x in node.users if x.target is operator.getitem and x.args[1] == key]

    # auto_functionalized_v2 names the bases, and describes each view in further arguments.

    def read_bases(self, names: list[str]) -> None:
        self.bases = list(self.others.pop("_all_bases"))
        first = len(self.node.meta["val"]) - len(self.bases)
        self.new_values = [self._items(self.node, first + n) for n in range(len(self.bases))]
        for name in names:
            if f"_{name}_base_index" in self.others:
                self.views[name] = self._read_view(f"_{name}")
            elif f"_{name}_length" in self.others:
                length = self.others.pop(f"_{name}_length")
                views = [self._read_view(f"_{name}_{n}") for n in range(length or 0)]
                self.views[name] = None if length is None else views

    def _read_view(self, prefix: str) -> View | None:
        def take(*fields: str) -> list[Any]:
            return [self.others.pop(f"{prefix}_{field}", None) for field in fields]

        number, _ = take("base_index", "alias")
        if number is None:
            return None
        base = self.bases[number]
        size, stride, offset = take("size", "stride", "storage_offset")
        if offset is not None:
            offset = self._arithmetic(operator.sub, offset, self._traced_offset(base))
            return number, [(aten.as_strided.default, size, stride, offset)]
        axis, *bounds = take("slice_dim", "slice_start", "slice_end")
        if axis is None:
            return number, []
        if slices_count_from_storage() and not _starts_its_storage(base):
            stride = self._layout_fact(base, aten.sym_stride.int, axis)
            skipped = self._arithmetic(operator.floordiv, self._traced_offset(base), stride)
            bounds = [self._arithmetic(operator.sub, bound, skipped) for bound in bounds]
        return number, [(aten.slice.Tensor, axis, *bounds)]

    def _traced_offset(self, base: fx.Node) -> Any:
        """A base may start elsewhere in a call: it may be a copy, and no guard covers an offset."""
        offset = example_of(base).storage_offset()
        for node in self.graph.find_nodes(op="placeholder"):
            x = node.meta.get("val")
            if isinstance(x, torch.Tensor) and statically_known_true(x.storage_offset() == offset):
                return self._layout_fact(node, aten.sym_storage_offset.default)
        return self._layout_fact(base, aten.sym_storage_offset.default)

    def _layout_fact(self, tensor: fx.Node, op: Any, *args: Any) -> Any:
        x = example_of(tensor)
        example = x.stride(*args) if args else x.storage_offset()
        return self._number(example, op, tensor, *args)

    def _arithmetic(self, op: Any, a: Any, b: Any) -> Any:
        if op is operator.sub and b == 0:
            return a
        return self._number(op(*fx.node.map_arg((a, b), example_of)), op, a, b)

    def _number(self, example: Any, op: Any, *args: Any) -> Any:
        if isinstance(example, int):
            return example
        with self.graph.inserting_before(self.node):
            node = self.graph.call_function(op, args)
        node.meta["val"] = example
        return node

    # The other forms take the views themselves. Later nodes put the changed copies back.

    def find_bases(self, keys: dict[str, Any]) -> None:
        """`keys` has each argument that changes, with its key among the results."""
        for name, key in keys.items():
            operand, results = self.others.pop(name), self._items(self.node, key)
            if isinstance(operand, (list, tuple)):
                self.views[name] = [
                    self._find_view(x, [item for r in results for item in self._items(r, n)], False)
                    for n, x in enumerate(operand)
                ]
            else:
                self.views[name] = self._find_view(operand, results, name in self.aliased)

    def _find_view(self, operand: Any, results: list[fx.Node], is_aliased: bool) -> View | None:
        if operand is None:
            return None
        root, *views = views_to(operand)
        number = self.bases.index(root) if is_aliased and root in self.bases else None
        earlier = [] if number is None else self.new_values[number]
        if views:
            whole = _put_back(results, views, [root, *earlier])
            if whole is None:
                return self._add_base(operand, results), []
            results = [whole]
        if number is None:
            return self._add_base(root, results), _steps_of(views)
        earlier += results
        return number, _steps_of(views)

    def _add_base(self, base: fx.Node, new_values: list[fx.Node]) -> int:
        self.bases.append(base)
        self.new_values.append(new_values)
        return len(self.bases) - 1


def _starts_its_storage(node: fx.Node) -> bool:
    return bool(statically_known_true(example_of(node).storage_offset() == 0))


def _put_back(results: list[fx.Node], views: list[fx.Node], wholes: list[fx.Node]) -> Any:
    """The node that has undone the views on a result, into one of `wholes`. It may be None."""
    if len(results) != 1:
        return None
    value = results[0]
    for depth, view in reversed(list(enumerate(views))):
        if len(value.users) != 1:
            return None
        (user,) = value.users
        if view.target in _SCATTERS:
            is_inverse = (
                user.target is _SCATTERS[view.target]
                and user.args[1:] == (value, *view.args[1:])
                and _steps_of(views[:depth]) in [_steps_between(x, user.args[0]) for x in wholes]
            )
        else:
            is_inverse = user.target in REARRANGEMENTS and is_whole(user, view.args[0])
        if not is_inverse:
            return None
        value = user
    return value


def _erase_with_users(node: fx.Node) -> None:
    """Also erases the views that nothing else uses."""
    while node.users:
        _erase_with_users(next(iter(node.users)))
    chains = [views_to(operand)[1:] for operand in node.all_input_nodes]
    node.graph.erase_node(node)
    for view in sorted({view for chain in chains for view in chain}, reverse=True):
        if not view.users and not any(x.target is operator.getitem for x in views_to(view)):
            node.graph.erase_node(view)


def _restore(node: fx.Node) -> None:
    restorer, examples = _Restorer(node), node.meta["val"]
    if higher_order_name(node) == _TRITON:
        launch = dict(node.kwargs)
        del launch["kwargs"]
        restorer.find_bases({name: name for name in launch.pop("tensors_to_clone")})
        kernel = torch.ops.higher_order.triton_kernel_wrapper_mutation
        restorer.replace(InPlaceCall("triton_kernel", kernel), (None,), **launch)
        return
    op = node.args[0]
    if isinstance(op, MutatingRegion):
        name, changed = str(op.graph), op.changed
    elif schema_of(op) is None or node.kwargs.get("_all_bases") == []:
        # An op with nothing but `out` arguments has no base.
        return
    else:
        name, arguments = str(op), schema_of(op).arguments
        changed = [x.name for x in arguments if x.alias_info and x.alias_info.is_write]
    if "_all_bases" in node.kwargs:
        restorer.read_bases(changed)
        result_count = len(examples) - len(restorer.bases)
    else:
        result_count = len(examples) - len(changed)
        restorer.find_bases({key: result_count + n for n, key in enumerate(changed)})
    restorer.replace(InPlaceCall(name, op), tuple(examples[:result_count]))


def restore_mutating_ops(graph: fx.Graph) -> None:
    for node in [node for node in graph.nodes if _is_functional_form(node)]:
        _restore(node)
