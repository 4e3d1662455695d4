"""Which calls of scaled_dot_product_attention the compiler takes, and their results."""

import contextlib
import functools

import fusewright
import pytest
import torch
import torch.nn.functional as F
from conftest import DEVICE
from fusewright._torch.lowerings import products
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

DTYPE = torch.float32 if DEVICE == "cpu" else torch.float16
TOLERANCE = dict.fromkeys(("rtol", "atol"), 2e-5 if DEVICE == "cpu" else 4e-3)
# PyTorch pads the rows of a mask with this many keys.
LENGTH = 150


@pytest.fixture
def gpu_rules(monkeypatch):
    monkeypatch.setattr(products, "is_on_gpu", lambda x: True)


def normal(*shape):
    return torch.randn(shape, device=DEVICE, dtype=DTYPE)


def heads(count=4, length=LENGTH, size=64):
    """As a model lays them out."""
    return normal(3, length, count, size).transpose(1, 2)


def padding(length=LENGTH):
    """The first sequence has no token, so its queries see no key."""
    lengths = torch.tensor([[0], [70], [length]], device=DEVICE)
    return torch.arange(length, device=DEVICE) < lengths


def positions(q, k):
    return torch.arange(q.size(-2), device=DEVICE)[:, None], torch.arange(k.size(-2), device=DEVICE)


def is_ours(f, *args):
    report = fusewright.explain(f, *args)
    is_fused = any(x.scheduler == "attention" for x in report.kernels)
    assert is_fused != any("scaled_dot_product" in x.op for x in report.fallbacks)
    return is_fused


def assert_agrees(fast, f, *args):
    """The values are those of PyTorch's math kernel, and the strides those of eager."""
    got = fast(*args)
    with sdpa_kernel(SDPBackend.MATH):
        assert_close(got, f(*args), **TOLERANCE)
    assert got.squeeze().stride() == f(*args).squeeze().stride()


MASKS = {
    "padding": lambda i, j, is_token: is_token[:, None, None],
    "causal_and_padding": lambda i, j, is_token: (j <= i) & is_token[:, None, None],
    "window": lambda i, j, is_token: (i - j).abs() < 9,
    "documents": lambda i, j, is_token: is_token[:, None, :, None] == is_token[:, None, None],
    "added": lambda i, j, is_token: torch.where(is_token[:, None, None], j - i, -torch.inf).to(
        DTYPE
    ),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_that_the_graph_builds_is_never_stored(compiled, gpu_rules, name):
    def f(q, k, v, is_token):
        return F.scaled_dot_product_attention(q, k, v, MASKS[name](*positions(q, k), is_token))

    args = heads(), heads(), heads(), padding()
    assert_agrees(compiled(f), f, *args)
    assert is_ours(f, *args)
    if name != "added":
        assert len(fusewright.explain(f, *args).kernels) == 1


@pytest.mark.parametrize("dynamic", [False, True])
def test_repeated_keys_are_never_copied(compiled, gpu_rules, dynamic):
    def f(q, k, v, is_token):
        mask = MASKS["causal_and_padding"](*positions(q, k), is_token)
        k, v = (x.repeat_interleave(4, 1) for x in (k, v))
        return F.scaled_dot_product_attention(q, k, v, mask, scale=0.3)

    fast = compiled(f, dynamic=dynamic)
    for length in (LENGTH, 200) if dynamic else (LENGTH,):
        args = heads(8, length), heads(2, length), heads(2, length), padding(length)
        assert_agrees(fast, f, *args)
    [kernel] = fusewright.explain(f, *args).kernels
    assert f"{4 * length} queries share their keys" in kernel.schedule


@pytest.mark.parametrize("kind", ["none", "causal", "constant_causal", "stored"])
def test_on_a_gpu_pytorch_keeps_the_other_masks(gpu_rules, kind):
    def f(q, stored):
        i, j = positions(q, q)
        mask = {"constant_causal": j <= i, "stored": stored * 2}.get(kind)
        return F.scaled_dot_product_attention(q, q, q, mask, is_causal=kind == "causal")

    assert not is_ours(f, heads(), normal(LENGTH, LENGTH))


@pytest.mark.skipif(DEVICE != "cpu", reason="tests the rule for a CPU")
@pytest.mark.parametrize(
    ("queries", "key_heads", "keys", "want"),
    [(90, 8, LENGTH, True), (1, 2, LENGTH, True), (1, 8, LENGTH, False), (90, 8, 20, False)],
)
def test_a_cpu_takes_calls_that_fill_its_vectors(
    compiled, monkeypatch, queries, key_heads, keys, want
):
    def f(q, k, bias):
        y = F.scaled_dot_product_attention(q, k, k, is_causal=True, enable_gqa=True)
        return F.scaled_dot_product_attention(y, k, k, bias, enable_gqa=True)

    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    args = heads(8, queries), heads(key_heads, keys), normal(1, keys)
    assert_agrees(compiled(f), f, *args)
    assert is_ours(f, *args) == want


@pytest.mark.parametrize("batch_invariant", [False, True])
def test_a_users_choice_of_kernels_holds_for_its_calls(compiled, gpu_rules, batch_invariant):
    fused = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]

    def f(q, is_token):
        with sdpa_kernel(fused):
            q = F.scaled_dot_product_attention(q, q, q, is_token)
        return F.scaled_dot_product_attention(q, q, q, is_token)

    for choice, calls in [(contextlib.nullcontext(), 1), (sdpa_kernel(fused), 2)]:
        torch._dynamo.reset()
        fast = compiled(f, options={"batch_invariant": batch_invariant})
        args = heads(), padding()[:, None, None]
        with choice:
            fast(*args)
            with torch.profiler.profile() as profile:
                fast(*args)
        names = [x.name for x in profile.events() if x.name.startswith("aten::_scaled_dot_product")]
        assert len(names) == calls


