"""fusewright.flash_mla against attention in float64."""

import pytest
import torch
from conftest import ROOT, cli
from fusewright import UserError, flash_mla
from fusewright.flash_mla import flash_mla_sparse_fwd, flash_mla_with_kvcache, get_mla_metadata
from torch.testing import assert_close

METADATA, _ = get_mla_metadata(None, 16, h_kv=1)


@pytest.fixture(autouse=True)
def on_the_device(device):
    torch.manual_seed(0)
    with torch.device(device):
        yield


def integers(values):
    return torch.tensor(values, dtype=torch.int32)


def attend(q, keys, scale, sink=None):
    """For the heads of one query token: the output, the log-sum-exp and the largest logit."""
    if len(keys) == 0:
        infinite = torch.full(q.shape[:1], torch.inf, dtype=torch.float64)
        return torch.zeros(len(q), 512, dtype=torch.float64), infinite, -infinite
    logits = q.double() @ keys.double().T * scale
    lse = logits.logsumexp(1)
    share = 1 if sink is None else torch.sigmoid(lse - sink)[:, None]
    return logits.softmax(1) @ keys[:, :512].double() * share, lse, logits.amax(1)


def check(want, out, *statistics):
    assert_close(out.double(), want[0], rtol=2**-7, atol=2**-8)
    for got, exact in zip(statistics, want[1:], strict=False):
        assert got.dtype == torch.float32
        assert_close(got.double(), exact, rtol=1e-5, atol=1e-5)


