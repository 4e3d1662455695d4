"""The table of lowerings, and the values that they work on."""

from collections.abc import Callable
from typing import Any

import torch

from fusewright._trace import Value

aten, prims = torch.ops.aten, torch.ops.prims
Lowering = Callable[..., Any]
LOWERINGS: dict[Any, Lowering] = {}
# PyTorch repeats these itself when it needs one, since they cost it nothing.
VIEWS: set[Any] = set()


class Tensor(Value):
    """A value with what PyTorch knows of it. A result has no text yet."""

    def __init__(self, text: str, example: torch.Tensor, dtype: Value, extents: list[Any]) -> None:
        super().__init__(text)
        self.example, self.type, self.extents, self.rank = example, dtype, extents, len(extents)


class Size(Value):
    """A symbolic integer."""

    def __init__(self, text: str, example: int) -> None:
        super().__init__(text)
        self.example = example


def lowers(*targets: Any, view: bool = False) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(targets, lowering))
        VIEWS.update(targets if view else ())
        return lowering

    return register