def test_multihead_attention_in_inference_mode(compiled, gpu_rules):
    layer = torch.nn.MultiheadAttention(128, 2, batch_first=True, device=DEVICE, dtype=DTYPE)

    def f(x, memory, is_token):
        return layer(x, memory, memory, ~is_token, need_weights=False)[0]

    args = normal(3, 40, 128), normal(3, LENGTH, 128), padding()
    with torch.inference_mode():
        assert_agrees(compiled(f), f, *args)
        assert is_ours(f, *args)


def gradients(f, *operands):
    operands = [x.detach().requires_grad_() for x in operands]
    y = f(*operands)
    weights = torch.linspace(-1, 1, y.size(-1), device=DEVICE)
    return y, *torch.autograd.grad((y * weights).sum(), operands)


def assert_trains_as_in_float64(fast, f, *operands):
    want = gradients(f, *(x.double() for x in operands))
    for got, exact in zip(gradients(fast, *operands), want, strict=True):
        assert (got - exact).norm() <= TOLERANCE["rtol"] * exact.norm()


def test_the_math_kernel_is_replaced_in_training_too(compiled):
    """No fused kernel of PyTorch's takes five axes."""
    is_token = padding()[:, None, None]

    def f(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_token, enable_gqa=True)

    args = heads()[None], heads(2)[None], heads(2, size=32)[None]
    assert_agrees(compiled(f), f, *args)
    assert is_ours(f, *args)
    assert_trains_as_in_float64(compiled(f), f, *args)


def backward_schedulers(f, *operands):
    """Those of the kernels with contractions, or None if PyTorch runs the attention."""
    report = fusewright.explain(f, *(x.detach().requires_grad_() for x in operands))
    if any("scaled_dot_product" in x.op for x in report.fallbacks):
        return None
    return [x.scheduler for x in report.kernels if x.scheduler.startswith("attention")]


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_that_the_graph_builds_trains_fused(compiled, gpu_rules, name):
    is_token = padding()

    def f(q, k, v):
        mask = MASKS[name](*positions(q, k), is_token)
        mask = mask.to(q.dtype) if mask.is_floating_point() else mask
        k, v = (x.repeat_interleave(2, 1) for x in (k, v))
        return F.scaled_dot_product_attention(q, k, v, mask)

    args = heads(), heads(2), heads(2)
    assert_trains_as_in_float64(compiled(f), f, *args)
    assert gradients(compiled(f), *args)[0].stride() == gradients(f, *args)[0].stride()
    assert backward_schedulers(f, *args) == ["attention", *["attention_gradient"] * 2]


