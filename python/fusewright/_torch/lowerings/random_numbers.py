"""Random ops. Each draws in at least float32, and is rounded once.

An op whose numbers eager would refuse is left to PyTorch, which then raises its own error.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from fusewright import ops
from fusewright._torch.internals import unset_fake_temporarily
from fusewright._torch.lowerings.elementwise import checked, widened
from fusewright._torch.lowerings.registry import Lowering, Tensor, aten, lowers
from fusewright._torch.sizes import Size, Unsupported
from fusewright._trace import DType, Value

# An integer is 63 random bits modulo the count of outcomes. Up to this count, the chances of any
# two outcomes differ by less than one part in 2^15.
_MOST_OUTCOMES = 1 << 48


def _draws(*targets: Any) -> Callable[[Lowering], Lowering]:
    """Registers the lowering of ops that can be given a generator."""

    def lower(lowering: Lowering, *args: Any, generator: Any = None, **keywords: Any) -> Any:
        _require(generator is None, "it has a generator of its own")
        return lowering(*args, **keywords)

    def register(lowering: Lowering) -> Lowering:
        lowers(*targets)(functools.partial(lower, lowering))
        return lowering

    return register


def _known(packet: Any, overloads: str) -> list[Any]:
    """Those of the overloads that this release of PyTorch has."""
    return [getattr(packet, name) for name in overloads.split() if name in packet.overloads()]


def _require(condition: bool, reason: str = "eager may refuse its arguments") -> None:
    if not condition:
        raise Unsupported(reason)


def _require_constants(*numbers: Any) -> None:
    _require(not any(isinstance(x, Value) for x in numbers), "a parameter of it is symbolic")


def _require_float(out: Tensor) -> None:
    _require(out.example.is_floating_point() and out.example.element_size() > 1)


def _wide_type(*tensors: Tensor) -> DType:
    wide: DType = ops.f64 if any(x.type is ops.f64 for x in tensors) else ops.f32
    return wide


def _open_unit(extents: list[Any], dtype: DType) -> Any:
    """Draws uniformly from the open interval (0, 1)."""
    return ops.maximum(ops.rand(extents, dtype), 2.0 ** (-53 if dtype is ops.f64 else -24))


@_draws(*_known(aten.rand, "default generator"), *_known(aten.rand_like, "default generator"))
def _rand(out: Tensor, _: Any, **__: Any) -> Any:
    return ops.rand(out.extents, out.type)


@_draws(*_known(aten.randn, "default generator"), *_known(aten.randn_like, "default generator"))
def _randn(out: Tensor, _: Any, **__: Any) -> Any:
    return ops.randn(out.extents, out.type)


@lowers(aten.native_dropout.default)
def _dropout(out: Tensor, x: Tensor, p: float, train: bool | None) -> Any:
    ones = ops.full(out.extents, 1, _wide_type(out))
    scale = ones if train is False else ops.dropout(ones, p)
    return widened(out, x) * scale, scale != 0


@_draws(aten.bernoulli.p)
def _bernoulli(out: Tensor, _: Tensor, p: float) -> Any:
    _require_constants(p)
    _require(0 <= p <= 1)
    return ops.i64(ops.random_bits(out.extents, ops.i32)) < round(p * 2**32) - 2**31


@_draws(aten.bernoulli.default, aten.bernoulli.Tensor)
def _bernoulli_of_tensor(out: Tensor, x: Tensor, p: Tensor | None = None) -> Any:
    p = x if p is None else p
    _require_float(p)
    chance = ops.cast(p, _wide_type(p))
    is_valid = (chance >= 0) & (chance <= 1)
    chance = checked(chance, is_valid, "bernoulli expects each probability to be from 0 to 1")
    return ops.rand(out.extents, _wide_type(p)) < ops.broadcast(chance, out.extents)


@_draws(aten.uniform.default)
def _uniform(out: Tensor, _: Tensor, low: float = 0.0, high: float = 1.0) -> Any:
    _require_constants(low, high)
    _require_float(out)
    largest = torch.finfo(out.example.dtype).max
    _require(-largest <= low <= high <= largest and high - low <= largest)
    with unset_fake_temporarily():
        low, high = torch.tensor([low, high], dtype=out.example.dtype, device="cpu").tolist()
    x = ops.cast(ops.rand(out.extents, _wide_type(out)) * (high - low) + low, out.type)
    # As in eager, a value that is rounded up to the excluded bound becomes the other bound.
    return ops.where(x >= high, low, x)


def _normal(out: Tensor, mean: Any, std: Any) -> Any:
    _require_float(out)
    wide = _wide_type(out)
    if isinstance(mean, Tensor):
        _require_float(mean)
        mean = ops.cast(mean, wide)
    if isinstance(std, Tensor):
        _require_float(std)
        std = checked(ops.cast(std, wide), std >= 0, "normal expects all elements of std >= 0.0")
    else:
        _require_constants(std)
        _require(std >= 0)
    return ops.randn(out.extents, wide) * std + mean


@_draws(
    aten.normal.Tensor_Tensor,
    aten.normal.Tensor_float,
    aten.normal.float_Tensor,
    aten.normal.float_float,
)
def _new_normal(out: Tensor, mean: Any, std: Any = 1.0, *_: Any, **__: Any) -> Any:
    return _normal(out, mean, std)


@_draws(aten.normal_functional.default)
def _normal_like(out: Tensor, _: Tensor, mean: float = 0.0, std: float = 1.0) -> Any:
    return _normal(out, mean, std)


@_draws(aten.log_normal.default)
def _log_normal(out: Tensor, _: Tensor, mean: float = 1.0, std: float = 2.0) -> Any:
    _require_constants(std)
    _require(std > 0)
    return ops.exp(_normal(out, mean, std))


@_draws(aten.exponential.default)
def _exponential(out: Tensor, _: Tensor, rate: float = 1.0) -> Any:
    """Never draws 0, since callers divide by the result or take its logarithm."""
    _require_constants(rate)
    _require_float(out)
    _require(rate > 0)
    return ops.log(_open_unit(out.extents, _wide_type(out))) * (-1 / rate)


@_draws(aten.geometric.default)
def _geometric(out: Tensor, _: Tensor, p: float) -> Any:
    _require_constants(p)
    _require(0 < p < 1 and out.type is not ops.bool)
    return ops.ceil(ops.log(_open_unit(out.extents, _wide_type(out))) / math.log1p(-p))


@_draws(aten.cauchy.default)
def _cauchy(out: Tensor, _: Tensor, median: float = 0.0, sigma: float = 1.0) -> Any:
    _require_constants(sigma)
    _require_float(out)
    _require(sigma > 0)
    return ops.tan((_open_unit(out.extents, _wide_type(out)) - 0.5) * math.pi) * sigma + median


def _exact_integers(dtype: torch.dtype) -> range:
    if dtype == torch.bool:
        return range(2)
    if dtype.is_floating_point:
        largest = round(2 / torch.finfo(dtype).eps)
        return range(-largest, largest + 1)
    return range(torch.iinfo(dtype).min, torch.iinfo(dtype).max + 1)


def _integers(out: Tensor, low: Any, high: Any) -> Any:
    """Draws integers uniformly from [low, high)."""
    if out.example.is_floating_point():
        _require_float(out)
    if isinstance(low, Value) or isinstance(high, Value):
        return _integers_in_symbolic_range(out, low, high)
    exact, count = _exact_integers(out.example.dtype), high - low
    _require(exact.start <= low < high <= exact.stop)
    if count.bit_count() == 1:
        bits = ops.random_bits(out.extents, ops.i32 if count <= 1 << 31 else ops.i64)
        return ops.i64(bits & (count - 1)) + low
    _require(count <= _MOST_OUTCOMES, "its range is too large")
    return _nonnegative_bits(out) % count + low


def _integers_in_symbolic_range(out: Tensor, low: Any, high: Any) -> Any:
    _require(out.type is ops.i64, "a symbolic bound may not fit its dtype")
    _require(all(isinstance(n, (int, Size)) for n in (low, high)))
    first, end = (n.symbolic if isinstance(n, Size) else n for n in (low, high))
    # This adds a guard, so a call with a larger range is compiled again.
    _require(bool(end - first <= _MOST_OUTCOMES), "its range is too large")
    is_ordered = ops.i64(low) < ops.i64(high)
    count = checked(ops.i64(high) - ops.i64(low), is_ordered, "randint expects low < high")
    return _nonnegative_bits(out) % count + low


def _nonnegative_bits(out: Tensor) -> Any:
    return ops.random_bits(out.extents, ops.i64) & ((1 << 63) - 1)


@_draws(aten.randint.default, aten.randint.generator)
def _randint(out: Tensor, high: Any, _: Any, **__: Any) -> Any:
    return _integers(out, 0, high)


@_draws(aten.randint.low, aten.randint.low_generator)
def _randint_from(out: Tensor, low: Any, high: Any, _: Any, **__: Any) -> Any:
    return _integers(out, low, high)


@_draws(*_known(aten.randint_like, "default generator"))
def _randint_like(out: Tensor, _: Tensor, high: Any, **__: Any) -> Any:
    return _integers(out, 0, high)


@_draws(*_known(aten.randint_like, "low_dtype low_generator_dtype"))
def _randint_like_from(out: Tensor, _: Tensor, low: Any, high: Any, **__: Any) -> Any:
    return _integers(out, low, high)


@lowers(aten.rrelu_with_noise_functional.default)
def _rrelu(
    out: Tensor,
    x: Tensor,
    noise: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: Any = None,
) -> Any:
    """Gives the result, and the slopes for the backward pass."""
    _require(generator is None, "it has a generator of its own")
    _require_constants(lower, upper)
    _require_float(out)
    _require(lower <= upper)
    if not training:
        return ops.leaky_relu(x, (lower + upper) / 2), noise
    drawn = ops.rand(out.extents, _wide_type(out)) * (upper - lower) + lower
    slopes = ops.where(x <= 0, ops.cast(drawn, out.type), 1)
    return x * slopes, slopes


@lowers(aten.rrelu_with_noise_backward.default)
def _rrelu_backward(
    out: Tensor,
    grad: Tensor,
    x: Tensor,
    noise: Tensor,
    lower: float,
    upper: float,
    training: bool,
    x_is_result: bool,
) -> Any:
    if training:
        return grad * noise
    _require_constants(lower, upper)
    _require(not x_is_result or lower + upper >= 0)
    return ops.where(x > 0, grad, grad * ((lower + upper) / 2))


@_draws(aten.multinomial.default)
def _multinomial(out: Tensor, weights: Tensor, count: Any, replacement: bool = False) -> Any:
    """Each category waits an exponential time, with its weight as the rate. The first one wins."""
    _require(isinstance(count, int) and count == 1, "it draws more than one sample")
    _require_float(weights)
    _require(weights.rank in (1, 2) and all(isinstance(n, Value) or n for n in weights.extents))
    wide = _wide_type(weights)
    rates = ops.cast(weights, wide)
    message = "probability tensor contains either inf, nan or element < 0"
    rates = checked(rates, (rates >= 0) & (rates < math.inf), message)
    # In logarithms, no weight is so large or small that its quotient would tie with others.
    scores = ops.log(rates) - ops.log(-ops.log(_open_unit(weights.extents, wide)))
    message = "invalid multinomial distribution (sum of probabilities <= 0)"
    return checked(ops.argmax(scores, -1, True), ops.any(rates > 0, [-1], True), message)
