"""FlashMLA's functions, for PyTorch tensors on a GPU or the CPU. See docs/flash-mla.md."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from fusewright import _arrays, _native
from fusewright._fusion import Fusion
from fusewright._native import UserError

__all__ = ["flash_mla_sparse_fwd", "flash_mla_with_kvcache", "get_mla_metadata"]

_VALUE_SIZE = 512


class _CacheLayout(NamedTuple):
    key_size: int
    #: The first channels of a key are stored in so many bits each, and the rest in bf16.
    quantized: int
    bits: int
    scale_dtype: torch.dtype
    #: The channels that share a scale.
    group: int
    #: If set, all the scales of a page follow its tokens, with so many bytes for each token.
    trailing_scale_bytes: int = 0


#: By the bytes of a token.
_CACHE_LAYOUTS = {
    656: _CacheLayout(576, 512, 8, torch.float32, 128),
    584: _CacheLayout(512, 448, 8, torch.float8_e8m0fnu, 64, trailing_scale_bytes=8),
    528: _CacheLayout(512, 512, 8, torch.float8_e8m0fnu, 32),
    288: _CacheLayout(512, 512, 4, torch.float8_e4m3fn, 16),
}

_FEATURES = {
    "dense decoding": ["a block table", "bf16", "f16", "a causal mask", "several key heads"],
    "sparse decoding": ["indices", "bf16", "an FP8 cache", "a sink", "a top-k length", "extra_*"],
}


class _Call:
    """A fusion's text, and the arguments for its inputs."""

    def __init__(self) -> None:
        self.inputs: list[str] = []
        self.arguments: list[Any] = []
        self.statements: list[str] = []

    def take(self, name: str, type_text: str, argument: Any) -> str:
        """Declares an input, unless its argument is None. Either way it gives its spelling."""
        if argument is None:
            return "None"
        self.inputs.append(f"{name}: {type_text}")
        self.arguments.append(argument)
        return name

    def run(self, *outputs: str) -> Any:
        body = "\n".join([*self.statements, f"return {', '.join(outputs)}"])
        text = f"fusion mla({', '.join(self.inputs)}) {{\n{body}\n}}\n"
        return _fusion_of(text)(*self.arguments)


@functools.lru_cache(maxsize=256)
def _fusion_of(text: str) -> Fusion:
    return Fusion(_native.parse(text, "<flash_mla>", False))


def _as_extension(function: Callable[..., Any]) -> Callable[..., Any]:
    """Neither autograd nor torch.compile sees into FlashMLA's own functions."""
    opaque: Callable[..., Any] = torch.compiler.disable(torch.no_grad()(function))
    return opaque


def _shape_of(name: str, x: Any, *axes: str) -> Any:
    if not isinstance(x, torch.Tensor) or x.dim() != len(axes):
        found = list(x.shape) if isinstance(x, torch.Tensor) else type(x).__name__
        raise UserError(f"'{name}' must be a tensor [{', '.join(axes)}], but is {found}")
    return x.shape


def _check_sizes(key_size: int, value_size: int) -> None:
    if key_size not in (576, 512) or value_size != _VALUE_SIZE:
        raise UserError(
            f"keys must have 576 or 512 channels and values 512, but they have {key_size} and "
            f"{value_size!r}"
        )


def _check_features(required: list[str]) -> None:
    text = f"no implementation covers this call: it requires {', '.join(required)}"
    for name, supported in _FEATURES.items():
        missing = [feature for feature in required if feature not in supported]
        if not missing:
            return
        text += f"; {name} supports {', '.join(supported)}, and lacks {', '.join(missing)}"
    raise UserError(text)


def _layout_of(name: str, cache: Any, size: int) -> _CacheLayout:
    _, page, heads, token_bytes = _shape_of(name, cache, "pages", "page", "1", "bytes")
    known = [length for length, layout in _CACHE_LAYOUTS.items() if layout.key_size == size]
    if heads != 1 or token_bytes not in known or cache.element_size() != 1:
        raise UserError(
            f"for keys of {size}, '{name}' must hold {' or '.join(map(str, known))} bytes for each "
            f"token, but is {cache.dtype} {list(cache.shape)}"
        )
    is_dense = cache.stride(3) == 1 and (page == 1 or cache.stride(1) == token_bytes)
    if not is_dense or cache.stride(0) % 4 != 0 or cache.storage_offset() % 4 != 0:
        raise UserError(f"each page of '{name}' must be contiguous, and start at a multiple of 4")
    return _CACHE_LAYOUTS[token_bytes]


