"""Complex numbers under torch.compile, and PyTorch's lazy conjugates."""

# ruff: noqa: F811
import pytest
import torch
from test_lowerings import left  # noqa: F401
from torch.testing import assert_close


def numbers(*shape, device, dtype=torch.complex64):
    return torch.randn(shape, dtype=dtype, device=device)


def with_gradients(f, *inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    y = f(*inputs)
    weights = torch.linspace(1, 2, y.numel(), device=y.device).view(y.shape)
    weights = (weights * (1 + 2j) if y.is_complex() else weights).to(y.dtype)
    return y, torch.autograd.grad(y, inputs, weights, materialize_grads=True)


def rotary(x, frequencies):
    pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
    return torch.view_as_real(pairs * frequencies[None, :, None]).flatten(3).type_as(x)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_rotary_embedding_is_generated(compiled, device, left, dynamic):
    fast = compiled(rotary, dynamic=dynamic)
    for length, width in [(5, 8), (7, 12)]:
        x = torch.randn(2, length, 3, width, device=device, dtype=torch.bfloat16)
        turns = numbers(length, width // 2, device=device)
        assert_close(with_gradients(fast, x, turns), with_gradients(rotary, x, turns))
    assert not left()


def arithmetic(a, b):
    c = torch.polar(a.abs(), b.angle()) + torch.complex(a.real, b.imag) / b.conj() - (a * 2j).exp()
    c = torch.where(a.real > 0, c.sgn(), b.sqrt() ** 2 + 1.5) / (2 - 1j)
    return torch.cat([c.mH.T[1:], c.sum(0, keepdim=True), a.mean(0, keepdim=True).log()])


@pytest.mark.parametrize("dynamic, dtype", [(False, torch.complex64), (True, torch.complex128)])
def test_arithmetic_trains(compiled, device, left, dynamic, dtype):
    a, b = (numbers(5, 3, device=device, dtype=dtype) for _ in range(2))
    got = with_gradients(compiled(arithmetic, dynamic=dynamic), a, b)
    assert_close(got, with_gradients(arithmetic, a, b), rtol=1e-4, atol=1e-4)
    assert not left()


def test_powers_and_waves_train(compiled, device, left):
    def f(a, b):
        steps = torch.arange(3, device=device)
        return (a**steps + a**1.5 + 2**b + a.abs() ** 1j + a**b + a.sin() * b.cosh()).cumsum(0)

    a, b = (numbers(5, 3, device=device) for _ in range(2))
    assert_close(with_gradients(compiled(f), a, b), with_gradients(f, a, b), rtol=1e-4, atol=1e-4)
    assert not left()


def test_a_power_of_zero_is_zero(compiled, device):
    z = torch.zeros(3, dtype=torch.complex64, device=device)
    assert_close(compiled(lambda z: z**4 + z ** (z + 1.5))(z), z)


def test_pairs_are_viewed_by_their_dtype(compiled, device, left):
    def f(x):
        return (x.view(torch.complex64) * 1j).view(torch.float32) + x

    x = torch.randn(3, 4, device=device)
    assert_close(compiled(f)(x), f(x))
    assert not left()


def flags_of(x):
    return x.is_conj(), x.is_neg(), x.stride()


@pytest.mark.parametrize("is_conjugated", [False, True])
def test_conjugates_cross_the_boundary(compiled, device, is_conjugated):
    def f(z):
        y = z * 1j
        handed_over = y.conj() @ z.mH, y.conj().sin(), torch.linalg.solve(y.mH, z) * 2
        return y.conj(), z.conj(), z.imag * 2, y.conj().imag, z.mH + 1, *handed_over

    z = numbers(3, 3, device=device)
    z = z.conj() if is_conjugated else z
    got, want = compiled(f)(z), f(z)
    assert_close(got, want, rtol=1e-4, atol=1e-4)
    assert [flags_of(x) for x in got] == [flags_of(x) for x in want]


def test_returned_views_share_memory(compiled, device):
    def f(x):
        y = torch.view_as_complex(x) * 2
        return torch.view_as_complex(x), y, y.conj(), y.imag, torch.view_as_real(y)

    x = torch.randn(4, 2, device=device)
    of_input, y, *views = compiled(f)(x)
    assert of_input.data_ptr() == x.data_ptr()
    y.fill_(1 + 2j)
    assert [view[0].tolist() for view in views] == [1 - 2j, 2, [1, 2]]


WRITES = {
    "whole": lambda z: z.mul_(2j),
    "conjugate": lambda z: z.conj().add_(1j),
    "part": lambda z: z.imag.add_(1),
    "row": lambda z: z[1].copy_(z[0] * 1j),
    "indexed": lambda z: z.index_put_((torch.arange(2, device=z.device),), z[2] * 1j),
}


@pytest.mark.parametrize("is_conjugated", [False, True])
@pytest.mark.parametrize("write", WRITES)
def test_an_input_is_changed(compiled, device, write, is_conjugated):
    def f(z):
        WRITES[write](z)
        return z * 2

    ours = numbers(3, 2, device=device)
    theirs = ours.clone()
    got = compiled(f)(ours.conj() if is_conjugated else ours)
    assert_close((got, ours), (f(theirs.conj() if is_conjugated else theirs), theirs))


def test_a_conjugated_gradient_keeps_its_sign(compiled, device):
    z, gradient = numbers(4, device=device).requires_grad_(), numbers(4, device=device).conj()
    [got] = torch.autograd.grad(compiled(lambda z: z * 1j)(z), z, gradient)
    assert_close(got, gradient * -1j)


def test_other_ops_stay_whole(compiled, device, left):
    def f(z):
        return z.tanh() + z.sinc() + z.cumprod(0) + z.var()

    z = numbers(6, device=device)
    assert_close(compiled(f)(z), f(z))
    assert left() == {"tanh", "sinc", "cumprod", "var"}
