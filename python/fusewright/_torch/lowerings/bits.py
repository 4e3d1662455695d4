"""Views of a tensor's bits as another dtype. bit_views.py chooses the ones that come here.

The IR has no op for that, so a float's fields are computed with exact arithmetic in float32. That
keeps every bit but the payload of a NaN. Both of PyTorch's devices are little-endian.
"""

import functools
import math
import operator
from dataclasses import dataclass
from typing import Any

import torch

from fusewright import ops
from fusewright._torch.lowerings.complex_numbers import as_pairs, from_pairs
from fusewright._torch.lowerings.registry import Tensor, lowers, prims

# By their size in bytes.
_INTEGERS = {1: ops.u8, 2: ops.i16, 4: ops.i32, 8: ops.i64}
_E8M0_BIAS, _E8M0_NAN = 127, 255


@dataclass(frozen=True)
class _Format:
    """A float's fields after its sign, in bits."""

    exponent: int
    fraction: int
    # Without infinities, only the largest magnitude is a NaN.
    has_infinity: bool = True

    @property
    def bias(self) -> int:
        return (1 << (self.exponent - 1)) - 1

    @property
    def sign_bit(self) -> int:
        return 1 << (self.exponent + self.fraction)

    @property
    def infinity(self) -> int:
        return self.sign_bit - (1 << self.fraction)

    @property
    def nan(self) -> int:
        quiet = self.infinity + (1 << (self.fraction - 1))
        return quiet if self.has_infinity else self.sign_bit - 1

    @property
    def largest_exponent(self) -> int:
        return self.bias if self.has_infinity else self.bias + 1


FORMATS = {
    torch.float32: _Format(8, 23),
    torch.bfloat16: _Format(8, 7),
    torch.float16: _Format(5, 10),
    torch.float8_e5m2: _Format(5, 2),
    torch.float8_e4m3fn: _Format(4, 3, has_infinity=False),
}


def _power_of_two(exponent: Any) -> Any:
    """Rounding to 8 bits of precision removes the error that exp2 may have."""
    return ops.f32(ops.bf16(ops.exp2(ops.f32(exponent))))


def _decoded(bits: Any, format: _Format) -> Any:
    bits = ops.i32(bits)
    magnitude = bits & (format.sign_bit - 1)
    # A subnormal has the scale of the first normal exponent, and no leading 1.
    biased = ops.maximum(magnitude >> format.fraction, 1)
    significand = magnitude - ((biased - 1) << format.fraction)
    value = ops.f32(significand) * 2.0**-format.fraction * _power_of_two(biased - format.bias)
    if format.has_infinity:
        special = ops.where(magnitude == format.infinity, math.inf, ops.f32(math.nan))
        value = ops.where(magnitude < format.infinity, value, special)
    else:
        value = ops.where(magnitude == format.nan, math.nan, value)
    return ops.where(bits == magnitude, value, -value)


def _encoded(x: Any, format: _Format) -> Any:
    x = ops.f32(x)
    least = 1 - format.bias
    # The nearest power of two is the one that the exponent field holds, or the next.
    nearest = ops.clamp(ops.round(ops.log2(abs(x))), least, format.largest_exponent)
    scaled = abs(x) / _power_of_two(nearest)
    is_below = (scaled < 1) & (nearest > least)
    significand = ops.i32(ops.where(is_below, scaled * 2, scaled) * 2.0**format.fraction)
    # The significand's leading 1, if it has one, carries into the exponent field.
    exponent = ops.i32(nearest) - ops.i32(is_below) - least
    magnitude = (exponent << format.fraction) + significand
    if format.has_infinity:
        magnitude = ops.where(ops.isinf(x), format.infinity, magnitude)
    magnitude = ops.where(ops.isnan(x), format.nan, magnitude)
    return ops.where(ops.signbit(x), magnitude | -format.sign_bit, magnitude)


def _bits_of(x: Tensor) -> Any:
    dtype = x.example.dtype
    if dtype == torch.float8_e8m0fnu:
        exponent = ops.round(ops.log2(ops.f32(x)))
        return ops.u8(ops.where(ops.isnan(exponent), _E8M0_NAN, exponent + _E8M0_BIAS))
    bits = _encoded(x, FORMATS[dtype]) if dtype in FORMATS else x
    return ops.cast(bits, _INTEGERS[dtype.itemsize])


def _from_bits(bits: Any, dtype: torch.dtype) -> Any:
    if dtype == torch.float8_e8m0fnu:
        return ops.where(bits == _E8M0_NAN, math.nan, _power_of_two(ops.i32(bits) - _E8M0_BIAS))
    return _decoded(bits, FORMATS[dtype]) if dtype in FORMATS else bits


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


@lowers(prims.view_of_dtype.default, view=True)
def _view_as_dtype(out: Tensor, x: Tensor, dtype: torch.dtype) -> Any:
    if dtype == x.example.dtype:
        return x
    if dtype.is_complex:
        return from_pairs(ops.reshape(x, [*out.extents, 2]))
    if x.example.is_complex():
        return ops.reshape(as_pairs(x), out.extents)
    bits, size = _bits_of(x), x.example.element_size()
    if size > dtype.itemsize:
        bits = _split(bits, size, out)
    elif size < dtype.itemsize:
        bits = _joined(bits, size, out)
    return _from_bits(bits, dtype)
