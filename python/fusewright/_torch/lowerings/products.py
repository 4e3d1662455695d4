"""Matrix products and convolutions, and the rules for which of them PyTorch runs.

As a rule, a GPU's matrix product is a node of the graph. The compiler then generates it, with an
epilogue, as attention or as a reduction, or calls cuBLASLt. There are two kinds of exception:

- A lowering refuses what a node cannot express.
- `why_pytorch_is_faster` names the products for which PyTorch's library call beats the compiler's.
  They stay nodes only if the compiler makes something better of them than a library call.
"""

from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import (
    has_free_unbacked_symbols,
    statically_known_true,
    sym_eq,
)

from fusewright import ops
from fusewright._torch.lowerings.registry import Tensor, aten, lowers
from fusewright._torch.sizes import Unsupported

MATMULS = (aten.addmm.default, aten.bmm.default, aten.mm.default)
# These round their sums to another dtype than their operands have.
_OF_BYTES = (aten._scaled_mm.default, aten._int_mm.default)
_WIDENING = (*_OF_BYTES, aten.bmm.dtype, aten.mm.dtype)
PRODUCTS = (*MATMULS, *_WIDENING, aten._grouped_mm.default, aten.convolution.default)
_CASTS = (aten._to_copy.default, torch.ops.prims.convert_element_type.default)
_HALVES = (torch.float16, torch.bfloat16)
_FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)
_SCALE_BLOCK = 128


def is_on_gpu(x: torch.Tensor) -> bool:
    return bool(x.is_cuda)


def allows_tf32() -> bool:
    """All of PyTorch's ways to allow TF32 in matrix products end in this setting."""
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")


def _has_special_sums(dtype: torch.dtype) -> bool:
    """Whether PyTorch is set to add up in a way that the compiler's cuBLASLt calls do not.

    Those always add in float32, also where they split a sum. That is right whether or not PyTorch
    allows reduced-precision reductions.
    """
    settings = torch.backends.cuda.matmul
    if dtype == torch.float16:
        may_split = settings.allow_fp16_reduced_precision_reduction_split_k
        return bool(settings.allow_fp16_accumulation or not may_split)
    return dtype == torch.bfloat16 and not settings.allow_bf16_reduced_precision_reduction_split_k


def product_settings() -> list[bool]:
    """All of PyTorch's settings that this module reads, for the keys of caches."""
    return [allows_tf32(), *map(_has_special_sums, _HALVES)]


def has_wgmma(x: torch.Tensor) -> bool:
    return bool(torch.cuda.get_device_capability(x.device) == (9, 0))


def _feeds_arithmetic(node: fx.Node) -> bool:
    """Whether all its users, looking through reshapes, are elementwise ops."""
    return all(
        _feeds_arithmetic(user)
        if user.target in (aten.view.default, aten._unsafe_view.default)
        else user.target in _CASTS or torch.Tag.pointwise in getattr(user.target, "tags", ())
        for user in node.users
    )


def _repays_an_epilogue(product: fx.Node) -> bool:
    """Whether to generate an 8-bit product, which the compiler cannot weigh against PyTorch's.

    The main loop is up to a tenth slower than PyTorch's kernel. Fusing the next op wins that back,
    unless the sum is long, or the tiles are too few to fill the GPU several times.
    """
    if product.target not in _OF_BYTES:
        return False
    example, left = product.meta["val"], product.args[0].meta["val"]
    is_fast_accum = product.kwargs.get("use_fast_accum") or any(product.args[7:])
    sizes = [left.size(1) <= 4096, example.numel() >= 1 << 23, *(n >= 512 for n in example.shape)]
    has_good_sizes = all(map(statically_known_true, sizes))
    return (
        has_good_sizes and not is_fast_accum and _feeds_arithmetic(product) and has_wgmma(example)
    )


def why_pytorch_is_faster(product: fx.Node, batch_invariant: bool) -> str | None:
    example = product.meta["val"]
    if product.target is aten.convolution.default:
        return "PyTorch calls cuDNN in the model's own layout"
    if not is_on_gpu(example):
        return "PyTorch's own library is faster on a CPU"
    if batch_invariant:
        has_main_loop = example.dtype in _HALVES or product.target in _WIDENING
        return None if has_main_loop else "a batch-invariant product would be many times slower"
    if product.target is aten._grouped_mm.default:
        uses_wgmma = example.dtype in _HALVES and has_wgmma(example)
        return None if uses_wgmma else "the compiler's kernel for it would not use wgmma"
    if product.target in _WIDENING:
        return None if _repays_an_epilogue(product) else "PyTorch's kernel is faster for it"
    if _has_special_sums(example.dtype):
        return "PyTorch is set to accumulate in float16, or not to split sums"
    # Each combination of empty products, as of experts without tokens, would be compiled anew.
    if has_free_unbacked_symbols([x.meta["val"] for x in product.all_input_nodes]):
        return "its size depends on data, so it may be empty"
    return None


def _check_operands(out: Tensor, *operands: Tensor) -> None:
    dtypes = [torch.float16, torch.bfloat16, torch.float32]
    if is_on_gpu(out.example):
        dtypes.append(torch.float64)
    if out.example.dtype not in dtypes:
        raise Unsupported(f"fusewright has no library for products of {out.example.dtype} there")
    _check_places(out, *operands)


def _check_places(out: Tensor, *operands: Tensor) -> None:
    if any(x.example.device != out.example.device for x in operands):
        raise Unsupported("its operands are on several devices")
    if any(statically_known_true(x.example.numel() == 0) for x in operands):
        raise Unsupported("an operand is empty")


