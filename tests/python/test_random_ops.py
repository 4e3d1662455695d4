"""The distributions of the generated random ops, and their errors."""

# ruff: noqa: F811
import math

import pytest
import torch
import torch.nn.functional as F
from fusewright._torch.backend import compile_graph
from test_lowerings import left  # noqa: F401
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

COUNT = 100_000
# Each takes a tensor of 0.25s.
DRAWS = {
    "bernoulli": lambda x: torch.bernoulli(x),
    "bernoulli of a number": lambda x: torch.empty_like(x).bernoulli_(0.7),
    "bernoulli of a tensor": lambda x: torch.empty_like(x).bernoulli_(x[:1] * 2),
    "uniform": lambda x: torch.empty_like(x).uniform_(-2, 3),
    "normal": lambda x: torch.empty_like(x).normal_(1, 2),
    "normal of tensors": lambda x: torch.normal(x, x * 3),
    "normal of a mean": lambda x: torch.normal(x, 2.0),
    "normal of a deviation": lambda x: torch.normal(1.0, x),
    "normal of a shape": lambda x: torch.normal(1.0, 3.0, x.shape, device=x.device),
    "log_normal": lambda x: torch.empty_like(x).log_normal_(0.5, 0.7),
    "exponential": lambda x: torch.empty_like(x).exponential_(3),
    "geometric": lambda x: torch.empty_like(x).geometric_(0.2),
    "cauchy": lambda x: torch.empty_like(x).cauchy_(1, 2),
    "randint": lambda x: torch.randint(7, x.shape, device=x.device),
    "randint from": lambda x: torch.randint(-(1 << 40), 1 << 40, x.shape, device=x.device),
    "randint of a size": lambda x: torch.randint(3, x.size(0), x.shape, device=x.device),
    "randint_like": lambda x: torch.randint_like(x, -3, 5),
    "randint of bools": lambda x: torch.randint_like(x, 2, dtype=torch.bool),
    "randn without a generator": lambda x: torch.randn([COUNT], generator=None, device=x.device),
    "rrelu": lambda x: F.rrelu(-x, training=True),
    "feature dropout": lambda x: F.dropout1d(x[:, None], 0.3),
    "alpha dropout": lambda x: F.alpha_dropout(x, 0.3, training=True),
    "gumbel_softmax": lambda x: F.gumbel_softmax(torch.stack([x, x * 4], 1))[:, 0],
    "multinomial": lambda x: torch.multinomial(torch.stack([x * 0, x, x * 3, x * 2], 1), 1),
}


def distance(a, b):
    """The largest gap between the distribution functions of two samples."""
    a, b = (x.flatten().double().sort().values for x in (a, b))
    points = torch.cat([a, b])
    below = [torch.searchsorted(x, points, right=True) / len(x) for x in (a, b)]
    return (below[0] - below[1]).abs().max().item()


def draw_all(x):
    return {name: draw(x) for name, draw in DRAWS.items()}


@pytest.mark.parametrize("dynamic, dtype", [(False, torch.float32), (True, torch.float64)])
def test_distributions_are_eagers(compiled, device, left, dynamic, dtype):
    x = torch.full((COUNT,), 0.25, dtype=dtype, device=device)
    with torch._dynamo.config.patch(specialize_float=True):
        fast = compiled(draw_all, dynamic=dynamic)
        first, second, want = fast(x), fast(x), draw_all(x)
    for name, got in first.items():
        assert (got.dtype, got.shape) == (want[name].dtype, want[name].shape), name
        # Two samples of one distribution are further apart once in 10^7 times.
        assert distance(got.float(), want[name].float()) < 0.013, name
        assert not torch.equal(got, second[name]), name
    assert not left()


