"""Which aten ops are rewritten into simpler ones before they are translated."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from fusewright._torch.foreach import foreach_decompositions
from fusewright._torch.internals import (
    core_aten_decompositions,
    get_decompositions,
    is_integer_dtype,
    pytree,
)
from fusewright._torch.lowerings import LOWERINGS, is_fusable, products
from fusewright._torch.nodes import is_random
from fusewright._torch.one_hot import class_dtype
from fusewright._torch.resize_gradients import resize_decompositions
from fusewright._torch.workarounds import margin_loss, offsets
from fusewright._torch.workarounds.index_rules import index_decompositions

aten = torch.ops.aten

_ALSO_SPLIT = [
    # The backward pass can then compute it again from two numbers a row, and need not save it.
    aten._log_softmax,
    aten._native_batch_norm_legit_functional,
    aten._native_batch_norm_legit_no_training,
    aten._native_batch_norm_legit,
    aten.dist,
    aten.elu,
    aten.hardtanh,
    aten.leaky_relu,
    aten.linalg_vector_norm,
    aten.native_group_norm,
    aten.native_layer_norm,
]
_LEFT_WHOLE = [
    # Its decomposition saves probabilities where its backward expects their log-sum-exp.
    aten._scaled_dot_product_flash_attention_for_cpu.default,
    margin_loss.FORWARD,
]
# The decompositions of these hold for complex numbers, and their parts are generated.
_SPLIT_IF_COMPLEX = """
    _unsafe_index addcdiv addcmul alias_copy all block_diag count_nonzero diag_embed
    diagonal_backward diagonal_copy dot empty_like expand_copy eye fill linalg_cross
    linalg_vector_norm masked_fill new_empty new_full new_ones new_zeros ones ones_like roll rot90
    rsub select_backward sgn slice_backward split split_with_sizes_copy squeeze_copy stack t t_copy
    trace transpose transpose_copy tril triu unbind unfold_copy unsafe_split unsafe_split_with_sizes
    unsqueeze_copy vdot zero zeros zeros_like
""".split()
_MEAN = 1


def _nll_loss_backward(
    grad: torch.Tensor,
    x: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None,
    reduction: int,
    ignore_index: int,
    total_weight: torch.Tensor,
) -> torch.Tensor:
    """Finds the target class by a comparison, which fuses, and not by a scatter into zeros."""
    grad = (grad / total_weight if reduction == _MEAN else grad).reshape(-1, 1)
    target = target.reshape(-1, 1).long()
    counts = target != ignore_index
    if weight is not None:
        grad = grad * weight[torch.where(counts, target, 0)]
    dtype = class_dtype(x.shape[-1])
    hit = torch.arange(x.shape[-1], dtype=dtype, device=x.device) == target.to(dtype)
    one_hot = torch.where(hit, torch.where(counts, -grad, 0), 0)
    return one_hot if x.dim() == 2 else one_hot.squeeze(0)


def _slice_backward(
    grad: torch.Tensor, shape: list[int], dim: int, start: int, end: int, step: int
) -> torch.Tensor:
    """Pads the gradient with zeros. Only a slice with a step needs a scatter."""
    if step != 1 or free_unbacked_symbols([start, *grad.shape]):
        return torch.slice_scatter(grad.new_zeros(shape), grad, dim, start, end, step)
    extent = shape[dim]
    before = torch.sym_max(start + extent, 0) if start < 0 else torch.sym_min(start, extent)
    inner_axes = len(shape) - 1 - dim % len(shape)
    amounts = [0, 0] * inner_axes + [before, extent - before - grad.size(dim)]
    return torch.constant_pad_nd(grad, amounts).contiguous()


def _is_at_most(x: torch.Tensor, threshold: Any) -> torch.Tensor:
    """Compares x with a threshold, rounded as in eager.

    Eager rounds a threshold to a 16-bit float on a GPU, but compares in float32 on the CPU.
    """
    is_widened = x.is_cpu and x.dtype in (torch.bfloat16, torch.float16)
    result: torch.Tensor = (x.float() if is_widened else x) <= _as_element(x, threshold)
    return result


def _as_element(x: torch.Tensor, number: Any) -> Any:
    """Truncates the number if x holds integers, as eager's `threshold` does."""
    return number if x.is_floating_point() else torch.sym_int(number)


def _threshold(x: torch.Tensor, threshold: Any, value: Any) -> torch.Tensor:
    return torch.where(_is_at_most(x, threshold), _as_element(x, value), x)


def _threshold_backward(grad: torch.Tensor, x: torch.Tensor, threshold: Any) -> torch.Tensor:
    return torch.where(_is_at_most(x, threshold), 0, grad)


