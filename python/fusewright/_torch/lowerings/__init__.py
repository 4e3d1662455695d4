"""Aten ops as .fuse ops.

A lowering takes the result's description and then the op's own arguments. Its value is cast to the
result's dtype afterwards. It raises Unsupported to leave the node to PyTorch, and so does any
objection of the builder.
"""

# Importing a module registers its lowerings.
from fusewright._torch.lowerings import (  # noqa: F401
    accumulations,
    bits,
    complex_numbers,
    elementwise,
    embeddings,
    gradients,
    histograms,
    indexing,
    ordering,
    pooling,
    products,
    random_numbers,
    reductions,
    scatters,
    sources,
    strided,
    views,
)
from fusewright._torch.lowerings.registry import LOWERINGS, VIEWS, Tensor, is_fusable, lowers

__all__ = ["LOWERINGS", "VIEWS", "Tensor", "is_fusable", "lowers"]
