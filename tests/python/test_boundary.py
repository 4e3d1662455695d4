"""What crosses between PyTorch and a fusion must keep all that PyTorch knows of it."""

import gc
import logging
import re
import weakref

import fusewright
import pytest
import torch
import torch.nn.functional as F
from conftest import ROOT, is_pytorchs_own, needs_gpu
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor

add_one = fusewright.jit(lambda x: x + 1)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("rows", [0, 3, 2000])
def test_results_saved_tensors_and_gradients_are_pytorchs_own(compiled, device, rows, dynamic):
    def f(x, w):
        h = (x * 2).sin()
        return h, (h @ w).relu().t(), h.sum()

    x, w = (torch.randn(n, 40, device=device, requires_grad=True) for n in (rows, 40))
    results = compiled(f, dynamic=dynamic)(x, w)
    saved = results[2].grad_fn.saved_tensors
    gradients = torch.autograd.grad(results[1].sum() + results[2], [x, w])
    with torch.no_grad():
        plain = compiled(lambda x: x.t() + 1, dynamic=dynamic)(x), add_one(x)
    assert all(map(is_pytorchs_own, [*results, *saved, *gradients, *plain]))
    assert not any(y._is_view() for y in (results[0], *plain))
    plain[0].resize_(100_000)


def test_a_large_cpu_result_reuses_only_memory_that_nothing_refers_to():
    x = torch.zeros(100_003)
    address = add_one(x).data_ptr()
    holders = {
        "a view": lambda y: y[5:],
        "a storage": lambda y: y.untyped_storage(),
        "an array": lambda y: y.numpy(),
    }
    assert add_one(x).data_ptr() == address
    for hold in holders.values():
        y = add_one(x)
        address, held = y.data_ptr(), hold(y)
        del y
        assert add_one(x).data_ptr() != address
        del held
    for spoil in (lambda y: y.numpy(), torch.Tensor.share_memory_, lambda y: y.resize_(200_000)):
        spoil(add_one(x))
        for y in [add_one(x) for _ in range(4)]:
            assert is_pytorchs_own(y) and not y.is_shared()
            assert y.untyped_storage().nbytes() == x.nbytes and y.sum() == len(x)


def test_a_view_output_is_a_view_for_autograd(tmp_path, device):
    path = tmp_path / "view.fuse"
    path.write_text("fusion f(x: f32[n]) { return x[1:] as view }")
    x = torch.zeros(5, device=device)
    view = fusewright.load(path)(x[1:]).add_(1)
    assert view._base is x and x._version == 1 and x.tolist() == [0, 0, 1, 1, 1]


def test_a_negated_gradient_keeps_its_sign(compiled, device):
    x = torch.randn(5, device=device, requires_grad=True)
    y = compiled(lambda x: x * 2)(x)
    [gradient] = torch.autograd.grad(y, x, torch.ones_like(x)._neg_view())
    assert gradient.tolist() == [-2] * 5


def test_a_negated_input_keeps_its_sign(compiled, device):
    f, z = compiled(lambda x: x * 2 + 1), torch.randn(4, dtype=torch.complex64, device=device)
    for x in (z.imag, z.conj().imag):
        assert_close(f(x), x * 2 + 1)


def test_a_zero_without_memory_is_an_input_or_a_gradient(compiled, device):
    x = torch.randn(5, device=device, requires_grad=True)
    [zero] = torch.autograd.grad(x.sgn().sum(), x)
    assert zero._is_zerotensor()
    assert add_one(zero).tolist() == compiled(lambda z: z + 1)(zero).tolist() == [1] * 5
    assert torch.autograd.grad(compiled(torch.sin)(x), x, zero)[0].tolist() == [0] * 5


def test_tangents_pass_through_a_graph_that_was_compiled_without(compiled, device):
    f, x = compiled(lambda x: x.sin() * 3), torch.randn(5, device=device)
    f(x)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, torch.ones_like(x))
        assert_close(forward_ad.unpack_dual(f(dual)).tangent, x.cos() * 3)
        assert_close(add_one(x), x + 1)
        with pytest.raises(fusewright.UserError, match="forward-mode tangents"):
            add_one(dual)


def test_a_backward_pass_takes_batched_and_dual_gradients(compiled, device):
    x, w = torch.randn(3, device=device, requires_grad=True), torch.randn(3, 3, device=device)
    y = compiled(lambda x: (x.sin() @ w).exp())(x)
    jacobian, identity = (w * x.cos()[:, None] * y).t().detach(), torch.eye(3, device=device)

    def row(gradient, **options):
        return torch.autograd.grad(y, x, gradient, retain_graph=True, **options)[0]

    assert_close(row(identity, is_grads_batched=True), jacobian)
    with forward_ad.dual_level():
        dual = row(forward_ad.make_dual(identity[0], identity[1]))
        assert_close(tuple(forward_ad.unpack_dual(dual)), (jacobian[0], jacobian[1]))


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (lambda x: add_one(x.to_sparse()), "torch.sparse_coo tensor"),
        (lambda x: add_one(x.to("meta")), "tensor on meta"),
        (lambda x: add_one(TwoTensor(x, x + 1)), "TwoTensor"),
        (lambda x: add_one(torch.nested.as_nested_tensor([x], layout=torch.jagged)), "nested"),
        (lambda x: torch.vmap(add_one)(x), "inside vmap"),
    ],
)
def test_jit_names_a_kind_of_tensor_that_it_cannot_take(device, call, kind):
    with pytest.raises(fusewright.UserError, match=f"argument 'x'.*{kind}"):
        call(torch.ones(2, 3, device=device))


