"""Bad indices and divisors, positions that change between calls, and writes through views."""

import ctypes
import mmap
import subprocess
import sys

import fusewright
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import DEVICE, needs_gpu
from fusewright import ops
from torch.testing import assert_close

needs_cpu = pytest.mark.skipif(DEVICE != "cpu", reason="a device-side assertion would end the run")


def cases(**functions):
    return pytest.mark.parametrize("f", functions.values(), ids=functions.keys())


def outcome(f, *args):
    try:
        return f(*args)
    except (IndexError, RuntimeError) as error:
        return error


@needs_cpu
@cases(
    index=lambda x, i: x[i],
    two_axes=lambda x, i: x[i * 0, i],
    embedding=lambda x, i: F.embedding(i, x),
    gather=lambda x, i: x.gather(0, i[:, None]),
    take=lambda x, i: x[0].take(i),
    take_along_dim=lambda x, i: x.take_along_dim(i[:, None], 0),
    index_put=lambda x, i: x.index_put((i,), x[:2]),
    index_add=lambda x, i: x.index_add(0, i, x[:2], alpha=2),
    index_copy=lambda x, i: x.index_copy(1, i, x[:, :2]),
    index_fill=lambda x, i: x.t().index_fill(1, i, x[0, 0]),
    scatter=lambda x, i: x.scatter(0, i[:, None], 1.0),
    cross_entropy=lambda x, i: F.cross_entropy(x[:2], i),
    one_hot=lambda x, i: F.one_hot(i, 4),
    max_unpool=lambda x, i: F.max_unpool2d(x[:2, None, :2], i.expand(2, 1, 2), (1, 2)),
    unused_row=lambda x, i: F.embedding(i, x)[0] + 1,
)
def test_each_op_keeps_eagers_rule_for_indices(compiled, f):
    g, x = compiled(f), torch.randn(4, 4)
    for last in (-1, -5, 4, 2**32, 2):
        index = torch.tensor([0, last])
        got, want = outcome(g, x, index), outcome(f, x, index)
        if isinstance(want, Exception):
            assert isinstance(got, type(want)) and isinstance(got, IndexError), last
        else:
            assert_close(got, want)


def test_index_fill_keeps_strides_and_has_gradients(compiled, device):
    # An older release traces the value's gradient as if there were one distinct index.
    index = [2, 0] if torch.__version__ >= "2.13" else [2]

    def f(x, value, index):
        return x.index_fill(1, index, value)

    def step(g):
        x = torch.arange(21.0, device=device).view(3, 7).t().requires_grad_()
        value = torch.tensor(2.0, device=device, requires_grad=True)
        y = g(x, value, torch.tensor(index, device=device))
        return y, y.stride(), torch.autograd.grad(y.square().sum(), (x, value))

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_close(step(compiled(f)), step(f))


@needs_cpu
@cases(
    whole=lambda w, i: w.sub_(w[i].sum(0)),
    earlier=lambda w, i: w.mul_(2)[i],
    indexed=lambda w, i: w.index_fill_(0, i, 5),
    in_a_view=lambda w, i: (w[1].zero_(), w[2].index_copy_(0, i, w[0, :2] + 1)),
    in_pytorch=lambda w, i: (F.embedding_bag(i[None], w.sin(), mode="max"), w.mul_(2)),
    divisor=lambda w, i: w.add_(7 // (i - 9).prod()),
)
def test_no_input_changes_in_a_call_that_fails(compiled, f):
    w = torch.ones(3, 3)
    with pytest.raises(RuntimeError):
        compiled(f)(w, torch.tensor([0, 9]))
    assert w.tolist() == [[1] * 3] * 3


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda w, ids: w[ids], "computed from 'ids' is out of range for axis 0 of 'w'"),
        (lambda w, ids: w[ids, ids], "computed from 'ids' is out of range .* a view of 'w'"),
        (lambda w, ids: w.index_add(1, ids, w[:, :2]), "in 'ids' is out of range; .* less than 3"),
    ],
)
def test_a_bad_index_is_named_as_the_user_named_it(compiled, f, message):
    with pytest.raises(IndexError, match=message):
        compiled(f)(torch.ones(3, 3), torch.tensor([0, 9]))


