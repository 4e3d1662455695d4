"""The kernels for attention's backward pass, beside PyTorch's flash kernel."""

import math
import random

import pytest
import torch
import torch.nn.functional as F
from conftest import DEVICE, needs_gpu
from torch.nn.attention import SDPBackend, sdpa_kernel

MAX_LENGTH = 1500 if DEVICE == "cuda" else 300


def written_out(q, k, v, is_causal):
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    k, v = (x.repeat_interleave(q.size(1) // x.size(1), 1) for x in (k, v))
    scores = (q @ k.mT).to(torch.promote_types(q.dtype, torch.float32)) * q.size(-1) ** -0.5
    if is_causal:
        positions = torch.arange(q.size(2), device=q.device)
        scores = scores.masked_fill(positions[:, None] < positions, -math.inf)
    return scores.softmax(-1).to(v.dtype) @ v


def flash(q, k, v, is_causal):
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        return F.scaled_dot_product_attention(q, k, v, is_causal=is_causal, enable_gqa=True)


def gradients(attend, upstream, operands, is_causal):
    operands = [x.detach().requires_grad_() for x in operands]
    return torch.autograd.grad(attend(*operands, is_causal), operands, upstream)


def noise(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, device=DEVICE, dtype=dtype)


def error(got, want):
    return (got.double() - want).square().mean().sqrt()


@pytest.mark.parametrize("seed", range(8))
def test_gradients_are_as_accurate_as_flashs_and_always_the_same(compiled, seed):
    dice = random.Random(seed)
    dtype, size = dice.choice([torch.bfloat16, torch.float16]), [64, 128, 32, 256, 80][seed % 5]
    is_causal, group, queries = (
        dice.random() < 0.5,
        dice.choice([1, 4]),
        dice.randint(100, MAX_LENGTH),
    )
    keys = queries if is_causal else dice.randint(100, MAX_LENGTH)
    shapes = [(queries, 4 * group), (keys, 4), (keys, 4)]
    operands = [noise(3, *shape, size, dtype=dtype) for shape in shapes]
    upstream = noise(3, 4 * group, queries, size, dtype=dtype)

    fast = compiled(written_out)
    got = gradients(fast, upstream, operands, is_causal)
    exact = gradients(written_out, upstream.double(), [x.double() for x in operands], is_causal)
    theirs = gradients(flash, upstream, operands, is_causal)
    for ours, flashs, want in zip(got, theirs, exact, strict=True):
        assert error(ours, want) <= 2 * error(flashs, want)
    for _ in range(10):
        assert all(map(torch.equal, gradients(fast, upstream, operands, is_causal), got))


@needs_gpu
def test_a_long_sequence_trains_in_linear_memory(compiled):
    length = 131072
    operands, upstream = [noise(1, length, 2, 64) for _ in range(3)], noise(1, 2, length, 64)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    got = gradients(compiled(written_out), upstream, operands, True)
    assert torch.cuda.max_memory_allocated() - before < 12 * upstream.nbytes
    for ours, flashs in zip(got, gradients(flash, upstream, operands, True), strict=True):
        assert error(ours, flashs.double()) < 0.01 * flashs.double().square().mean().sqrt()
