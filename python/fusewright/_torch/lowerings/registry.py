"""The table of lowerings, and the values that they work on."""

from collections.abc import Callable
from typing import Any

import torch

from fusewright._arrays import dtype_name
from fusewright._torch.sizes import Unsupported
from fusewright._trace import DTYPES, DType, Value

aten, prims = torch.ops.aten, torch.ops.prims
Lowering = Callable[..., Any]
LOWERINGS: dict[Any, Lowering] = {}
# The view ops. PyTorch makes a view again for itself when it needs one, since that costs nothing.
VIEWS: set[Any] = set()
# The ops whose lowerings get a list that describes each of their results, and not only the first.
WITH_ALL_RESULTS: set[Any] = set()


def is_fusable(dtype: torch.dtype) -> bool:
    return dtype_name(dtype) is not None


def type_of(dtype: torch.dtype) -> DType:
    if not is_fusable(dtype):
        raise Unsupported(f"it involves a {dtype} tensor")
    return DTYPES[str(dtype_name(dtype))]


class Tensor(Value):
    """A traced value, with PyTorch's fake tensor for it.

    A lowering's first argument only describes its result, and has no handle until `define`.
    """

    def __init__(self, example: torch.Tensor, extents: list[Any]) -> None:
        self.example, self.extents, self.rank = example, extents, len(extents)
        self.type = type_of(example.dtype)

    def define(self, value: Value) -> "Tensor":
        self.trace, self.handle = value.trace, value.handle
        return self


def lowers(
    *targets: Any, view: bool = False, all_results: bool = False
) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(targets, lowering))
        VIEWS.update(targets if view else ())
        WITH_ALL_RESULTS.update(targets if all_results else ())
        return lowering

    return register