@lowers(aten.mm.default, aten.bmm.default)
def _matmul(out: Tensor, a: Tensor, b: Tensor, bias: Any = None, *, pad: bool) -> Any:
    """The translator gives `pad`."""
    _check_operands(out, a, b)
    return ops.matmul(a, b, bias, tf32=is_on_gpu(out.example) and allows_tf32(), pad=pad)


@lowers(aten.addmm.default)
def _addmm(
    out: Tensor, bias: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1, pad: bool
) -> Any:
    _check_operands(out, bias)
    is_unscaled = all(isinstance(x, (int, float)) and x == 1 for x in (alpha, beta))
    is_one_row = bias.rank < 2 or statically_known_true(bias.example.size(0) == 1)
    if is_unscaled and is_one_row:
        row = ops.broadcast(ops.flatten(bias), out.extents[1:])
        return _matmul(out, a, b, row, pad=pad)
    are_numbers = all(isinstance(x, (int, float)) for x in (alpha, beta))
    if not (a.trace.batch_invariant and out.example.dtype in _HALVES and are_numbers):
        raise Unsupported("it scales its terms, or adds more than one row")
    sums = _widened_product(out, a, b) * alpha
    # With a beta of 0, PyTorch does not read the bias, and so ignores its NaNs.
    return sums if beta == 0 else sums + ops.f32(bias) * beta


def _check_narrow_operands(out: Tensor, a: Tensor, b: Tensor) -> None:
    if not is_on_gpu(out.example) or any(x.example.dtype not in _HALVES + _FLOAT8 for x in (a, b)):
        raise Unsupported("only a GPU's products of 8-bit and 16-bit floats are generated")
    _check_operands(out, a, b)


def _widened_product(out: Tensor, a: Tensor, b: Tensor) -> Any:
    """The sums in float32, before any rounding."""
    _check_narrow_operands(out, a, b)
    return ops.matmul(a, b, widen=True)


@lowers(aten.mm.dtype, aten.bmm.dtype)
def _matmul_to_dtype(out: Tensor, a: Tensor, b: Tensor, out_dtype: torch.dtype) -> Any:
    return _widened_product(out, a, b)


def _have_shapes(matrices: tuple[torch.Tensor, ...], sides: list[Any]) -> bool:
    if any(x.dim() != 2 for x in matrices):
        return False
    return bool(statically_known_true(sym_eq([n for x in matrices for n in x.shape], sides)))


@lowers(aten._scaled_mm.default)
def _scaled_mm(
    out: Tensor,
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Any:
    scales = (scale_a.example, scale_b.example)
    rows, columns = out.example.shape
    by_tensor = all(statically_known_true(x.numel() == 1) for x in scales)
    by_row = _have_shapes(scales, [rows, 1, 1, columns])
    depth_blocks, column_blocks = ((n + _SCALE_BLOCK - 1) // _SCALE_BLOCK for n in b.example.shape)
    by_block = _have_shapes(scales, [rows, depth_blocks, depth_blocks, column_blocks])
    if not (by_tensor or by_row or by_block) or any(x.dtype != torch.float32 for x in scales):
        raise Unsupported("it has other scales than for tensors, rows or blocks of 128 x 128")
    _check_operands(out, scale_a, scale_b)
    if by_tensor or by_row:
        scaled = _widened_product(out, a, b) * scale_b * scale_a
    else:
        _check_narrow_operands(out, a, b)
        scaled = ops.block_scaled_matmul(a, b, scale_a, scale_b)
    return ops.reshape(scaled if bias is None else scaled + ops.f32(bias), out.extents)


@lowers(aten._int_mm.default)
def _int_mm(out: Tensor, a: Tensor, b: Tensor) -> Any:
    _check_places(out, a, b)
    return ops.matmul(a, b, widen=True)


@lowers(aten._grouped_mm.default)
def _grouped_mm(
    out: Tensor,
    a: Tensor,
    b: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Any:
    if bias is not None or out.example.dtype != a.example.dtype:
        raise Unsupported("it has a bias, or another dtype than its operands")
    if offs is None:
        return _matmul(out, a, b, pad=False)
    _check_operands(out, a, b, offs)
    return ops.grouped_matmul(a, b, offs)


@lowers(aten.convolution.default)
def _convolution(out: Tensor, x: Tensor, weight: Tensor, bias: Any, *settings: Any) -> Any:
    stride, padding, dilation, transposed, _, groups = settings
    if transposed or not is_on_gpu(out.example) or x.trace.batch_invariant:
        raise Unsupported("fusewright takes no such convolution from PyTorch")
    _check_operands(out, x, weight)
    return ops.convolution(x, weight, bias, stride, padding, dilation, groups)


def without_bias(x: torch.Tensor, weight: torch.Tensor, bias: Any, *settings: Any) -> Any:
    """Decomposes a GPU's convolution, since PyTorch would add its bias in a kernel of its own."""
    if bias is None or not is_on_gpu(x):
        return NotImplemented
    result = aten.convolution(x, weight, None, *settings)
    return result + bias.view(-1, *[1] * (x.dim() - 2))


@lowers(aten.scaled_dot_product_attention.default)
def _attention(out: Tensor, q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Any:
    """PyTorch never leaves this op in a graph. `sdpa/kernels.py` puts it there, without dropout."""
    return ops.attention(q, k, v, options["attn_mask"], options["is_causal"], options["scale"])
