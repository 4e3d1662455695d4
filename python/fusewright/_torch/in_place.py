"""Finds the writes into parts of inputs, so that updating a KV cache copies nothing.

Functionalization spells such an update as changed copies of the input, and one copy back into it.
The compiler turns those into writes in place by itself. What is decided here is whether PyTorch's
own ops may then read the input's memory directly. For example, `cache[2] = k; y = sdpa(q, cache)`
arrives as

    new = select_scatter(cache, k, 0, 2)    # a *step* from the input to its new value
    y = sdpa(q, new)                        # left to PyTorch
    copy_(cache, new)

`sdpa` keeps no alias of `new`, and no later step changes it. So `new` is *shared*: the fusion
writes row 2 of `cache`, and then hands `cache` itself to `sdpa`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import (
    has_free_unbacked_symbols,
)

from fusewright._torch.aliases import (
    REARRANGEMENTS,
    RESHAPES,
    copies_into_inputs,
    is_view,
    is_whole,
    may_escape,
    may_keep,
    readers_of,
    uses_of,
)
from fusewright._torch.internals import pytree
from fusewright._torch.lowerings import VIEWS
from fusewright._torch.lowerings.scatters import is_put_generated
from fusewright._torch.nodes import example_of
from fusewright._torch.sizes import typical

aten = torch.ops.aten
# These put a changed copy of a view, their second operand, back into the first.
_VIEW_WRITES = (
    aten.diagonal_scatter.default,
    aten.select_scatter.default,
    aten.slice_scatter.default,
)
WRITES = (
    *_VIEW_WRITES,
    aten.index_copy.default,
    aten.index_fill.int_Scalar,
    aten.index_fill.int_Tensor,
    aten.index_put.default,
    aten.scatter.src,
    aten.scatter.value,
)


def return_inputs_themselves(graph: fx.Graph) -> None:
    """Returns a changed input itself, where the graph returns the `copy_` into it."""
    for copy in copies_into_inputs(graph):
        graph.output_node().replace_input_with(copy, copy.args[0])


def return_views_of_inputs(graph: fx.Graph, count: int | None = None) -> None:
    """A returned view of a changed input appears as a view of its new value.

    That takes a copy, and AOTAutograd may apply the copy's strides and offset to the input itself.
    Only the first `count` outputs are the user's. This must come before equal nodes are merged,
    after which the new value may be another tensor's.
    """
    output = graph.output_node()
    inputs = {copy.args[1]: copy.args[0] for copy in copies_into_inputs(graph)}
    results = list(output.args[0])
    for position, base in enumerate(results[:count]):
        views = []
        while isinstance(base, fx.Node) and base not in inputs and is_view(base):
            views.append(base)
            base = base.args[0]
        if not views or base not in inputs:
            continue
        value = inputs[base]
        with graph.inserting_before(output):
            for view in reversed(views):
                again = graph.node_copy(view)
                again.update_arg(0, value)
                value = again
        results[position] = value
        output.update_arg(0, tuple(results))
        for view in views:
            if not view.users:
                graph.erase_node(view)


def steps_to(node: fx.Node) -> list[fx.Node]:
    """The writes and rearrangements that end in the node, in order."""
    steps = []
    while node.target in WRITES or node.target in REARRANGEMENTS:
        steps.append(node)
        node = node.args[0]
    return steps[::-1]


def _nested_writes(write: fx.Node) -> Iterator[fx.Node]:
    """The write, and those that made the changed view which it puts back."""
    yield write
    if write.target in _VIEW_WRITES:
        for step in steps_to(write.args[1]):
            if step.target in WRITES and step > write.args[0] and write.args[0] in _bases(step):
                yield from _nested_writes(step)


def _bases(node: fx.Node) -> Iterator[fx.Node]:
    """The values that the node is a view or a changed copy of, the nearest first."""
    while node.target in WRITES or node.target in VIEWS:
        node = node.args[0]
        yield node


def _leaves_a_part(write: fx.Node) -> bool:
    if write.target not in _VIEW_WRITES:
        return True
    whole, part = (example_of(x) for x in write.args[:2])
    return not has_free_unbacked_symbols(part.shape) and typical(part.numel()) < typical(
        whole.numel()
    )


@dataclass
class InputUpdates:
    """What is known of all the inputs that a graph updates in parts."""

    # The steps from such an input to its new value, and the writes that are nested in them.
    steps: set[fx.Node] = field(default_factory=set)
    # The steps that PyTorch may be given the input's memory for: it cannot keep that, and is done
    # with it before the next write.
    shared: set[fx.Node] = field(default_factory=set)
    # The inputs of which the same holds before their first write, each with its steps. The compiler
    # keeps a write into a part of an input behind the opaque calls that come before it.
    read_first: dict[fx.Node, list[fx.Node]] = field(default_factory=dict)

    def add(self, copy: fx.Node, steps: list[fx.Node]) -> None:
        target = copy.args[0]
        # The first op that changes the input's memory, among the steps that are not yet visited.
        next_write: fx.Node = copy.graph.output_node()
        for step in reversed(steps):
            others = [x for x in readers_of(step) if x is not copy]
            is_in_memory = step.target in WRITES or is_whole(step, target)
            if is_in_memory and not may_escape(step) and self._are_before(others, next_write):
                self.shared.add(step)
            nested = list(_nested_writes(step)) if step.target in WRITES else []
            self.steps.update([step, *nested])
            next_write = min([next_write, *nested])
        is_partial = all(
            _leaves_a_part(x) if x.target in WRITES else x.target in RESHAPES for x in steps
        )
        others = [x for x in readers_of(target) if x.op != "output" and x is not copy]
        is_kept = any(may_keep(x, reader) for x, reader in uses_of(target) if reader in others)
        if is_partial and not is_kept and self._are_before(others, next_write):
            self.read_first[target] = steps

    def _are_before(self, readers: list[fx.Node], write: fx.Node) -> bool:
        """Whether the readers all come before the write.

        A step that only puts back a view which the write has changed reads nothing.
        """
        return all(x <= write or (x in self.steps and x.target in _VIEW_WRITES) for x in readers)


def find_updates(graph: fx.Graph) -> InputUpdates:
    updates = InputUpdates()
    for copy in copies_into_inputs(graph):
        target, steps = copy.args[0], steps_to(copy.args[1])
        has_write = any(step.target in WRITES for step in steps)
        if has_write and steps[0].args[0] is target and not copy.users:
            updates.add(copy, steps)
    return updates


def restore_index_puts(graph: fx.Graph) -> None:
    """Has PyTorch update an input by `index_put_`, if it must run the `index_put` anyway."""
    shared = find_updates(graph).shared
    for copy in copies_into_inputs(graph):
        target, write = copy.args[:2]
        if write.target is not aten.index_put.default or write.args[0] is not target:
            continue
        x, indices, _, *accumulate = fx.node.map_arg(write.args, lambda x: x.meta["val"])
        if (
            write in shared
            and not is_put_generated(x, indices, any(accumulate))
            and set(write.args[0].users) == {write, copy}
            and write.args[0] not in pytree.tree_leaves(write.args[1:])
        ):
            write.target = aten.index_put_.default
            graph.erase_node(copy)
