"""Attention, written out for torch.compile and as the composite."""

import logging
import random
import re

import fusewright
import pytest
import torch
import torch.nn.functional as F
from conftest import ROOT, cli
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

LENGTHS = [1, 2, 31, 33, 64, 65, 129, 257, 700]


def written_out(q, k, v, causal=True):
    scores = (q.unflatten(1, (k.shape[1], -1)) @ k[:, :, None].mT).float() * q.shape[-1] ** -0.5
    if causal:
        later = torch.arange(k.shape[2]) > torch.arange(q.shape[2])[:, None]
        scores = scores.masked_fill(later, -torch.inf)
    return (scores.softmax(-1).to(v.dtype) @ v[:, :, None]).flatten(1, 2)


@fusewright.jit
def composite(q, k, v, mask):
    return fusewright.ops.attention(q, k, v, mask)


def heads(count, length, size, dtype, transposed=False):
    if transposed:
        return torch.randn(2, length, count, size).to(dtype).transpose(1, 2)
    return torch.randn(2, count, length, size).to(dtype)


def error(got, want):
    return (got.double() - want).square().mean().sqrt()


def error_beside_flash(seed, dtype, device):
    dice = random.Random(seed)
    torch.manual_seed(seed)
    queries, keys = dice.choices(LENGTHS, k=2)
    size, transposed = dice.choice([32, 64, 80, 256]), dice.random() < 0.5
    q = heads(4, queries, size, dtype, transposed)
    k, v = (heads(2, keys, size, dtype, transposed) for _ in range(2))
    mask = torch.rand(queries, keys) < dice.choice([0.3, 1])
    mask = mask.tril() if dice.random() < 0.5 else mask
    mask[:, 0] = True
    want = F.scaled_dot_product_attention(q.double(), k.double(), v.double(), mask, enable_gqa=True)
    got = composite(*(x.to(device) for x in (q, k, v, mask))).cpu()
    # On a GPU the flash kernel takes no mask but a square causal one.
    is_causal = queries == keys and torch.equal(mask, torch.ones_like(mask).tril())
    if is_causal or mask.all():
        q, k, v, mask = q.to(device), k.to(device), v.to(device), None
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        flash = F.scaled_dot_product_attention(q, k, v, mask, is_causal=is_causal, enable_gqa=True)
    return error(got, want), error(flash.cpu(), want)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("seed", range(8))
def test_the_error_is_at_most_twice_that_of_pytorchs_flash_kernel(seed, dtype, device):
    if device == "cuda" and dtype == torch.float32:
        dtype = torch.float16
    ours, theirs = error_beside_flash(seed, dtype, device)
    assert ours <= 2 * theirs


@pytest.mark.parametrize("dynamic", [False, True])
def test_written_out_attention_leaves_no_product_to_pytorch(compiled, caplog, dynamic):
    fast = compiled(written_out, dynamic=dynamic)
    for queries, keys in [(70, 70), (5, 131)]:
        q, k, v = (
            heads(n, length, 32, torch.float32)
            for n, length in [(6, queries), (3, keys), (3, keys)]
        )
        with caplog.at_level(logging.INFO, "fusewright"):
            assert_close(fast(q, k, v), written_out(q, k, v))
    assert "aten.bmm" not in caplog.text


def test_wide_products_around_a_softmax_stay_with_pytorch(compiled, caplog):
    def route(x, gates, experts):
        return (x @ gates).softmax(-1) @ experts

    args = [torch.randn(shape) / 8 for shape in [(5, 600), (600, 8), (8, 16)]]
    with caplog.at_level(logging.INFO, "fusewright"):
        assert_close(compiled(route)(*args), route(*args))
    assert caplog.text.count("1 x aten.mm") == 2
    assert "lacks heads of more than 576" in caplog.text


def test_the_scores_are_never_stored(compiled):
    # They would take 64 GB.
    length = 128 * 1024
    q, k, v = (torch.ones(1, 1, length, 4) for _ in range(3))

    def window(q, k, v):
        distance = torch.arange(length)[:, None] - torch.arange(length)
        return (q @ k.mT).masked_fill((distance < 0) | (distance > 9), -torch.inf).softmax(-1) @ v

    assert_close(compiled(window)(q, k, v), v)


def test_einsums_are_fused_too(compiled, caplog, tmp_path):
    def f(q, k, v):
        weights = torch.einsum("bhqd,bhkd->bhqk", q, k).softmax(-1)
        return torch.einsum("bhqk,bhkd->bhqd", weights, v)

    args = [heads(3, length, 8, torch.float32) for length in (5, 70, 70)]
    with caplog.at_level(logging.DEBUG, "fusewright"):
        assert_close(compiled(f)(*args), f(*args))
    path = tmp_path / "graph.fuse"
    path.write_text(re.search(r"^fusion graph.*?^}", caplog.text, re.M | re.S)[0])
    assert "kernel 0: attention" in cli("explain", path, "--device", "cpu").stdout


