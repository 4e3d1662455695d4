"""The quick paths of a cached call must behave as the slow ones."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import fusewright
import numpy as np
import pytest
import torch
from conftest import is_pytorchs_own
from fusewright import ops
from fusewright._torch.runner import Runner
from fusewright._torch.shortcut import Shortcut
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor


@pytest.fixture
def shortcuts(monkeypatch):
    """The graphs that skip AOTAutograd's wrappers."""
    taken, direct = [], Shortcut.direct_call
    monkeypatch.setattr(Shortcut, "direct_call", lambda *args: taken.append(args) or direct(*args))
    return taken


def test_a_plain_graph_skips_the_wrappers_and_records_no_gradient(compiled, device, shortcuts):
    def f(x, w):
        return (x * w.detach()).t(), x.argmax()

    x, w = torch.randn(3, 4, device=device), torch.randn(4, device=device, requires_grad=True)
    got = compiled(f)(x, w)
    assert_close(got, f(x, w), check_stride=True)
    assert len(shortcuts) == 1 and not got[0].requires_grad


def test_a_graph_without_python_gives_eagers_strides(compiled, device, monkeypatch):
    def f(x, image, scale):
        return image.relu() * scale, x.t() + 1, x.sum(), x[:0] * 2, x[:1].exp()

    monkeypatch.setattr(Runner, "run", None)
    image = torch.randn(2, 6, 5, 7, device=device).contiguous(memory_format=torch.channels_last)
    args = torch.randn(4, 3, device=device), image, torch.tensor(2.0)
    assert_close(compiled(f)(*args), f(*args), check_stride=True)


def test_gradients_are_recorded_after_a_call_without_them(compiled, device, shortcuts):
    f, x = compiled(lambda x: x * 3), torch.ones(2, device=device, requires_grad=True)
    with torch.no_grad():
        assert not f(x).requires_grad
    f(x).sum().backward()
    assert len(shortcuts) == 1 and x.grad.tolist() == [3, 3]


def test_a_compiled_write_is_seen_by_autograd(compiled, device):
    x, w = torch.ones(2, device=device), torch.ones(2, device=device, requires_grad=True)
    loss = (x * w).sum()
    compiled(lambda x: x.mul_(2) + 1)(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_graph_may_change_the_gradient_mode(compiled, device):
    def f(x):
        torch.set_grad_enabled(False)
        return x + 1

    with torch.enable_grad():
        compiled(f)(torch.ones(2, device=device))
        assert not torch.is_grad_enabled()


def test_subclasses_are_taken_apart(compiled, device):
    y = compiled(lambda x: x + 1)(TwoTensor(*(torch.full((2,), n, device=device) for n in (1, 2))))
    assert y.a.tolist() == [2, 2] and y.b.tolist() == [3, 3]


def test_a_product_is_cast_once_under_autocast(compiled, device, shortcuts):
    def f(x):
        with torch.autocast(device, enabled=False):
            return x @ x

    x = torch.randn(4, 4, device=device)
    with torch.autocast(device, torch.bfloat16):
        assert_close(compiled(f)(x), f(x))
    # PyTorch runs a CPU's product, and so needs the wrapper that turns autocast off.
    assert bool(shortcuts) == (device == "cuda")


def test_jit_binds_arguments_as_python_does():
    f = fusewright.jit(lambda x, /, y=2.0, *, z=1: x * y + z)
    x = np.ones(1)
    assert [f(x)[0], f(x, 3.0)[0], f(x, z=5, y=4.0)[0]] == [3, 4, 9]
    with pytest.raises(TypeError, match="unexpected keyword argument 'w'"):
        f(x, w=1)


def test_jit_traces_once_for_each_kind_of_arguments():
    traces = []
    f = fusewright.jit(lambda x, constant: traces.append(constant) or x + 1)
    shapes = [(), (1,), (2,), (2, 2), (2, 3), (1, 3), (3, 1)]
    arrays = [*map(np.ones, shapes), np.ones(2, np.float32), 1.0, 1j]
    constants = [None, False, True, 1, -1, 1 << 70, "1", [1], [True], [1.0], [[1], 2], [[1, 2]]]
    calls = [(x, 0) for x in arrays] + [(arrays[0], constant) for constant in constants]
    for x, constant in calls * 2 + [(torch.ones(5, 4).double(), np.int8(0))]:
        assert (f(x, constant) == x + 1).all()
    assert len(traces) == len(calls)


def test_a_cached_call_still_sees_a_tensors_flags(device):
    f = fusewright.jit(lambda x: x + 1)
    z = torch.tensor([1 + 2j], device=device)
    for x in (z, z.conj(), z.imag, z.conj().imag):
        assert_close(f(x), x + 1)
    x = torch.ones(1, device=device, requires_grad=True)
    with torch.no_grad():
        assert f(x).tolist() == [2]
    with pytest.raises(fusewright.UserError, match="does not record gradients"):
        f(x)


def test_a_view_keeps_only_its_own_input_alive(tmp_path, device):
    path = tmp_path / "view.fuse"
    path.write_text("fusion f(a: f32[n], b: f32[n]) { return b[1:] as view, a + b }")
    a, b = torch.ones(3, device=device), torch.arange(3.0, device=device)
    storages = [weakref.ref(x.untyped_storage()) for x in (a, b)]
    view, _ = fusewright.load(path)(a, b)
    del a, b
    gc.collect()
    assert storages[0]() is None and storages[1]() is not None and view.tolist() == [1, 2]
    del view
    assert storages[1]() is None


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8, torch.complex64])
def test_outputs_are_made_by_pytorch(device, dtype):
    f = fusewright.jit(lambda x: (x + x, x == x, x[0, 0] * x[0, 0]))
    x = torch.arange(12, device=device).view(3, 4).to(dtype)
    for y in (x, x, x.t(), x):
        got = f(y)
        assert_close(got, (y + y, y == y, y[0, 0] * y[0, 0]))
        assert all(map(is_pytorchs_own, got))


