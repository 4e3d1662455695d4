"""Decides which memory each mutating op changes, and keeps the changed inputs up to date at cuts.

A fusion computes a value as late as it likes, so it could read a tensor after an op has changed it.
The graph is therefore cut (stages.py) between fused readers and the op. For example,

    y = cache.sum(0)        # stage 0
    put_rows(cache, x)      # stage 1, in the cache's own memory

The *versions* of an input are the nodes on the way from it to the value that is copied into it at
the end. An op whose base is a version runs in the input's memory. At a cut, the newest version is
stored there too, so that no copy of a KV cache has to cross to the next stage.
"""

import itertools
import operator
from dataclasses import dataclass

import torch
from torch import fx

from fusewright._torch.aliases import (
    REARRANGEMENTS,
    copies_into_inputs,
    is_view,
    is_whole,
    may_keep,
    uses_of,
)
from fusewright._torch.host_calls import HostCall
from fusewright._torch.in_place import WRITES, steps_to
from fusewright._torch.internals import is_dense, schema_of
from fusewright._torch.lowerings import LOWERINGS
from fusewright._torch.mutating_ops import InPlaceCall, new_value
from fusewright._torch.nodes import add_node, example_of, is_empty, is_number_arithmetic
from fusewright._torch.stages import cut_before, cuts_of

aten = torch.ops.aten
_AFTER_READERS = "an op changes a tensor that fused ops use"


class _StridedCopy(HostCall):
    """Copies a tensor and keeps its gaps, since a Triton kernel has the strides as constants."""

    def __init__(self) -> None:
        super().__init__("strided_copy", "its result has gaps in memory")

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        last = sum((n - 1) * stride for n, stride in zip(x.shape, x.stride(), strict=True))
        memory = x.as_strided([last + 1 if x.numel() else 0], [1])
        return memory.clone().as_strided(x.shape, x.stride())

    def may_keep(self, call: fx.Node, operand: fx.Node) -> bool:
        return False


def _copy_before(place: fx.Node, node: fx.Node) -> fx.Node:
    with node.graph.inserting_before(place):
        if is_empty(node):
            return node.graph.node_copy(node)
        return add_node(
            node, aten.clone.default if is_dense(example_of(node)) else _StridedCopy(), node
        )


def _call_of(node: fx.Node) -> tuple[fx.Node, int] | None:
    """The InPlaceCall and the number of its base, if the node is the new value of one."""
    call = node.args[0] if node.target is operator.getitem else None
    if call is None or not isinstance(call.target, InPlaceCall):
        return None
    number = node.args[1] - len(call.meta["val"]) + len(call.args[0])
    return (call, number) if number >= 0 else None


def _set_base(call: fx.Node, number: int, base: fx.Node) -> None:
    call.update_arg(0, [base if n == number else x for n, x in enumerate(call.args[0])])


def _after_results(call: fx.Node) -> fx.Node:
    return max(call.users).next


@dataclass
class ChangedInput:
    # The copy of its final value into it.
    copy: fx.Node
    # In order, without the input itself.
    versions: list[fx.Node]

    @property
    def node(self) -> fx.Node:
        return self.copy.args[0]

    def changes(self) -> list[tuple[fx.Node, fx.Node]]:
        """Each pair of consecutive versions, starting with the input itself."""
        return list(itertools.pairwise([self.node, *self.versions]))

    def uses_of(self, version: fx.Node) -> list[tuple[fx.Node, fx.Node]]:
        """Those that need the version's elements. A result that views the input sees the last."""
        return [
            (operand, reader)
            for operand, reader in _data_uses(version)
            if reader is not self.copy and not (version is self.node and reader.op == "output")
        ]


def _data_uses(node: fx.Node) -> list[tuple[fx.Node, fx.Node]]:
    return [use for use in uses_of(node) if not is_number_arithmetic(use[1])]


