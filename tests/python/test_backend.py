import copy
import logging
import re
from pathlib import Path

import fusewright
import pytest
import torch
import torch.nn.functional as F
from fusewright import ops
from fusewright._torch import lowerings
from torch import nn
from torch.testing import assert_close


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm = nn.Embedding(50, 32), nn.LayerNorm(32)
        self.qkv, self.head = nn.Linear(32, 96), nn.Linear(32, 50)

    def forward(self, ids):
        x = self.embedding(ids)
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 4, 8)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return F.cross_entropy(self.head(F.gelu(x))[:, :-1].flatten(0, 1), ids[:, 1:].flatten())


def assert_same_training_step(compiled_model, model, eager, *args):
    got, want = compiled_model(*args).square().mean(), eager(*args).square().mean()
    model.zero_grad(), eager.zero_grad()
    got.backward(), want.backward()
    close = {"rtol": 2e-3, "atol": 2e-4}
    assert_close(got, want, **close)
    assert_close(
        [p.grad for p in model.parameters()], [p.grad for p in eager.parameters()], **close
    )
    assert_close(list(model.buffers()), list(eager.buffers()), **close)


def test_a_transformer_trains_with_changing_shapes(compiled, device, caplog):
    model = Block().to(device)
    eager, fast = copy.deepcopy(model), compiled(model, dynamic=True)
    with caplog.at_level(logging.INFO, "fusewright"):
        for shape in [(3, 9), (5, 14)]:
            assert_same_training_step(fast, model, eager, torch.randint(50, shape, device=device))
    left = set(re.findall(r"x aten\.(\w+)", caplog.text))
    products = {"mm", "addmm"} if device == "cpu" else set()
    embedding = ["embedding_dense_backward"] if device == "cuda" else []
    assert {op for op in left if "attention" not in op} == {*products, *embedding}


def test_a_channels_last_network_updates_its_statistics(compiled, device):
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.GroupNorm(2, 8)
    )
    model = model.to(device, torch.float64, memory_format=torch.channels_last)
    x = torch.randn(4, 3, 10, 10).to(device, torch.float64, memory_format=torch.channels_last)
    eager, fast = copy.deepcopy(model), compiled(model)
    for _ in range(2):
        assert_same_training_step(fast, model, eager, x)


def test_a_loss_saves_its_logits_and_not_their_softmax(compiled, device):
    x = torch.randn(64, 32, dtype=torch.bfloat16, device=device)
    w = torch.randn(1000, 32, dtype=torch.bfloat16, device=device, requires_grad=True)
    loss = compiled(lambda y: F.cross_entropy(F.linear(x, w).float(), y))
    result = loss(torch.randint(1000, (64,), device=device))
    assert max(tensor.nbytes for tensor in result.grad_fn.saved_tensors) == 64 * 1000 * 2


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_gradient_of_a_gather_by_transposed_labels(compiled, device, dynamic):
    def f(x, y, labels):
        labels = labels.t()[..., None]
        logits, logs = x.view(2, 3, -1), y.view(2, 3, -1).log_softmax(-1)
        return logits.gather(2, labels) + logs.gather(2, labels)

    leaves = [torch.randn(6, 40, device=device, requires_grad=True) for _ in range(2)]
    labels = torch.randint(40, (3, 2), device=device)
    grad = torch.randn(2, 3, 1, device=device)
    got, want = (g(*leaves, labels) for g in (compiled(f, dynamic=dynamic), f))
    assert_close(torch.autograd.grad(got, leaves, grad), torch.autograd.grad(want, leaves, grad))


def test_a_large_weights_gradient_waits_until_activations_are_gone(compiled):
    # PyTorch runs a CPU's products, so its profiler shows their order.
    x = torch.randn(512, 32)
    shapes = [(32, 32)] * 8 + [(6000, 32)]
    weights = [torch.randn(shape).div(6).requires_grad_() for shape in shapes]
    y = torch.randint(6000, (512,))

    def loss():
        hidden = x
        for w in weights[:-1]:
            hidden = F.linear(hidden, w).sin()
        return F.cross_entropy(F.linear(hidden, weights[-1]), y)

    result = compiled(loss)()
    with torch.profiler.profile(record_shapes=True) as profile:
        got = torch.autograd.grad(result, weights)
    assert_close(got, torch.autograd.grad(loss(), weights))
    operands = [e.input_shapes[0] for e in profile.events() if e.name == "aten::mm"]
    # Each layer frees 128 kB, and the gradient takes 768 kB.
    assert operands[-17:].index([6000, 512]) > 8