def _cache_parts(cache: Any, layout: _CacheLayout) -> tuple[Any, Any, Any]:
    """Views of the bytes of the quantized channels, their scales, and the channels in bf16."""
    page, token_bytes = cache.shape[1], cache.shape[3] - layout.trailing_scale_bytes
    pages = cache.view(torch.uint8).flatten(1)
    tokens = pages[:, : page * token_bytes].unflatten(1, (page, token_bytes))
    code_bytes = layout.quantized * layout.bits // 8
    scales = tokens[..., code_bytes:]
    if layout.trailing_scale_bytes:
        scales = pages[:, page * token_bytes :].unflatten(1, (page, layout.trailing_scale_bytes))
    scale_bytes = layout.quantized // layout.group * layout.scale_dtype.itemsize
    plain = tokens[..., token_bytes - 2 * (layout.key_size - layout.quantized) :]
    return tokens[..., :code_bytes], scales[..., :scale_bytes].view(layout.scale_dtype), plain


def _take_quantized_cache(call: _Call, name: str, cache: Any, size: int) -> None:
    """Defines `name` as its tokens in bf16, of which the kernel converts only those it picks."""
    layout = _layout_of(name, cache, size)
    codes, scales, plain = _cache_parts(cache, layout)
    tokens, groups = f"{name}_pages, {cache.shape[1]}", scales.shape[2]
    if layout.bits == 8:
        call.take(name, f"f8e4m3[{tokens}, {layout.quantized}]", codes.view(torch.float8_e4m3fn))
        call.statements.append(f"values = f32({name})")
    else:
        # The pages have gaps, which a packed dtype cannot. So each e2m1 moves into the fields of an
        # f16, where it is too small by the difference of the exponents' biases.
        call.take(name, f"u8[{tokens}, {codes.shape[2]}]", codes)
        call.statements += [
            f"codes = flatten(i32({name})[..., None] >> i32(iota(2) * 4), 2)",
            "values = f32(bitcast(i16((codes & 7) << 9 | (codes & 8) << 12), f16)) * 16384",
        ]
    scale_dtype = _arrays.dtype_name(layout.scale_dtype)
    call.take(f"{name}_scales", f"{scale_dtype}[{tokens}, {groups}]", scales)
    call.statements += [
        f"values = unflatten(values, 2, [{groups}, {layout.group}])",
        f"keys = bf16(flatten(values * f32({name}_scales)[..., None], 2))",
    ]
    if layout.quantized < size:
        plain_type = f"bf16[{tokens}, {size - layout.quantized}]"
        call.take(f"{name}_rope", plain_type, plain.view(torch.bfloat16))
        call.statements.append(f"keys = cat([keys, {name}_rope], 2)")
    call.statements.append(f"{name} = flatten(keys, 0, 1)[:, None]")


def _take_indices(
    call: _Call, name: str, indices: Any, length: tuple[str, Any], cache: str
) -> None:
    """Defines `name` as the indices into `cache`, with -1 for each that does not count."""
    _shape_of(name, indices, "b", "s_q", "topk")
    call.take(name, f"i32[b, s_q, {name}_topk]", indices)
    counts = f"({name} >= 0) & (i64({name}) < size({cache}, 0))"
    if call.take(length[0], "i32[b]", length[1]) != "None":
        counts += f" & (iota({name}_topk) < {length[0]}[:, None, None])"
    call.statements.append(f"{name} = where({counts}, i64({name}), -1)")


def get_mla_metadata(*args: Any, **kwargs: Any) -> tuple[object, None]:
    """Nothing is planned ahead, so the metadata is empty, and serves any call."""
    return object(), None


