"""flex_attention runs as one attention kernel, with the results of PyTorch's eager path."""

import fusewright
import pytest
import torch
from torch.nn.attention import flex_attention as flex
from torch.nn.attention.flex_attention import (
    AuxRequest,
    BlockMask,
    create_block_mask,
    flex_attention,
)
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

BATCH, HEADS, QUERIES, KEYS = 2, 4, 200, 300


@pytest.fixture(autouse=True)
def without_warnings(monkeypatch):
    """PyTorch 2.10 cannot trace its own warning about `return_lse`."""
    monkeypatch.setattr(flex, "_warn_once", lambda *_, **__: None)


@pytest.fixture
def normal(device):
    """Makes tensors in a dtype for which the device has an attention kernel."""
    usual = torch.float32 if device == "cpu" else torch.float16
    return lambda *shape, dtype=usual: torch.randn(shape, device=device, dtype=dtype)


@pytest.fixture
def qkv(normal):
    return normal(BATCH, HEADS, QUERIES, 64), *normal(2, BATCH, HEADS, KEYS, 64)


@pytest.fixture
def may_train(monkeypatch):
    """PyTorch refuses gradients on a CPU, since Inductor has no kernel for them there."""
    monkeypatch.setattr(flex, "_validate_device", lambda *_: None)


def assert_agree(got, want):
    first = want if isinstance(want, torch.Tensor) else want[0]
    tolerance = {torch.float16: 5e-3, torch.bfloat16: 3e-2}.get(first.dtype, 5e-5)
    assert_close(got, want, rtol=tolerance, atol=tolerance, check_stride=True)


def assert_fused(f, *args):
    report = fusewright.explain(f, *args)
    assert [x.scheduler for x in report.kernels].count("attention") == 1
    assert not report.fallbacks
    return report


def causal(b, h, i, j):
    return j <= i


def soft_cap(s, b, h, i, j):
    return 5 * torch.tanh(s / 5)


def score_mods(normal, device):
    bias, slopes = normal(HEADS, QUERIES + 9, KEYS), normal(HEADS, dtype=torch.float32) / 50
    by_distance, by_key = normal(QUERIES + KEYS), normal(KEYS, BATCH)
    cap = torch.tensor(3.0, device=device)
    return {
        "none": None,
        "soft_cap": lambda s, b, h, i, j: cap * torch.tanh(s / cap),
        "alibi": lambda s, b, h, i, j: s + slopes[h] * (j - i),
        "bias": lambda s, b, h, i, j: s + bias[h, i, j],
        "chained": lambda s, b, h, i, j: s + bias[h][i][j] + bias[1][i][i] * by_key[j, b],
        "relative": lambda s, b, h, i, j: s + by_distance[i - j + KEYS],
        "hiding": lambda s, b, h, i, j: torch.where(j < i - 5, s, -torch.inf),
    }


@pytest.mark.parametrize(
    "name", ["none", "soft_cap", "alibi", "bias", "chained", "relative", "hiding"]
)
def test_score_mod(compiled, normal, device, qkv, name):
    score_mod = score_mods(normal, device)[name]

    def f(q, k, v):
        return flex_attention(q, k, v, score_mod, scale=0.1)

    assert_agree(compiled(f)(*qkv), f(*qkv))
    assert_fused(f, *qkv)


def mask_mods(device):
    documents = torch.arange(KEYS, device=device) // torch.tensor([[70], [150]], device=device)
    lengths = torch.tensor([0, 140], device=device)
    return {
        "causal": causal,
        "window": lambda b, h, i, j: (j <= i) & (i - j < 20 * h),
        "documents": lambda b, h, i, j: documents[b, i] == documents[b, j],
        "lengths": lambda b, h, i, j: j < lengths[b],
        "dilated": lambda b, h, i, j: (i - j) % 3 == 0,
    }


