"""Elementwise ops, casts and copies.

PyTorch's promotion depends on its default dtype, and differs from the builder's in other ways too.
So each lowering casts its operands to the dtype that PyTorch computes the op in.
"""

import functools
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusewright import ops
from fusewright._torch.internals import unset_fake_temporarily
from fusewright._torch.lowerings.registry import Lowering, Tensor, aten, lowers, prims, type_of
from fusewright._torch.sizes import Unsupported
from fusewright._trace import Value

# In promotion, a symbolic number counts as any other of its kind.
_NUMBER_OF_KIND = {ops.bool: True, ops.i64: 1, ops.f64: 1.0}


def _common_dtype(a: Any, b: Any) -> torch.dtype:
    """The dtype in which PyTorch compares the two."""

    def example_of(x: Any) -> Any:
        if isinstance(x, Tensor):
            return x.example
        return _NUMBER_OF_KIND[x.dtype] if isinstance(x, Value) else x

    return torch.result_type(example_of(a), example_of(b))


def _is_integral(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex)


def _converted(dtype: torch.dtype, x: Any) -> Any:
    """A number wraps to an integer dtype. The builder knows when to round one to a float dtype."""
    stays_number = not _is_integral(dtype) and not isinstance(x, Tensor)
    return x if stays_number else ops.cast(x, type_of(dtype))


def checked(x: Any, condition: Any, message: str) -> Any:
    """Gives x, and fails where the condition is false with a RuntimeError, as eager does."""
    return ops.with_check(x, condition, message, error="index")


def _is_narrow(out: Tensor) -> bool:
    return bool(out.example.is_floating_point() and out.example.element_size() < 4)


def _is_number(out: Tensor, x: Any) -> bool:
    """Whether eager takes this tensor as it does a Python number, which it does not round first.

    A GPU's kernels do so with any tensor of rank 0 on the CPU. A float of rank 0 may also be a
    Python float that changes, which Dynamo passes as a tensor.
    """
    if not isinstance(x, Tensor) or x.rank > 0 or not x.example.is_cpu:
        return False
    return bool(out.example.is_cuda or x.example.dtype in (torch.float32, torch.float64))


def _is_single_factor(out: Tensor, x: Any) -> bool:
    """The CPU's kernels also take a second factor or a divisor of one element as a number."""
    if not isinstance(x, Tensor) or not out.example.is_cpu:
        return False
    axes = zip(x.example.shape, x.example.stride(), strict=True)
    return all(statically_known_true(n == 1) or statically_known_true(s == 0) for n, s in axes)


def widened(out: Tensor, x: Any) -> Any:
    """Converts x to the type in which PyTorch's kernel computes `out`: a narrow float to f32."""
    if not _is_narrow(out) or not isinstance(x, Tensor):
        return _converted(out.example.dtype, x)
    return ops.f32(x if _is_number(out, x) else ops.cast(x, out.type))


def _arithmetic(op: Any, out: Tensor, a: Any, b: Any) -> Any:
    if _is_narrow(out) and (_is_number(out, a) or _is_number(out, b)):
        return op(widened(out, a), widened(out, b))
    return op(_converted(out.example.dtype, a), _converted(out.example.dtype, b))


def _scaling(op: Any, out: Tensor, a: Any, b: Any) -> Any:
    """Lowers a multiplication or a division, whose second operand eager may leave unrounded."""
    if _is_narrow(out) and _is_single_factor(out, b):
        return op(widened(out, a), ops.f32(b))
    return _arithmetic(op, out, a, b)


