"""Finds out what a mask hides, if it is the same at every call."""

import enum

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import is_concrete_int

from fusewright._torch.constants import constant_steps, evaluate, graph_on_cpu
from fusewright._torch.internals import dispatch_modes_disabled


class Hides(enum.Enum):
    NOTHING = enum.auto()
    LATER_KEYS = enum.auto()
    UNKNOWN = enum.auto()


def _what_is_hidden(mask: torch.Tensor, queries: int, keys: int) -> Hides:
    """Only -inf hides a key in an additive mask: a large enough score outweighs any finite term."""
    # One of the copies along each expanded axis stands for all.
    mask = mask[tuple(slice(None if stride else 1) for stride in mask.stride())]
    if mask.dtype == torch.bool:
        shown, hidden = mask, ~mask
    else:
        shown, hidden = mask == 0, mask.isneginf()
    if shown.all():
        return Hides.NOTHING
    if mask.shape[-2:] != (queries, keys):
        return Hides.UNKNOWN
    # With `is_causal`, query i sees keys 0 to i, also if the two lengths differ.
    causal = shown.new_ones(queries, keys).tril_().expand_as(mask)
    is_causal = torch.where(causal, shown, hidden).all()
    return Hides.LATER_KEYS if is_causal else Hides.UNKNOWN


class MaskValues:
    """As a rule, all layers of a graph have the same mask, and this evaluates it once."""

    def __init__(self) -> None:
        self._verdicts: dict[tuple[str, int, int], Hides] = {}

    def what_is_hidden(
        self, module: torch.nn.Module, mask: fx.Node, queries: int, keys: int
    ) -> Hides:
        """`module` has the constants of the mask's graph."""
        steps = constant_steps(mask)
        if steps is None or not (is_concrete_int(queries) and is_concrete_int(keys)):
            return Hides.UNKNOWN
        lengths = int(queries), int(keys)
        question = str(graph_on_cpu(steps)), *lengths
        if question not in self._verdicts:
            with dispatch_modes_disabled():
                values = evaluate(module, steps)
                verdict = Hides.UNKNOWN if values is None else _what_is_hidden(values, *lengths)
            self._verdicts[question] = verdict
        return self._verdicts[question]
