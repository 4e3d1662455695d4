"""Says which position was out of range, once a fusion has refused a call's sizes."""

from dataclasses import dataclass

import torch
from torch import fx

from fusewright import _native
from fusewright._torch.nodes import example_of, location_of
from fusewright._torch.sizes import Sizes, evaluate
from fusewright._trace import Location

aten = torch.ops.aten
# Where each op has its axis among its arguments. The position follows that.
_AXIS_ARGUMENTS = {aten.select.int: 1, aten.select_scatter.default: 2}


@dataclass(frozen=True)
class Position:
    # These two are formulas of the named sizes.
    index: str
    extent: str
    axis: int
    location: Location

    def check(self, sizes: dict[str, int]) -> None:
        index, extent = (evaluate(formula, sizes) for formula in (self.index, self.extent))
        if not -extent <= index < extent:
            file, line = self.location
            raise _native.IndexOutOfRangeError(
                f"{file}:{line}: index {index} is out of bounds for dimension {self.axis} with "
                f"size {extent}"
            ) from None


def position_of(node: fx.Node, sizes: Sizes) -> list[Position]:
    """Empty unless the node selects a position, and that or its axis's extent is symbolic."""
    if node.target not in _AXIS_ARGUMENTS:
        return []
    axis, index = fx.node.map_arg(node.args[_AXIS_ARGUMENTS[node.target] :], example_of)
    extent = example_of(node.args[0]).size(axis)
    if isinstance(index, int) and isinstance(extent, int):
        return []
    return [Position(sizes.formula(index), sizes.formula(extent), axis, location_of(node))]