def test_made_outputs_of_one_shape_keep_their_own_layouts(tmp_path, device):
    path = tmp_path / "layouts.fuse"
    path.write_text("fusion f(x: f32[n, m]) { return x + 1, x * 2 as column_major }")
    x = torch.randn(3, 4, device=device)
    got = fusewright.load(path)(x)
    assert_close(got, (x + 1, (x * 2).t().contiguous().t()), check_stride=True)
    assert all(map(is_pytorchs_own, got))


def test_outputs_that_share_memory_or_have_none_stay_valid(tmp_path, device):
    path = tmp_path / "shared.fuse"
    path.write_text("""fusion f(x: f32[n, m]) {
      y = x + 1
      z = x * 2
      return y, y, permute(y, [1, 0]), z[1:], z[:0], z[:, ::2], x
    }""")
    f, x = fusewright.load(path), torch.randn(3, 4, device=device)
    y, z = x + 1, x * 2
    for number, want in enumerate([y, y, y.t(), z[1:], z[:0], z[:, ::2], x]):
        got = f(x)[number]
        # If its memory went with the other outputs, this call would take it.
        f(x + 7)
        assert_close(got, want)
        assert is_pytorchs_own(got)


def test_a_made_output_can_feed_a_later_kernel(tmp_path, device):
    path = tmp_path / "two.fuse"
    path.write_text("""fusion f(x: f32[n, m], total: f32[m]) {
      rows = sum(x, axes=[1], keepdim=true)
      return sum(x * rows, axes=[0]) into total, rows
    }""")
    x, total = torch.rand(50, 70, device=device), torch.empty(70, device=device)
    written, rows = fusewright.load(path)(x, total, check=True)
    assert written is total and is_pytorchs_own(rows)
    assert_close((total, rows), ((x * x.sum(1, True)).sum(0), x.sum(1, True)))


def test_outputs_are_not_kept_alive(device):
    f, x = fusewright.jit(lambda x: x + 1), torch.ones(2, device=device)
    first, second = f(x), f(x)
    assert first.data_ptr() != second.data_ptr()
    storage = weakref.ref(second.untyped_storage())
    del second
    assert storage() is None


def test_an_output_is_on_its_inputs_gpu(device):
    if device != "cuda" or torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    f = fusewright.jit(lambda x: x + 1)
    for x in (torch.ones(2, device=f"cuda:{index}") for index in (0, 1)):
        assert_close(f(x), x + 1)


def test_threads_share_a_jit_function(device):
    f = fusewright.jit(lambda x, k: ops.sum(x * k))

    def total(number):
        return f(torch.ones(2 + number % 3, device=device), number % 4).item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total, range(200))) == [(2 + i % 3) * (i % 4) for i in range(200)]


@pytest.mark.parametrize("is_first_use", [True, False])
def test_fusions_are_graph_breaks_inside_torch_compile(tmp_path, monkeypatch, is_first_use):
    path = tmp_path / "f.fuse"
    path.write_text("fusion f(x: f32[n]) { return x * 3 }")
    loaded, scale = fusewright.load(path), fusewright.jit(lambda x, s=2.0: x * s)
    monkeypatch.setattr(fusewright._arrays, "in_dynamo", fusewright._arrays._look_for_dynamo)
    if not is_first_use:
        loaded(torch.ones(2))
    graphs = []
    torch._dynamo.reset()
    outer = torch.compile(
        lambda x: loaded(scale(x + 1)) - 1, backend=lambda graph, _: graphs.append(graph) or graph
    )
    assert [outer(torch.ones(2)).tolist() for _ in range(2)] == [[11, 11]] * 2
    assert len(graphs) == 2


def test_a_call_uses_the_current_stream_and_can_be_captured(compiled, device):
    if device != "cuda":
        pytest.skip("needs a GPU")
    for f in (fusewright.jit(lambda x: x + 1), compiled(lambda x: x + 1)):
        x, graph = torch.ones(8, device=device), torch.cuda.CUDAGraph()
        f(x)
        with torch.cuda.graph(graph):
            y = f(x)
        x.fill_(5)
        graph.replay()
        assert y.tolist() == [6] * 8
