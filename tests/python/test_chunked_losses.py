"""A linear layer with a loss, computed in chunks of rows. The tests lower the size for it."""

import itertools
import logging
import re

import fusewright
import pytest
import torch
import torch.nn.functional as F
from conftest import cli, needs_gpu
from fusewright import _native
from fusewright._torch.chunking import rewrite
from fusewright._torch.lowerings import products
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

BATCH, LENGTH, WIDTH, CLASSES = 5, 100, 8, 203


@pytest.fixture(autouse=True)
def small_logits_are_chunked(monkeypatch):
    monkeypatch.setattr(rewrite, "LEAST_BYTES", 100_000)
    monkeypatch.setattr(rewrite, "LEAST_CHUNK_ROWS", 16)


@pytest.fixture
def may_recompute(monkeypatch):
    monkeypatch.setattr(rewrite, "LEAST_BYTES_TO_RECOMPUTE", 0)


@pytest.fixture
def log(caplog):
    with caplog.at_level(logging.DEBUG, "fusewright"):
        yield caplog


def way_of(log):
    """How the logits were chunked: "early", "again", "plain", or None if they were not."""
    ways = {", each with its gradients": "early", ", once in each pass": "again", "": "plain"}
    found = re.search(r"computed in \d+ chunks of rows(,[a-z ]*[a-z])?", log.text)
    return found and ways[found[1] or ""]


def arguments(device, dtype=torch.float32, batch=BATCH, length=LENGTH, classes=CLASSES):
    h = torch.randn(batch, length, WIDTH).to(device, dtype).requires_grad_()
    w = torch.randn(classes, WIDTH).div(2).to(device, dtype).requires_grad_()
    b = torch.randn(classes).to(device, dtype).requires_grad_()
    y = torch.randint(classes - 3, (batch, length), device=device)
    y[0, 1::3] = -100
    return h, w, b, y


def step(f, args, upstream=None):
    """The result, and the gradient of each argument that has one."""
    loss = f(*args)
    upstream = torch.ones_like(loss) if upstream is None else torch.full_like(loss, upstream)
    leaves = [x for x in args if x.requires_grad]
    return loss, *torch.autograd.grad(loss, leaves, upstream, allow_unused=True)


def entropy(logits, y, **options):
    return F.cross_entropy(logits.flatten(0, 1), y.flatten(), **options)


def plain(h, w, b, y):
    return entropy(F.linear(h, w).float(), y)


def with_bias(h, w, b, y):
    return entropy(F.linear(h, w, b).float(), y)


def padded_labels(h, w, b, y):
    shifted = F.pad(y, (0, 1), value=-100)[..., 1:].contiguous()
    return entropy(F.linear(h, w).float(), shifted, reduction="sum") / (y != -100).sum()


def sliced_logits(h, w, b, y):
    logits = 3 * torch.tanh(F.linear(h, w, b) / 3)
    return entropy(logits[..., :-1, :].contiguous(), y[..., 1:])


def sliced_on_both_sides(h, w, b, y):
    return entropy(F.linear(h, w)[:, 3:-2].float() + b, y[:, 5:], label_smoothing=0.1)


def with_z_loss(h, w, b, y):
    logits = F.linear(h, w)
    return entropy(logits, y) + 0.01 * logits.logsumexp(-1).square().mean()


def masked_by_hand(h, w, b, y):
    chosen = F.linear(h, w).log_softmax(-1).gather(-1, y.clamp(min=0)[..., None]).squeeze(-1)
    return -(chosen * (y >= 0)).sum(1).div((y >= 0).sum(1)).mean()


def several_labels(h, w, b, y):
    labels = torch.stack([y, y.flip(1)], -1).clamp(min=0)
    return -F.linear(h, w).log_softmax(-1).gather(-1, labels).sum(-1).mean()


def preference(h, w, b, y):
    """A row's gradient depends on the losses of other rows."""
    sums = entropy(F.linear(h, w), y, reduction="none").view(y.shape).mean(1)
    return -F.logsigmoid(sums[1:] - sums[:-1]).mean()


def distilled(h, w, b, y):
    teacher = F.linear(h.detach().flip(0), w.detach()).softmax(-1)
    return entropy_of_soft_labels(F.linear(h, w), teacher)


