"""How an example's elements lie in memory, and whether a graph depends on that.

The compiler chooses the layouts within a fusion. What crosses to PyTorch needs eager's strides,
which only the examples of the aten graph have.
"""

import torch
from torch import fx

from fusewright._torch.aliases import is_view, may_escape
from fusewright._torch.sizes import typical

aten = torch.ops.aten
# These see the memory of their first operand, and not only its elements.
READ_STRIDES = (
    aten.as_strided.default,
    aten.as_strided_scatter.default,
    aten.sym_storage_offset.default,
    aten.sym_stride.int,
)
# Their results have the strides of their first operand.
_KEEP_STRIDES = (
    aten.copy.default,
    aten.diagonal_scatter.default,
    aten.select_scatter.default,
    aten.slice_scatter.default,
)


def memory_order(example: torch.Tensor) -> list[int]:
    """The axes, outermost first."""
    keys = [(-typical(example.stride(i)), -typical(example.size(i))) for i in range(example.dim())]
    return sorted(range(example.dim()), key=keys.__getitem__)


def inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def shows_strides(node: fx.Node) -> bool:
    """Whether a dense copy in place of the node could change a result, or a result's strides."""
    pending = [node]
    while pending:
        value = pending.pop()
        if not is_view(value) and may_escape(value):
            return True
        users = [user for user in value.users if user.args and user.args[0] is value]
        if any(user.target in READ_STRIDES for user in users):
            return True
        pending += [user for user in users if is_view(user) or user.target in _KEEP_STRIDES]
    return False