@_as_extension
def flash_mla_with_kvcache(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    block_table: torch.Tensor | None,
    cache_seqlens: torch.Tensor | None,
    head_dim_v: int,
    tile_scheduler_metadata: object,
    num_splits: None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    is_fp8_kvcache: bool = False,
    indices: torch.Tensor | None = None,
    attn_sink: torch.Tensor | None = None,
    extra_k_cache: torch.Tensor | None = None,
    extra_indices_in_kvcache: torch.Tensor | None = None,
    topk_length: torch.Tensor | None = None,
    extra_topk_length: torch.Tensor | None = None,
) -> Any:
    """Decodes over a paged cache, or over the tokens of a quantized one that `indices` names.

    Returns `out` [b, s_q, h_q, 512] and `lse` [b, h_q, s_q].
    """
    _, _, heads, size = _shape_of("q", q, "b", "s_q", "h_q", "d")
    _, page, key_heads, _ = _shape_of("k_cache", k_cache, "pages", "page", "h_kv", "d")
    _check_sizes(size, head_dim_v)
    dtype = _arrays.dtype_name(q.dtype) or str(q.dtype)
    extras = (extra_k_cache, extra_indices_in_kvcache, extra_topk_length)
    features = {
        "a block table" if indices is None else "indices": True,
        dtype: True,
        "a causal mask": causal,
        "several key heads": key_heads > 1,
        "an FP8 cache": is_fp8_kvcache,
        "indices into a 16-bit cache": indices is not None and not is_fp8_kvcache,
        "a sink": attn_sink is not None,
        "a top-k length": topk_length is not None,
        "extra_*": any(x is not None for x in extras),
    }
    _check_features([name for name, is_used in features.items() if is_used])

    call = _Call()
    call.take("q", f"{dtype}[b, s_q, {heads}, {size}]", q)
    call.take("scale", "f64", size**-0.5 if softmax_scale is None else float(softmax_scale))
    if indices is None:
        _shape_of("block_table", block_table, "b", "max_pages")
        _shape_of("cache_seqlens", cache_seqlens, "b")
        call.take("k_cache", f"{dtype}[pages, {page}, {key_heads}, {size}]", k_cache)
        call.take("block_table", "i32[b, max_pages]", block_table)
        call.take("cache_seqlens", "i32[b]", cache_seqlens)
        call.statements.append(
            f"out, lse = paged_attention(transpose(q, 1, 2), k_cache, k_cache[..., :{_VALUE_SIZE}],"
            f" block_table, cache_seqlens, {bool(causal)}, scale)"
        )
        return call.run("out = transpose(out, 1, 2)", "lse = where(lse == -inf, inf, lse)")

    _take_quantized_cache(call, "k_cache", k_cache, size)
    _take_indices(call, "indices", indices, ("topk_length", topk_length), "k_cache")
    if features["extra_*"]:
        more = "extra_indices_in_kvcache"
        _take_quantized_cache(call, "extra_k_cache", extra_k_cache, size)
        length = ("extra_topk_length", extra_topk_length)
        _take_indices(call, more, extra_indices_in_kvcache, length, "extra_k_cache")
        call.statements += [
            f"indices = cat([indices, where({more} < 0, -1, {more} + size(k_cache, 0))], 2)",
            "k_cache = cat([k_cache, extra_k_cache])",
        ]
    sink = call.take("attn_sink", f"f32[{heads}]", attn_sink)
    call.statements += [
        f"out, lse, top = sparse_attention(flatten(q, 0, 1), k_cache, k_cache[..., :{_VALUE_SIZE}],"
        f" flatten(indices, 0, 1)[:, None], None, {sink}, scale)",
        "lse = transpose(unflatten(lse, 0, [b, s_q]), 1, 2)",
    ]
    return call.run("out = unflatten(out, 0, [b, s_q])", "lse = where(lse == -inf, inf, lse)")


@_as_extension
def flash_mla_sparse_fwd(
    q: torch.Tensor,
    kv: torch.Tensor,
    indices: torch.Tensor,
    sm_scale: float,
    d_v: int = _VALUE_SIZE,
    attn_sink: torch.Tensor | None = None,
    topk_length: torch.Tensor | None = None,
) -> Any:
    """Each query attends to the tokens of `kv` that its `indices` name.

    Returns `out` [s_q, h_q, 512], and `max_logits` and `lse`, both [s_q, h_q].
    """
    _, heads, size = _shape_of("q", q, "s_q", "h_q", "d")
    _shape_of("kv", kv, "s_kv", "1", "d")
    _shape_of("indices", indices, "s_q", "1", "topk")
    _check_sizes(size, d_v)
    call = _Call()
    call.take("q", f"bf16[s_q, {heads}, {size}]", q)
    call.take("kv", f"bf16[s_kv, 1, {size}]", kv)
    call.take("indices", "i32[s_q, 1, topk]", indices)
    call.take("scale", "f64", float(sm_scale))
    length = call.take("topk_length", "i32[s_q]", topk_length)
    sink = call.take("attn_sink", f"f32[{heads}]", attn_sink)
    call.statements.append(
        "out, lse, max_logits = "
        f"sparse_attention(q, kv, kv[..., :{_VALUE_SIZE}], indices, {length}, {sink}, scale)"
    )
    return call.run("out", "max_logits", "lse = where(lse == -inf, inf, lse)")