def _overloads(name: str) -> list[Any]:
    packet = getattr(aten, name)
    plain = ("default", "Tensor", "Scalar", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor")
    found = [getattr(packet, overload) for overload in plain if overload in packet.overloads()]
    return [op for op in found if torch.Tag.pointwise in op.tags]


def _in_result_dtype(op: Any) -> Lowering:
    return lambda out, *args: op(*(_converted(out.example.dtype, x) for x in args))


def _in_common_dtype(op: Any) -> Lowering:
    return lambda out, a, b: op(*(_converted(_common_dtype(a, b), x) for x in (a, b)))


def _in_own_dtype(op: Any) -> Lowering:
    return lambda out, x: op(x)


for _name in """
    neg maximum minimum fmax fmin floor ceil round trunc sign bitwise_not bitwise_and
    bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift sqrt rsqrt reciprocal exp exp2
    expm1 log log2 log10 log1p sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh
    hypot erf erfc lgamma relu sigmoid silu
""".split():
    lowers(*_overloads(_name))(_in_result_dtype(getattr(ops, _name)))
for _name in "eq ne lt le gt ge logical_and logical_or logical_xor".split():
    lowers(*_overloads(_name))(_in_common_dtype(getattr(ops, _name)))
for _name in "isnan isinf logical_not".split():
    lowers(*_overloads(_name))(_in_own_dtype(getattr(ops, _name)))
lowers(aten.__lshift__.Scalar, aten.__lshift__.Tensor)(_in_result_dtype(ops.bitwise_left_shift))
lowers(aten.__rshift__.Scalar, aten.__rshift__.Tensor)(_in_result_dtype(ops.bitwise_right_shift))


def _checked_divisor(out: Tensor, b: Any) -> Any:
    """Eager refuses to divide integers by 0 on the CPU, but not on a GPU."""
    dtype = out.example.dtype
    if not _is_integral(dtype) or not out.example.is_cpu:
        return b
    # A number wraps to the dtype first.
    if isinstance(b, int) and b % (1 << 8 * dtype.itemsize) != 0:
        return b
    divisor = ops.cast(b, out.type)
    is_nonzero = ops.broadcast(divisor != 0, out.extents)
    message = "ZeroDivisionError: integer division or remainder by zero"
    return ops.with_check(divisor, is_nonzero, message, error="zero_division")


def _remainder(op: Any, out: Tensor, a: Any, b: Any) -> Any:
    return _in_result_dtype(op)(out, a, _checked_divisor(out, b))


for _name in ("fmod", "remainder"):
    lowers(*_overloads(_name))(functools.partial(_remainder, getattr(ops, _name)))
lowers(*_overloads("mul"))(functools.partial(_scaling, ops.mul))


def _sum_or_difference(op: Any, out: Tensor, a: Any, b: Any, alpha: Any = 1) -> Any:
    if not isinstance(alpha, Value) and alpha == 1:
        return _arithmetic(op, out, a, b)
    return op(widened(out, a), ops.mul(widened(out, b), _converted(out.example.dtype, alpha)))


lowers(aten.add.Tensor, aten.add.Scalar)(functools.partial(_sum_or_difference, ops.add))
lowers(aten.sub.Tensor, aten.sub.Scalar)(functools.partial(_sum_or_difference, ops.sub))


@lowers(
    aten.true_divide.Tensor,
    aten.div.Tensor,
    aten.div.Scalar,
    aten.div.Tensor_mode,
    aten.div.Scalar_mode,
)
def _div(out: Tensor, a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    b = _checked_divisor(out, b)
    if rounding_mode == "floor":
        return _scaling(ops.floor_divide, out, a, b)
    if rounding_mode == "trunc":
        # Eager rounds the quotient of two narrow tensors before it truncates.
        rounds = isinstance(b, Tensor) and out.example.is_floating_point()
        if rounds:
            return ops.trunc(_scaling(ops.div, out, a, b))
        return _scaling(ops.trunc_divide, out, a, b)
    # Eager multiplies by a number's reciprocal on a GPU.
    if out.example.is_cuda and not isinstance(b, Tensor):
        return widened(out, a) * ops.div(1.0, b)
    return _scaling(ops.div, out, a, b)


lowers(aten.pow.Tensor_Tensor, aten.pow.Scalar)(
    lambda out, base, exponent: ops.pow(ops.cast(base, out.type), ops.cast(exponent, out.type))
)


@lowers(aten.pow.Tensor_Scalar)
def _pow(out: Tensor, base: Tensor, exponent: Any) -> Any:
    """Eager rounds the exponent to the result's dtype. It stays a number, so x ** 2 is x * x."""
    if _is_narrow(out) and not isinstance(exponent, Value):
        with unset_fake_temporarily():
            exponent = torch.tensor(float(exponent), dtype=out.example.dtype, device="cpu").item()
    if isinstance(exponent, Value) and _is_integral(out.example.dtype):
        exponent = checked(
            ops.i64(exponent), ops.i64(exponent) >= 0, "an integer has a negative power"
        )
    return ops.pow(ops.cast(base, out.type), exponent)


@functools.cache
def _wraps_clamp_bounds() -> bool:
    """Older releases wrap a number to an integer tensor's dtype, and newer ones keep its value."""
    with unset_fake_temporarily():
        return bool(torch.zeros((), dtype=torch.uint8, device="cpu").clamp(min=-1))


@lowers(aten.clamp.default, aten.clamp.Tensor)
def _clamp(out: Tensor, x: Tensor, min: Any = None, max: Any = None) -> Any:
    def operand(y: Any) -> Any:
        stays = y is None or not (isinstance(y, Tensor) or _wraps_clamp_bounds())
        return y if stays else _converted(out.example.dtype, y)

    return ops.clamp(*map(operand, (x, min, max)))


lowers(aten.abs.default)(lambda out, x: x if x.example.dtype == torch.bool else abs(x))
lowers(aten.where.self)(
    lambda out, condition, a, b: ops.where(
        ops.bool(condition), ops.cast(a, out.type), ops.cast(b, out.type)
    )
)
lowers(aten.gelu.default)(lambda out, x, approximate="none": ops.gelu(x, approximate))
lowers(aten.gelu_backward.default)(
    lambda out, grad, x, approximate="none": ops.gelu_backward(grad, x, approximate)
)
lowers(aten.silu_backward.default)(_in_result_dtype(ops.silu_backward))
lowers(aten.clone.default, aten.lift_fresh_copy.default)(lambda out, x, **_: x)
# Unlike aten's clone, this one stays in the fusion, where no pass merges it with an equal value.
lowers(prims.clone.default)(lambda out, x, **_: ops.clone(x))
lowers(aten.copy.default)(lambda out, _, x, non_blocking=False: ops.broadcast(x, out.extents))


@lowers(aten._to_copy.default, prims.convert_element_type.default)
def _convert(out: Tensor, x: Any, *_: Any, pin_memory: Any = None, **__: Any) -> Any:
    # Under vmap, PyTorch casts the number in an op on a tensor of rank 0.
    if not isinstance(x, Tensor):
        return ops.full([], x, out.type)
    if x.example.device != out.example.device or pin_memory:
        raise Unsupported("it moves data between devices")
    return x
