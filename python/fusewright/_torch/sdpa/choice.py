"""The rules for which calls of `scaled_dot_product_attention` run as the compiler's attention.

If the user has chosen among PyTorch's kernels, PyTorch runs the call. Otherwise, provided that
`can_fuse` holds, the compiler takes

- every call in batch-invariant mode,
- every call for which PyTorch would store the scores, in its math kernel, and
- the calls for which `beats_kernel` holds.
"""

import math

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols, statically_known_true

from fusewright._torch.aliases import is_view
from fusewright._torch.chunking.row_ops import is_elementwise
from fusewright._torch.lowerings import products
from fusewright._torch.nodes import example_of
from fusewright._torch.sizes import typical

aten = torch.ops.aten
_HALVES = (torch.float16, torch.bfloat16)
# The fastest main loops take heads of up to this size, as do PyTorch's flash kernels.
_MAX_HEAD_SIZE = 256
# Beyond these limits, PyTorch's kernel for a CPU has measured faster.
_MAX_CPU_HEAD_SIZE = 128
_MIN_CPU_KEYS = 128
# The lanes of a CPU's vector are queries that share their keys.
_CPU_LANES = 8


def can_fuse(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> bool:
    operands = [query, key, value]
    if has_free_unbacked_symbols(operands) or any(typical(x.numel()) == 0 for x in operands):
        return False
    if any(x.dtype != query.dtype or typical(x.size(-1)) > _MAX_HEAD_SIZE for x in operands):
        return False
    if query.is_cuda:
        return query.dtype in _HALVES and torch.cuda.get_device_capability(query.device) >= (8, 0)
    return query.is_cpu and query.dtype in (*_HALVES, torch.float32)


def _is_one_vector(x: torch.Tensor) -> bool:
    """Whether a mask's operand is the same for all queries, or for all keys."""
    return x.dim() < 2 or any(
        statically_known_true(x.size(axis) == 1) or statically_known_true(x.stride(axis) == 0)
        for axis in (-2, -1)
    )


def _keeps_last_axes(node: fx.Node) -> bool:
    if not is_view(node) or not isinstance(node.args[0].meta.get("val"), torch.Tensor):
        return False
    before, after = ([*map(typical, example_of(x).shape[-2:])] for x in (node.args[0], node))
    return before == after


def _is_built_from_vectors(mask: fx.Node) -> bool:
    """Whether the graph makes the mask from positions, a padding vector or the like."""
    pending, seen = [mask], {mask}
    while pending:
        node = pending.pop()
        if not isinstance(node.meta["val"], torch.Tensor) or _is_one_vector(example_of(node)):
            continue
        if node.target in (aten.full.default, aten.full_like.default):
            continue
        if not (
            is_elementwise(node) or node.target is aten.clone.default or _keeps_last_axes(node)
        ):
            return False
        pending += set(node.all_input_nodes) - seen
        seen.update(node.all_input_nodes)
    return True


def _beats_gpu_kernel(mask: fx.Node | None) -> bool:
    """PyTorch's kernels read a stored mask and skip no tile. Without a mask, cuDNN is as fast."""
    return mask is not None and _is_built_from_vectors(mask)


def _beats_cpu_kernel(query: torch.Tensor, key: torch.Tensor, mask: fx.Node | None) -> bool:
    batch, heads, queries, head_size = map(typical, query.shape)
    _, key_heads, keys, _ = map(typical, key.shape)
    if head_size > _MAX_CPU_HEAD_SIZE or keys < _MIN_CPU_KEYS:
        return False
    if mask is not None and not _is_built_from_vectors(mask):
        return False
    group = heads // key_heads
    vectors = batch * key_heads * math.ceil(group * queries / _CPU_LANES)
    if vectors < min(torch.get_num_threads(), batch * heads):
        return False
    chip = torch.backends.cpu.get_cpu_capability()
    # With AVX2 alone, PyTorch's kernel has no instructions for 16-bit products.
    if query.dtype in _HALVES and chip == "AVX2":
        return True
    # Beyond it, the compiler uses such instructions only for bfloat16.
    if query.dtype == torch.float16:
        return False
    # PyTorch reads the keys again for each head of a group, which makes up for some idle lanes.
    fills_lanes = group * queries >= _CPU_LANES or group >= _CPU_LANES // 2
    return fills_lanes and chip in ("AVX2", "AVX512")


def beats_kernel(query: torch.Tensor, key: torch.Tensor, mask: fx.Node | None) -> bool:
    """Whether the compiler's attention is as fast as PyTorch's fused kernels, in both passes."""
    if products.is_on_gpu(query):
        return _beats_gpu_kernel(mask)
    return _beats_cpu_kernel(query, key, mask)
