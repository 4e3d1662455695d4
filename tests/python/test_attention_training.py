"""Written-out attention under autograd: its gradients, and what its forward pass saves."""

import math
import random

import fusewright
import pytest
import torch
import torch.nn.functional as F
from conftest import DEVICE
from fusewright._torch.attention_training import rewrite
from fusewright._torch.attention_training.probe import Fused
from torch.nn.attention import flex_attention as flex
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

# A GPU fuses only attention in 16 bits.
DTYPE = torch.float16 if DEVICE == "cuda" else torch.float32
TOLERANCE = {"rtol": 1e-2, "atol": 1e-2} if DEVICE == "cuda" else {"rtol": 1e-4, "atol": 1e-5}
QUERIES, KEYS, SIZE = 37, 53, 16


@pytest.fixture
def both_passes_count_as_fused(monkeypatch):
    """Has the rewrite take a backward pass for fused, even on a device that has no such kernel."""
    ask = rewrite.fused_passes

    def answer(attentions, *args):
        is_dropped = [x.dropout is not None for x in attentions]
        answers = zip(ask(attentions, *args), is_dropped, strict=True)
        return [Fused.BOTH if x is Fused.FORWARD or dropped else x for x, dropped in answers]

    monkeypatch.setattr(rewrite, "fused_passes", answer)


@pytest.fixture(params=["as it is", "as if fused"])
def either_backward_pass(request):
    if request.param == "as if fused":
        request.getfixturevalue("both_passes_count_as_fused")


def trainable(*shape, dtype=DTYPE):
    return torch.randn(shape, device=DEVICE).to(dtype).requires_grad_()


def operands(queries=QUERIES, keys=KEYS, dtype=DTYPE):
    return [trainable(2, 3, length, SIZE, dtype=dtype) for length in (queries, keys, keys)]


def distances(scores):
    queries, keys = (torch.arange(n, device=scores.device) for n in scores.shape[-2:])
    return queries[:, None] - keys


def causal(q, k, v):
    scores = q @ k.mT / 4
    return scores.masked_fill(distances(scores) < 0, -math.inf).softmax(-1) @ v


def train(f, args):
    """Gives the results followed by the gradients, and the tensors that were saved."""
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        results = f(*args)
    results = results if isinstance(results, tuple) else (results,)
    dice = torch.Generator().manual_seed(1)
    upstream = [torch.randn(y.shape, generator=dice).bfloat16().to(y) for y in results]
    wanted = [x for x in args if x.requires_grad]
    return [*results, *torch.autograd.grad(results, wanted, upstream)], saved


def quadratic(saved, args, queries=QUERIES, keys=KEYS):
    """The shapes of the saved tensors that have an element for each score, but for inputs."""
    inputs = {x.untyped_storage().data_ptr() for x in args}
    own = [x for x in saved if x.untyped_storage().data_ptr() not in inputs]
    return [x.shape for x in own if x.numel() % (queries * keys) == 0]


def attention_kernels(f, args, is_backward=False, scheduler="attention"):
    graphs = [x for x in fusewright.explain(f, *args).graphs if x.is_backward == is_backward]
    return sum(kernel.scheduler == scheduler for x in graphs for kernel in x.kernels)


def check(compiled, f, args, reference=None, **options):
    got, saved = train(compiled(f, **options), args)
    assert_close(got, train(reference or f, args)[0], **TOLERANCE)
    assert not quadratic(saved, args)
    return saved


def with_einsum(q, k, v):
    weights = torch.einsum("bhqd,bhkd->bhqk", q * 0.3, k).softmax(-1)
    return torch.einsum("bhqk,bhkd->bqhd", weights, v)


def with_baddbmm(q, k, v):
    q, k, v = (x.flatten(0, 1) for x in (q, k, v))
    bias = torch.arange(KEYS, device=q.device).to(q.dtype).expand(6, 1, KEYS) / 16
    return torch.bmm(torch.baddbmm(bias, q, k.mT, alpha=0.25).softmax(-1), v)


def with_matrices(q, k, v):
    return (q[0, 0] @ k[0, 0].T / 4).softmax(1) @ v[0, 0]


def with_updates_in_place(q, k, v):
    scores = q @ k.mT
    scores *= 0.25
    scores.masked_fill_(q.new_ones(QUERIES, KEYS).triu(1).bool(), -math.inf)
    return scores.softmax(-1) @ v


