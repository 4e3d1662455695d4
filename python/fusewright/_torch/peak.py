"""Puts off the product at a backward pass's peak of memory, until activations are gone.

The compiler keeps products in the order that it is given. The order is chosen here, since only
autograd knows which inputs the pass frees and which the model keeps, as it does its weights.
"""

import itertools

import torch
from torch import fx

from fusewright._torch.aliases import changes_memory_midway
from fusewright._torch.donation import Release, is_call, leads_to_calls, reusing_nodes, static_bytes
from fusewright._torch.lowerings import VIEWS

aten = torch.ops.aten


class _Memory:
    """An estimate. A step makes a tensor that a call gives or takes; the rest is fused."""

    def __init__(self, graph: fx.Graph, freed: set[int]) -> None:
        overwriting = reusing_nodes(graph.nodes)
        self.steps: list[fx.Node] = []
        # The tensors in memory that each node needs, and the last step that needs each of those.
        self.needs: dict[fx.Node, set[fx.Node]] = {}
        self.ends: dict[fx.Node, int] = {}
        sources: dict[fx.Node, set[fx.Node]] = {}
        for number, node in enumerate(graph.nodes):
            self.needs[node] = set().union(*(sources[x] for x in node.all_input_nodes))
            sources[node] = self.needs[node]
            if node.op == "placeholder":
                sources[node] = {node} if number in freed else set()
            elif _is_stored(node) and node not in overwriting:
                self.ends |= dict.fromkeys([node, *self.needs[node]], len(self.steps))
                self.steps.append(node)
                sources[node] = {node}
        self.levels = self._levels()

    def _levels(self) -> list[int]:
        starts = {node: number for number, node in enumerate(self.steps)}
        changes = [0] * (len(self.steps) + 1)
        for node, end in self.ends.items():
            changes[starts.get(node, 0)] += static_bytes(node)
            changes[end + 1] -= static_bytes(node)
        return list(itertools.accumulate(changes[:-1]))

    def best_place(self, now: int) -> int:
        """The step that this one should follow, for the lowest level from here to there."""
        product = self.steps[now]
        size, operands = static_bytes(product), self.needs[product]
        best, lowest, meanwhile = now, self.levels[now], 0
        for later in range(now + 1, len(self.steps)):
            if product in self.needs[self.steps[later]]:
                break
            kept = sum(static_bytes(x) for x in operands if self.ends[x] < later)
            meanwhile = max(meanwhile, self.levels[later] + kept - size)
            if (level := max(meanwhile, self.levels[later] + kept)) < lowest:
                best, lowest = later, level
        return best


def _is_stored(node: fx.Node) -> bool:
    if (
        node.target in VIEWS
        or node.target is aten.copy_.default
        or isinstance(node.target, Release)
    ):
        return False
    return is_call(node) or any(map(leads_to_calls, node.users))


def _move_after(node: fx.Node, place: fx.Node) -> None:
    """Takes along the nodes before that place which depend on it."""
    moved = [node]
    while (node := node.next) is not place:
        if any(x in moved for x in node.all_input_nodes):
            moved.append(node)
    for node in reversed(moved):
        place.append(node)


def lower_peak(graph: fx.Graph, freed: set[int]) -> None:
    """A weight's gradient is needed only at the end. The first one, of a large vocabulary, would
    otherwise come on top of all the activations. `freed` numbers the inputs that the pass frees."""
    if changes_memory_midway(graph):
        return
    memory = _Memory(graph, freed)
    peak = memory.levels.index(max(memory.levels))
    if memory.steps[peak].target is aten.mm.default and (place := memory.best_place(peak)) != peak:
        _move_after(memory.steps[peak], memory.steps[place])
