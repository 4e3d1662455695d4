"""Aten ops as .fuse ops.

A lowering takes the result's description and then the op's own arguments. Its value is cast to the
result's dtype afterwards. It raises Unsupported to leave the node to PyTorch.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from fusewright import ops
from fusewright._torch.sizes import Unsupported
from fusewright._trace import Value

aten, prims = torch.ops.aten, torch.ops.prims
Lowering = Callable[..., Any]
LOWERINGS: dict[Any, Lowering] = {}
# PyTorch repeats these itself when it needs one, since they cost it nothing.
VIEWS: set[Any] = set()


class Tensor(Value):
    """A value with what PyTorch knows of it. A result has no text yet."""

    def __init__(self, text: str, example: torch.Tensor, dtype: Value, extents: list[Any]) -> None:
        super().__init__(text)
        self.example, self.type, self.extents, self.rank = example, dtype, extents, len(extents)


class Size(Value):
    """A symbolic integer."""

    def __init__(self, text: str, example: int) -> None:
        super().__init__(text)
        self.example = example


def lowers(*targets: Any, view: bool = False) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(targets, lowering))
        VIEWS.update(targets if view else ())
        return lowering

    return register


def _wide(out: Tensor, x: Any) -> Any:
    """In the type that PyTorch computes the result in."""
    if not isinstance(x, Tensor):
        return x
    rounded = ops.cast(x, out.type)
    narrow = out.example.is_floating_point() and out.example.element_size() < 4
    return ops.f32(rounded) if narrow else rounded


# Elementwise


def _overloads(name: str) -> list[Any]:
    packet = getattr(aten, name)
    plain = ("default", "Tensor", "Scalar", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor")
    found = [getattr(packet, overload) for overload in plain if overload in packet.overloads()]
    return [op for op in found if torch.Tag.pointwise in op.tags]


def _same_as(op: Any) -> Lowering:
    return lambda out, *args: op(*args)


for _name in """
    neg mul pow maximum minimum fmod remainder eq ne lt le gt ge floor ceil round trunc sign
    bitwise_not bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift
    logical_not logical_and logical_or logical_xor sqrt rsqrt reciprocal exp exp2 expm1 log log2
    log10 log1p sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh hypot erf erfc
    lgamma relu sigmoid silu isnan isinf
""".split():
    lowers(*_overloads(_name))(_same_as(getattr(ops, _name)))


@lowers(aten.add.Tensor, aten.add.Scalar)
def _add(out: Tensor, a: Any, b: Any, alpha: Any = 1) -> Any:
    plain = not isinstance(alpha, Value) and alpha == 1
    return ops.add(a, b) if plain else _wide(out, a) + _wide(out, b) * alpha


@lowers(aten.sub.Tensor, aten.sub.Scalar)
def _sub(out: Tensor, a: Any, b: Any, alpha: Any = 1) -> Any:
    plain = not isinstance(alpha, Value) and alpha == 1
    return ops.sub(a, b) if plain else _wide(out, a) - _wide(out, b) * alpha


@lowers(aten.div.Tensor, aten.div.Scalar, aten.div.Tensor_mode, aten.div.Scalar_mode)
def _div(out: Tensor, a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "floor":
        return ops.floor_divide(a, b)
    if rounding_mode == "trunc":
        # Eager rounds the quotient of two narrow tensors before it truncates.
        rounds = isinstance(b, Tensor) and out.example.is_floating_point()
        return ops.trunc(ops.div(a, b)) if rounds else ops.trunc_divide(a, b)
    # As eager does there.
    by_reciprocal = out.example.is_cuda and not isinstance(b, Tensor)
    return _wide(out, a) * ops.div(1.0, b) if by_reciprocal else ops.div(a, b)


lowers(aten.abs.default)(lambda out, x: x if x.example.dtype == torch.bool else abs(x))
lowers(aten.where.self)(lambda out, condition, a, b: ops.where(condition, a, b))
lowers(aten.gelu.default)(lambda out, x, approximate="none": ops.gelu(x, approximate))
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


# Sources


def _full(out: Tensor, value: Any) -> Any:
    return ops.full(out.extents, value, out.type)


lowers(aten.full.default, aten.full_like.default)(lambda out, _, value, **__: _full(out, value))
lowers(aten.scalar_tensor.default)(lambda out, value, **_: _full(out, value))
lowers(aten.rand.default, aten.rand_like.default)(
    lambda out, _, **__: ops.rand(out.extents, out.type)
)
lowers(aten.randn.default, aten.randn_like.default)(
    lambda out, _, **__: ops.randn(out.extents, out.type)
)


@lowers(aten.arange.start_step)
def _arange(out: Tensor, start: Any, end: Any, step: Any = 1, **_: Any) -> Any:
    wide = ops.f64 if out.example.is_floating_point() else ops.i64
    return wide(ops.iota(out.extents[0])) * wide(step) + wide(start)


@lowers(aten.native_dropout.default)
def _dropout(out: Tensor, x: Tensor, p: float, train: bool | None) -> Any:
    p = 0 if train is False else p
    keep = ops.i32(ops.random_bits(out.extents, ops.i16)) >= round(p * 65536) - 32768
    return _wide(out, x) * keep * (0.0 if p == 1 else 1 / (1 - p)), keep


# Views


lowers(aten.alias.default, aten.detach.default, view=True)(lambda out, x: x)
lowers(aten.expand.default, view=True)(lambda out, x, *_, **__: ops.broadcast(x, out.extents))
lowers(aten.permute.default, view=True)(lambda out, x, axes: ops.permute(x, axes))
lowers(
    aten.view.default,
    aten._unsafe_view.default,
    aten.unsqueeze.default,
    aten.squeeze.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
    view=True,
)(lambda out, x, *_: ops.reshape(x, out.extents))


def _position(x: Tensor, axis: int, index: Any) -> Any:
    """Counted from the start, and clamped as a slice's bound is."""
    if index is None:
        return 0
    if (index.example if isinstance(index, Size) else index) < 0:
        return ops.max(x.extents[axis] + index, 0)
    return ops.min(index, x.extents[axis])


