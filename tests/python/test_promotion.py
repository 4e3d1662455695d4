"""Under torch.compile, an op is computed in the dtype that eager computes it in."""

import logging

import pytest
import torch
import torch.nn.functional as F
from random_programs import default_dtype
from torch.testing import assert_close


def test_integers_become_the_default_dtype(compiled, device):
    def f(n):
        scaled = n / 7, n * 0.1, 0.3 - n, n.add(0.1, alpha=3), n.reciprocal(), n // 0.7
        functions = n.log(), n.rsqrt(), n.atan2(n + 1), n**0.3, 1.001 ** (n % 99), n.logsumexp(0)
        choices = n < 16777217.5, n.clamp(min=1.1), torch.where(n > 2, n, 0.1)
        return *scaled, *functions, *choices

    n = torch.tensor([1, 3, 16777217, 987654321], device=device)
    with default_dtype(torch.float64):
        assert_close(compiled(f)(n), f(n), rtol=1e-13, atol=0)


@pytest.mark.parametrize("keepdim", [False, True])
def test_a_half_mean_over_a_large_mask_is_eagers(compiled, device, keepdim):
    def f(x, mask):
        count = mask.sum(1, keepdim) if keepdim else mask.sum()
        return (x * mask).sum(1) / count, x[:, :3] * 2**-10 * count

    x = torch.full((1, 1 << 17), 0.25, dtype=torch.float16, device=device)
    got = compiled(f)(x, x > 0)
    assert_close(got, f(x, x > 0))
    # On a GPU, eager itself rounds the count to infinity.
    assert device == "cuda" or got[0].item() == 0.25


def test_numbers_meet_narrow_integers_as_in_eager(compiled, device):
    def f(x, big):
        compared = x < 300, x == -1, x >= big
        return *compared, x // 259, x % 259, torch.minimum(x, big), x.clamp(-3), x * 1000

    args = torch.tensor([0, 3, 44, 255], dtype=torch.uint8, device=device), torch.tensor(300)
    assert_close(compiled(f)(*args), f(*args))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_power_rounds_its_number_as_eager_does(compiled, device, dtype):
    def f(x):
        return (x * 20) ** 2.2, 1.01**x

    x = torch.linspace(0.5, 7, 50, device=device).to(dtype)
    assert_close(compiled(f)(x), f(x), rtol=torch.finfo(dtype).eps, atol=0)


def test_a_constant_that_needs_64_bits_leaves_only_its_op_to_pytorch(compiled, device, caplog):
    def f(x):
        return ((x + 1) * 0xD6E8FEB86659FD93) ^ 5

    x = torch.tensor([5, -9], device=device)
    with caplog.at_level(logging.INFO, "fusewright"):
        assert_close(compiled(f)(x), f(x))
    assert "leaves 1 ops" in caplog.text and "does not fit in 64 bits" in caplog.text


def test_every_conversion_to_e4m3_saturates(compiled, device):
    def f(x, first, second):
        first.copy_(x)
        second[1] = x
        picked = x[x != 0].to(first.dtype)
        return x.to(first.dtype), x.long().to(first.dtype), picked, x.to("cpu", first.dtype)

    x = torch.tensor([500, -1e6, 2], device=device)
    first, second = (torch.zeros(n, device=device).to(torch.float8_e4m3fn) for n in (3, (2, 3)))
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        results = compiled(f)(x, first, second)
    for y in (*results, first, second[1]):
        assert y.float().tolist() == [448, -448, 2]


@pytest.mark.parametrize("p", [2e-5, 1 - 2e-5, 0.3])
def test_dropout_keeps_a_small_chance(compiled, device, p):
    y = compiled(lambda x: F.dropout(x, p))(torch.ones(10_000_000, device=device))
    deviation = (p * (1 - p) * len(y)) ** 0.5
    assert abs((y == 0).sum().item() - p * len(y)) < 3.3 * deviation


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint64])
def test_an_op_on_a_dtype_that_is_not_fused_stays_whole(compiled, device, dtype):
    def f(x):
        return x.roll(1), x.t().unbind(), torch.stack([x, x]), torch.zeros_like(x)

    x = torch.arange(6, device=device).view(2, 3).to(dtype)
    try:
        want = f(x)
    except NotImplementedError:
        pytest.skip("eager lacks one of the ops on this device")
    assert_close(compiled(f)(x), want)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_threshold_is_rounded_as_in_eager(compiled, device, dtype):
    def f(x):
        return torch.stack([F.threshold(x, 0.1, -1.0), F.threshold(x * 1, 0.3, 0.7, inplace=True)])

    x, results = torch.tensor([0.1, 0.3, -0.1, 0.2], device=device, dtype=dtype), []
    for call in (f, compiled(f)):
        y = call(x.requires_grad_())
        results.append((y, torch.autograd.grad(y.sum(), x)))
    assert_close(*results, rtol=0, atol=0)


def test_a_threshold_of_integers_is_truncated(compiled, device):
    def f(x):
        return F.threshold(x, -1.5, 7.9)

    x = torch.arange(-3, 3, device=device)
    assert_close(compiled(f)(x), f(x))


def test_integers_have_no_negative_power_that_varies(compiled):
    fast, x = compiled(lambda x, n: x**n, dynamic=True), torch.arange(4)
    assert_close(fast(x, 3), x**3)
    with pytest.raises(RuntimeError, match="negative"):
        fast(x, -1)