def test_jit_raises_an_error_of_both_kinds():
    lookup = fusewright.jit(lambda table, ids: ops.embedding(ids, table))
    with pytest.raises(IndexError, match="test_indices.py.*'ids' is out of range") as raised:
        lookup(np.ones((3, 2), np.float32), np.array([3]))
    assert isinstance(raised.value, fusewright.UserError)


@needs_gpu
@pytest.mark.parametrize(
    "function",
    [
        "torch.compile(torch.nn.functional.embedding, backend=compile_graph)",
        "fusewright.jit(lambda ids, table: fusewright.ops.embedding(ids, table))",
    ],
)
def test_a_bad_index_in_the_only_call_is_a_device_side_assertion(function):
    source = f"""if True:
        import torch, fusewright
        from fusewright._torch.backend import compile_graph
        f, table = {function}, torch.ones(10, 4).cuda()
        print("good", f(torch.tensor([1, 9]).cuda(), table).sum().item())
        print("bad", f(torch.tensor([1, 10]).cuda(), table).sum().item())
    """
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert done.returncode != 0 and done.stdout.split() == ["good", "8.0"]
    assert "is out of range for axis 0" in done.stderr and "device-side assert" in done.stderr


@needs_cpu
@cases(
    floor=lambda a, b: a // b,
    trunc=lambda a, b: a.div(b, rounding_mode="trunc")[:1],
    remainder=lambda a, b: 7 % b,
    fmod=lambda a, b: a.fmod(b[1]),
    wrapped=lambda a, b: a.byte() // (b[1] + 256),
)
def test_integer_division_by_zero_raises(compiled, f):
    g, a = compiled(f), torch.tensor([-7, 5])
    assert_close(g(a, torch.tensor([2, 3])), f(a, torch.tensor([2, 3])))
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        g(a, torch.tensor([2, 0]))


@needs_cpu
def test_division_by_the_number_zero_raises_unless_nothing_is_divided(compiled):
    g = compiled(lambda a: a % 0)
    assert g(torch.zeros(0, dtype=torch.int32)).shape == (0,)
    with pytest.raises(ZeroDivisionError):
        g(torch.ones(2, dtype=torch.int32))


@cases(
    select_scatter=lambda x, y: x.select_scatter(y[0], 0, y.size(0) - 6),
    slice_scatter=lambda x, y: x.slice_scatter(y[:1], 0, y.size(0) - 6, y.size(0) - 5),
    stepped=lambda x, y: x.slice_scatter(y[:2], 0, 6 - y.size(0), 9 - y.size(0), 2),
    select=lambda x, y: x[y.size(0) - 6] * 2,
)
def test_a_position_may_change_its_sign(compiled, device, f):
    g = compiled(f, dynamic=True)
    for n in (4, 10, 3, 12):
        x, y = torch.randn(11, 7, device=device), torch.randn(n, 7, device=device)
        assert_close(g(x, y), f(x, y))


def assign(cache, new, at, n):
    cache[3, :, n : n + 1] = new


def select_then_assign(cache, new, at, n):
    cache[2][:, n] = new[:, 0]


def copy_into_a_layer(cache, new, at, n):
    cache[1].index_copy_(1, at, new)


def put_along_two_axes(cache, new, at, n):
    cache[1][at % 2, at] = new[0]


def fill_a_transpose(cache, new, at, n):
    cache.transpose(0, 2).index_fill_(0, at, 3)


def add_through_a_reshape(cache, new, at, n):
    cache.view(-1, cache.size(3))[n : n + 2] += new[:, 0]
    return new.flatten(1) @ cache[0, 0, :64]


