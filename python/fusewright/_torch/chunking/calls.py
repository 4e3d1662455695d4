"""Makes each chunk finish before the next one starts.

The compiler computes a value as late as it can. It would pick each row's loss out of the logits,
and add up the gradients, only after the last chunk, and so keep the memory of all the chunks.
But it keeps products and opaque calls in their order, and stores whatever a call takes.

The calls are added once the graph is partitioned. Until then, their places are marked in `meta`.
"""

from dataclasses import dataclass

import torch
from torch import fx

from fusewright._torch.host_calls import HostCall

aten = torch.ops.aten
# In a node's meta: the Chunk that it is a result of.
RESULT_OF = "fusewright_result_of_chunk"
# In an addmm's meta: it adds a chunk's product to the sum over the earlier chunks.
ACCUMULATES = "fusewright_accumulates"


@dataclass(frozen=True)
class Chunk:
    # The name of the product that is chunked.
    product: str
    number: int
    # What `explain` says of the loop.
    description: str


class _EndChunk(HostCall):
    def __init__(self, description: str) -> None:
        super().__init__("end_chunk", description)

    def __call__(self, *results: torch.Tensor) -> None:
        """Taking the results is all that it is for."""

    def may_keep(self, call: fx.Node, operand: fx.Node) -> bool:
        return False


class _Accumulate(HostCall):
    """The library adds to the sum as it stores each tile, so the sum is rounded once a chunk."""

    def __init__(self) -> None:
        super().__init__("accumulate", "it adds a chunk's product to a weight's gradient in place")

    def __call__(self, total: torch.Tensor, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return total.addmm_(a, b)

    def may_keep(self, call: fx.Node, operand: fx.Node) -> bool:
        return operand is call.args[0]


def _may_overwrite(total: fx.Node) -> bool:
    is_product = total.target is aten.mm.default or isinstance(total.target, _Accumulate)
    return is_product and len(total.users) == 1


def separate_chunks(graph: fx.Graph) -> None:
    results: dict[Chunk, list[fx.Node]] = {}
    for node in graph.nodes:
        if node.op == "call_function" and RESULT_OF in node.meta:
            results.setdefault(node.meta[RESULT_OF], []).append(node)
        is_sum = node.target is aten.addmm.default and ACCUMULATES in node.meta
        if is_sum and _may_overwrite(node.args[0]):
            node.target = _Accumulate()
    for chunk, nodes in results.items():
        with graph.inserting_after(nodes[-1]):
            call = graph.call_function(_EndChunk(chunk.description), tuple(nodes))
        call.stack_trace = nodes[-1].stack_trace
