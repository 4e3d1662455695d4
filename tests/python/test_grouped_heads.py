"""PyTorch's attention kernels get the keys and values of grouped heads unrepeated."""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close


def expanded(x):
    batch, heads, length, size = x.shape
    return (
        x[:, :, None, :, :].expand(batch, heads, 4, length, size).reshape(batch, -1, length, size)
    )


def interleaved(x):
    return x.repeat_interleave(4, 1)


def tiled(x):
    return x[:, None].expand(-1, 4, -1, -1, -1).flatten(1, 2)


def first_of_batch(x):
    return x.unsqueeze(2)[:1].expand(4, 4, 4, -1, -1).flatten(1, 2)


def from_batch(x):
    return x.unsqueeze(0)[:, :, :1].expand(4, 4, 4, -1, -1).flatten(1, 2)


@pytest.fixture(params=["flash", "cudnn"])
def kernel(request, device):
    if request.param == "cudnn" and device == "cpu":
        pytest.skip("needs a GPU")
    backend = SDPBackend.FLASH_ATTENTION if request.param == "flash" else SDPBackend.CUDNN_ATTENTION
    with sdpa_kernel(backend), torch.no_grad():
        yield request.param


def normal(device, *shape):
    return torch.randn(shape, device=device, dtype=torch.bfloat16)


def key_heads_of(fast, f, *args):
    """Holds the result to eager's, and returns the heads that the kernel got."""
    assert_close(fast(*args), f(*args), rtol=2e-2, atol=2e-2, check_stride=True)
    with torch.profiler.profile(record_shapes=True) as profile:
        fast(*args)
    [call] = [e for e in profile.events() if e.name.startswith("aten::_scaled_dot_product")]
    return call.input_shapes[1][1]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("repeat", "heads"), [(expanded, 4), (interleaved, 4), (tiled, 16)])
def test_only_neighbouring_repeats_are_a_group(compiled, kernel, device, repeat, heads, dynamic):
    def f(q, k, v):
        return F.scaled_dot_product_attention(q, repeat(k), repeat(v), is_causal=True)

    args = normal(device, 2, 16, 24, 64), normal(device, 2, 4, 24, 64), normal(device, 2, 4, 24, 64)
    fast = compiled(f, dynamic=dynamic)
    assert key_heads_of(fast, f, *args) == heads


@pytest.mark.parametrize("repeat", [first_of_batch, from_batch])
def test_other_views_of_the_same_shape_are_no_group(compiled, kernel, device, repeat):
    def f(q, k):
        return F.scaled_dot_product_attention(q, repeat(k), repeat(k))

    args = normal(device, 4, 16, 8, 64), normal(device, 4, 4, 8, 64)
    assert key_heads_of(compiled(f, dynamic=False), f, *args) == 16


def test_keys_and_values_may_share_a_repeat_that_is_also_returned(compiled, kernel, device):
    def f(q, k, other):
        shared, returned = expanded(k), expanded(other)
        y = F.scaled_dot_product_attention(q, shared.clone(), shared)
        return F.scaled_dot_product_attention(y, returned, returned), returned

    args = normal(device, 2, 8, 16, 64), normal(device, 2, 2, 16, 64), normal(device, 2, 2, 16, 64)
    assert_close(compiled(f)(*args), f(*args), rtol=2e-2, atol=2e-2)


def test_a_cache_is_read_where_it_is_written(compiled, kernel, device):
    def f(q, cache, new, position):
        cache.index_copy_(2, position, new)
        mask = torch.where(torch.arange(64, device=device) <= position, 0, -torch.inf).to(q.dtype)
        takes_mask = kernel == "cudnn" or device == "cpu"
        kv = expanded(cache)
        return F.scaled_dot_product_attention(q, kv, kv, mask[None] if takes_mask else None)

    q, cache, new = (normal(device, 3, *x, 64) for x in [(8, 1), (2, 64), (2, 1)])
    position = torch.tensor([20], device=device)
    assert key_heads_of(compiled(f), f, q, cache, new, position) == 2


def test_any_strides_and_alignment_serve(compiled, kernel, device):
    def f(q, k, v):
        return F.scaled_dot_product_attention(q, expanded(k), expanded(v))

    fast = compiled(f, dynamic=False)
    q, transposed = normal(device, 2, 8, 16, 64), normal(device, 2, 2, 64, 16).mT
    for offset in (0, 1):
        v = normal(device, 4097)[offset : offset + 4096].view(2, 2, 16, 64)
        assert key_heads_of(fast, f, q, transposed, v) == 2
