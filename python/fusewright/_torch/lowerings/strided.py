"""as_strided and its scatter, where the strides only view a dense operand in another way.

Such a view is nested: each step along an axis is a run of memory that holds all the inner axes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true as known

from fusewright import ops
from fusewright._torch.lowerings.registry import Tensor, aten, lowers
from fusewright._torch.sizes import Size, Unsupported, hint


@dataclass
class _Level:
    """One axis of a nested view."""

    axis: int
    # Whether its runs fill the enclosing run exactly, and whether the last one ends inside it.
    fills: bool
    fits: bool


def _outermost_first(strides: Sequence[Any]) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -hint(strides[axis]))


def _ranks(axes: list[int]) -> list[int]:
    """The permutation that sorts the axes."""
    return sorted(range(len(axes)), key=axes.__getitem__)


def _check_no_offset(storage_offset: Any) -> None:
    if storage_offset is not None:
        raise Unsupported("it may start elsewhere in memory than its operand")


def _check_dense(x: torch.Tensor) -> None:
    run = 1
    for axis in reversed(_outermost_first(x.stride())):
        if not known(x.size(axis) == 1) and not known(x.stride(axis) == run):
            raise Unsupported("its operand is not dense")
        run *= x.size(axis)


def _levels(x: torch.Tensor, shape: Sequence[Any], strides: Sequence[Any]) -> list[_Level]:
    """The axes of a view that move through the memory of x, outermost first."""
    if any(hint(n) == 0 for n in (*x.shape, *shape)):
        raise Unsupported("it has no elements")
    _check_dense(x)
    axes = [
        axis
        for axis in _outermost_first(strides)
        if not known(shape[axis] == 1) and not known(strides[axis] == 0)
    ]
    levels = []
    run = x.numel()
    for depth, axis in enumerate(axes):
        last = sum((shape[inner] - 1) * strides[inner] for inner in axes[depth:])
        if not known(last + 1 - run <= 0):
            raise Unsupported("its elements overlap, or lie outside its operand")
        excess = shape[axis] * strides[axis] - run
        levels.append(_Level(axis, fills=known(excess == 0), fits=known(excess <= 0)))
        run = strides[axis]
    return levels


def _with_length(x: Any, length: Any, may_grow: bool) -> Any:
    """Cuts the last axis, or pads it with zeros."""
    return ops.narrow(ops.pad_axis(x, -1, 0, length) if may_grow else x, -1, 0, length)


@lowers(aten.as_strided.default, view=True)
def _as_strided(
    out: Tensor, x: Tensor, size: Any, stride: list[Any], storage_offset: Any = None
) -> Any:
    _check_no_offset(storage_offset)
    levels = _levels(x.example, out.example.shape, out.example.stride())
    value = ops.reshape(
        ops.permute(x, _outermost_first(x.example.stride())), [math.prod(x.extents)]
    )
    for level in levels:
        runs = [out.extents[level.axis], stride[level.axis]]
        if not level.fills:
            value = _with_length(value, math.prod(runs), may_grow=not level.fits)
        value = ops.unflatten(value, -1, runs)

    axes = [level.axis for level in levels]
    value = ops.permute(ops.select(value, -1, 0), _ranks(axes))
    moving = [extent if axis in axes else 1 for axis, extent in enumerate(out.extents)]
    return ops.broadcast(ops.reshape(value, moving), out.extents)


def _spread(
    x: Any, extents: list[Any], stride: list[Any], levels: list[_Level], base: Tensor
) -> Any:
    """Puts x where the view lies in a tensor like base, with zeros elsewhere."""
    axes = [level.axis for level in levels]
    value = ops.reshape(x, [extents[axis] for axis in sorted(axes)])
    value = ops.unsqueeze(ops.permute(value, _ranks(_ranks(axes))), -1)

    runs = [math.prod(base.extents), *(stride[axis] for axis in axes)]
    value = ops.pad_axis(value, -1, 0, runs.pop() - 1)
    for level in reversed(levels):
        value, run = ops.flatten(value, -2, -1), runs.pop()
        if not level.fills:
            value = _with_length(value, run, may_grow=True)
    order = _outermost_first(base.example.stride())
    return ops.permute(ops.reshape(value, [base.extents[axis] for axis in order]), _ranks(order))


@lowers(aten.as_strided_scatter.default)
def _as_strided_scatter(
    out: Tensor, base: Tensor, x: Tensor, size: Any, stride: list[Any], storage_offset: Any = None
) -> Any:
    # Eager's result also keeps the memory around base, which a later as_strided could read.
    memory = base.example.untyped_storage().nbytes()
    if not known(memory == base.example.numel() * base.example.element_size()):
        raise Unsupported("its operand is part of a larger tensor")
    _check_no_offset(storage_offset)
    strides = [n.symbolic if isinstance(n, Size) else n for n in stride]
    levels = _levels(base.example, x.example.shape, strides)
    if len(levels) < sum(not known(n == 1) for n in x.example.shape):
        raise Unsupported("its elements overlap")
    value = _spread(ops.cast(x, out.type), x.extents, stride, levels, base)
    if known(x.example.numel() == base.example.numel()):
        return value
    written = _spread(ops.full(x.extents, True, ops.bool), x.extents, stride, levels, base)
    return ops.where(written, value, base)
