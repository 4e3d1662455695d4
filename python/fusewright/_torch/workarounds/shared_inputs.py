"""Has PyTorch run a call whose changed inputs overlap others in another way than when traced.

AOTAutograd's graph has no writes in the middle, so it fixes which inputs see a write, and where.
Dynamo's guards notice if one tensor is passed twice, but not if two tensors share memory.
"""

import collections
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from fusewright._torch.internals import may_have_changed, overlapping_tensors, storage_address
from fusewright._torch.nodes import dynamo_example, is_strided_fake


def _placement(tensors: Sequence[torch.Tensor]) -> tuple[list[int], list[int]] | None:
    """Each tensor's storage, as a number, and its offset. None if no two share a storage."""
    addresses = list(map(storage_address, tensors))
    if len(set(addresses)) == len(addresses):
        return None
    numbers = {address: number for number, address in enumerate(addresses)}
    return [numbers[x] for x in addresses], [x.storage_offset() for x in tensors]


def _overlaps(tensors: Sequence[torch.Tensor], changed: set[int]) -> list[dict[int, int]]:
    """The groups of tensors that AOTAutograd joins into one input, with each tensor's offset."""
    by_storage = collections.defaultdict(list)
    for number, x in enumerate(tensors):
        by_storage[storage_address(x)].append(number)
    groups = []
    for numbers in by_storage.values():
        if len(numbers) > 1 and not changed.isdisjoint(numbers):
            joined = [numbers[i] for i in overlapping_tensors([tensors[i] for i in numbers])]
            groups.append({i: tensors[i].storage_offset() for i in joined})
    return [group for group in groups if group]


def with_overlap_check(
    compiled: Callable[..., Any], module: fx.GraphModule, inputs: list[Any]
) -> Callable[..., Any]:
    """`inputs` are those of the call that is being traced."""
    examples = [dynamo_example(node) for node in module.graph.find_nodes(op="placeholder")]
    slots = [slot for slot, x in enumerate(examples) if is_strided_fake(x)]
    changed = {number for number, slot in enumerate(slots) if may_have_changed(examples[slot])}
    if not changed or len(slots) < 2:
        return compiled
    tensors_of = operator.itemgetter(*slots)
    traced_placement = _placement(tensors_of(inputs))
    traced_overlaps = _overlaps(tensors_of(inputs), changed)

    def call(*args: Any) -> Any:
        tensors = tensors_of(args)
        # The first test is the quick one, and passes in nearly every call.
        fits = (
            _placement(tensors) == traced_placement
            or _overlaps(tensors, changed) == traced_overlaps
        )
        return compiled(*args) if fits else module(*args)

    return call
