"""Elementwise ops, casts and copies."""

import functools
from typing import Any

import torch

from fusewright import ops
from fusewright._torch.lowerings.registry import Lowering, Tensor, aten, lowers, prims
from fusewright._torch.sizes import Unsupported
from fusewright._trace import Value


def widened(out: Tensor, x: Any) -> Any:
    """In the type that PyTorch computes the result in."""
    if not isinstance(x, Tensor):
        return x
    if not _is_narrow(out):
        return ops.cast(x, out.type)
    return ops.f32(x if _is_number(out, x) else ops.cast(x, out.type))


def _is_narrow(out: Tensor) -> bool:
    return bool(out.example.is_floating_point() and out.example.element_size() < 4)


def _is_number(out: Tensor, x: Any) -> bool:
    """Whether it may be a Python float that changes, which Dynamo passes as a tensor of rank 0."""
    return (
        isinstance(x, Tensor)
        and x.rank == 0
        and x.example.is_cpu
        and x.example.dtype in (torch.float32, torch.float64)
        and _is_narrow(out)
    )


def _arithmetic(op: Any, out: Tensor, a: Any, b: Any) -> Any:
    """A number is not rounded to a narrow result's dtype first."""
    keeps_number = _is_number(out, a) or _is_number(out, b)
    return op(widened(out, a), widened(out, b)) if keeps_number else op(a, b)


def _overloads(name: str) -> list[Any]:
    packet = getattr(aten, name)
    plain = ("default", "Tensor", "Scalar", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor")
    found = [getattr(packet, overload) for overload in plain if overload in packet.overloads()]
    return [op for op in found if torch.Tag.pointwise in op.tags]


def _same_as(op: Any) -> Lowering:
    return lambda out, *args: op(*args)


for _name in """
    neg pow maximum minimum fmod remainder eq ne lt le gt ge floor ceil round trunc sign
    bitwise_not bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift
    logical_not logical_and logical_or logical_xor sqrt rsqrt reciprocal exp exp2 expm1 log log2
    log10 log1p sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh hypot erf erfc
    lgamma relu sigmoid silu isnan isinf
""".split():
    lowers(*_overloads(_name))(_same_as(getattr(ops, _name)))


lowers(*_overloads("mul"))(functools.partial(_arithmetic, ops.mul))


@lowers(aten.add.Tensor, aten.add.Scalar)
def _add(out: Tensor, a: Any, b: Any, alpha: Any = 1) -> Any:
    plain = not isinstance(alpha, Value) and alpha == 1
    return _arithmetic(ops.add, out, a, b) if plain else widened(out, a) + widened(out, b) * alpha


@lowers(aten.sub.Tensor, aten.sub.Scalar)
def _sub(out: Tensor, a: Any, b: Any, alpha: Any = 1) -> Any:
    plain = not isinstance(alpha, Value) and alpha == 1
    return _arithmetic(ops.sub, out, a, b) if plain else widened(out, a) - widened(out, b) * alpha


@lowers(
    aten.true_divide.Tensor,
    aten.div.Tensor,
    aten.div.Scalar,
    aten.div.Tensor_mode,
    aten.div.Scalar_mode,
)
def _div(out: Tensor, a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "floor":
        return ops.floor_divide(a, b)
    if rounding_mode == "trunc":
        # Eager rounds the quotient of two narrow tensors before it truncates.
        rounds = isinstance(b, Tensor) and out.example.is_floating_point()
        return ops.trunc(ops.div(a, b)) if rounds else ops.trunc_divide(a, b)
    # As eager does there.
    by_reciprocal = out.example.is_cuda and not isinstance(b, Tensor)
    return widened(out, a) * ops.div(1.0, b) if by_reciprocal else _arithmetic(ops.div, out, a, b)


lowers(aten.abs.default)(lambda out, x: x if x.example.dtype == torch.bool else abs(x))
lowers(aten.fmax.default)(lambda out, a, b: ops.where(ops.isnan(b) | (a > b), a, b))
lowers(aten.fmin.default)(lambda out, a, b: ops.where(ops.isnan(b) | (a < b), a, b))
lowers(aten.where.self)(lambda out, condition, a, b: ops.where(condition, a, b))
lowers(aten.gelu.default)(lambda out, x, approximate="none": ops.gelu(x, approximate))
lowers(aten.gelu_backward.default)(
    lambda out, grad, x, approximate="none": ops.gelu_backward(grad, x, approximate)
)
lowers(aten.silu_backward.default)(lambda out, grad, x: ops.silu_backward(grad, x))
lowers(aten.clamp.default, aten.clamp.Tensor)(
    lambda out, x, min=None, max=None: ops.clamp(x, min, max)
)
lowers(aten.clone.default, aten.lift_fresh_copy.default)(lambda out, x, **_: x)
lowers(aten.copy.default)(lambda out, _, x, non_blocking=False: ops.broadcast(x, out.extents))


@functools.cache
def _e4m3_saturates() -> bool:
    """Releases of PyTorch differ."""
    with torch._subclasses.fake_tensor.unset_fake_temporarily():
        large = torch.tensor(1e5, device="cpu")
        return bool(large.to(torch.float8_e4m3fn).float().isfinite())


@lowers(aten._to_copy.default, prims.convert_element_type.default)
def _convert(out: Tensor, x: Tensor, *_: Any, pin_memory: Any = None, **__: Any) -> Any:
    if x.example.device != out.example.device or pin_memory:
        raise Unsupported("it moves data between devices")
    saturates = out.example.dtype == torch.float8_e4m3fn and _e4m3_saturates()
    return ops.cast(x, out.type, saturate=saturates)