@pytest.mark.parametrize(
    ("name", "block"),
    [("causal", 128), ("window", 32), ("documents", (64, 128)), ("lengths", 128), ("dilated", 48)],
)
def test_mask_mod_and_log_sum_exp(compiled, device, qkv, name, block):
    """Under "window" and "lengths", some queries see no key."""
    mask = create_block_mask(mask_mods(device)[name], BATCH, HEADS, QUERIES, KEYS, device, block)

    def f(q, k, v):
        return flex_attention(q, k, v, block_mask=mask, return_lse=True)

    assert_agree(compiled(f)(*qkv), f(*qkv))
    report = assert_fused(f, *qkv)
    assert any("skipped" in x.schedule for x in report.kernels)


@pytest.mark.parametrize("has_full_blocks", [False, True])
def test_blocks_decide_where_mask_mod_applies(compiled, device, qkv, has_full_blocks):
    """Eager ignores the blocks, so the reference has them in its mask_mod."""

    def lists(counts, blocks):
        return [torch.tensor([[x]], device=device, dtype=torch.int32) for x in (counts, blocks)]

    # The entries past each count mean nothing.
    partial = lists([1, 2], [[0, 1, 2], [2, 1, 0]])
    full = lists([1, 0], [[2, 0, 1], [0, 1, 2]]) if has_full_blocks else [None, None]
    mask = BlockMask.from_kv_blocks(*partial, *full, 128, causal, (QUERIES, KEYS))

    def equivalent(b, h, i, j):
        is_partial = (i < 128) == (j < 128)
        return is_partial & (j <= i) | (i < 128) & (j >= 256) & has_full_blocks

    reference = create_block_mask(equivalent, None, None, QUERIES, KEYS, device)
    got = compiled(flex_attention)(*qkv, block_mask=mask)
    assert_agree(got, flex_attention(*qkv, block_mask=reference))


def test_grouped_heads_shared_keys_and_the_querys_layout(compiled, normal, device):
    mask = create_block_mask(mask_mods(device)["window"], BATCH, 8, QUERIES, KEYS, device)

    def f(q, k, v):
        return flex_attention(q, k, v, lambda s, b, h, i, j: s * (h + b) / 8, mask, enable_gqa=True)

    q = normal(BATCH, QUERIES, 8, 64).transpose(1, 2)
    args = q, normal(1, 2, KEYS, 64), normal(1, 2, KEYS, 32)
    assert_agree(compiled(f)(*args), f(*args))
    assert_fused(f, *args)


def test_auxiliary_outputs(compiled, device, qkv):
    mask = create_block_mask(mask_mods(device)["window"], None, HEADS, QUERIES, KEYS, device)
    # PyTorch refuses to give the largest scores on a CPU.
    request = AuxRequest(lse=True, max_scores=device != "cpu")

    def f(q, k, v):
        y, aux = flex_attention(q, k, v, block_mask=mask, return_aux=request)
        return y, *aux

    assert_agree(compiled(f)(*qkv), f(*qkv))
    assert_fused(f, *qkv)


def test_the_largest_scores_come_from_the_same_kernel(compiled, device, qkv):
    mask = create_block_mask(mask_mods(device)["window"], None, HEADS, QUERIES, KEYS, device)

    def f(q, k, v):
        op = torch.ops.higher_order.flex_attention
        return op(q, k, v, lambda s, b, h, i, j: s, mask.as_tuple(), 0.1, {})

    want = torch.compile(f, backend="eager")(*qkv)
    assert_agree(compiled(f)(*qkv), want)
    assert_fused(f, *qkv)


def test_a_nan_is_not_taken_for_a_row_that_sees_nothing(compiled, qkv):
    q, k, v = qkv
    q[0, 1, 5, 0] = torch.nan
    is_nan = compiled(flex_attention)(q, k, v).isnan()
    assert is_nan[0, 1, 5].all()
    assert is_nan.sum() == v.size(-1)