def test_calls_share_an_operand_that_each_computes(compiled, caplog):
    def f(x, w):
        return (x * 2) @ w, (x * 2) @ w.t(), (x * 0.0) @ w, (x * -0.0) @ w

    x, w = torch.randn(2, 4, 4)
    with caplog.at_level(logging.DEBUG, "fusewright"):
        assert_close(compiled(f)(x, w), f(x, w))
    assert caplog.text.count("clone(") == 3


def test_products_with_odd_sides_train(compiled, device):
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    model = nn.Sequential(nn.Linear(515, 517), nn.Linear(517, 512, bias=False)).to(device, dtype)
    x = torch.randn(513, 515, device=device, dtype=dtype)
    got, want = (
        [y, *torch.autograd.grad(y.square().mean(), model.parameters())]
        for y in (compiled(model)(x), model(x))
    )
    assert_close(got, want, rtol=2e-2, atol=2e-2, check_stride=True)


def test_weights_may_start_at_any_byte(compiled):
    x = torch.frombuffer(bytearray(17), dtype=torch.float32, offset=1)
    assert compiled(lambda x: x + 1)(x).tolist() == [1] * 4


def test_autocast(compiled, device):
    def f(x, w):
        with torch.autocast(device, torch.bfloat16):
            return F.linear(x * 2, w).relu().softmax(-1)

    x, w = torch.randn(8, 16, device=device), torch.randn(4, 16, device=device)
    assert_close(compiled(f)(x, w), f(x, w), rtol=2e-2, atol=1e-3)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_power_of_a_number_is_contiguous_as_in_eager(compiled, device, dynamic):
    x = torch.randn(3, 4, 5, device=device).permute(2, 0, 1).requires_grad_()
    y = compiled(lambda x: 2**x, dynamic=dynamic)(x)
    torch.testing.assert_close(y, 2**x, check_stride=True)
    torch.testing.assert_close(*(torch.autograd.grad(z.sum(), x) for z in (y, 2**x)))


def test_outputs_have_eagers_strides_and_aliases(compiled, device):
    def f(image, x):
        return image.relu(), x[1:].t(), x * 1, x.exp(), x.exp(), (x + 1).t()

    image = torch.randn(2, 6, 5, 7, device=device).contiguous(memory_format=torch.channels_last)
    x = torch.randn(4, 3, device=device)
    got = compiled(f)(image, x)
    assert_close(got, f(image, x), check_stride=True)
    assert got[1].data_ptr() == x[1:].data_ptr()
    assert len({x.data_ptr(), *(y.data_ptr() for y in got[2:])}) == 5


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("first", [(0, None), (0, 4), (0, 1)])
def test_changed_inputs_may_overlap_in_another_way_at_each_call(compiled, device, dynamic, first):
    def f(x, y):
        x.add_(1)
        return y * 2

    def run(function, start, other_start):
        """`y` has memory of its own if it has no start."""
        memory = torch.arange(8.0, device=device)
        y = memory[:2].clone() if other_start is None else memory[other_start : other_start + 2]
        return function(memory[start : start + 2], y), memory

    fast = compiled(f, dynamic=dynamic)
    for starts in [first, (0, None), (0, 1), (4, 5), (1, 0), (2, 2), (0, 4)]:
        assert_close(run(fast, *starts), run(f, *starts))


def test_changed_inputs_that_only_share_a_storage_run_compiled(compiled):
    fast = compiled(lambda x, y: x.add_(y))
    fast(torch.ones(4), torch.ones(4))
    memory = torch.ones(3, 4)
    for x, y in [(memory[0], memory[1]), (memory[2], memory[0])]:
        with fusewright.time_kernels() as times:
            fast(x, y)
        assert times
    assert memory[:, 0].tolist() == [2, 1, 3]


@pytest.mark.parametrize("sides", [(256,), (3, 70_000), (300, 2)])
def test_a_large_identity_matrix(compiled, device, sides):
    def f(x):
        return torch.eye(*sides, device=x.device) * x, torch.eye(*sides, dtype=torch.bool)

    x = torch.randn(sides[-1], device=device)
    assert_close(compiled(f)(x), f(x))


