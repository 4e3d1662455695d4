"""Aten ops as .fuse ops.

A lowering takes the result's description and then the op's own arguments. Its value is cast to the
result's dtype afterwards. It raises Unsupported to leave the node to PyTorch.
"""

# Importing a module registers its lowerings.
from fusewright._torch.lowerings import (  # noqa: F401
    elementwise,
    indexing,
    pooling,
    reductions,
    scatters,
    sources,
    strided,
    views,
)
from fusewright._torch.lowerings.registry import LOWERINGS, VIEWS, Size, Tensor, lowers

__all__ = ["LOWERINGS", "VIEWS", "Size", "Tensor", "lowers"]