@pytest.mark.parametrize("kind", ["none", "constant_causal", "stored", "learned", "in_a_cond"])
def test_on_a_gpu_pytorch_trains_with_the_other_masks(gpu_rules, kind):
    stored, is_token = normal(LENGTH, LENGTH), padding()[:, None, None]

    def attend(q, mask):
        return F.scaled_dot_product_attention(q, q, q, mask).contiguous()

    def f(q):
        if kind == "in_a_cond":
            branches = lambda q: attend(q, is_token), lambda q: attend(q, ~is_token)
            return torch.cond(q.sum() > 0, *branches, (q,))
        i, j = positions(q, q)
        learned = q[:, :, None, :, 0]
        masks = {"constant_causal": j <= i, "stored": stored, "learned": learned}
        return attend(q, masks.get(kind))

    # The CPU's fused kernel gives no gradient for a mask, so that call is one for the math kernel.
    is_math = kind == "learned" and DEVICE == "cpu"
    assert (backward_schedulers(f, heads().contiguous()) is None) != is_math


SHARING = {
    "queries and keys": lambda attend, q, k, v: attend(q, k, v) * attend(q, k, v.cos()),
    "values": lambda attend, q, k, v: attend(q, k, v) + attend(k, q, v),
    "no gradient": lambda attend, q, k, v: attend(q, k, v).detach() * q * k * v,
}


def largest_allocation(f, *args):
    f(*args)
    with torch.profiler.profile(profile_memory=True) as profile:
        f(*args)
    return max(max(x.cpu_memory_usage, x.device_memory_usage) for x in profile.events())


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("name", SHARING)
def test_calls_that_share_operands_never_store_their_scores(compiled, gpu_rules, name, trains):
    is_token = padding(600)[:, None, None]

    def f(*operands):
        return SHARING[name](lambda *x: F.scaled_dot_product_attention(*x, is_token), *operands)

    args = [heads(1, 600, 16) for _ in range(3)]
    if trains:
        assert_trains_as_in_float64(compiled(f), f, *args)
    step = functools.partial(gradients, compiled(f)) if trains else compiled(f)
    assert largest_allocation(step, *args) < 3 * 600 * 600 * 2


def test_dropout_in_the_math_kernel_draws_eagers_numbers_if_asked(compiled):
    def f(q):
        return F.scaled_dot_product_attention(q, q, q, dropout_p=0.5, is_causal=True)

    q, results = heads()[0].contiguous(), []
    for function in (compiled(f, options={"fallback_random": True}), f):
        torch.manual_seed(1)
        results.append(function(q))
    assert_close(*results, **TOLERANCE)


def test_a_bad_call_fails_as_in_eager(compiled):
    def f(q, mask):
        return F.scaled_dot_product_attention(q, q, q, mask, is_causal=True)

    with pytest.raises(Exception, match="attn_mask should not be set"):
        compiled(f)(heads()[0], padding()[0])


def test_batch_invariant_mode_takes_every_call(compiled):
    def f(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    args = heads(), heads(), heads()
    fast = compiled(f, options={"batch_invariant": True})
    assert_agrees(fast, f, *args)
    assert_trains_as_in_float64(fast, f, *args)
    assert torch.equal(fast(*args)[:1, :, :9], fast(*(x[:1, :, :9] for x in args)))
    with torch.profiler.profile() as profile:
        fast(*args)
    assert not any("scaled_dot_product" in x.name for x in profile.events())