def with_a_mask_like_the_scores(q, k, v):
    scores = q @ k.mT / 4
    return (scores + torch.full_like(scores, -math.inf).triu(1)).softmax(-1) @ v


def with_log_sum_exp(q, k, v):
    logits = (q @ k.mT).float() / 4
    logits = logits.masked_fill(distances(logits) < 0, -math.inf)
    return logits.softmax(-1).to(v.dtype) @ v, logits.logsumexp(-1)


def twice(q, k, v):
    return causal(causal(q, k, v), k, v)


@pytest.mark.usefixtures("either_backward_pass")
@pytest.mark.parametrize(
    "f",
    [
        causal,
        with_einsum,
        with_baddbmm,
        with_matrices,
        with_updates_in_place,
        with_a_mask_like_the_scores,
        with_log_sum_exp,
        twice,
    ],
)
def test_the_forward_pass_is_fused_and_saves_no_scores(compiled, f):
    args = operands()
    check(compiled, f, args)
    assert attention_kernels(f, args) == (2 if f is twice else 1)


@pytest.mark.usefixtures("both_passes_count_as_fused")
@pytest.mark.parametrize("wanted", ["q", "k", "v", "kv"])
def test_only_some_operands_need_gradients(compiled, wanted):
    args = [x.requires_grad_(name in wanted) for name, x in zip("qkv", operands(), strict=True)]
    check(compiled, causal, args)


SCORE_FUNCTIONS = {
    "plain": lambda s: s,
    "soft cap": lambda s: 5 * torch.tanh(s / 5),
    "alibi": lambda s: s - distances(s).abs().to(s.dtype) / 8,
    "softplus": F.softplus,
}
MASKS = {
    "none": lambda s, shown: s,
    "causal": lambda s, shown: s.masked_fill(distances(s) < 0, -math.inf),
    "window": lambda s, shown: torch.where(distances(s).abs() < 9, s, -1e4),
    "padding": lambda s, shown: s.masked_fill(~shown, -math.inf),
    "added": lambda s, shown: s + (1 - shown.to(s.dtype)) * -1e4 * (distances(s) != 0),
}


@pytest.mark.parametrize(
    "hide",
    [
        lambda scores, hidden: torch.add(scores, hidden, alpha=-1e9),
        lambda scores, hidden: scores + hidden * -1e3 * 1e3 * 1e3,
        lambda scores, hidden: scores - 1 / (1 - hidden + 1e-9),
    ],
)
def test_a_bias_of_positions_may_swamp_a_row(compiled, hide):
    def f(q, k, v):
        scores = (q @ k.mT).float() / 4
        return hide(scores, (distances(scores) < 2).float()).softmax(-1).to(v.dtype) @ v

    check(compiled, f, operands())


def error(got, want):
    return (got.double() - want).square().mean().sqrt()


@pytest.mark.parametrize("seed", range(16))
def test_random_attention_is_as_accurate_as_eagers(compiled, seed):
    dice = random.Random(seed)
    dtype = dice.choice([torch.bfloat16, torch.float16, DTYPE])
    queries, keys = sorted(dice.sample([7, 31, 67, 131], 2))
    size, group = dice.choice([16, 40, 64]), dice.choice([1, 2])
    score = dice.choice(list(SCORE_FUNCTIONS.values()))
    mask = dice.choice(list(MASKS.values()))
    scales_first, widens = dice.random() < 0.5, dice.random() < 0.5

    def f(q, k, v, shown):
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        k, v = (x.repeat_interleave(group, 1) for x in (k, v))
        scores = (q * size**-0.5) @ k.mT if scales_first else q @ k.mT * size**-0.5
        wide = torch.promote_types(q.dtype, torch.float32) if widens else None
        weights = mask(score(scores), shown[:, None, None]).softmax(-1, dtype=wide)
        return (weights.to(v.dtype) @ v).transpose(1, 2).flatten(2)

    shapes = [(queries, 2 * group), (keys, 2), (keys, 2)]
    args = [trainable(2, length, heads, size, dtype=dtype) for length, heads in shapes]
    shown = torch.arange(keys, device=DEVICE) < torch.tensor([[keys], [5]], device=DEVICE)
    got, saved = train(compiled(f), [*args, shown])
    assert not quadratic(saved, args, queries, keys)
    exact = train(f, [*(x.double() for x in args), shown])[0]
    for ours, eagers, want in zip(got, train(f, [*args, shown])[0], exact, strict=True):
        assert error(ours, want) <= 2 * error(eagers, want)