@lowers(aten.slice.Tensor, view=True)
def _slice(
    out: Tensor, x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Any:
    if isinstance(step, Value):
        raise Unsupported("its step is symbolic")
    return ops.narrow(x, dim, _position(x, dim, start), out.extents[dim], step)


@lowers(aten.select.int, view=True)
def _select(out: Tensor, x: Tensor, dim: int, index: Any) -> Any:
    return ops.select(x, dim, _position(x, dim, index))


lowers(aten.split_with_sizes.default, view=True)(
    lambda out, x, lengths, dim=0: ops.split(x, lengths, dim)
)


# Joining and indexing


lowers(aten.flip.default)(lambda out, x, axes: ops.flip(x, axes) if axes and x.rank else x)
lowers(aten.constant_pad_nd.default)(lambda out, x, amounts, value=0: ops.pad(x, amounts, value))
lowers(aten.embedding.default)(lambda out, weight, ids, *_: ops.embedding(ids, weight))


@lowers(aten.cat.default)
def _cat(out: Tensor, pieces: Sequence[Tensor], dim: int = 0) -> Any:
    # PyTorch skips an empty vector among pieces of another rank.
    pieces = [ops.cast(x, out.type) for x in pieces if x.rank == out.rank]
    return ops.cat(pieces, dim if out.rank > 1 else 0)


@lowers(aten.slice_scatter.default)
def _slice_scatter(
    out: Tensor,
    base: Tensor,
    x: Tensor,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: Any = 1,
) -> Any:
    if isinstance(step, Value) or step != 1:
        raise Unsupported("it scatters with a step")
    first = _position(base, dim, start)
    after = first + x.extents[dim]
    rest = ops.narrow(base, dim, after, base.extents[dim] - after)
    return ops.cat([ops.narrow(base, dim, 0, first), ops.cast(x, out.type), rest], dim)


@lowers(aten.select_scatter.default)
def _select_scatter(out: Tensor, base: Tensor, x: Tensor, dim: int, index: Any) -> Any:
    dim %= out.rank
    chosen = ops.iota(out.extents[dim]) == _position(base, dim, index)
    mask = ops.reshape(chosen, [out.extents[dim]] + [1] * (out.rank - dim - 1))
    return ops.where(mask, ops.unsqueeze(ops.cast(x, out.type), dim), base)


@lowers(aten.gather.default)
def _gather(out: Tensor, x: Tensor, dim: int, index: Tensor, **_: Any) -> Any:
    if x.rank == 0 or index.rank != x.rank:
        raise Unsupported("it indexes with tensors of different ranks, or of rank 0")
    return ops.gather(x, dim, index)


@lowers(aten.index_select.default)
def _index_select(out: Tensor, x: Tensor, dim: int, index: Tensor) -> Any:
    if x.rank == 0:
        raise Unsupported("it indexes a tensor of rank 0")
    return ops.index_select(x, dim, ops.reshape(index, [out.extents[dim]]))


@lowers(aten.index.Tensor)
def _index(out: Tensor, x: Tensor, indices: Sequence[Tensor | None]) -> Any:
    """The indexed axes become one, and their indices one position along it."""
    indexed = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(i.example.dtype not in (torch.int32, torch.int64) for i in indexed.values()):
        raise Unsupported("it indexes with a mask")
    position: Any = 0
    valid: Any = True
    for axis, index in indexed.items():
        extent = x.extents[axis]
        wrapped = ops.where(index < 0, ops.i64(index) + extent, ops.i64(index))
        position, valid = wrapped + position * extent, (wrapped >= 0) & (wrapped < extent) & valid

    # As in NumPy, neighbouring axes keep their place, and others move to the front.
    first = min(indexed) if max(indexed) - min(indexed) < len(indexed) else 0
    others = [axis for axis in range(x.rank) if axis not in indexed]
    moved = ops.permute(x, others[:first] + list(indexed) + others[first:])
    table = ops.flatten(moved, first, first + len(indexed) - 1)
    picked = ops.index_select(table, first, ops.flatten(ops.where(valid, position, -1)))
    return ops.reshape(picked, out.extents)


# Pooling

# Each element of a window is a load of its own.
_MAX_WINDOW = 25


def _pair(x: Any) -> list[Any]:
    return [x, x] if not isinstance(x, (list, tuple)) else (list(x) * 2)[:2]


@lowers(aten.max_pool2d_with_indices.default)
def _max_pool(
    out: Tensor,
    x: Tensor,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Any:
    """Compares shifted views, which keeps the layout and fuses as any elementwise op does."""
    (height, width), (down, across) = _pair(kernel), _pair(stride or kernel)
    top, left = _pair(padding)
    if (
        height * width > _MAX_WINDOW
        or _pair(dilation) != [1, 1]
        or not x.example.is_floating_point()
    ):
        raise Unsupported("its window is large or dilated, or it pools integers")
    # One more stride of padding covers the windows that ceil_mode adds.
    padded = ops.pad(x, [left, left + across, top, top + down], -math.inf)
    rows = ops.iota(out.extents[-2])[:, None] * down - top
    columns = ops.iota(out.extents[-1]) * across - left
    corner = rows * x.extents[-1] + columns

    best = _full(out, -math.inf)
    position = ops.maximum(rows, 0) * x.extents[-1] + ops.maximum(columns, 0)
    for i, j in itertools.product(range(height), range(width)):
        shifted = ops.narrow(padded, -2, i, out.extents[-2], down)
        shifted = ops.narrow(shifted, -1, j, out.extents[-1], across)
        wins = (shifted > best) | ops.isnan(shifted)
        best = ops.where(wins, shifted, best)
        position = ops.where(wins, corner + (i * x.extents[-1] + j), position)
    return best, position


# Reductions


def _axes(x: Tensor, dim: Any) -> list[int]:
    if dim is None or x.rank == 0:
        return []
    return [dim] if isinstance(dim, int) else list(dim)


def _reduction(op: Any, in_result_type: bool = False) -> Lowering:
    def lower(out: Tensor, x: Tensor, dim: Any = None, keepdim: bool = False, **_: Any) -> Any:
        return op(ops.cast(x, out.type) if in_result_type else x, _axes(x, dim), keepdim)

    return lower


def _position_of(op: Any) -> Lowering:
    def lower(out: Tensor, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        return op(x, dim if x.rank else None, keepdim)

    return lower


def _with_position(value: Lowering, position: Lowering) -> Lowering:
    return lambda *args, **keywords: (value(*args, **keywords), position(*args, **keywords))


def _statistic(op: Any) -> Lowering:
    def lower(
        out: Tensor, x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False
    ) -> Any:
        return op(x, _axes(x, dim), keepdim, 1 if correction is None else correction)

    return lower


def _along_axis(op: Any) -> Lowering:
    def lower(out: Tensor, x: Tensor, dim: int, *_: Any, **__: Any) -> Any:
        if x.rank > 0:
            return op(ops.cast(x, out.type), dim)
        return ops.reshape(op(ops.reshape(ops.cast(x, out.type), [1]), 0), [])

    return lower


lowers(aten.sum.default, aten.sum.dim_IntList)(_reduction(ops.sum, in_result_type=True))
lowers(aten.prod.default, aten.prod.dim_int)(_reduction(ops.prod, in_result_type=True))
lowers(aten.mean.default, aten.mean.dim)(_reduction(ops.mean, in_result_type=True))
lowers(aten.amax.default, aten.max.default)(_reduction(ops.amax))
lowers(aten.amin.default, aten.min.default)(_reduction(ops.amin))
lowers(aten.any.default, aten.any.dim)(_reduction(ops.any))
lowers(aten.logsumexp.default)(_reduction(ops.logsumexp))
lowers(aten.argmax.default)(_position_of(ops.argmax))
lowers(aten.argmin.default)(_position_of(ops.argmin))
lowers(aten.max.dim)(_with_position(_reduction(ops.amax), _position_of(ops.argmax)))
lowers(aten.min.dim)(_with_position(_reduction(ops.amin), _position_of(ops.argmin)))
lowers(aten.var.correction)(_statistic(ops.var))
lowers(aten.var_mean.correction)(_statistic(ops.var_mean))
lowers(aten._softmax.default)(_along_axis(ops.softmax))
lowers(aten._log_softmax.default)(_along_axis(ops.log_softmax))
lowers(aten.cumsum.default)(_along_axis(ops.cumsum))
lowers(aten.cumprod.default)(_along_axis(ops.cumprod))


@lowers(aten.any.dims)
def _any(out: Tensor, x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    """Unlike in the other reductions, an empty list means no axes."""
    return x != 0 if dim is not None and not dim else ops.any(x, _axes(x, dim), keepdim)