def entropy_of_soft_labels(logits, labels):
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten(0, 1))


def with_accuracy(h, w, b, y):
    logits = F.linear(h, w)
    return entropy(logits, y) + (logits.argmax(-1) == y).float().mean()


def with_margin(h, w, b, y):
    logits = F.linear(h, w)
    highest, best = logits.max(-1)
    return entropy(logits, y) + (highest * (best != y)).mean()


@torch.library.custom_op("fusewright_tests::count_labels", mutates_args=())
def count_labels(y: torch.Tensor) -> torch.Tensor:
    return (y >= 0).sum()


count_labels.register_fake(lambda y: y.new_empty(()))


def counted_afterwards(h, w, b, y):
    """The count stands for one that an all-reduce gives, which must not be moved."""
    return entropy(F.linear(h, w), y, reduction="sum") / count_labels(y)


def of_drawn_rows(h, w, b, y):
    losses = entropy(F.linear(h, w), y, reduction="none")
    return (losses * (torch.rand_like(losses) < 2)).mean()


class ClippedGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad.clamp(-1e-3, 1e-3)


EARLY = {
    "plain": plain,
    "bias": with_bias,
    "padded labels": padded_labels,
    "sliced logits": sliced_logits,
    "sliced on both sides": sliced_on_both_sides,
    "z loss": with_z_loss,
    "masked by hand": masked_by_hand,
    "several labels": several_labels,
    "soft labels": distilled,
    "accuracy": with_accuracy,
    "margin": with_margin,
    "counted afterwards": counted_afterwards,
    "class weights": lambda h, w, b, y: entropy(
        F.linear(h, w), y, weight=b.detach().abs(), label_smoothing=0.2
    ),
    "classes in the middle": lambda h, w, b, y: F.cross_entropy(F.linear(h, w).transpose(1, 2), y),
    "padded vocabulary": lambda h, w, b, y: entropy(F.linear(h, w)[..., :-3], y),
    "learned temperature": lambda h, w, b, y: entropy(F.linear(h, w) * b[0].exp(), y),
    "temperature of each sequence": lambda h, w, b, y: entropy(
        F.linear(h, w) / (1 + h.detach()[:, :1, :1].abs()), y
    ),
    "tied weights": lambda h, w, b, y: plain(h + F.embedding(y.clamp(min=0), w), w, b, y),
    "frozen weight": lambda h, w, b, y: plain(h, w.detach(), b, y),
    "frozen input": lambda h, w, b, y: plain(h.detach(), w, b, y),
    "untransposed weight": lambda h, w, b, y: entropy(h @ w.t().contiguous(), y),
    "perplexity": lambda h, w, b, y: plain(h, w, b, y).div(8).exp(),
}
# The gradients of these cannot be made before the backward pass.
LATE = {
    "no reduction": lambda h, w, b, y: entropy(F.linear(h, w, b), y, reduction="none"),
    "drawn rows": of_drawn_rows,
    "preference": preference,
    "clipped gradient": lambda h, w, b, y: entropy(ClippedGradient.apply(F.linear(h, w)), y),
}
WHOLE = {
    "returned": lambda h, w, b, y: (x := F.linear(h, w)) + entropy(x, y),
    "another product": lambda h, w, b, y: (F.linear(h, w).softmax(-1) @ w).sum(),
    "rows mixed": lambda h, w, b, y: entropy(F.linear(h, w).cumsum(1) / 10, y),
    "centred": lambda h, w, b, y: entropy((x := F.linear(h, w)) - x.sum((0, 1)) / 500, y),
    "two slices": lambda h, w, b, y: entropy((x := F.linear(h, w))[:, 1:] - x[:, :-1], y[:, 1:]),
    "slice that divides": lambda h, w, b, y: (
        entropy(x := F.linear(h, w)[:, :-1], y[:, 1:])
        + (x.long() // (y[:, 1:, None].abs() + 1)).sum(-1).float().mean()
    ),
    "small": lambda h, w, b, y: plain(h[:1], w, b, y[:1]),
}


def assert_same(got, want):
    assert_close(got, want, rtol=1e-4, atol=1e-5, check_stride=True, equal_nan=True)


@pytest.mark.parametrize("name", EARLY)
def test_gradients_are_made_with_each_chunk(compiled, device, log, name):
    args = arguments(device)
    assert_same(step(compiled(EARLY[name]), args, 3.0), step(EARLY[name], args, 3.0))
    assert way_of(log) == "early"


@pytest.mark.usefixtures("may_recompute")
@pytest.mark.parametrize("name", LATE)
def test_very_large_logits_are_computed_again(compiled, device, log, name):
    args = arguments(device)
    fast = compiled(LATE[name])
    assert_same(step(fast, args, 3.0), step(LATE[name], args, 3.0))
    assert way_of(log) == "again"
    loss = fast(*args)
    assert sum(x.numel() for x in loss.grad_fn.saved_tensors) < BATCH * LENGTH * CLASSES / 4


@pytest.mark.parametrize("name", [*WHOLE, *LATE])
def test_other_logits_stay_whole(compiled, device, log, name):
    f, args = (WHOLE | LATE)[name], arguments(device)
    assert_close(step(compiled(f), args), step(f, args), rtol=1e-3, atol=1e-3)
    assert way_of(log) is None


@pytest.mark.parametrize("name", ["plain", "sliced logits", "accuracy", "no reduction"])
def test_inference_is_chunked(compiled, device, log, name):
    f, args = (EARLY | LATE)[name], arguments(device)
    with torch.no_grad():
        assert_same(compiled(f)(*args), f(*args))
    assert way_of(log) == "plain"


@pytest.mark.usefixtures("may_recompute")
@pytest.mark.parametrize("name", ["padded labels", "sliced logits", "no reduction"])
def test_one_graph_serves_any_number_of_rows(compiled, device, log, name):
    f = (EARLY | LATE)[name]
    fast = compiled(f, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for batch, length in [(5, 100), (2, 3), (4, 128), (7, 211)]:
            args = arguments(device, batch=batch, length=length)
            assert_same(step(fast, args, 3.0), step(f, args, 3.0))
    assert way_of(log) == ("again" if name in LATE else "early")
    assert "does not generate" not in log.text


@pytest.mark.parametrize("name", ["plain", "sliced logits"])
def test_the_labels_may_have_dynamic_sizes_of_their_own(compiled, device, log, name):
    f = EARLY[name]
    fast = compiled(f)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for batch, length in [(5, 100), (3, 7), (7, 211)]:
            args = arguments(device, batch=batch, length=length)
            for x in (args[0], args[-1]):
                torch._dynamo.mark_dynamic(x, (0, 1))
            assert_same(step(fast, args), step(f, args))
    assert way_of(log) == "early"


def test_any_upstream_gradient_is_applied(compiled, device, log):
    fast, args = compiled(with_bias), arguments(device)
    for upstream in [0.0, -2.5, 65536.0, 1e-30]:
        got, want = step(fast, args, upstream)[1:], step(with_bias, args, upstream)[1:]
        assert_close(got, want, rtol=1e-4, atol=1e-7 * abs(upstream))
    assert_same(step(fast, args, torch.nan), step(with_bias, args, torch.nan))
    got, want = step(fast, args, torch.inf), step(with_bias, args, torch.inf)
    assert_close([x.isfinite() for x in got], [x.isfinite() for x in want])
    assert way_of(log) == "early"


@pytest.mark.parametrize("name", ["plain", "perplexity"])
def test_all_labels_may_be_ignored(compiled, device, name):
    args = arguments(device)
    args[-1].fill_(-100)
    assert_same(step(compiled(EARLY[name]), args), step(EARLY[name], args))


@pytest.mark.parametrize("label", [CLASSES, -1, 2**32])
def test_a_bad_label_is_reported(compiled, label):
    args = arguments("cpu")
    args[-1][-1, -1] = label
    with pytest.raises(IndexError):
        compiled(plain)(*args)


def test_a_retained_graph_gives_its_gradients_again(compiled, device):
    h, w, b, y = arguments(device)
    loss = compiled(plain)(h, w, b, y)
    for upstream in [2.0, 1.0, 3.0]:
        got = torch.autograd.grad(loss * upstream, [h, w], retain_graph=True)
        assert_same(got, step(plain, (h, w, b, y), upstream)[1:3])
        # An optimizer may change a gradient in place.
        got[1].zero_()


def test_batched_upstream_gradients(compiled, device):
    h, w, b, y = arguments(device)
    upstream = torch.tensor([1.0, -2.0], device=device)
    got, want = (
        torch.autograd.grad(f(h, w, b, y), [h, w], upstream, is_grads_batched=True)
        for f in (compiled(plain), plain)
    )
    assert_same(got, want)


def error_of(got, true):
    return float((got.double() - true).norm() / true.norm())


def assert_as_accurate_as_eager(fast, f, args, upstream=1.0):
    wide = [x.detach().double().requires_grad_() if x.requires_grad else x for x in args]
    steps = step(fast, args, upstream), step(f, args, upstream), step(f, wide, upstream)
    for got, eager, true in list(zip(*steps, strict=True))[1:]:
        assert got.dtype == eager.dtype
        # A weight's gradient is rounded four times, where eager rounds it once.
        assert error_of(got, true) < 1.5 * error_of(eager, true)


@pytest.mark.usefixtures("may_recompute")
def test_float16_waits_for_the_scale_of_its_loss(compiled, device, log):
    def f(h, w, b, y):
        return with_bias(h, w, b, y) / 4096

    assert_as_accurate_as_eager(compiled(f), f, arguments(device, torch.float16), 65536.0)
    assert way_of(log) == "again"


@pytest.mark.parametrize(("large_chunk", "count"), [(1 << 30, 4), (1000, 16)])
def test_bfloat16_sums_over_chunks_are_accurate(
    compiled, device, log, monkeypatch, large_chunk, count
):
    monkeypatch.setattr(rewrite, "LARGE_CHUNK_BYTES", large_chunk)
    args = arguments(device, torch.bfloat16, batch=16, length=128)
    assert_as_accurate_as_eager(compiled(with_bias), with_bias, args)
    assert f"in {count} chunks" in log.text


def test_autocast(compiled, device, log):
    f = torch.autocast(device, torch.bfloat16)(with_bias)
    assert_as_accurate_as_eager(compiled(f), f, arguments(device))
    assert way_of(log) == "early"


@pytest.fixture
def pads_every_product(monkeypatch):
    """Only the large 16-bit products of a GPU are padded otherwise."""
    monkeypatch.setattr(products, "is_on_gpu", lambda x: True)
    pad = _native.matmul_padding

    def padding(element_bytes, sides, *are_transposed):
        return pad(2, [side + 512 for side in sides], *are_transposed)

    monkeypatch.setattr(_native, "matmul_padding", padding)


@pytest.mark.usefixtures("pads_every_product")
@pytest.mark.parametrize(
    "name", ["sliced logits", "z loss", "class weights", "soft labels", "margin", "several labels"]
)
def test_the_columns_that_pad_a_vocabulary_reach_no_result(compiled, device, log, name):
    h, w, b, y = arguments(device)
    # Every real logit is then below the 0 of a spare column.
    args = h.detach().abs().requires_grad_(), w.detach().abs().neg().requires_grad_(), b, y
    assert_same(step(compiled(EARLY[name]), args, 3.0), step(EARLY[name], args, 3.0))
    assert way_of(log) == "early"


@pytest.mark.usefixtures("pads_every_product")
def test_a_label_in_a_spare_column_is_reported(compiled):
    args = arguments("cpu")
    args[-1][-1, -1] = CLASSES
    with pytest.raises(IndexError):
        compiled(plain)(*args)


@pytest.mark.usefixtures("pads_every_product")
def test_a_chunk_of_an_odd_vocabulary_is_read_once(compiled, device, log, tmp_path):
    step(compiled(plain), arguments(device, torch.bfloat16, batch=16, length=128, classes=5001))
    assert "3 x accumulate" in log.text
    forward = next(x.args[0] for x in log.records if x.msg.startswith("its fusion is"))
    (tmp_path / "f.fuse").write_text(forward)
    plan = cli("explain", tmp_path / "f.fuse", "--arch", "sm_90").stdout
    # Each chunk is read by one kernel, and its gradient by a product. PyTorch runs all but one of
    # the products that make the weight's gradient.
    assert len(re.findall(r"load .*: 5.1 MB", plan)) <= 4 + 4 + 1


def test_a_checkpoint_keeps_no_gradient(compiled, device, log):
    def f(*args):
        return checkpoint(plain, *args, use_reentrant=False)

    args = arguments(device)
    assert_same(step(compiled(f), args, 3.0), step(plain, args, 3.0))
    assert way_of(log) == "again"


@pytest.mark.parametrize("budget", [0.0, 0.5])
def test_a_small_memory_budget(compiled, device, budget):
    args = arguments(device)
    with torch._functorch.config.patch(activation_memory_budget=budget):
        assert_same(step(compiled(with_bias), args, 3.0), step(with_bias, args, 3.0))


def test_two_heads_and_other_outputs(compiled, device, log):
    def f(h, w, b, y):
        return h.sin().sum(-1) * (plain(h, w, b, y) + 0.3 * plain(h.cos(), w, b, y.flip(1)))

    args = arguments(device)
    assert_close(step(compiled(f), args), step(f, args), rtol=1e-3, atol=1e-3)
    assert log.text.count("x end_chunk") == 1 and "8 x end_chunk" in log.text


@pytest.mark.parametrize("is_training", [False, True])
def test_inputs_change_as_in_eager(compiled, device, log, is_training):
    def f(h, w, b, y, total):
        loss = plain(h, w, b, y.clone())
        total += loss.detach()
        y.clamp_(min=0)
        return loss

    *args, y = arguments(device)
    results = []
    for function in (compiled(f), f):
        changed = y.clone(), torch.ones((), device=device)
        with torch.set_grad_enabled(is_training):
            loss = function(*args, *changed)
        results.append([loss, *changed])
    assert_same(*results)
    assert way_of(log) == ("early" if is_training else "plain")


def test_a_range_of_sizes_gets_no_guard(compiled, device, log):
    args = arguments(device)
    for x in (args[0], args[-1]):
        torch._dynamo.mark_dynamic(x, 1, min=3, max=4096)
    assert_same(step(compiled(sliced_logits), args), step(sliced_logits, args))
    assert way_of(log) == "early"


def peak_bytes(run, device):
    """On the CPU it counts only PyTorch's tensors, which include all that products take or give."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        resident = torch.cuda.memory_allocated()
        run()
        return torch.cuda.max_memory_allocated() - resident
    with torch.profiler.profile(profile_memory=True) as profile:
        run()
    events = [x for x in profile.profiler.kineto_results.events() if x.name() == "[memory]"]
    events.sort(key=lambda x: x.start_ns())
    return max(itertools.accumulate(x.nbytes() for x in events))


@pytest.mark.usefixtures("may_recompute")
@pytest.mark.parametrize("name", ["bias", "sliced logits", "no reduction"])
def test_only_one_chunk_is_in_memory(compiled, device, name):
    fast = compiled((EARLY | LATE)[name])
    # A GPU's chunks must dwarf the workspace of cuBLAS.
    classes = 400_000 if device == "cuda" else 2000
    args = arguments(device, batch=16, length=128, classes=classes)
    chunk_bytes = 16 * 128 * classes * 4 / 4
    step(fast, args)
    # A chunk's logits, and their gradient.
    assert peak_bytes(lambda: step(fast, args), device) < 2.2 * chunk_bytes
    with torch.no_grad():
        fast(*args)
        assert peak_bytes(lambda: fast(*args), device) < 1.1 * chunk_bytes


@pytest.mark.usefixtures("compiled")
@pytest.mark.parametrize("name", ["class weights", "masked by hand", "classes in the middle"])
def test_no_kernel_stores_more_than_a_chunk(device, name):
    args = arguments(device, batch=16, length=128, classes=2000)
    report = str(fusewright.explain(EARLY[name], *args))
    assert "4 x end_chunk: the logits are computed in 4 chunks of rows, each with" in report
    assert max(map(float, re.findall(r"store .*: ([\d.]+) MB", report))) == 4.1


@needs_gpu
def test_chunks_are_replayed(compiled, device):
    fast = compiled(with_bias, mode="reduce-overhead")
    h, w, b, _ = arguments(device)
    for upstream in range(1, 6):
        torch.compiler.cudagraph_mark_step_begin()
        args = h, w, b, arguments(device)[-1]
        assert_same(step(fast, args, upstream), step(with_bias, args, upstream))