@pytest.mark.usefixtures("either_backward_pass")
@pytest.mark.parametrize("lengths", [(1, 1), (1, 5), (5, 1), (SIZE, SIZE), (0, 3), (3, 0)])
def test_degenerate_lengths(compiled, lengths):
    args = operands(*lengths)
    assert_close(train(compiled(causal), args)[0], train(causal, args)[0], **TOLERANCE)


@pytest.mark.usefixtures("both_passes_count_as_fused")
def test_flex_attention_saves_its_own_output(compiled, monkeypatch):
    # PyTorch refuses gradients on a CPU, since Inductor has no kernel for them there.
    monkeypatch.setattr(flex, "_validate_device", lambda *_: None)

    def f(q, k, v):
        return flex.flex_attention(q, k, v, lambda s, b, h, i, j: torch.where(i >= j, s, -math.inf))

    args = operands()
    got, saved = train(compiled(f), args)
    assert_close(got, train(causal, args)[0], **TOLERANCE)
    kept = {x.data_ptr() for x in saved if x.numel() > 2 * 3 * QUERIES * 2}
    assert kept == {x.data_ptr() for x in [*args, got[0]]}


@pytest.mark.usefixtures("either_backward_pass")
def test_sizes_may_be_dynamic(compiled):
    def f(q, k, v):
        scores = q @ k.mT / math.sqrt(q.size(-1))
        weights = scores.masked_fill(distances(scores) < 0, -math.inf).softmax(-1)
        return (weights @ v).transpose(1, 2).flatten(2).sin()

    fast = compiled(f, dynamic=True)
    for lengths in [(QUERIES, KEYS), (71, 19)]:
        args = operands(*lengths)
        got, saved = train(fast, args)
        assert_close(got, train(f, args)[0], **TOLERANCE)
        assert not quadratic(saved, args, *lengths)


@pytest.mark.usefixtures("either_backward_pass")
def test_the_number_of_keys_may_depend_on_data(compiled):
    def f(q, k, v, is_picked):
        return (q @ k[:, :, is_picked].mT / 4).softmax(-1) @ v[:, :, is_picked]

    check(compiled, f, [*operands(), torch.ones(KEYS, dtype=torch.bool, device=DEVICE)])


@pytest.mark.usefixtures("either_backward_pass")
@pytest.mark.parametrize("guard", ["isnan", "ne", "safe_softmax"])
@pytest.mark.parametrize("is_added", [False, True])
def test_a_query_that_sees_no_key_has_no_gradient(compiled, guard, is_added):
    def attend(q, k, v, shown, guard):
        scores = q @ k.mT / 4
        added = torch.zeros_like(shown, dtype=q.dtype).masked_fill(~shown, -math.inf)
        logits = scores + added if is_added else scores.masked_fill(~shown, -math.inf)
        if guard == "safe_softmax":
            return torch.ops.aten._safe_softmax(logits, -1) @ v
        p = logits.softmax(-1)
        return torch.where(p.isnan() if guard == "isnan" else p != p, 0, p) @ v

    shown = torch.rand(QUERIES, KEYS, device=DEVICE) < 0.5
    shown[::3] = False
    args = [*operands(), shown]
    check(compiled, lambda *x: attend(*x, guard), args, lambda *x: attend(*x, "safe_softmax"))
    assert attention_kernels(lambda *x: attend(*x, guard), args) == 1


@pytest.mark.usefixtures("either_backward_pass")
@pytest.mark.parametrize("is_added", [False, True])
def test_a_row_that_a_finite_mask_hides_has_eagers_gradients(compiled, is_added):
    def f(q, k, v, hidden):
        scores, least = q @ k.mT / 4, torch.finfo(q.dtype).min / 2
        logits = scores + hidden.to(q.dtype) * least
        return (logits if is_added else scores.masked_fill(hidden, least)).softmax(-1) @ v

    hidden = torch.rand(QUERIES, KEYS, device=DEVICE) < 0.5
    hidden[::3] = True
    check(compiled, f, [*operands(), hidden])