def test_fallback_random_covers_them(compiled, device):
    x, results = torch.full((10,), 0.25, device=device), []
    for call in (draw_all, compiled(draw_all, options={"fallback_random": True})):
        torch.manual_seed(1)
        results.append(call(x))
    assert_close(*results)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_endpoints_in_16_bits(compiled, device, left, dtype):
    def f(x):
        chances = [x.clone().bernoulli_(p) for p in (0.0, 1.0, 1e-3)]
        draws = x.clone().uniform_(1, 2), x.clone().exponential_(), x.clone().geometric_(0.9)
        return *draws, torch.randint_like(x, 250, 257), torch.bernoulli(x + 1e-3), *chances

    x = torch.zeros(10 * COUNT, dtype=dtype, device=device)
    uniform, exponential, geometric, integers, rare, never, always, seldom = compiled(f)(x)
    assert (uniform.min(), uniform.max()) == (1, 2 - torch.finfo(dtype).eps)
    assert 0 < exponential.min() and exponential.max() < math.inf
    assert_close(exponential.double().mean().item(), 1.0, rtol=0, atol=0.01)
    assert geometric.min() == 1
    assert integers.unique().tolist() == list(range(250, 257))
    assert not never.any() and always.all()
    assert 850 < rare.count_nonzero() < 1150 and 850 < seldom.count_nonzero() < 1150
    assert not left()


def test_equal_calls_draw_apart(compiled, device):
    def f(x):
        return torch.bernoulli(x) - torch.bernoulli(x), torch.normal(x) - torch.normal(x)

    assert all(y.any() for y in compiled(f)(torch.full((100,), 0.5, device=device)))


def test_a_generator_is_used(device):
    def f(x):
        return torch.bernoulli(x, generator=generator) + x.clone().uniform_(generator=generator)

    generator, x, results = torch.Generator(device), torch.full((20,), 0.5, device=device), []
    for call in (f, torch.compile(f, backend=compile_graph)):
        generator.manual_seed(3)
        results.append(call(x))
    assert_close(*results)


def noisy(x):
    noise = torch.empty_like(x).uniform_(1, 2) * torch.empty_like(x).exponential_()
    noise = noise * torch.randint_like(x, 1, 9) * torch.empty_like(x).bernoulli_(0.8)
    return F.rrelu(x * torch.normal(noise, 0.1), training=True)


@pytest.mark.parametrize("way", ["plain", "checkpoint", "no memory"])
def test_the_backward_pass_sees_the_same_numbers(compiled, device, way):
    f = (lambda x: checkpoint(noisy, x, use_reentrant=False)) if way == "checkpoint" else noisy
    x = torch.randn(200, device=device, requires_grad=True)
    with torch._functorch.config.patch(activation_memory_budget=float(way != "no memory")):
        y = compiled(f)(x)
        y.sum().backward()
    assert_close(x.grad * x, y)


@pytest.mark.parametrize(
    "f, values",
    [
        (torch.bernoulli, [0.5, 1.5]),
        (lambda x: torch.normal(0.0, x), [1.0, -1.0]),
        (lambda x: torch.multinomial(x, 1), [1.0, -1.0, 2.0]),
        (lambda x: torch.multinomial(x, 1), [1.0, math.nan]),
        (lambda x: torch.multinomial(x, 1), [[1.0, 2.0], [0.0, 0.0]]),
        (lambda x: x.clone().bernoulli_(1.5), [0.0]),
        (lambda x: torch.randint_like(x, 300, dtype=torch.uint8), [0.0]),
    ],
)
def test_bad_parameters_raise(compiled, f, values):
    """On the CPU, since a GPU's assertion would end the process's use of it."""
    for call in (f, compiled(f)):
        with pytest.raises(RuntimeError):
            call(torch.tensor(values))


def test_a_range_that_varies_may_be_huge(compiled, device):
    fast = compiled(
        lambda low, high: torch.randint(low, high, (3000,), device=device), dynamic=True
    )
    for low, high in [(3, 9), (-(2**62), 2**62), (0, 3 * 2**61)]:
        x = fast(low, high)
        assert low <= x.min() and x.max() < high
        # Eager itself gives the lowest third of the last range three eighths.
        assert 0.29 < (x < low + (high - low) // 3).float().mean() < 0.42