def paged_cache(lengths, page, key_heads, size, dtype):
    """All that no sequence owns is NaN, and unused entries of the table are out of range."""
    counts = [-(-length // page) for length in lengths]
    cache = torch.full((sum(counts) + 2, page, key_heads, size), torch.nan, dtype=dtype)
    table = torch.full((len(lengths), max(counts) + 1), 1 << 30, dtype=torch.int32)
    sequences = [torch.randn(length, key_heads, size).to(dtype) for length in lengths]
    free = torch.randperm(len(cache)).tolist()
    for row, tokens in zip(table, sequences, strict=True):
        for number, start in enumerate(range(0, len(tokens), page)):
            row[number] = free.pop()
            cache[row[number], : len(tokens) - start] = tokens[start : start + page]
    return cache, table, sequences


@pytest.mark.parametrize(
    "dtype, queries, heads, key_heads, size, page, causal",
    [
        (torch.bfloat16, 1, 16, 1, 576, 64, False),
        (torch.bfloat16, 2, 128, 1, 576, 64, True),
        (torch.float16, 3, 20, 2, 512, 48, True),
    ],
)
def test_dense_decoding(dtype, queries, heads, key_heads, size, page, causal):
    lengths = [0, 1, 64, 65, 1000]
    cache, table, sequences = paged_cache(lengths, page, key_heads, size, dtype)
    q = torch.randn(len(lengths), queries, heads, size).to(dtype)
    out, lse = flash_mla_with_kvcache(
        q, cache, table, integers(lengths), 512, METADATA, causal=causal
    )
    assert out.dtype == dtype and out.is_contiguous() and lse.is_contiguous()
    for b, tokens in enumerate(sequences):
        for i in range(queries):
            seen = tokens[: max(len(tokens) - (queries - 1 - i), 0)] if causal else tokens
            for head, own in enumerate(torch.arange(heads).chunk(key_heads)):
                want = attend(q[b, i, own], seen[:, head], size**-0.5)
                check(want, out[b, i, own], lse[b, own, i])


def test_a_cache_may_have_more_than_4_gb():
    # Only the pages that are written take memory on a CPU.
    cache = torch.empty(70000, 64, 1, 576, dtype=torch.bfloat16)
    pages = [69999, 0, 60000]
    keys = torch.randn(3, 64, 1, 576).bfloat16()
    cache[pages] = keys
    q = torch.randn(1, 1, 16, 576).bfloat16()
    want = attend(q[0, 0], keys.view(-1, 576), 0.05)
    table, lengths = integers([pages]), integers([192])
    out, lse = flash_mla_with_kvcache(q, cache, table, lengths, 512, METADATA, None, 0.05)
    check(want, out[0, 0], lse[0, :, 0])
    indices = (table.view(3, 1) * 64 + torch.arange(64)).int().view(1, 1, -1)
    out, top, lse = flash_mla_sparse_fwd(q[0], cache.flatten(0, 1), indices, 0.05)
    check(want, out[0], lse[0], top[0])


def picked(tokens, indices, length):
    indices = indices[:length].long()
    return tokens[indices[(indices >= 0) & (indices < len(tokens))]]


def random_indices(shape, tokens):
    """They avoid token 0, and the first row has none that counts."""
    indices = torch.randint(1, tokens + 20, shape, dtype=torch.int32)
    indices[torch.rand(shape) < 0.2] = -1
    indices[0] = integers([-1, tokens, -(1 << 31), (1 << 31) - 1]).repeat(shape[-1] // 4)
    return indices


def random_sink(heads):
    return torch.cat([torch.tensor([torch.inf, -torch.inf]), torch.randn(heads - 2) + 5])


@pytest.mark.parametrize("size, has_options", [(576, False), (512, True)])
def test_sparse_prefill(size, has_options):
    q, kv = torch.randn(5, 64, size).bfloat16(), torch.randn(300, 1, size).bfloat16()
    kv[0] = torch.nan
    indices = random_indices((5, 1, 200), len(kv))
    sink, lengths = random_sink(64), integers([200, 0, 1, 70, 999])
    if not has_options:
        sink = lengths = None
    out, top, lse = flash_mla_sparse_fwd(q, kv, indices, 0.06, 512, sink, lengths)
    for i in range(len(q)):
        keys = picked(kv[:, 0], indices[i, 0], lengths[i] if has_options else None)
        check(attend(q[i], keys, 0.06, sink), out[i], lse[i], top[i])


def fp8_cache(pages, page, size):
    """The cache, whose pages have gaps between them, and what it holds. Token 0 is NaN."""
    group = 128 if size == 576 else 64
    quantized = (torch.randn(pages, page, size - 64) * 50).to(torch.float8_e4m3fn)
    quantized[0, 0] = torch.nan
    scales = 2.0 ** torch.randint(-8, -5, (pages, page, (size - 64) // group))
    rope = torch.randn(pages, page, 64).bfloat16()

    def joined(*parts):
        return torch.cat([x.view(torch.uint8) for x in parts], 2).flatten(1)

    if size == 576:
        scales *= 1 + torch.rand(scales.shape)
        parts = [joined(quantized, scales, rope)]
    else:
        parts = [joined(quantized, rope), joined(*[scales.to(torch.float8_e8m0fnu)] * 2)]
        parts[1] = parts[1].view(pages, page, 14)[..., :8].flatten(1)
    cache = torch.cat([*parts, torch.zeros(pages, 48, dtype=torch.uint8)], 1)[:, :-48]
    plain = (quantized.float() * scales.repeat_interleave(group, 2)).bfloat16()
    tokens = torch.cat([plain, rope], 2).flatten(0, 1)
    return cache.unflatten(1, (page, 1, -1)).view(torch.float8_e4m3fn), tokens


def wholly_quantized_cache(pages, page, token_bytes):
    """The same for the layouts in which all 512 channels have 8 bits, or 4."""
    if token_bytes == 528:
        values = codes = (torch.randn(pages, page, 512) * 50).to(torch.float8_e4m3fn)
        scales = (2.0 ** torch.randint(-8, -5, (pages, page, 16))).to(torch.float8_e8m0fnu)
    else:
        codes = torch.randint(256, (pages, page, 256), dtype=torch.uint8)
        magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
        nibbles = torch.stack([codes & 15, codes >> 4], -1).flatten(2).long()
        values = torch.cat([magnitudes, -magnitudes])[nibbles]
        scales = (torch.rand(pages, page, 32) / 2).to(torch.float8_e4m3fn)
    scales.view(torch.uint8)[0, 0] = 0xFF
    cache = torch.cat([codes.view(torch.uint8), scales.view(torch.uint8)], 2)
    tokens = values.float() * scales.float().repeat_interleave(512 // scales.shape[2], 2)
    return cache[:, :, None], tokens.bfloat16().flatten(0, 1)


def quantized_cache(pages, page, token_bytes):
    if token_bytes in (528, 288):
        return wholly_quantized_cache(pages, page, token_bytes)
    return fp8_cache(pages, page, 576 if token_bytes == 656 else 512)


# The bytes of a token in the cache, and in the extra one.
LAYOUTS = [(656, 656), (584, 584), (528, 288)]


def sparse_decoding(layouts, has_options):
    """The arguments, and the tokens of each cache."""
    cache, tokens = quantized_cache(5, 64, layouts[0])
    extra_cache, extra_tokens = quantized_cache(9, 6, layouts[1])
    size = tokens.shape[1]
    arguments = {
        "q": torch.randn(3, 2, 64, size).bfloat16(),
        "k_cache": cache,
        "block_table": None,
        "cache_seqlens": None,
        "head_dim_v": 512,
        "tile_scheduler_metadata": METADATA,
        "is_fp8_kvcache": True,
        "indices": random_indices((3, 2, 128), len(tokens)),
    }
    options = {
        "attn_sink": random_sink(64),
        "topk_length": integers([128, 0, 77]),
        "extra_k_cache": extra_cache,
        "extra_indices_in_kvcache": random_indices((3, 2, 40), len(extra_tokens)),
        "extra_topk_length": integers([40, 33, 2]),
    }
    return arguments | (options if has_options else {}), tokens, extra_tokens


@pytest.mark.parametrize("layouts", LAYOUTS)
@pytest.mark.parametrize("has_options", [False, True])
def test_sparse_decoding(layouts, has_options):
    given, tokens, extra_tokens = sparse_decoding(layouts, has_options)
    size = tokens.shape[1]
    out, lse = flash_mla_with_kvcache(**given)
    for b, i in torch.cartesian_prod(torch.arange(3), torch.arange(2)).tolist():
        keys = picked(tokens, given["indices"][b, i], given.get("topk_length", [None] * 3)[b])
        if has_options:
            indices, lengths = given["extra_indices_in_kvcache"], given["extra_topk_length"]
            keys = torch.cat([keys, picked(extra_tokens, indices[b, i], lengths[b])])
        want = attend(given["q"][b, i], keys, size**-0.5, given.get("attn_sink"))
        check(want, out[b, i], lse[b, :, i])


@pytest.mark.parametrize("layouts", LAYOUTS)
def test_the_largest_call_is_one_segment_on_a_gpu(monkeypatch, tmp_path, layouts):
    path = tmp_path / "mla.fuse"
    monkeypatch.setattr(flash_mla, "_fusion_of", lambda text: lambda *_: path.write_text(text))
    flash_mla_with_kvcache(**sparse_decoding(layouts, True)[0])
    sizes = "b=128 s_q=2 k_cache_pages=9000 extra_k_cache_pages=900 indices_topk=2048"
    flags = [f"--size={own}" for own in f"{sizes} extra_indices_in_kvcache_topk=128".split()]
    report = cli("explain", path, "--arch", "sm_90", *flags).stdout
    assert "\n1 segment, 1 kernel" in report and "hold the values too" in report


def test_there_may_be_no_queries_no_tokens_and_no_indices():
    for queries, tokens, topk in [(0, 5, 4), (2, 0, 4), (2, 5, 0)]:
        q, kv = torch.ones(queries, 16, 576).bfloat16(), torch.ones(tokens, 1, 576).bfloat16()
        indices = torch.zeros(queries, 1, topk, dtype=torch.int32)
        out, top, lse = flash_mla_sparse_fwd(q, kv, indices, 1)
        assert out.shape == (queries, 16, 512)
        assert (out == 0).all() and top.isneginf().all() and lse.isposinf().all()


def dense_decoding():
    return {
        "q": torch.ones(1, 1, 16, 576).bfloat16(),
        "k_cache": torch.ones(3, 64, 1, 576).bfloat16(),
        "block_table": integers([[0, 1]]),
        "cache_seqlens": integers([100]),
        "head_dim_v": 512,
        "tile_scheduler_metadata": METADATA,
    }


@pytest.mark.parametrize(
    "table, length, message",
    [
        ([0, 3], 65, "'block_table' is out of range .* less than pages$"),
        ([-1, 0], 1, "'block_table' is out of range"),
        ([0, 1], 129, "'lengths' is out of range .* less than .*max_pages"),
    ],
)
def test_a_page_or_a_length_out_of_range_is_reported(table, length, message, device):
    if device == "cuda":
        pytest.skip("there it is a device-side assertion, which would end the run")
    given = {"block_table": integers([table]), "cache_seqlens": integers([length])}
    with pytest.raises(UserError, match=message):
        flash_mla_with_kvcache(**dense_decoding() | given)


@pytest.mark.parametrize(
    "name, change, message",
    [
        ("q", lambda q: q[0], r"'q' must be a tensor \[b, s_q, h_q, d\], but is \[1, 16, 576\]"),
        ("q", lambda q: q[..., :128], "keys must have 576 or 512 channels"),
        ("q", torch.Tensor.float, "requires a block table, f32; dense decoding .* lacks f32;"),
        ("k_cache", torch.Tensor.half, "k_cache"),
        ("block_table", lambda _: None, "'block_table' must be a tensor"),
        ("block_table", torch.Tensor.long, "block_table"),
        ("cache_seqlens", lambda x: x.repeat(2), "cache_seqlens"),
        ("is_fp8_kvcache", lambda _: True, "dense decoding supports .* lacks an FP8 cache;"),
    ],
)
def test_a_wrong_argument_is_named(name, change, message):
    given = dense_decoding()
    with pytest.raises(UserError, match=message):
        flash_mla_with_kvcache(**given | {name: change(given.get(name))})


def test_sparse_decoding_refuses_what_it_cannot_read():
    given = sparse_decoding(LAYOUTS[0], True)[0]
    for change, message in [
        ({"causal": True}, "sparse decoding supports .* lacks a causal mask"),
        ({"k_cache": given["k_cache"][..., :584]}, "must hold 656 bytes for each token"),
        ({"k_cache": given["k_cache"][:, ::2]}, "must be contiguous"),
        ({"extra_k_cache": None}, "'extra_k_cache' must be a tensor"),
    ]:
        with pytest.raises(UserError, match=message):
            flash_mla_with_kvcache(**given | change)


def test_the_manuals_example_runs():
    scope = {}
    exec((ROOT / "docs/flash-mla.md").read_text().split("```")[1].removeprefix("python"), scope)
    assert scope["out"].shape == (2, 1, 16, 512) and scope["lse"].isfinite().all()


def test_it_is_called_from_compiled_code_with_parameters():
    given = dense_decoding()
    given["q"].requires_grad_()
    compiled = torch.compile(lambda: flash_mla_with_kvcache(**given)[0] * 2, backend="eager")
    assert (compiled() == 2).all()


def test_a_cuda_graph_reads_the_lengths_at_each_replay(device):
    if device == "cpu":
        pytest.skip("needs a GPU")
    given = dense_decoding()
    flash_mla_with_kvcache(**given)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        _, lse = flash_mla_with_kvcache(**given)
    for length in (1, 128):
        given["cache_seqlens"].fill_(length)
        graph.replay()
        assert_close(lse, flash_mla_with_kvcache(**given)[1], rtol=0, atol=0)