@pytest.mark.parametrize(
    ("shape", "score"),
    [
        ((3, QUERIES, KEYS), lambda s, bias: s + bias),
        ((3, 1, 1), lambda s, temperature: s * temperature.sigmoid()),
        ((16, 3), lambda s, table: s + table[distances(s).clamp(-8, 7) + 8].permute(2, 0, 1)),
    ],
    ids=["bias", "temperature", "table"],
)
def test_the_score_function_may_have_parameters(compiled, shape, score):
    def f(q, k, v, parameter):
        return score(q @ k.mT / 4, parameter).softmax(-1) @ v

    args = [*operands(), trainable(*shape)]
    check(compiled, f, args)
    assert attention_kernels(f, args, is_backward=True, scheduler="attention_gradient") == 1


def test_layers_may_share_a_learned_bias(compiled):
    def f(q, k, v, bias):
        for _ in range(3):
            q = (q @ k.mT / 4 + bias).softmax(-1) @ v
        return q

    args = [*operands(), trainable(2, 3, QUERIES, KEYS)]
    check(compiled, f, args)
    assert attention_kernels(f, args, is_backward=True, scheduler="attention_gradient") == 3


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_learned_bias_trains_with_16_bit_operands(compiled, dtype):
    def f(q, k, v, bias):
        return ((q @ k.mT).float() / 4 + bias).softmax(-1).to(v.dtype) @ v

    args = [*operands(dtype=dtype), trainable(3, QUERIES, KEYS, dtype=torch.float32)]
    assert_close(train(compiled(f), args)[0], train(f, args)[0], rtol=0.05, atol=0.05)
    assert attention_kernels(f, args, is_backward=True, scheduler="attention_gradient") == 1


def layer(x, qkv_weight, out_weight):
    q, k, v = (x @ qkv_weight).unflatten(-1, (4, SIZE)).transpose(1, 2).split([2, 1, 1], 1)
    k, v = (y[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2) for y in (k * 2, v))
    return causal(q * 2, k, v).transpose(1, 2).flatten(2) @ out_weight


def layer_arguments(dtype=DTYPE):
    shapes = [(3, KEYS, 8), (8, 4 * SIZE), (2 * SIZE, 8)]
    return [(trainable(*shape, dtype=dtype) / 3).detach().requires_grad_() for shape in shapes]


@pytest.mark.usefixtures("both_passes_count_as_fused")
def test_a_layer_saves_each_tensor_once(compiled):
    args = layer_arguments()
    got, saved = train(compiled(layer), args)
    assert_close(got, train(layer, args)[0], **TOLERANCE)
    inputs = {x.untyped_storage().data_ptr() for x in args}
    storages = {x.untyped_storage().data_ptr(): x.untyped_storage().nbytes() for x in saved}
    own_bytes = sum(size for address, size in storages.items() if address not in inputs)
    # For each token: the projection, q, k, the output, and a log-sum-exp for each head.
    assert own_bytes == 3 * KEYS * ((4 + 2 + 1 + 2) * SIZE * DTYPE.itemsize + 2 * 4)


def test_large_scores_in_16_bits_have_gradients_as_accurate_as_eagers(compiled):
    args = [(x * 8).detach().requires_grad_() for x in operands(dtype=torch.bfloat16)]
    exact = train(causal, [x.double() for x in args])[0]
    results = (train(f, args)[0] for f in (compiled(causal), causal))
    for ours, eagers, want in zip(*results, exact, strict=True):
        assert error(ours, want) <= 1.25 * error(eagers, want)


def test_autocast(compiled):
    def f(*args):
        with torch.autocast(DEVICE, torch.bfloat16):
            return layer(*args)

    args = layer_arguments(torch.float32)
    got, saved = train(compiled(f), args)
    assert not quadratic(saved, args, KEYS, KEYS)
    exact = train(layer, [x.double() for x in args])[0]
    for ours, eagers, want in zip(got, train(f, args)[0], exact, strict=True):
        assert error(ours, want) <= 2 * error(eagers, want)


@pytest.mark.usefixtures("either_backward_pass")
def test_a_checkpoint_runs_the_fused_attention_again(compiled):
    def f(x, *weights):
        for _ in range(2):
            x = checkpoint(layer, x, *weights, use_reentrant=False)
        return x

    args = layer_arguments()
    got, saved = train(compiled(f), args)
    assert_close(got, train(f, args)[0], **TOLERANCE)
    assert max(x.numel() for x in saved) == args[0].numel()
    assert attention_kernels(f, args, is_backward=True) >= 2