def _versions(copy: fx.Node) -> list[fx.Node]:
    target, node = copy.args[:2]
    versions = []
    while isinstance(node, fx.Node) and node.op == "call_function":
        x, y = node.meta.get("val"), example_of(target)
        is_alike = isinstance(x, torch.Tensor) and (x.dtype, x.device) == (y.dtype, y.device)
        if is_alike and is_whole(node, target):
            versions.append(node)
        if made := _call_of(node):
            node = made[0].args[0][made[1]]
        else:
            node = node.args[0] if node.args else None
    if node is not target:
        return []
    # A view of the previous version has the same elements, so it is not a version itself.
    pairs = itertools.pairwise([target, *reversed(versions)])
    return [version for before, version in pairs if not _is_view_of(version, before)]


def _is_view_of(node: fx.Node, base: fx.Node) -> bool:
    while node is not base and node.op == "call_function" and is_view(node):
        node = node.args[0]
    return node is base


def changed_inputs(graph: fx.Graph) -> list[ChangedInput]:
    return [ChangedInput(x, _versions(x)) for x in copies_into_inputs(graph) if not x.users]


def _divert(version: fx.Node, uses: list[tuple[fx.Node, fx.Node]], place: fx.Node) -> None:
    """Gives those uses a copy of the version, which is made before that place."""
    if not uses:
        return
    copies = {version: _copy_before(min(place, *(reader for _, reader in uses)), version)}
    for operand, reader in sorted(uses, key=operator.itemgetter(1)):
        reader.replace_input_with(operand, _same_view(operand, copies, reader))


def _same_view(view: fx.Node, copies: dict[fx.Node, fx.Node], place: fx.Node) -> fx.Node:
    """Repeats the view on the copy of its base."""
    if view not in copies:
        base = _same_view(view.args[0], copies, place)
        with view.graph.inserting_before(place):
            copies[view] = view.graph.node_copy(view)
        copies[view].update_arg(0, base)
    return copies[view]


def _has_own_memory(node: fx.Node) -> bool:
    if _call_of(node):
        return True
    maker = node.args[0] if node.target is operator.getitem else node
    if maker.target is operator.getitem:
        return _has_own_memory(maker)
    if isinstance(maker.target, (InPlaceCall, _StridedCopy)):
        return True
    schema = schema_of(maker.target)
    is_fresh = schema is not None and not any(x.alias_info for x in schema.returns)
    return is_fresh and not is_view(node)


def _may_be_fused(node: fx.Node) -> bool:
    return node.target in LOWERINGS or node.target is aten.copy_.default


class _Planner:
    def __init__(self, inputs: list[ChangedInput]) -> None:
        # The new values that will lie in an input's memory.
        self._in_inputs: dict[fx.Node, ChangedInput] = {}
        for changed in inputs:
            for before, version in changed.changes():
                if (made := _call_of(version)) and made[0].args[0][made[1]] is before:
                    self._in_inputs[version] = changed

    def plan(self, calls: list[fx.Node]) -> None:
        bases = [(call, number) for call in calls for number in range(len(call.args[0]))]
        # The copies that this makes are readers, which the second loop must see.
        for call, number in bases:
            if new_value(call, number) not in self._in_inputs:
                self._give_own_base(call, number)
        for result, changed in self._in_inputs.items():
            self._run_in_input(result, changed)

    def _give_own_base(self, call: fx.Node, number: int) -> None:
        base = root = call.args[0][number]
        while root.target in REARRANGEMENTS:
            root = root.args[0]
        uses = _data_uses(root)
        others = [use for use in uses if use != (base, call)]
        operands: list[fx.Node] = []
        fx.node.map_arg((call.args, call.kwargs), operands.append)
        is_needed = operands.count(base) > 1 or any(
            reader >= call or may_keep(operand, reader) for operand, reader in others
        )
        has_fused_readers = any(_may_be_fused(reader) for _, reader in others)
        if is_needed or root in self._in_inputs or not _has_own_memory(root):
            _set_base(call, number, _copy_before(call, base))
        elif has_fused_readers and _call_of(root):
            cut_before(call, _AFTER_READERS)
        elif has_fused_readers:
            # As a rule, the kernel that computes the base then writes the copy too.
            _set_base(call, number, _copy_before(call, base))

    def _run_in_input(self, result: fx.Node, changed: ChangedInput) -> None:
        call, number = _call_of(result) or (result, 0)
        base = call.args[0][number]
        is_stored = base is changed.node or base in self._in_inputs
        others = [use for use in changed.uses_of(base) if use != (base, call)]
        if not is_stored or any(
            reader >= call or may_keep(operand, reader) or _may_be_fused(reader)
            for operand, reader in others
        ):
            cut_before(call, _AFTER_READERS)

        uses = changed.uses_of(result)
        later = changed.versions[changed.versions.index(result) + 1 :]
        next_call = later[0].args[0] if later and later[0] in self._in_inputs else None
        kept = [use for use in uses if may_keep(*use) and use != (result, next_call)]
        _divert(result, kept, _after_results(call))
        # A fusion writes in place only into its inputs, and takes only dense results of calls.
        is_written = changed.copy.args[1] is not result and next_call is None
        if is_written or (uses and not is_dense(example_of(result))):
            cut_before(_after_results(call), _AFTER_READERS, like=call)

    def is_in_input(self, version: fx.Node) -> bool:
        return version in self._in_inputs


