"""In batch-invariant mode, a sequence's result has the same bits in any batch."""

import logging

import pytest
import torch
import torch.nn.functional as F
from conftest import cli
from fusewright._torch import translate
from torch import nn
from torch.testing import assert_close

INVARIANT = {"batch_invariant": True}
BATCHES = [1, 7, 64]


def rms_norm(x, weight):
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-5)).to(x.dtype)


def rotate(x):
    length, size = x.shape[-2:]
    frequencies = 10000 ** -(torch.arange(0, size, 2, device=x.device) / size)
    angles = (torch.arange(length, device=x.device)[:, None] * frequencies).repeat(1, 2)
    low, high = x.chunk(2, -1)
    return x * angles.cos().to(x.dtype) + torch.cat((-high, low), -1) * angles.sin().to(x.dtype)


def causal_attention(q, k, v):
    """The queries are the last tokens. Each head of the keys serves a group of their heads."""
    k, v = (x[:, :, None].expand(-1, -1, q.shape[1] // x.shape[1], -1, -1) for x in (k, v))
    k, v = k.flatten(1, 2), v.flatten(1, 2)
    queries, keys = q.shape[2], k.shape[2]
    mask = torch.full((queries, keys), -torch.inf, dtype=q.dtype, device=q.device)
    scores = q @ k.mT * q.shape[-1] ** -0.5 + mask.triu(keys - queries + 1)
    return scores.softmax(-1, dtype=torch.float32).to(q.dtype) @ v


class Layer(nn.Module):
    def __init__(self, width, head_size):
        super().__init__()
        self.head_size = head_size
        self.norms = nn.Parameter(torch.rand(2, width) + 0.5)
        self.q, self.o = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.k, self.v = (nn.Linear(width, width // 2, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(width, 3 * width, bias=False) for _ in range(2))
        self.down = nn.Linear(3 * width, width, bias=False)

    def forward(self, x):
        h = rms_norm(x, self.norms[0])
        q, k, v = (
            linear(h).unflatten(-1, (-1, self.head_size)).transpose(1, 2)
            for linear in (self.q, self.k, self.v)
        )
        x = x + self.o(causal_attention(rotate(q), rotate(k), v).transpose(1, 2).flatten(2))
        h = rms_norm(x, self.norms[1])
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


class Llama(nn.Module):
    def __init__(self, vocabulary, width, head_size):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.layers = nn.Sequential(Layer(width, head_size), Layer(width, head_size))
        self.norm = nn.Parameter(torch.rand(width) + 0.5)
        self.head = nn.Linear(width, vocabulary, bias=False)

    def forward(self, tokens):
        return self.head(rms_norm(self.layers(self.embedding(tokens)), self.norm))


def assert_same_bits_in_any_batch(f, *batched):
    """Follows the last sequence, which has another place in each batch."""
    alone, *others = (f(*(x[-size:] for x in batched))[-1] for size in BATCHES)
    for other in others:
        assert torch.equal(other, alone)
    return alone


@pytest.mark.parametrize(("tokens", "dynamic"), [(1, False), (150, False), (150, None)])
@torch.no_grad()
def test_a_llamas_logits(compiled, device, monkeypatch, tokens, dynamic):
    if device == "cpu":
        # PyTorch would run a CPU's plain products, which the guarantee does not cover.
        monkeypatch.setattr(translate, "why_pytorch_is_faster", lambda *_: None)
    vocabulary, width, head_size = (4000, 1024, 128) if device == "cuda" else (50, 32, 8)
    model = Llama(vocabulary, width, head_size).to(device, torch.bfloat16)
    ids = torch.randint(vocabulary, (max(BATCHES), tokens), device=device)
    logits = assert_same_bits_in_any_batch(compiled(model, options=INVARIANT, dynamic=dynamic), ids)
    assert_close(logits, model(ids[-1:])[0], rtol=0.05, atol=0.05)


def with_scaled_queries(q, k, v):
    return ((q * 0.11) @ k.mT).softmax(-1) @ v


def with_scores_in_float32(q, k, v):
    return (q.float() @ k.float().mT / 9).softmax(-1).to(v.dtype) @ v


@pytest.mark.parametrize("f", [causal_attention, with_scaled_queries, with_scores_in_float32])
@pytest.mark.parametrize("queries", [1, 70])
def test_written_out_attention_is_fused(compiled, device, caplog, tmp_path, f, queries):
    """PyTorch copies these transposed operands for a product, but not in a batch of one."""
    q, k, v = (
        torch.randn(max(BATCHES), length, 2, 80, device=device).bfloat16().transpose(1, 2)
        for length in (queries, 600, 600)
    )
    with caplog.at_level(logging.DEBUG, "fusewright"):
        y = assert_same_bits_in_any_batch(compiled(f, options=INVARIANT, dynamic=False), q, k, v)
    assert_close(y, f(q[-1:], k[-1:], v[-1:])[0], rtol=0.02, atol=0.02)

    fusions = [x.args[0] for x in caplog.records if x.msg.startswith("its fusion is")]
    assert len(fusions) == len(BATCHES)
    for text in fusions:
        (tmp_path / "f.fuse").write_text(text)
        report = cli("explain", tmp_path / "f.fuse", "--arch", "sm_90", "--batch-invariant").stdout
        assert "queries share their keys" in report