@pytest.mark.usefixtures("both_passes_count_as_fused")
def test_a_checkpoint_may_need_the_weights_before_the_output(compiled):
    def f(*args):
        return checkpoint(causal, *args, use_reentrant=False)

    args = operands()
    check(compiled, f, args)
    assert attention_kernels(f, args, is_backward=True) == 1


@pytest.mark.usefixtures("both_passes_count_as_fused")
def test_the_gradients_have_contiguous_rows(compiled):
    assert all(x.is_contiguous() for x in train(compiled(causal), operands())[0])


@pytest.mark.usefixtures("both_passes_count_as_fused")
@pytest.mark.parametrize("budget", [0.0, 0.5])
def test_a_memory_budget_is_no_obstacle(compiled, budget):
    args = layer_arguments()
    with torch._functorch.config.patch(activation_memory_budget=budget):
        got, saved = train(compiled(layer), args)
    assert_close(got, train(layer, args)[0], **TOLERANCE)
    assert not quadratic(saved, args, KEYS, KEYS)


@pytest.mark.usefixtures("both_passes_count_as_fused")
def test_the_caller_may_change_the_output_in_place(compiled):
    args, fast = operands(), compiled(causal)
    ours, theirs = (f(*args).mul_(2).square().sum() for f in (fast, causal))
    assert_close(torch.autograd.grad(ours, args), torch.autograd.grad(theirs, args), **TOLERANCE)


def test_a_mask_is_rebuilt_from_the_old_value_of_an_input(compiled):
    def f(q, k, v, offset):
        scores = q @ k.mT / 4
        y = scores.masked_fill(distances(scores) + offset < 0, -math.inf).softmax(-1) @ v
        offset += 7
        return y

    args = operands()
    ours, theirs = (train(g, [*args, torch.tensor(2, device=DEVICE)])[0] for g in (compiled(f), f))
    assert_close(ours, theirs, **TOLERANCE)


def shifted_first(x, v, sink):
    return F.softmax(x - x.amax(dim=-1, keepdim=True).detach(), dim=-1) @ v


def by_log_sum_exp(x, v, sink):
    lse = torch.logsumexp(x, -1)
    return torch.matmul((x - lse[..., None]).exp(), v), lse


def divided_first(x, v, sink):
    terms = torch.exp(x - x.max(-1, keepdim=True)[0])
    return torch.einsum("bhqk,bhkd->bhqd", terms / terms.sum(-1).unsqueeze(-1), v)


def divided_last(x, v, sink):
    x = x.float()
    terms = torch.exp(x - x.amax(-1, keepdim=True))
    return (terms.to(v.dtype) @ v).float() / terms.sum(-1, keepdim=True)


def with_sink_last(x, v, sink):
    joined = torch.cat([x, sink.expand(2, -1, QUERIES, -1)], dim=-1)
    joined = joined - joined.max(dim=-1, keepdim=True).values
    return F.dropout(F.softmax(joined, dim=-1)[..., :-1], 0.0).to(v.dtype) @ v


def with_sink_first_and_hidden_rows(x, v, sink):
    x = x + torch.where(distances(x) < 3, -math.inf, 0).to(x.dtype)
    return torch.cat([sink.expand(2, -1, QUERIES, -1), x], 3).softmax(3)[:, :, :, 1:] @ v


def with_softmax_form(form):
    def f(q, k, v, sink):
        scores = q @ k.mT / 4
        return form(scores.masked_fill(distances(scores) < -9, -math.inf), v, sink)

    return f, [*operands(), trainable(3, 1, 1).requires_grad_("sink" in form.__name__)]


@pytest.mark.usefixtures("both_passes_count_as_fused")
@pytest.mark.parametrize(
    "form",
    [
        shifted_first,
        by_log_sum_exp,
        divided_first,
        divided_last,
        with_sink_last,
        with_sink_first_and_hidden_rows,
    ],
)
def test_other_forms_of_the_softmax_save_no_scores(compiled, form):
    f, args = with_softmax_form(form)
    check(compiled, f, args)
    assert attention_kernels(f, args) == 1


def with_a_detached_sum(x, v, sink):
    terms = (x - x.amax(-1, keepdim=True).detach()).exp()
    return terms / terms.sum(-1, keepdim=True).detach() @ v


def with_a_detached_log_sum_exp(x, v, sink):
    return (x - x.logsumexp(-1, keepdim=True).detach()).exp() @ v


