"""Sorts, searches and running extremes, against eager PyTorch."""

import fusewright
import pytest
import torch
from fusewright import ops
from test_lowerings import left, with_gradient  # noqa: F401
from torch.testing import assert_close


def with_ties(shape, device, dtype=torch.float32):
    """Few distinct values, among them both zeros, both infinities and NaNs of both signs."""
    special = [-torch.inf, torch.inf, torch.nan, -torch.nan, 0.0, -0.0]
    values = torch.tensor(special + torch.randn(40).mul(9).tolist())
    if not dtype.is_floating_point:
        values = values.nan_to_num(0, 100, -100).long()
    return values[torch.randint(len(values), shape)].to(device, dtype)


def assert_same(got, want):
    assert_close(got, want, rtol=0, atol=0, equal_nan=True, check_device=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.bool])
@pytest.mark.parametrize(("name", "axis"), [("cummax", 0), ("cummin", -1)])
def test_running_extremes(device, dtype, name, axis):
    x = with_ties((37, 70), device, dtype)
    got = fusewright.jit(lambda x: getattr(x, name)(axis))(x)
    assert_same(tuple(got), tuple(getattr(x.cpu(), name)(axis)))


def test_logcumsumexp_neither_overflows_nor_underflows(device):
    x = torch.randn(5, 3000, device=device) * 300
    x[0, :40], x[1, 7], x[2, 9:11], x[3, 5] = -torch.inf, torch.nan, torch.inf, -torch.inf
    got = fusewright.jit(lambda x: ops.logcumsumexp(x, 1))(x)
    assert_close(got, x.double().logcumsumexp(1).float(), equal_nan=True)


@pytest.mark.parametrize("right", [False, True])
def test_searchsorted_takes_any_length(compiled, device, left, right):  # noqa: F811
    def f(rows, x):
        return torch.searchsorted(rows, x, right=right), torch.bucketize(x, rows[0], right=right)

    fast = compiled(f, dynamic=True)
    for length in (5, 8, 300, 0):
        rows, x = with_ties((3, length), device).sort().values, with_ties((3, 41), device)
        assert_same(fast(rows, x), f(rows, x))
    assert not left()


SORTED_DTYPES = [torch.float32, torch.bfloat16, torch.float64, torch.int64, torch.uint8, torch.bool]


def assert_same_bits(got, want):
    """Zeros must keep their signs too."""
    assert_same(got, want)
    assert_same(got.nan_to_num(1).signbit(), want.nan_to_num(1).signbit())


@pytest.mark.parametrize("dtype", SORTED_DTYPES)
@pytest.mark.parametrize(
    ("shape", "axis", "descending"),
    [((5, 33), 1, False), ((700, 3), 0, True), ((2, 9001), -1, True), ((3, 0), 1, False)],
)
def test_a_sort_is_stable(device, dtype, shape, axis, descending):
    x = with_ties(shape, device, dtype)
    values, positions = fusewright.jit(lambda x: ops.sort(x, axis, descending))(x)
    want = x.cpu().sort(stable=True, dim=axis, descending=descending)
    assert_same_bits(values, want.values)
    assert_same(positions, want.indices)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int64])
@pytest.mark.parametrize(
    ("length", "k"), [(128, 8), (40, 1), (3000, 700), (50257, 50), (9000, 900)]
)
@pytest.mark.parametrize("ties", [False, True])
def test_topk_is_the_start_of_a_stable_sort(device, dtype, length, k, ties):
    x = with_ties((3, length), device, dtype)
    x = x if ties else torch.randn(x.shape, device=device).mul(2**40 if dtype == torch.int64 else 1)
    x = x.to(dtype)
    values, positions = fusewright.jit(lambda x: x.topk(k))(x)
    want = x.cpu().sort(stable=True, descending=True)
    assert_same_bits(values, want.values[:, :k])
    assert_same(positions, want.indices[:, :k])


def route(logits):
    weights, experts = logits.softmax(-1).topk(4)
    return weights / weights.sum(-1, keepdim=True), logits.gather(-1, experts)


def nucleus(logits):
    p, tokens = logits.softmax(-1).sort(descending=True)
    return torch.where(p.cumsum(-1) - p < 2, p, 0), tokens


@pytest.mark.parametrize(("f", "kernels"), [(route, 2), (nucleus, 1)])
def test_a_sort_fuses_with_the_ops_along_its_rows(compiled, device, f, kernels):
    x = torch.randn(300, 64, device=device)
    assert_close(compiled(f)(x), f(x))
    report = fusewright.explain(f, x)
    assert (len(report.kernels), report.fallbacks) == (kernels, [])


@pytest.mark.parametrize("length", [1, 8, 9, 700])
def test_a_median_and_a_kth_value_are_ranked(compiled, device, left, length):  # noqa: F811
    def f(x):
        return x.median(0), x.kthvalue((length + 2) // 3, 0, keepdim=True)

    x = torch.randn(length, 30, device=device)
    x[length // 2, ::7] = torch.nan
    assert_close(compiled(f)(x), f(x), equal_nan=True)
    assert not left()


def test_topk_trains_with_changing_sizes(compiled, device, left):  # noqa: F811
    def f(x):
        return x.topk(x.shape[1] // 3, largest=False).values * x.sort().values[:, :1]

    fast = compiled(f, dynamic=True)
    for shape in [(4, 9), (3, 100), (7, 101)]:
        x = torch.randn(shape, device=device)
        assert_close(with_gradient(fast, x), with_gradient(f, x))
    assert not left()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ops.topk(x, 5), "k is more than axis 1"),
        (lambda x: ops.topk(x, -1), "k is negative"),
        (lambda x: ops.sort(ops.c64(x)), "complex"),
        (lambda x: ops.searchsorted(x, x[0]), "of the rank of the values"),
    ],
)
def test_bad_arguments_are_named(function, message):
    with pytest.raises(fusewright.UserError, match=message):
        fusewright.jit(function)(torch.zeros(3, 4))