def test_inputs_change_whether_or_not_pytorch_reads_them(compiled, device):
    def f(a, b):
        product = a @ a
        a.add_(b.t())
        b.mul_(b.t().clone())
        return product + a

    ours = [torch.randn(6, 6, device=device) for _ in range(2)]
    theirs = [x.clone() for x in ours]
    assert_close(compiled(f)(*ours), f(*theirs))
    assert_close(ours, theirs)


@pytest.mark.parametrize(
    ("write", "left"),
    [
        (lambda cache, at, new: cache.index_copy_(1, at, new), []),
        (lambda cache, at, new: cache.__setitem__((slice(None), at - 5), new), []),
        (lambda cache, at, new: cache.scatter_(1, at.expand(2, 1), new), []),
        (lambda cache, at, new: cache.__setitem__((slice(None), slice(3, 4)), new), []),
        (lambda cache, at, new: cache.__setitem__((slice(None), -2), new[:, 0]), []),
        (lambda cache, at, new: cache.index_copy_(1, at, -new).index_copy_(1, at, new), []),
        (
            lambda cache, at, new: cache.index_put_(
                (at.cumsum(0) - at.new_tensor([2, 3]), at), new[:, 0]
            ),
            [],
        ),
        (
            lambda cache, at, new: cache.index_put_(
                (at - at.new_tensor([2, 3]), at), new[:, 0], True
            ),
            [],
        ),
    ],
)
def test_updating_a_cache_does_not_copy_it(compiled, device, caplog, write, left):
    def f(cache, position, new):
        write(cache, position, new * 2)
        return cache @ cache.t()

    cache, position = torch.zeros(5, 2, device=device).t(), torch.tensor([3], device=device)
    with caplog.at_level(logging.DEBUG, "fusewright"):
        product = compiled(f)(cache, position, torch.ones(2, 1, device=device))
    assert product.tolist() == [[4, 4]] * 2 and cache.tolist() == [[0, 0, 0, 2, 0]] * 2
    products = ["mm"] if device == "cpu" else []
    assert sorted(re.findall(r"x aten\.(\w+)", caplog.text)) == [*left, *products]
    assert left or set(re.findall(r"clone\((\w+)", caplog.text)) <= {"mm"}


def test_a_changed_cache_keeps_its_strides_and_is_returned_itself(compiled, device, caplog):
    def f(cache, at, new, w):
        cache[:, :, at] = new
        return F.linear(cache.transpose(1, 2), w), cache

    cache = torch.randn(2, 6, 2, 4, device=device).transpose(1, 2)
    rest = torch.tensor([5], device=device), torch.ones(2, 2, 1, 4, device=device), cache[0, 0] + 1
    want = f(cache.clone(), *rest)
    with caplog.at_level(logging.INFO, "fusewright"):
        got = compiled(f)(cache, *rest)
    assert_close(got, want)
    assert got[1] is cache and "copy_" not in caplog.text


def test_backward_sees_an_input_as_it_was_before_it_changed(compiled, device):
    def f(mean, w):
        y = ((mean[1:] + 1) * w).sum()
        mean.mul_(2)
        return y

    mean, w = torch.arange(4.0, device=device), torch.ones(3, device=device, requires_grad=True)
    compiled(f)(mean, w).backward()
    assert w.grad.tolist() == [2, 3, 4] and mean.tolist() == [0, 2, 4, 6]


def test_a_float_that_changes_is_not_rounded_to_the_tensors_dtype(compiled, device):
    f, x = compiled(lambda x, s: (x * s, x / s)), torch.tensor([0.01, 900], device=device).half()
    for scale in (1e5, 65536.0, 1e-9, 0.3):
        assert_close(f(x, scale), (x * scale, x / scale))


def test_a_detached_view_needs_no_gradient_and_a_graph_can_be_retained(compiled, device):
    def f(x):
        y = x.exp().sin()
        return y.detach()[:, -1], y

    x = torch.zeros(2, 3, device=device, requires_grad=True)
    last, y = compiled(f, dynamic=True)(x)
    for _ in range(2):
        y.sum().backward(retain_graph=True)
    assert not last.requires_grad
    assert_close(x.grad, 2 * torch.ones_like(x).cos())


def test_a_slice_that_depends_on_data_trains(compiled, device):
    x = torch.ones(5, device=device, requires_grad=True)
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        compiled(lambda x, n: x[n.item() :].sum())(x, torch.tensor(2)).backward()
    assert x.grad.tolist() == [0, 0, 1, 1, 1]


