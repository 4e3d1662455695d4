"""Sorts, searches and running extremes, against eager PyTorch."""

import fusewright
import pytest
import torch
from fusewright import ops
from test_lowerings import left  # noqa: F401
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