def test_a_jagged_tensor_trains(compiled, device):
    def f(nested, w):
        return (nested * w).sin().values().sum(1)

    fast, w = compiled(f), torch.randn(4, device=device, requires_grad=True)
    for offsets in ([0, 1, 5], [0, 2, 3, 9]):
        values = torch.randn(offsets[-1], 4, device=device)
        nested = torch.nested.nested_tensor_from_jagged(
            values, torch.tensor(offsets, device=device)
        )
        got, want = ((y, torch.autograd.grad(y.sum(), w)) for y in (fast(nested, w), f(nested, w)))
        assert_close(got, want)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_backward_pass_may_be_called_under_autocast(compiled, device, dynamic):
    def f(x, w):
        return (x.cos() @ w).sin().sum()

    x, w = (torch.randn(6, 6, device=device, requires_grad=True) for _ in range(2))
    loss = compiled(f, dynamic=dynamic)(x, w)
    with torch.autocast(device, torch.bfloat16):
        got = torch.autograd.grad(loss, [x, w])
    assert_close(got, torch.autograd.grad(f(x, w), [x, w]))


@pytest.fixture
def large_loss(compiled, device):
    """Its backward pass writes the gradient of the logits over them."""
    x = torch.randn(600, 8, device=device)
    w = torch.randn(4000, 8, device=device, requires_grad=True)
    y = torch.randint(4000, (600,), device=device)

    def loss():
        return F.cross_entropy(F.linear(x, w), y)

    return compiled(loss), w, torch.autograd.grad(loss(), w)


def test_logits_are_overwritten_without_a_copy(large_loss, caplog):
    loss, w, want = large_loss
    with caplog.at_level(logging.DEBUG, "fusewright"):
        torch.autograd.grad(loss(), w)
    assert " into " in caplog.text
    result = loss()
    with torch.profiler.profile(record_shapes=True) as profile:
        assert_close(torch.autograd.grad(result, w), want)
    assert [600, 4000] not in [e.input_shapes[0] for e in profile.events() if "clone" in e.name]


@pytest.mark.parametrize("pack", [lambda x: x, torch.detach, lambda x: x.cpu().numpy()])
def test_logits_that_a_hook_holds_stay_as_they_are(large_loss, device, pack):
    loss, w, want = large_loss
    kept = []

    def keep(x):
        kept.append((pack(x.detach()), x.detach().clone()))
        return kept[-1][0]

    def unpack(x):
        return torch.as_tensor(x, device=device)

    with torch.autograd.graph.saved_tensors_hooks(keep, unpack):
        result = loss()
    assert_close(torch.autograd.grad(result, w), want)
    assert all(torch.equal(unpack(x), before) for x, before in kept)


def test_a_graph_that_overwrites_its_logits_can_be_retained_later(large_loss):
    loss, w, want = large_loss
    torch.autograd.grad(loss(), w)
    result = loss()
    for _ in range(2):
        assert_close(torch.autograd.grad(result, w, retain_graph=True), want)


@pytest.mark.parametrize("budget", [0.0, 0.3])
def test_a_small_memory_budget_keeps_what_was_drawn(compiled, device, budget):
    def f(x):
        return F.dropout(x * 3, 0.5) * torch.rand_like(x) * torch.bernoulli(x.detach() * 0.9)

    x = torch.ones(50, 50, device=device, requires_grad=True)
    with torch._functorch.config.patch(activation_memory_budget=budget):
        y = compiled(f)(x)
        assert_close(torch.autograd.grad(y.sum(), x)[0], y)
    assert 0.45 < (y == 0).float().mean() < 0.65


def test_a_lack_of_memory_is_pytorchs_error(compiled, device):
    x = torch.ones(1, 1, device=device)
    huge = fusewright.jit(lambda x: fusewright.ops.broadcast(x, [1 << 20, 1 << 20]) + 1)
    for f in (huge, compiled(lambda x: x.expand(1 << 20, 1 << 20) + 1)):
        with pytest.raises(torch.OutOfMemoryError) as raised:
            f(x)
        assert isinstance(raised.value, fusewright.DeviceError)


@needs_gpu
def test_a_triton_kernel_runs_between_fused_ops(compiled):
    triton = pytest.importorskip("triton")
    globals()["tl"] = triton.language

    @triton.jit
    def negate(source, target, count, width: tl.constexpr):  # noqa: F821
        at = tl.program_id(0) * width + tl.arange(0, width)  # noqa: F821
        tl.store(target + at, -tl.load(source + at, at < count), at < count)  # noqa: F821

    def f(x):
        y = torch.empty_like(x)
        negate[(triton.cdiv(x.numel(), 64),)](x.exp(), y, x.numel(), width=64)
        return y * 2

    fast = compiled(f)
    for n in (100, 300):
        x = torch.randn(n, device="cuda")
        assert_close(fast(x), x.exp() * -2)