def test_backward_lets_go_of_what_it_has_used(compiled, device):
    if device != "cuda":
        pytest.skip("needs a GPU")

    def f(x, weights):
        for w in weights:
            x = (x @ w).sin()
        return x.sum()

    # A product may take a workspace of 32 MB, which is two such tensors.
    x = torch.randn(2048, 2048, device=device)
    weights = [torch.randn_like(x).requires_grad_() for _ in range(16)]
    fast = compiled(f)
    fast(x, weights).backward()
    loss = fast(x, weights)
    torch.cuda.reset_peak_memory_stats()
    saved = torch.cuda.memory_allocated()
    loss.backward()
    assert torch.cuda.max_memory_allocated() - saved <= 4 * x.nbytes


def test_check_mode_passes_a_training_step(compiled, device):
    model = Block().to(device)
    ids = torch.randint(50, (3, 9), device=device)
    eager, fast = copy.deepcopy(model), compiled(model, options={"check": True})
    assert_same_training_step(fast, model, eager, ids)


def test_a_returned_copy_of_an_updated_cache_is_its_own(compiled, device):
    def f(cache, position, new):
        updated = cache.index_copy(0, position, new)
        cache.copy_(updated)
        return updated[1:]

    cache, position = torch.zeros(3, device=device), torch.tensor([1], device=device)
    result = compiled(f)(cache, position, torch.ones(1, device=device))
    cache.zero_()
    assert result.tolist() == [1, 0]


def test_any_op_runs_even_with_a_shape_from_data(compiled, device):
    def f(x):
        values, order = (x * 2).sort()
        return torch.fft.rfft(values).abs() + order[:4], x[x > 0].sum() + 1

    x = torch.randn(6, device=device)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_close(compiled(f)(x), f(x))


def test_indexing_follows_numpy(compiled, device):
    def f(x, i, j):
        return x[i], x[:, i, j], x[i, :, j], x[..., j]

    x = torch.randn(4, 5, 6, device=device)
    i, j = torch.tensor([[-1], [2]], device=device), torch.tensor([0, -6, 5], device=device)
    assert_close(compiled(f)(x, i, j), f(x, i, j))


def test_dropout_follows_the_seed_and_backward_sees_its_mask(compiled, device):
    f = compiled(lambda x: F.dropout(x, 0.25))
    x = torch.ones(4000, device=device, requires_grad=True)
    torch.manual_seed(3)
    first, second = f(x), f(x)
    first.sum().backward()
    torch.manual_seed(3)
    assert torch.equal(f(x), first) and not torch.equal(first, second)
    assert torch.equal(x.grad, first) and 0.22 < (first == 0).float().mean() < 0.28


