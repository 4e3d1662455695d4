"""Views of a tensor's bits as another dtype. Both of PyTorch's devices are little-endian."""

import functools
import operator
from typing import Any

import torch

from fusewright import ops
from fusewright._torch.lowerings.complex_numbers import as_pairs, from_pairs
from fusewright._torch.lowerings.registry import Tensor, aten, lowers
from fusewright._torch.sizes import Unsupported

# The integer dtypes, by their size in bytes.
_INTEGERS = {1: ops.u8, 2: ops.i16, 4: ops.i32, 8: ops.i64}


def _split(words: Any, size: int, out: Tensor) -> Any:
    """Cuts each word of `size` bytes into elements of the result."""
    part = out.example.element_size()
    shifts = ops.cast(ops.iota(size // part) * (8 * part), _INTEGERS[size])
    return ops.reshape(ops.cast(ops.unsqueeze(words, -1) >> shifts, _INTEGERS[part]), out.extents)


def _joined(parts: Any, size: int, out: Tensor) -> Any:
    """Joins neighbours of `size` bytes into elements of the result."""
    word = out.example.element_size()
    count = word // size
    unsigned = ops.cast(parts, _INTEGERS[word]) & ((1 << 8 * size) - 1)
    groups = ops.reshape(unsigned, [*out.extents, count])
    shifted = [ops.select(groups, -1, i) << (8 * size * i) for i in range(count)]
    return functools.reduce(operator.or_, shifted)


@lowers(aten.view.dtype, view=True)
def _view_as_dtype(out: Tensor, x: Tensor, dtype: torch.dtype) -> Any:
    old = x.example.dtype
    if dtype == old:
        return x
    if dtype.is_complex and dtype.to_real() == old:
        return from_pairs(ops.reshape(x, [*out.extents, 2]))
    if old.is_complex and old.to_real() == dtype:
        return ops.reshape(as_pairs(x), out.extents)
    if dtype == torch.bool or dtype.is_complex or old.is_complex:
        raise Unsupported(f"it views {old} as {dtype}")
    size = old.itemsize
    bits = ops.u8(x) if old == torch.bool else ops.bitcast(x, _INTEGERS[size])
    if size > dtype.itemsize:
        bits = _split(bits, size, out)
    elif size < dtype.itemsize:
        bits = _joined(bits, size, out)
    return ops.bitcast(bits, out.type)
