"""A result of PyTorch's gets its traced strides where the program could tell the difference."""

import pytest
import torch
from fusewright._torch import calls
from torch.testing import assert_close

# The address of each result of `doubled`.
addresses = []


@torch.library.custom_op("traced_strides::doubled", mutates_args=())
def doubled(x: torch.Tensor, a: int, b: int) -> torch.Tensor:
    """Its result is laid out with two axes swapped, though its fake version's is contiguous."""
    result = x.new_empty(x.transpose(a, b).shape).transpose(a, b).copy_(x * 2).detach()
    addresses.append(result.data_ptr())
    return result


doubled.register_fake(lambda x, a, b: x.new_empty(x.shape))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("queries", "copies"), [(1, False), (5, True)])
def test_a_returned_result_is_copied_only_if_it_must_be(compiled, device, queries, copies, dynamic):
    fast = compiled(lambda x: doubled(x, 1, 2), dynamic=dynamic)
    for batch in (3, 6):
        x = torch.randn(batch, 8, queries, 4, device=device)
        got = fast(x)
        assert_close(got, x * 2, check_stride=True)
        assert (got.data_ptr() != addresses[-1]) == copies
        assert got._base is None


def test_returned_views_share_the_result(compiled, device):
    def f(x):
        y = doubled(x, 0, 1)
        return y, y.t(), y.view(-1)

    x = torch.randn(3, 4, device=device)
    got, y = compiled(f)(x), x * 2
    assert_close(got, (y, y.t(), y.view(-1)), check_stride=True)
    assert len({view.data_ptr() for view in got}) == 1


def test_a_view_between_two_of_pytorchs_ops_succeeds(compiled, device):
    x = torch.randn(3, 4, device=device)
    fast = compiled(lambda x: doubled(doubled(x, 0, 1).view(2, 6), 0, 0))
    assert_close(fast(x), x.view(2, 6) * 4)


def test_a_result_for_the_fusion_is_not_checked(compiled, device, monkeypatch):
    monkeypatch.setattr(calls, "restrided", lambda *_: pytest.fail("its strides were checked"))
    x = torch.randn(3, 4, device=device)
    assert_close(compiled(lambda x: doubled(x, 0, 1).view(-1) + 1)(x), x.view(-1) * 2 + 1)