def test_a_cuda_graph_draws_anew_at_each_replay(compiled, device):
    if device != "cuda":
        pytest.skip("needs a GPU")
    f, x = compiled(lambda x: F.dropout(x @ x, 0.5)), torch.ones(64, 64, device=device)
    f(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = f(x)
    graph.replay()
    first = y.clone()
    graph.replay()
    assert first.unique().tolist() == [0, 128] and not torch.equal(first, y)


def test_an_op_that_the_builder_refuses_runs_in_pytorch(compiled, device, monkeypatch, caplog):
    def refused(out, x):
        # It would fail at run time if the attempt left its requirement behind.
        return ops.sum(ops.narrow(x, 0, 0, 100), [9])

    def f(x):
        return (x + 1).exp() * 2

    monkeypatch.setitem(lowerings.LOWERINGS, torch.ops.aten.exp.default, refused)
    x = torch.ones(3, device=device)
    with caplog.at_level(logging.INFO, "fusewright"):
        assert_close(compiled(f, dynamic=True)(x), f(x))
    line = f.__code__.co_firstlineno + 1
    assert re.search(
        rf"1 x aten.exp.default: [^:]*: \S*test_backend.py:{line}: .*no axis 9", caplog.text
    )


def test_a_cat_of_more_lengths_than_an_extent_holds(compiled, device):
    pieces = [torch.randn(n, device=device) for n in range(2, 262)]
    fast = compiled(lambda *pieces: torch.cat(pieces) + 1, dynamic=True)
    assert_close(fast(*pieces), torch.cat(pieces) + 1)


def test_a_fault_raises_with_a_file_that_reproduces_it(compiled, device, monkeypatch):
    def fail(*args):
        raise fusewright.InternalError("a bug")

    monkeypatch.setattr(fusewright._native.Program, "run_graph", fail)
    with pytest.raises(fusewright.InternalError, match="a bug\nThis file reproduces it") as raised:
        compiled(torch.exp, dynamic=True)(torch.ones(3, device=device))
    path = Path(re.search(r"reproduces it: (\S+)", str(raised.value))[1])
    monkeypatch.undo()
    assert fusewright.load(path)(torch.zeros(2)).tolist() == [1, 1]
    path.unlink()


@pytest.mark.parametrize("trains", [False, True])
def test_a_returned_part_of_a_changed_input_with_gaps_is_that_part(compiled, device, trains):
    def f(x, w):
        x.mul_(x + 1)
        return x.chunk(2, -1)[1], x[x.size(0) // 2 :].t(), x * w

    w = torch.ones((), device=device, requires_grad=trains)
    ours, theirs = (torch.arange(60.0, device=device).view(5, 12)[1:, ::2] for _ in range(2))
    got = compiled(f, dynamic=True)(ours, w)
    assert_close((got, ours), (f(theirs, w), theirs), check_stride=True)
    assert got[0].data_ptr() == ours[:, 3:].data_ptr()


def test_an_error_names_the_users_line_and_tensors(compiled):
    def look_up(ids, table):
        return F.embedding(ids, table) + 1

    line = look_up.__code__.co_firstlineno + 1
    with pytest.raises(IndexError, match=rf"test_backend.py:{line}: .* in 'ids' .* of 'table'"):
        compiled(look_up)(torch.tensor([3]), torch.ones(3, 2))


def test_a_float64_total_of_rank_0_is_updated(compiled):
    def f(total, x, scale):
        before = x * total.item()
        total.add_(x.sum() * scale)
        return before

    def count(total):
        total.add_(1)

    total, x = torch.tensor(1.0, dtype=torch.float64), torch.ones(2)
    fast = compiled(f)
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        assert [fast(total, x, scale)[0] for scale in (0.5, 1.5, 2.5)] == [1, 2, 5]
    compiled(count)(total)
    assert total == 11


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_write_through_windows_keeps_what_they_do_not_cover(compiled, device, dynamic):
    def f(x):
        y = x * 2
        x[1:].unfold(1, 2, 3).add_(1)
        y.unfold(dimension=0, size=2, step=2)[1:][0] = -1
        return y

    ours, theirs = (torch.arange(45.0, device=device).view(5, 9) for _ in range(2))
    assert_close((compiled(f, dynamic=dynamic)(ours), ours), (f(theirs), theirs))


def test_windows_that_are_only_read_are_compiled(compiled, device, caplog):
    def f(x):
        return x.unfold(0, 2, 3).float().sum(1)

    x = torch.arange(9.0, device=device).add_(1)
    assert_close(compiled(f)(x), f(x))
    assert "unfold" not in caplog.text


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("layout", [lambda x: x[:, :4], lambda x: x.t()])
def test_a_copy_of_a_changed_input_stays_a_copy(compiled, device, dynamic, layout):
    def f(x):
        x.index_add_(0, torch.tensor([0], device=device), x[:1] * 2)
        copies = x.contiguous(), x.flatten(), torch.reshape(x[1:], [-1])
        x.mul_(2)
        return copies

    ours, theirs = (layout(torch.arange(27.0, device=device).view(3, 9)) for _ in range(2))
    assert_close((compiled(f, dynamic=dynamic)(ours), ours), (f(theirs), theirs))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("f", [lambda x: x.exp().unfold(1, 2, 1), lambda x: x[None, :, 1:]])
def test_elements_that_share_memory_have_their_own_gradients(compiled, device, f, dynamic):
    x = torch.randn(1, 4, device=device).expand(3, 4).requires_grad_()
    weights = torch.randn(f(x).shape, device=device)
    got, want = (torch.autograd.grad(g(x), x, weights) for g in (compiled(f, dynamic=dynamic), f))
    assert_close(got, want)


def test_a_write_through_a_view_with_more_axes(compiled, device):
    def f(x):
        pairs = x.unflatten(2, (-1, 2))
        old = (~pairs).index_fill(2, torch.tensor([2, 1], device=device), 2)
        pairs.index_fill_(1, torch.arange(0, 2, 2, device=device), 0)
        return x.repeat_interleave(2, 1), old

    ours, theirs = (torch.arange(32, device=device).view(1, 2, 16)[..., ::2] for _ in range(2))
    assert_close((compiled(f)(ours), ours), (f(theirs), theirs))