class Reinplacer:
    """Call `plan` before the graph's other cuts are made, and `store_at_cuts` after."""

    def __init__(self, graph: fx.Graph) -> None:
        self._graph = graph
        self._inputs = changed_inputs(graph)
        self._planner = _Planner(self._inputs)

    def plan(self) -> None:
        self._planner.plan([x for x in self._graph.nodes if isinstance(x.target, InPlaceCall)])

    def store_at_cuts(self) -> None:
        cuts = cuts_of(self._graph)
        for changed in self._inputs:
            self._store(changed, cuts)

    def _store(self, changed: ChangedInput, cuts: list[fx.Node]) -> None:
        """Walks the cuts and the calls in place in order, and tracks what the input's memory holds.

        For `cache[0] = k; put_rows(cache, x)`, the fused write is stored before the cut, the op
        then takes the input itself, and the copy at the graph's end falls away.
        """
        results = [x for x in changed.versions if self._planner.is_in_input(x)]
        bases = [before for before, version in changed.changes() if version in results]
        calls = [result.args[0] for result in results]
        # The version that the input's memory holds, and the node that later ones read that from.
        stored = holder = changed.node
        for place in sorted([*cuts, *results]):
            if place in results:
                self._keep_old_value(changed, holder, place.args[0], calls)
                stored = holder = place
                continue
            version = max((x for x in changed.versions if x < place), default=stored)
            if version is not stored:
                # Storing early only pays for a write into a part, which spares a copy of the whole.
                if version not in bases and not any(x.target in WRITES for x in steps_to(version)):
                    continue
                self._keep_old_value(changed, holder, place, calls)
                with self._graph.inserting_before(place):
                    copy = self._graph.call_function(aten.copy_.default, (changed.node, version))
                copy.meta = dict(changed.copy.meta)
            stored, holder = version, changed.node
            self._read_from_input(changed, version, place, calls)
        if changed.copy.args[1] is holder:
            self._graph.erase_node(changed.copy)
        else:
            self._graph.output_node().prepend(changed.copy)

    def _keep_old_value(
        self, changed: ChangedInput, holder: fx.Node, write: fx.Node, calls: list[fx.Node]
    ) -> None:
        """The write is about to change what `holder` shows. The calls run in the same memory."""
        uses = [
            (operand, reader)
            for operand, reader in changed.uses_of(holder)
            if reader > write or (reader not in calls and may_keep(operand, reader))
        ]
        _divert(holder, uses, write)

    def _read_from_input(
        self, changed: ChangedInput, version: fx.Node, cut: fx.Node, calls: list[fx.Node]
    ) -> None:
        """After the cut, the version is read from the input, unless the reader could keep it."""
        copies = {version: changed.node}
        for operand, reader in sorted(uses_of(version), key=operator.itemgetter(1)):
            if reader > cut and (reader in calls or not may_keep(operand, reader)):
                reader.replace_input_with(operand, _same_view(operand, copies, reader))