def test_an_einsum_may_put_the_heads_of_its_result_last(compiled):
    def f(q, k, v):
        weights = torch.einsum("bqhd,bkhd->bhqk", q, k).softmax(-1)
        return torch.einsum("bhqk,bkhd->bqhd", weights, v)

    args = [torch.randn(2, length, 3, 8) for length in (5, 70, 70)]
    assert_close(compiled(f)(*args), f(*args))
    assert fused_attentions(fusewright.explain(f, *args)) == 1


def divided_late(s, v, sinks):
    e = (s - s.amax(-1, keepdim=True)).exp()
    return e @ v / e.sum(-1, keepdim=True)


def minus_logsumexp(s, v, sinks):
    return (s - s.logsumexp(-1, keepdim=True)).exp() @ v


def exp_of_log_softmax(s, v, sinks):
    return s.log_softmax(-1).exp() @ v


def with_sinks(s, v, sinks):
    """As transformers writes it for gpt-oss."""
    column = sinks.reshape(1, -1, 1, 1).expand(s.shape[0], -1, s.shape[-2], -1)
    logits = torch.cat([s, column], dim=-1)
    logits = logits - logits.max(dim=-1, keepdim=True).values
    weights = F.softmax(logits, dim=-1, dtype=logits.dtype)[..., :-1]
    return F.dropout(weights, 0.1, training=False).to(v.dtype) @ v


def fused_attentions(report):
    return sum(kernel.scheduler == "attention" for kernel in report.kernels)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("form", [divided_late, minus_logsumexp, exp_of_log_softmax, with_sinks])
def test_other_forms_of_the_softmax_are_fused(compiled, device, form, dynamic):
    def f(q, k, v, mask, sinks):
        return form(q @ k.mT * 0.125 + mask, v, sinks)

    # Whole numbers, so that the order of a sum changes nothing.
    q, k, v = (torch.randint(-2, 3, (2, 3, n, 32), device=device).half() for n in (9, 70, 70))
    mask = torch.where(torch.rand(9, 70, device=device) < 0.5, -torch.inf, 0).half()
    mask[0], mask[1] = -torch.inf, -30000
    args = q, k, v, mask, torch.randn(3, device=device).half()
    fast = compiled(f, dynamic=dynamic, options={"check": True})
    assert_close(fast(*args), f(*args), rtol=0.01, atol=0.01, equal_nan=True)
    assert fused_attentions(fusewright.explain(fast, *args)) == 1


def test_a_sink_as_a_column_is_fused_under_jit(device):
    ops = fusewright.ops

    @fusewright.jit
    def f(q, k, sink):
        logits = ops.cat([q @ ops.transpose(k, 0, 1), sink], -1)
        return ops.softmax(logits, -1)[:, :-1] @ k

    q, k, sink = (torch.randn(n, device=device).half() / 2 for n in [(5, 32), (70, 32), (5, 1)])
    want = torch.cat([q @ k.T, sink], -1).softmax(-1)[:, :-1] @ k
    assert_close(f(q, k, sink), want, rtol=0.01, atol=0.01)
    assert fused_attentions(fusewright.explain(f, q, k, sink)) == 1


@pytest.mark.parametrize(
    "scores",
    [
        lambda q, k, bias: torch.baddbmm(bias, q, k.mT, beta=0.5, alpha=0.125),
        lambda q, k, bias: torch.baddbmm(bias, q, k.mT, beta=0, alpha=0.125),
        lambda q, k, bias: F.linear(q, k[0], bias) / 8,
    ],
    ids=["baddbmm", "baddbmm without its input", "linear"],
)
def test_a_first_product_with_a_bias_is_fused(compiled, device, scores):
    def f(q, k, bias):
        return scores(q, k, bias).softmax(-1) @ k

    shapes = [(2, 9, 32), (2, 70, 32), (70,)]
    args = [torch.randn(shape, device=device).half() for shape in shapes]
    assert_close(compiled(f)(*args), f(*args), rtol=0.01, atol=0.01)
    assert fused_attentions(fusewright.explain(f, *args)) == 1


def test_explain_says_why_an_attention_is_not_fused(device):
    def f(q, k):
        weights = (q @ k.mT).softmax(-1)
        return weights.tanh() @ k

    args = [torch.randn(2, n, 32, device=device).half() for n in (9, 70)]
    place = f"test_attention.py:{f.__code__.co_firstlineno + 2}"
    reason = rf"runs unfused: tanh \(.*{place}\) stands between the softmax and the second matmul"
    assert re.search(reason, str(fusewright.explain(f, *args)))


