"""Shifts, and views of a tensor's bits as another dtype."""

# ruff: noqa: F811
import itertools

import pytest
import torch
from test_lowerings import left  # noqa: F401
from torch.testing import assert_close

INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
FLOATS = {
    torch.float32: torch.int32,
    torch.bfloat16: torch.int16,
    torch.float16: torch.int16,
    torch.float8_e4m3fn: torch.uint8,
    torch.float8_e5m2: torch.int8,
    torch.float8_e8m0fnu: torch.uint8,
}


def random_bytes(*shape, device):
    return torch.randint(256, shape, dtype=torch.uint8, device=device)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_shifts_by_any_count(compiled, device, left, dtype):
    def f(x, counts):
        by_numbers = [y for n in (0, 3, 8, 31, 64, -1) for y in (x << n, x >> n)]
        in_place = x.clone()
        in_place <<= 2
        return x << counts, x >> counts, 5 << counts, -77 >> counts, in_place, *by_numbers

    x = random_bytes(9, 8, device=device).view(dtype)[:, :1]
    counts = torch.arange(-3, 70, device=device).to(dtype)
    assert_close(compiled(f)(x, counts), f(x, counts))
    assert not left()


@pytest.mark.parametrize("dynamic", [False, True])
def test_integers_change_their_size(compiled, device, left, dynamic):
    def f(inputs):
        pairs = itertools.product(inputs, INTEGERS[1:])
        return [(x ^ 5).view(dtype) + 1 for x, dtype in pairs], inputs[2].view(torch.uint8) >> 4

    fast = compiled(f, dynamic=dynamic)
    for shape in [(3, 16), (5, 40)]:
        inputs = [random_bytes(*shape, device=device).view(dtype) for dtype in INTEGERS]
        assert_close(fast(inputs), f(inputs))
    assert not left()


def patterns(dtype, device):
    """All of them. In 32 bits, every upper half with the extremes of the lower half."""
    bits = torch.arange(1 << 8 * min(dtype.itemsize, 2), device=device)
    if dtype.itemsize == 4:
        bits = (bits[:, None] << 16) + torch.tensor([0, 1, 0x04F3, 0xFFFF], device=device)
    return bits.to(FLOATS[dtype])


@pytest.mark.parametrize("dtype", FLOATS)
def test_every_float_is_made_and_taken_apart(compiled, device, left, dtype):
    def f(bits, wide):
        return bits.view(dtype).double(), wide.to(dtype).view(bits.dtype) ^ 1

    bits = patterns(dtype, device)
    wide = bits.view(dtype).double()
    made, taken_apart = compiled(f)(bits, wide)
    is_number = ~wide.isnan()
    assert torch.equal(made.isnan(), wide.isnan())
    assert torch.equal(made.view(torch.int64)[is_number], wide.view(torch.int64)[is_number])
    assert torch.equal((taken_apart ^ 1)[is_number], bits[is_number])
    assert (taken_apart ^ 1).view(dtype).double()[~is_number].isnan().all()
    assert not left()


def test_data_that_is_stored_as_floats_keeps_its_bits(compiled, device, left):
    def f(bits, stored):
        made = (bits + 1).view(torch.float16)
        unpacked = torch.cat([stored, stored]).view(torch.uint8) + 1
        stored.view(torch.int16).add_(1)
        return made.view(torch.int16) + 1, torch.cat([made, made]).view(torch.int16), unpacked

    bits = patterns(torch.float16, device)
    ours, theirs = bits.clone(), bits.clone()
    got, want = compiled(f)(bits, ours.view(torch.float16)), f(bits, theirs.view(torch.float16))
    assert_close((got, ours), (want, theirs))
    assert not left()


@pytest.mark.parametrize("dynamic", [False, True])
def test_returned_views_share_memory(compiled, device, dynamic):
    def f(x):
        y = x + 1
        return x.view(torch.uint8), y, y.view(torch.float32), y.view(torch.int16)[:, 1::2]

    x = random_bytes(3, 8, device=device).view(torch.int32)
    of_input, y, as_float, halves = compiled(f, dynamic=dynamic)(x)
    assert of_input.data_ptr() == x.data_ptr() and torch.equal(y, x + 1)
    y.fill_(0x3F800000)
    assert (as_float == 1).all() and (halves == 0x3F80).all()


def test_packed_weights_train_an_input(compiled, device, left):
    def f(x, packed):
        nibbles = packed.view(torch.uint8)
        scale = ((x.detach().abs().amax().view(torch.int32) >> 23) << 23).view(torch.float32)
        return x * (torch.stack([nibbles & 15, nibbles >> 4], -1).flatten(1) - 8.0) / scale

    packed, results = random_bytes(3, 8, device=device).view(torch.int32), []
    x = torch.randn(3, 16, device=device, requires_grad=True)
    for call in (f, compiled(f)):
        y = call(x, packed)
        results.append((y, torch.autograd.grad(y.sum(), x)))
    assert_close(*results)
    assert not left()
