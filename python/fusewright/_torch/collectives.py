"""Starts each collective as early, and waits for it as late, as its data allows.

What is computed in between then overlaps with the communication.
"""

import enum
import heapq
import itertools

import torch
from torch import fx

from fusewright._torch.aliases import changes_memory_midway
from fusewright._torch.nodes import is_random

_NAMESPACES = ("_c10d_functional", "_dtensor")


class _Urgency(enum.IntEnum):
    """Of the nodes whose operands are ready, the most urgent comes next."""

    INPUT = enum.auto()
    COLLECTIVE = enum.auto()
    COMPUTATION = enum.auto()
    WAIT = enum.auto()
    # The copies into inputs, which must follow every read of them, and the output.
    END = enum.auto()


def is_collective(node: fx.Node) -> bool:
    """Whether the node starts a collective or waits for one."""
    return getattr(node.target, "namespace", None) in _NAMESPACES


def starts_collective(node: fx.Node) -> bool:
    return is_collective(node) and "wait_tensor" not in str(node.target)


def _urgency_of(node: fx.Node) -> _Urgency:
    if node.op == "placeholder":
        return _Urgency.INPUT
    if node.op == "output" or node.target is torch.ops.aten.copy_.default:
        return _Urgency.END
    if not is_collective(node):
        return _Urgency.COMPUTATION
    return _Urgency.COLLECTIVE if starts_collective(node) else _Urgency.WAIT


def _successors(nodes: list[fx.Node]) -> dict[fx.Node, list[fx.Node]]:
    """The nodes that must follow each node.

    All ranks must start their collectives in one order. Random ops keep theirs too.
    """
    successors = {node: list(node.users) for node in nodes}
    collectives = [node for node in nodes if _urgency_of(node) is _Urgency.COLLECTIVE]
    for chain in (collectives, [node for node in nodes if is_random(node.target)]):
        for earlier, later in itertools.pairwise(chain):
            successors[earlier].append(later)
    return successors


def _first_collectives_fed(nodes: list[fx.Node]) -> dict[fx.Node, int]:
    """For each node, the position of the first collective that needs it, or else of the end."""
    first: dict[fx.Node, int] = {}
    for position, node in reversed(list(enumerate(nodes))):
        is_start = _urgency_of(node) is _Urgency.COLLECTIVE
        keeps_its_place = _urgency_of(node) in (_Urgency.INPUT, _Urgency.END)
        fed = [] if keeps_its_place else [first[user] for user in node.users]
        first[node] = position if is_start else min(fed, default=len(nodes))
    return first


def overlap_collectives(graph: fx.Graph) -> None:
    nodes = list(graph.nodes)
    if not any(map(is_collective, nodes)) or changes_memory_midway(graph):
        return
    successors = _successors(nodes)
    waiting_for = dict.fromkeys(nodes, 0)
    for later in itertools.chain(*successors.values()):
        waiting_for[later] += 1
    fed = _first_collectives_fed(nodes)
    keys = {node: (_urgency_of(node), fed[node], position) for position, node in enumerate(nodes)}
    ready = sorted(keys[node] for node in nodes if waiting_for[node] == 0)
    output = graph.output_node()
    while ready:
        node = nodes[heapq.heappop(ready)[-1]]
        if node is not output:
            output.prepend(node)
        for later in successors[node]:
            waiting_for[later] -= 1
            if waiting_for[later] == 0:
                heapq.heappush(ready, keys[later])