def test_dynamic_shapes_and_captured_numbers(compiled, normal, device):
    def f(q, k, mask, offset, factor):
        def score_mod(s, b, h, i, j):
            return s * factor + (j > offset) + offset * s / k.size(2) + (j.int() - offset) % 2

        return flex_attention(q, k, k, score_mod, mask)

    fast = compiled(f, dynamic=True)
    cases = [(3, 150, 530, 7, 0.5), (5, 140, 400, 90, 0.25), (2, 384, 256, 11, 2.0)]
    for batch, queries, keys, offset, factor in cases:
        # Later releases refuse to capture a float that varies.
        numbers = offset, factor if torch.__version__ < "2.14" else offset % 3
        mask = create_block_mask(causal, None, None, queries, keys, device)
        args = normal(batch, HEADS, queries, 64), normal(batch, HEADS, keys, 64), mask, *numbers
        assert_agree(fast(*args), f(*args))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_other_dtypes(compiled, qkv, dtype):
    args = [x.to(dtype) for x in qkv]
    got = compiled(flex_attention)(*args, return_lse=True)
    assert_agree(got, flex_attention(*args, return_lse=True))


@pytest.mark.skipif(torch.__version__ < "2.11", reason="the op has no rule for autocast")
def test_autocast(compiled, device, qkv):
    with torch.autocast(device, torch.bfloat16):
        assert_agree(compiled(flex_attention)(*qkv), flex_attention(*qkv))


def gradients(f, inputs, *others):
    inputs = [x.detach().requires_grad_() for x in inputs]
    y, lse = f(*inputs, *others)
    weights = torch.linspace(-1, 1, y.size(-1), device=y.device)
    loss = (y * weights).sum() + lse.clamp(min=-9).sum() / 8
    return y, *(x.contiguous() for x in torch.autograd.grad(loss, inputs))


@pytest.mark.usefixtures("may_train")
@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_gradients_of_operands_and_of_captured_tensors(compiled, normal, device, is_checkpointed):
    def attend(q, k, v, bias, by_distance):
        def score_mod(s, b, h, i, j):
            return soft_cap(s, b, h, i, j) + bias[h, i, j] + by_distance[i - j + KEYS]

        return flex_attention(q, k, v, score_mod, mask, enable_gqa=True, return_lse=True)

    def f(*args):
        return checkpoint(attend, *args, use_reentrant=False) if is_checkpointed else attend(*args)

    mask = create_block_mask(mask_mods(device)["window"], None, HEADS, QUERIES, KEYS, device)
    args = [normal(BATCH, HEADS, QUERIES, 64), *normal(2, BATCH, 2, KEYS, 64)]
    args += [normal(*shape, dtype=torch.float32) for shape in [(HEADS, QUERIES, KEYS), (500,)]]
    want = gradients(attend, [x.double() for x in args])
    for got, exact in zip(gradients(compiled(f), args), want, strict=True):
        tolerance = 1e-5 if args[0].dtype == torch.float32 else 3e-3
        assert (got - exact).norm() <= tolerance * exact.norm()


def test_a_table_that_is_too_short_is_reported(compiled, normal, qkv):
    bias = normal(KEYS - 1)
    with pytest.raises(IndexError):
        compiled(flex_attention)(*qkv, lambda s, b, h, i, j: s + bias[j]).cpu()


@pytest.mark.usefixtures("may_train")
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("uses_lse", [False, True])
def test_training_saves_nothing_of_the_scores_size(compiled, normal, device, dynamic, uses_lse):
    mask = create_block_mask(mask_mods(device)["documents"], BATCH, None, QUERIES, KEYS, device)

    def f(q, k, v):
        y, lse = flex_attention(q, k, v, soft_cap, mask, enable_gqa=True, return_lse=True)
        return y * lse.sigmoid()[..., None] if uses_lse else y

    shapes = [(BATCH, HEADS, QUERIES, 16), (BATCH, 2, KEYS, 16), (BATCH, 2, KEYS, 16)]
    args = [normal(*shape, dtype=torch.float16).requires_grad_() for shape in shapes]
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        y = compiled(f, dynamic=dynamic)(*args)
    assert max(x.numel() for x in saved) < QUERIES * KEYS
    exact = f(*(x.double() for x in args))
    ours, theirs = (torch.autograd.grad(x.square().sum(), args) for x in (y, exact))
    for got, want in zip(ours, theirs, strict=True):
        assert (got - want).float().norm() <= 3e-3 * want.float().norm()