def shift(cache, new, at, n):
    cache[0, :, 1:9:2] = cache[0, :, 0:8:2] + new


def read_in_pytorch_first(cache, new, at, n):
    product = new.flatten(1) @ cache[0, 0, :64]
    cache[0, :, 5] = product + 1
    return product


def attend_in_each_layer(cache, new, at, n):
    for layer in range(3):
        cache[layer].index_copy_(1, at, new)
        seen = cache[layer, None, :, :16]
        new = new + F.scaled_dot_product_attention(new[None], seen, seen)[0]
    return new


def return_the_layer(cache, new, at, n):
    cache[1, :, 5:6] = new
    return cache[1, :, :8]


def resident_pages(x):
    flags = np.zeros(x.nbytes // mmap.PAGESIZE, np.uint8)
    address, length = ctypes.c_void_p(x.data_ptr()), ctypes.c_size_t(x.nbytes)
    assert ctypes.CDLL(None).mincore(address, length, ctypes.c_void_p(flags.ctypes.data)) == 0
    return int((flags & 1).sum())


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "f",
    [
        assign,
        select_then_assign,
        copy_into_a_layer,
        put_along_two_axes,
        fill_a_transpose,
        add_through_a_reshape,
        shift,
        read_in_pytorch_first,
        attend_in_each_layer,
        return_the_layer,
    ],
)
def test_a_write_through_views_touches_only_its_part(compiled, device, f, dynamic):
    shape = 4, 2, 1024, 64
    # The system gives this memory a page only where it is read or written.
    memory = mmap.mmap(-1, 4 * int(np.prod(shape)))
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    ours = torch.frombuffer(memory, dtype=torch.float32).view(shape).detach().to(device)
    theirs, g = torch.zeros(shape, device=device), compiled(f, dynamic=dynamic)
    for n in (5, 7) if dynamic else (5, 5):
        rest = torch.randn(2, 1, 64, device=device), torch.tensor([n], device=device), n
        assert_close(g(ours, *rest), f(theirs, *rest))
    # One layer has 128 pages.
    assert device != "cpu" or resident_pages(ours) < 32
    assert_close(ours, theirs)


def test_a_returned_view_of_a_changed_input_shares_its_memory(compiled, device):
    def f(x, y, at):
        copy = y.index_fill(0, at, 5)
        x.mul_(2), y.index_fill_(0, at, 5)
        return x[1:], y.view(2, 2).t(), copy[1:]

    x, y = torch.ones(4, device=device), torch.ones(4, device=device)
    results = compiled(f)(x, y, torch.tensor([1], device=device))
    assert [r.tolist() for r in results] == [[2, 2, 2], [[1, 1], [5, 1]], [5, 1, 1]]
    x.zero_(), results[1].zero_()
    assert [r.sum().item() for r in results] == [0, 0, 7]


def test_pytorch_reads_an_old_value_after_a_later_write(compiled, device):
    def f(cache, new):
        first = cache.select_scatter(new, 0, 0)
        second = first.select_scatter(new * 2, 0, 0)
        results = first @ new, second @ new, first[0] @ first.t(), cache @ new
        cache.copy_(second)
        return results

    ours, new = torch.randn(3, 3, device=device), torch.randn(3, device=device)
    theirs = ours.clone()
    assert_close((compiled(f)(ours, new), ours), (f(theirs, new), theirs))


@pytest.mark.parametrize("shifts", [(1, -2), (0, 5), (-9, 3)])
def test_a_roll_of_dynamic_axes_takes_any_shift(compiled, device, shifts):
    def f(x):
        return x.roll(shifts, (0, -1)) + 1

    fast = compiled(f, dynamic=True)
    for shape in [(12, 40), (7, 33), (2, 3), (9, 5)]:
        x = torch.randn(shape, device=device)
        torch.testing.assert_close(fast(x), f(x))