def with_a_changed_sum(x, v, sink):
    terms = (x - x.amax(-1, keepdim=True)).exp()
    total = terms.sum(-1, keepdim=True)
    total.add_(1)
    return terms @ v / total


def with_a_changed_sink(x, v, sink):
    joined = torch.cat([x, sink.expand(2, -1, QUERIES, -1)], -1)
    joined.mul_(2)
    return joined.softmax(-1)[..., :-1] @ v


def with_its_maximum(x, v, sink):
    return x.softmax(-1) @ v, x.amax(-1)


@pytest.mark.parametrize(
    "form",
    [
        with_a_detached_sum,
        with_a_detached_log_sum_exp,
        with_a_changed_sum,
        with_a_changed_sink,
        with_its_maximum,
    ],
)
def test_what_only_resembles_a_form_keeps_its_gradients(compiled, form):
    f, args = with_softmax_form(form)
    assert_close(train(compiled(f), args)[0], train(f, args)[0], **TOLERANCE)


def test_a_sink_beside_hidden_rows_has_gradients_if_nothing_is_fused(compiled):
    f, args = with_softmax_form(with_sink_first_and_hidden_rows)
    args = [x.double() for x in args]
    assert_close(train(compiled(f), args)[0], train(f, args)[0])


def dropped(q, k, v, chance=0.25):
    return F.dropout((q @ k.mT / 4).softmax(-1), chance) @ v


def dropped_in_a_checkpoint(q, k, v):
    return checkpoint(dropped, q, k, v, use_reentrant=False)


@pytest.mark.usefixtures("both_passes_count_as_fused")
@pytest.mark.parametrize(
    ("f", "dynamic"), [(dropped, False), (dropped, True), (dropped_in_a_checkpoint, False)]
)
def test_both_passes_drop_the_same_weights(compiled, f, dynamic):
    q, k, v = operands()
    # With these channels of the values, the output shows the weights.
    shown = torch.eye(KEYS, device=DEVICE, dtype=DTYPE).expand(2, 3, -1, -1)
    args = [q, k, torch.cat([shown, v.detach()], -1).requires_grad_()]
    got, saved = train(compiled(f, dynamic=dynamic), args)
    assert not quadratic(saved, args)
    is_kept = got[0][..., :KEYS] != 0
    assert is_kept.float().mean().item() == pytest.approx(0.75, abs=0.02)
    want = train(lambda q, k, v: ((q @ k.mT / 4).softmax(-1) * is_kept / 0.75) @ v, args)[0]
    assert_close(got, want, **TOLERANCE)


@pytest.mark.usefixtures("both_passes_count_as_fused")
def test_dropout_is_uncorrelated_between_rows_columns_heads_and_calls(compiled):
    length = 256
    q = torch.zeros(2, length, SIZE, device=DEVICE, dtype=DTYPE, requires_grad=True)
    v = torch.eye(length, device=DEVICE, dtype=DTYPE).expand(2, -1, -1)
    fast = compiled(lambda q, v: dropped(q, q, v, 0.5))
    signs = torch.cat([fast(q, v), fast(q, v)]).ne(0).double() * 2 - 1
    for vectors in (signs.flatten(0, 1), signs.mT.flatten(0, 1)):
        # For independent signs, each of these is nearly a standard normal number.
        products = (vectors @ vectors.T / length**0.5).fill_diagonal_(0)
        assert products.std().item() == pytest.approx(1, abs=0.02)
        assert products.abs().max() < 6


def returns_its_weights(q, k, v):
    weights = (q @ k.mT / 4).softmax(-1)
    return weights @ v, weights


def penalizes_its_weights(q, k, v):
    y, weights = returns_its_weights(q, k, v)
    return y + weights.square().mean()


def in_float64(q, k, v):
    return causal(q.double(), k.double(), v.double())


def hooks_its_weights(q, k, v):
    weights = (q @ k.mT / 4).softmax(-1)
    return Doubled.apply(weights) @ v


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2


@pytest.mark.parametrize(
    "f", [returns_its_weights, penalizes_its_weights, in_float64, hooks_its_weights]
)
def test_other_attention_saves_its_weights(compiled, f):
    args = operands()
    got, saved = train(compiled(f), args)
    assert_close(got, train(f, args)[0], **TOLERANCE)
    assert quadratic(saved, args)