def test_paged_attention_takes_a_window_a_cap_and_sinks(device):
    @fusewright.jit
    def f(q, cache, table, lengths, sinks):
        options = {"causal": True, "window": 40, "softcap": 2, "sink": sinks}
        return fusewright.ops.paged_attention(q, cache, cache, table, lengths, **options)[0]

    q, cache = torch.randn(1, 4, 3, 64).half(), torch.randn(20, 16, 1, 64).half()
    table, lengths, sinks = torch.randperm(20)[None], torch.tensor([300]), torch.randn(4)
    tokens = cache[table].reshape(-1, 64)[:300].float()
    distance = torch.arange(297, 300)[:, None] - torch.arange(300)
    scores = 2 * (q.float() @ tokens.T / 8 / 2).tanh()
    want = with_sinks(
        scores.masked_fill((distance < 0) | (distance >= 40), -torch.inf), tokens, sinks
    )
    got = f(*(x.to(device) for x in (q, cache, table, lengths, sinks)))
    assert_close(got.cpu(), want.half(), rtol=0.01, atol=0.002)


def test_scores_that_are_compared_keep_their_rounding(compiled):
    def f(q, k, v, best):
        scores = q @ k.mT
        return scores.masked_fill(scores < best, -torch.inf).softmax(-1) @ v

    # Whole numbers, so that the order of a sum changes nothing.
    q, k, v = (torch.randint(-40, 40, (2, 37, 16)).bfloat16() for _ in range(3))
    args = q, k, v, (q @ k.mT).amax(-1, keepdim=True)
    assert_close(compiled(f)(*args), f(*args))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize(
    "logits",
    [
        lambda s, hidden, least: s / 11 + hidden.to(s.dtype) * -10000,
        lambda s, hidden, least: (s + hidden.to(s.dtype) * least) / 8,
        lambda s, hidden, least: (s.float() / 8 + hidden * -1e9).to(s.dtype),
        lambda s, hidden, least: s.masked_fill(hidden, least) * 2,
    ],
    ids=["added", "added, then scaled", "added in f32", "filled, then scaled"],
)
def test_rows_that_a_finite_mask_hides_get_eagers_values(compiled, device, logits, dtype):
    def f(q, k, v, hidden):
        return logits(q @ k.mT, hidden, torch.finfo(dtype).min).softmax(-1) @ v

    # Whole numbers, so that the order of a sum changes nothing.
    q, k, v = (torch.randint(-2, 3, (2, n, 64), device=device).to(dtype) for n in (9, 70, 70))
    hidden = torch.rand(9, 70, device=device) < 0.5
    hidden[:4] = True
    got = compiled(f, options={"check": True})(q, k, v, hidden)
    assert_close(got, f(q, k, v, hidden), rtol=0.02, atol=0.02, equal_nan=True)


@pytest.mark.parametrize("queries", [1, 40])
def test_an_infinite_score_under_an_added_mask_is_nan(device, queries):
    q, k = (torch.ones(n, 64, dtype=torch.float16, device=device) for n in (queries, 200))
    mask = torch.full((200,), -torch.inf, device=device)
    attend = fusewright.jit(lambda q, k, v, m: fusewright.ops.attention_with_lse(q, k, v, m))
    assert attend(q, k, k, mask)[1].isneginf().all()
    assert attend(q, k * torch.inf, k, mask)[1].isnan().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_check_mode_allows_for_large_scores_and_skipped_values(compiled, dtype):
    q, k, v = (3 * heads(2, 100, 64, dtype) for _ in range(3))
    v[:, :, 64:] = torch.nan

    def f():
        scores = (q @ k.mT * 0.1).masked_fill(torch.arange(100) >= 64, -torch.inf)
        return scores.softmax(-1) @ v

    assert compiled(f, options={"check": True})().isfinite().all()


def test_check_mode_allows_for_large_logits(compiled):
    q, k, v = (6 * heads(2, 200, 64, torch.float32) for _ in range(3))
    mask = torch.zeros(200, 200)
    mask[:, 128:] = -1e4
    mask[0] -= 1e4
    fast = compiled(lambda: (q @ k.mT + mask).softmax(-1) @ v, options={"check": True})
    assert fast().isfinite().all()


def test_the_manuals_example_passes_its_check(tmp_path):
    path = tmp_path / "a.fuse"
    path.write_text((ROOT / "docs/attention.md").read_text().split("```")[1])
    flags = ["--size", "h=2", "--size", "n=300", "--device", "cpu", "--check"]
    result = cli("run", path, *flags)
    assert "check passed" in result.stdout, result.stderr


def test_training_keeps_its_gradients(compiled):
    args = [heads(2, 9, 8, torch.float32).requires_grad_() for _ in range(3)]
    ours, theirs = (f(*args).square().sum() for f in (compiled(written_out), written_out))
    assert_close(torch.autograd.grad(ours, args), torch.autograd.grad(theirs, args))