def _vector_norm(
    split: Callable[..., Any],
    x: torch.Tensor,
    order: Any = 2,
    dim: list[int] | None = None,
    *args: Any,
    **keywords: Any,
) -> Any:
    """Calls PyTorch's decomposition with axes that are not negative.

    Up to PyTorch 2.11, the decomposition keeps an axis of size 1 whose number is negative.
    """
    axes = dim and [axis + x.dim() if -x.dim() <= axis < 0 else axis for axis in dim]
    return split(x, order, axes, *args, **keywords)


def _stack(split: Callable[..., Any], pieces: list[torch.Tensor], dim: int = 0) -> Any:
    """Keeps the new axis apart, so that a kernel can unroll it and share work among the pieces.

    PyTorch joins them along an old axis, which for other layouts decides that of the result.
    """
    if free_unbacked_symbols(pieces) or not all(x.is_contiguous() for x in pieces):
        return split(pieces, dim)
    return torch.cat([x.unsqueeze(dim) for x in pieces], dim)


def _roll(split: Callable[..., Any], x: torch.Tensor, shifts: Any, dims: Any = ()) -> Any:
    """Spells a small shift of a dynamic axis without a division, so that its range stays known."""
    if not dims or len(shifts) != len(dims) or x.dim() == 0 or free_unbacked_symbols(x):
        return split(x, shifts, dims)
    for shift, dim in zip(shifts, dims, strict=True):
        length = x.size(dim)
        if isinstance(length, int) or not isinstance(shift, int) or abs(shift) >= length:
            x = split(x, [shift], [dim])
            continue
        start = length - shift if shift > 0 else -shift
        x = x.index_select(dim, torch.fmod(torch.arange(length, device=x.device) + start, length))
    return x


def _eye(
    n: Any,
    m: Any = None,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | None = None,
    layout: torch.layout | None = None,
    pin_memory: bool | None = None,
) -> Any:
    """PyTorch's decomposition counts 256 rows or more in uint16, which its own ops do not take."""
    if pin_memory or layout not in (None, torch.strided):
        return NotImplemented
    rows, columns = (torch.arange(x, device=device) for x in (n, n if m is None else m))
    return (rows.unsqueeze(1) == columns).to(dtype or torch.get_default_dtype())


def _power_of_a_number(base: Any, exponent: torch.Tensor) -> Any:
    """Eager's result is contiguous, but PyTorch traces it with the layout of the exponent."""
    if free_unbacked_symbols(exponent) or exponent.is_contiguous():
        return NotImplemented
    return aten.pow.Scalar(base, exponent.clone(memory_format=torch.contiguous_format))


def _unless_integer(split: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """Decomposes `linspace` or `logspace`, unless its result has integers.

    Eager truncates floats that each device rounds in its own way, so an error in the last bit would
    change the integer.
    """
    dtype = keywords.get("dtype")
    return NotImplemented if dtype and is_integer_dtype(dtype) else split(*args, **keywords)


def _if_fusable(op: Any, split: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Decomposes an op only if the compiler takes all its dtypes.

    PyTorch would run the parts of an op on other dtypes, and may lack some for such a dtype.
    """
    for x in pytree.tree_leaves((args, keywords)):
        dtype = x.dtype if isinstance(x, torch.Tensor) else x
        if not isinstance(dtype, torch.dtype):
            continue
        if not is_fusable(dtype):
            return NotImplemented
        if dtype.is_complex and op.overloadpacket.__name__ not in _SPLIT_IF_COMPLEX:
            return NotImplemented
    return split(*args, **keywords)


@functools.cache
def decompositions(eager_random: bool = False) -> dict[Any, Callable[..., Any]]:
    table = {**core_aten_decompositions(), **get_decompositions(_ALSO_SPLIT)}
    table |= foreach_decompositions()
    table |= index_decompositions()
    table |= resize_decompositions()
    table[margin_loss.BACKWARD] = margin_loss.backward
    table[aten.slice_backward.default] = _slice_backward
    table[aten.nll_loss_backward.default] = _nll_loss_backward
    table[aten.eye.default] = table[aten.eye.m] = _eye
    table[aten.threshold.default] = _threshold
    table[aten.threshold_backward.default] = _threshold_backward
    norm = aten.linalg_vector_norm.default
    table[norm] = functools.partial(_vector_norm, table[norm])
    table[aten.stack.default] = functools.partial(_stack, table[aten.stack.default])
    table[aten.roll.default] = functools.partial(_roll, table[aten.roll.default])
    for op in table.keys() & get_decompositions([aten.linspace, aten.logspace]):
        table[op] = functools.partial(_unless_integer, table[op])
    table = {
        op: functools.partial(_if_fusable, op, split)
        for op, split in table.items()
        if op not in LOWERINGS and op not in _LEFT_WHOLE and not (eager_random and is_random(op))
    }
    # These only prepare some cases of an op for its lowering.
    table[aten.convolution.default] = products.without_bias
    table[aten.pow.Scalar] = _power_of_a_number
    table[aten.as_strided.default] = offsets.as_strided
    table[aten.as_strided_scatter.default] = offsets.as_strided_scatter
    return table
