"""Histograms, which are scatters that count."""

import math
from typing import Any

import torch

from fusewright import ops
from fusewright._torch.lowerings import products
from fusewright._torch.lowerings.elementwise import checked
from fusewright._torch.lowerings.registry import Tensor, aten, lowers
from fusewright._torch.sizes import Unsupported, hint, typical

# On a GPU, counting more elements takes longer than the launches around it.
_MAX_GPU_COUNTED = 1 << 20


def _range_of(elements: Any) -> tuple[Any, Any]:
    """The least and the greatest element. If they are equal, each moves outward by 1."""
    first, last = ops.amin(elements, [0]), ops.amax(elements, [0])
    is_finite = (first - first == 0) & (last - last == 0)
    first = checked(first, is_finite, "the range of the elements of histc is not finite")
    is_point = first == last
    return ops.where(is_point, first - 1, first), ops.where(is_point, last + 1, last)


@lowers(aten.histc.default)
def _histc(out: Tensor, x: Tensor, bins: Any = 100, low: Any = 0, high: Any = 0) -> Any:
    if products.is_on_gpu(x.example) and typical(x.example.numel()) > _MAX_GPU_COUNTED:
        raise Unsupported("PyTorch's kernel counts in shared memory, which is faster")
    is_fixed = all(isinstance(end, (int, float)) and math.isfinite(end) for end in (low, high))
    if not is_fixed or low > high or x.example.element_size() < 4:
        raise Unsupported("its range is dynamic or invalid, or its elements are narrow")
    # Eager rounds the ends, and each step, to the dtype of the elements. It widens integers.
    dtype = x.type if x.example.is_floating_point() else ops.i64
    flat = ops.cast(ops.flatten(x), dtype)
    if low == high and hint(x.example.numel()) > 0:
        first, last = _range_of(flat)
    else:
        first, last = (ops.full([], end, dtype) for end in (low, high))
    is_inside = (flat >= first) & (flat <= last)
    scaled, width = (flat - first) * bins, last - first
    place = scaled / width if x.example.is_floating_point() else scaled // width
    # Equal elements that are too large to move by 1 go to the middle bin too.
    place = ops.where(width == 0, bins // 2, ops.where(is_inside, place, 0))
    index = ops.minimum(ops.i64(place), bins - 1)
    return ops.index_reduce(ops.full(out.extents, 0, ops.i64), 0, index, is_inside)


def is_vector_of_integers(ids: torch.Tensor) -> bool:
    is_integer = not (ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool)
    return is_integer and ids.dim() == 1


@lowers(aten.bincount.default)
def _bincount(out: Tensor, ids: Tensor, weights: Tensor | None = None, minlength: Any = 0) -> Any:
    """An earlier stage has found the number of bins: see bin_counts.py."""
    if not is_vector_of_integers(ids.example) or (isinstance(minlength, int) and minlength < 0):
        raise Unsupported("its arguments are invalid")
    if weights is not None:
        raise Unsupported("it has weights, and is called as an aten op")
    index = checked(ops.i64(ids), ids >= 0, "the elements of bincount must not be negative")
    zeros = ops.full(out.extents, 0, out.type)
    return ops.index_reduce(zeros, 0, index, 1)
