"""Complex numbers: the ops that make them and take them apart, and the others that take them.

A value in the fusion holds the numbers that a tensor shows. PyTorch's lazy conjugate, a view with a
flag, is therefore a real conjugation here. Where PyTorch needs that view, it makes it itself.
"""

import math
from typing import Any

from fusewright import ops
from fusewright._torch.lowerings.registry import Lowering, Tensor, aten, lowers, prims
from fusewright._torch.sizes import Unsupported

# The usual lowerings of these hold for complex numbers, as those of the views do.
_AS_USUAL = {prims.convert_element_type} | {
    getattr(aten, name)
    for name in """
    _conj_physical _to_copy abs add angle any cat clone complex constant_pad_nd copy
    diagonal_scatter div empty empty_permuted empty_strided eq exp flip full full_like gather index
    index_copy index_fill index_put index_select isinf isnan lift_fresh_copy log logical_and
    logical_not logical_or logical_xor mean mul ne neg new_empty_strided polar prod reciprocal
    repeat rsqrt scalar_tensor scatter select_scatter slice_scatter sqrt sub sum true_divide where
    """.split()
}
# Eager and the builder compute these powers as products, roots and quotients.
_SIMPLE_EXPONENTS = (0, 1, 2, 3, 0.5, -0.5, -1, -2)

lowers(aten._conj.default, view=True)(lambda out, z: ops.conj(z))
lowers(aten._conj_physical.default)(lambda out, z: ops.conj(z))
lowers(aten.complex.default)(lambda out, real, imag: ops.complex(real, imag))


def from_pairs(x: Any) -> Any:
    return ops.complex(ops.select(x, -1, 0), ops.select(x, -1, 1))


def as_pairs(z: Any) -> Any:
    """The real and imaginary parts of z, along a new last axis.

    A `where` loads the operands of z once. A `cat` of the two parts would load them twice.
    """
    real, imag = (ops.unsqueeze(part(z), -1) for part in (ops.real, ops.imag))
    return ops.where(ops.iota(2) == 0, real, imag)


lowers(aten.view_as_complex.default, view=True)(lambda out, x: from_pairs(x))
lowers(aten.view_as_real.default, view=True)(lambda out, z: as_pairs(z))


@lowers(aten.polar.default)
def _polar(out: Tensor, radius: Tensor, angle: Tensor) -> Any:
    return ops.complex(radius * ops.cos(angle), radius * ops.sin(angle))


@lowers(aten.angle.default)
def _angle(out: Tensor, x: Tensor) -> Any:
    return ops.angle(x if x.example.is_complex() else ops.cast(x, out.type))


def _power(out: Tensor, base: Any, exponent: Any) -> Any:
    base = ops.cast(base, out.type)
    if isinstance(exponent, (int, float)) and exponent in _SIMPLE_EXPONENTS:
        return ops.pow(base, exponent)
    logarithm = ops.log(base) * ops.cast(exponent, out.type)
    # A positive power of 0 is 0, though its logarithm has no angle.
    return ops.where(ops.real(logarithm) == -math.inf, 0, ops.exp(logarithm))


def _cumsum(out: Tensor, z: Tensor, dim: int, **_: Any) -> Any:
    if not out.example.is_complex():
        raise Unsupported("it discards the imaginary part")
    z = ops.cast(z, out.type)
    return (
        ops.complex(ops.cumsum(ops.real(z), dim), ops.cumsum(ops.imag(z), dim)) if out.rank else z
    )


def _of_parts(formula: Lowering) -> Lowering:
    """The formula takes x and y of x + iy, and gives the two parts of the result."""
    return lambda out, z: ops.complex(*formula(ops.real(z), ops.imag(z)))


# The builder has these ops only for real numbers.
_FORMULAS: dict[Any, Lowering] = {
    aten.cos: _of_parts(lambda x, y: (ops.cos(x) * ops.cosh(y), -ops.sin(x) * ops.sinh(y))),
    aten.cosh: _of_parts(lambda x, y: (ops.cosh(x) * ops.cos(y), ops.sinh(x) * ops.sin(y))),
    aten.cumsum: _cumsum,
    aten.pow: _power,
    aten.sin: _of_parts(lambda x, y: (ops.sin(x) * ops.cosh(y), ops.cos(x) * ops.sinh(y))),
    aten.sinh: _of_parts(lambda x, y: (ops.sinh(x) * ops.cos(y), ops.cosh(x) * ops.sin(y))),
}


def is_complex(x: Any) -> bool:
    return x.example.is_complex() if isinstance(x, Tensor) else isinstance(x, complex)


def complex_lowering(op: Any, usual: Lowering, results: list[Tensor]) -> Lowering:
    """The lowering of an op, other than a view, that has a complex operand or result."""
    if any(x.example.is_conj() for x in results):
        raise Unsupported("its result is a conjugated view")
    if op.overloadpacket in _AS_USUAL:
        return usual
    if op.overloadpacket not in _FORMULAS:
        raise Unsupported("fusewright does not generate this op for complex numbers")
    return _FORMULAS[op.overloadpacket]