def test_a_graph_is_cut_at_a_stream_context_and_keeps_its_modes(compiled, device, caplog):
    side = torch.Stream(device=device)

    def f(x):
        y = x * 2
        with torch.no_grad(), side:
            z = y.sin()
        return z + y, z

    fast = compiled(f)
    for n in (3, 5):
        x = torch.randn(n, device=device, requires_grad=True)
        with caplog.at_level(logging.INFO, "fusewright"):
            total, z = fast(x)
        if device == "cpu":
            assert_close(total, f(x)[0])
        assert not z.requires_grad and torch.autograd.grad(total.sum(), x)[0].tolist() == [2] * n
    assert caplog.text.count("a graph leaves 0 ops") >= 3


def hold_up():
    """Keeps the current stream busy for about a tenth of a second."""
    torch.cuda._sleep(200_000_000)


@needs_gpu
def test_record_stream_protects_a_result(compiled):
    side, x = torch.cuda.Stream(), torch.ones(1 << 20, device="cuda")
    for f in (add_one, compiled(lambda x: x + 1)):
        y = f(x)
        gc.collect()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            hold_up()
            total = y.sum()
        y.record_stream(side)
        address = y.data_ptr()
        del y
        assert address not in [z.data_ptr() for z in [torch.zeros_like(x) for _ in range(4)]]
        torch.cuda.synchronize()
        assert total == 2 * len(x)


@needs_gpu
def test_a_stream_context_and_its_waits_keep_their_order(compiled):
    side, ready = torch.cuda.Stream(), torch.Event(device="cuda")
    w = torch.ones(1000, device="cuda", requires_grad=True)

    def f(x, late):
        with torch.cuda.stream(side):
            y = (x * w).exp()
        torch.cuda.current_stream().wait_stream(side)
        ready.wait()
        return y + late

    fast, third = compiled(f), torch.cuda.Stream()
    x, late = torch.zeros(2, 1000, device="cuda")
    for value in (1.0, 2.0, 3.0):
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            hold_up()
            x.fill_(value)
        with torch.cuda.stream(third):
            hold_up(), hold_up()
            late.fill_(value)
            ready.record()
        y = fast(x, late)
        assert_close(y, x.exp() + value)
        assert_close(torch.autograd.grad(y.sum(), w)[0], x.exp() * value)


@torch.library.custom_op("fusewright_tests::halved", mutates_args=())
def halved(x: torch.Tensor) -> torch.Tensor:
    return x.half()


halved.register_fake(torch.empty_like)


def test_a_kernel_may_give_another_dtype_than_was_traced(compiled, device):
    """So does batch normalization on the CPU, for the statistics that it saves."""
    x, w = torch.full((4,), 3.0, device=device), torch.ones(4, device=device, requires_grad=True)
    y = compiled(lambda x, w: halved(x) * w)(x, w)
    assert y.tolist() == torch.autograd.grad(y.sum(), w)[0].tolist() == [3] * 4


@pytest.mark.parametrize("budget", [0.0, 0.3, 1.0])
def test_a_gradient_uses_the_old_value_of_an_updated_buffer(compiled, device, budget):
    def f(q, w):
        y = (q * 2) * w
        q.add_(1)
        return y.sin()

    def gradient(f):
        q = torch.arange(6.0, device=device)
        w = torch.ones(6, device=device, requires_grad=True)
        return torch.autograd.grad(f(q, w).sum(), w), q

    with torch._functorch.config.patch(activation_memory_budget=budget):
        assert_close(gradient(compiled(f)), gradient(f))


@pytest.mark.parametrize(
    "between",
    [
        lambda q, w: (q * 2) * w,
        lambda q, w: q.view(torch.int32) + 1,
        lambda q, w: q.nanmedian(-1).values,
        lambda q, w: q @ w.detach().T,
        lambda q, w: q.clone(),
    ],
)
def test_a_value_between_two_writes_into_an_input(compiled, device, between):
    def f(q, w):
        q[0] = 1
        y = between(q, w)
        q[1] = 5
        return y

    def results(f):
        q = torch.arange(12.0, device=device).view(3, 4)
        w = torch.full((3, 4), 2.0, device=device, requires_grad=True)
        return f(q, w), q

    assert_close(results(compiled(f)), results(f))


def test_a_result_that_was_resized_is_not_kept():
    f = fusewright.jit(lambda x: x + 1)
    result = f(torch.ones(1 << 16))
    result.resize_(1 << 20)
    storage = weakref.ref(result.untyped_storage())
    del result
    f(torch.ones((1 << 16) + 12345))
    assert storage() is None


def test_private_names_of_pytorch_are_in_one_module():
    private = re.compile(r"(?<!\w)torch(\.\w+)*\._(?!_)|from torch\S* import _|\._schema\b")
    sources = (ROOT / "python/fusewright").rglob("*.py")
    assert [path.name for path in sources if private.search(path.read_text())] == ["internals.py"]
