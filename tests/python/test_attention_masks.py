"""PyTorch's attention kernels get no mask that is always causal, or that hides nothing."""

import pytest
import torch
import torch.nn.functional as F
from conftest import DEVICE, needs_gpu
from fusewright._torch import constants
from fusewright._torch.sdpa import mask_values
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.profiler import ProfilerActivity, profile
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

DTYPE = torch.bfloat16 if DEVICE == "cuda" else torch.float32
TOLERANCE = {"rtol": 3e-2, "atol": 3e-2} if DEVICE == "cuda" else {"rtol": 1e-4, "atol": 1e-4}
KERNELS = {"cudnn": SDPBackend.CUDNN_ATTENTION, "efficient": SDPBackend.EFFICIENT_ATTENTION}


@pytest.fixture(params=KERNELS if DEVICE == "cuda" else ["flash"])
def kernel(request):
    with sdpa_kernel(KERNELS.get(request.param, SDPBackend.FLASH_ATTENTION)):
        yield request.param


def operands(queries=24, keys=24, trains=True):
    """Queries, keys and values. For inference they are laid out as a model's projections are.

    For training they are contiguous, so that eager and compiled steps get gradients of one layout.
    PyTorch 2.11 reuses cuDNN's plan for a backward pass whatever the gradient's strides.
    """
    tensors = [torch.randn(2, n, 3, 64, device=DEVICE, dtype=DTYPE) for n in (queries, keys, keys)]
    views = [x.transpose(1, 2) for x in tensors]
    return [x.contiguous().requires_grad_() for x in views] if trains else views


def step(f, args):
    """The results, and the gradients of the first."""
    torch.manual_seed(1)
    results = f(*args)
    results = list(results) if isinstance(results, tuple) else [results]
    leaves = [x for x in args if x.requires_grad]
    gradients = torch.autograd.grad(results[0], leaves, results[0].detach().cos()) if leaves else []
    return results, gradients


def masks_passed(fast, f, *args):
    """Holds a step to eager's, and says of each call of a kernel whether it got a mask."""
    (results, gradients), (expected, expected_gradients) = step(fast, args), step(f, args)
    assert_close(results, expected, **TOLERANCE)
    assert results[0].squeeze().stride() == expected[0].squeeze().stride()
    assert_close(gradients, expected_gradients, **TOLERANCE)
    with profile(activities=[ProfilerActivity.CPU], record_shapes=True) as trace:
        step(fast, args)
    calls = [e for e in trace.events() if e.name.startswith("aten::_scaled_dot_product")]
    keys = args[1].size(-2)
    return [any(len(x) in (2, 4) and x[-1] == keys for x in call.input_shapes) for call in calls]


def attention_with(mask_of, **options):
    def f(q, k, v):
        mask = mask_of(q.size(-2), k.size(-2))
        return F.scaled_dot_product_attention(q, k, v, mask, **options)

    return f


def everything(queries, keys):
    return torch.ones(queries, keys, dtype=torch.bool, device=DEVICE)


def causal(queries, keys):
    return everything(queries, keys).tril()


def packed(queries, keys, period=1000):
    """As transformers builds it: a new sequence starts where the position does not go up by 1."""
    positions = (torch.arange(keys, device=DEVICE) % period).expand(2, -1)
    sequence = (positions.diff(prepend=positions[:, :1] - 1) != 1).cumsum(-1)
    batch = torch.arange(2, device=DEVICE)[:, None, None, None]
    i, j = torch.arange(queries, device=DEVICE)[:, None], torch.arange(keys, device=DEVICE)
    return (j <= i) & (sequence[batch, i] == sequence[batch, j])


def mapped(queries, keys):
    i, j = torch.arange(queries, device=DEVICE), torch.arange(keys, device=DEVICE)
    return torch.vmap(lambda query: torch.vmap(lambda key: key <= query)(j))(i)


def additive(queries, keys, hidden=-torch.inf):
    zero = torch.tensor(0.0, dtype=DTYPE, device=DEVICE)
    return torch.where(causal(queries, keys), zero, hidden)


def zeros(_, keys):
    return torch.zeros(2, 1, 1, keys, dtype=DTYPE, device=DEVICE)


def sliced(queries, keys):
    return causal(40, 40)[None, None, :queries, :keys].expand(2, 3, -1, -1)


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("mask_of", [causal, packed, mapped, additive, sliced, everything, zeros])
def test_a_constant_mask_is_removed(compiled, kernel, mask_of, trains):
    f = attention_with(mask_of)
    assert masks_passed(compiled(f), f, *operands(trains=trains)) == [False] * (1 + trains)


def two_sequences(queries, keys):
    return packed(queries, keys, period=16)


def window(queries, keys):
    return causal(queries, keys).triu(-22)


def finite(queries, keys):
    return additive(queries, keys, hidden=-65504.0)


def biased(queries, keys):
    return additive(queries, keys) + torch.eye(queries, keys, dtype=DTYPE, device=DEVICE)


def causal_in_one_row(queries, keys):
    return torch.stack([causal(queries, keys), everything(queries, keys)])[:, None]


def first_key(_, keys):
    return causal(1, keys)


def written(queries, keys):
    mask = causal(queries, keys)
    mask[:, :2].fill_(True)
    return mask


@pytest.mark.parametrize(
    "mask_of", [two_sequences, window, finite, biased, causal_in_one_row, first_key, written]
)
def test_any_other_constant_mask_stays(compiled, kernel, mask_of):
    f = attention_with(mask_of)
    assert masks_passed(compiled(f), f, *operands()) == [True, True]


@pytest.mark.parametrize(
    ("queries", "keys", "diagonal"), [(16, 40, 0), (1, 40, 0), (40, 16, 0), (16, 40, 24)]
)
def test_causal_means_aligned_at_the_top_left(compiled, kernel, queries, keys, diagonal):
    f = attention_with(lambda *lengths: everything(*lengths).tril(diagonal))
    assert masks_passed(compiled(f), f, *operands(queries, keys)) == [diagonal != 0] * 2


def test_a_mask_that_depends_on_an_input_stays(compiled, kernel):
    def f(q, k, v, is_token):
        return F.scaled_dot_product_attention(q, k, v, causal(24, 24) & is_token)

    fast = compiled(f)
    for tokens in (24, 9):
        is_token = torch.arange(24, device=DEVICE) < tokens
        assert masks_passed(fast, f, *operands(), is_token) == [True, True]


@pytest.mark.parametrize("eager_random", [False, True])
def test_a_random_mask_stays(compiled, kernel, eager_random):
    f = attention_with(lambda *lengths: torch.rand(lengths, device=DEVICE) < 2)
    fast = compiled(f, options={"fallback_random": eager_random})
    assert masks_passed(fast, f, *operands()) == [True, True]


def test_a_mask_of_dynamic_lengths_stays(compiled, kernel):
    f = attention_with(window)
    fast = compiled(f, dynamic=True)
    for length in (16, 40):
        assert masks_passed(fast, f, *operands(length, length)) == [True, True]


def test_a_mask_that_is_too_large_to_evaluate_stays(compiled, kernel, monkeypatch):
    monkeypatch.setattr(constants, "MOST_BYTES", 24 * 24)
    f = attention_with(causal)
    assert masks_passed(compiled(f), f, *operands()) == [True, True]


def test_layers_share_one_evaluation_of_a_mask_that_is_also_returned(compiled, kernel, monkeypatch):
    def f(q, k, v):
        mask = packed(24, 24)
        q = F.scaled_dot_product_attention(q, k, v, mask)
        q = checkpoint(F.scaled_dot_product_attention, q, k, v, mask, use_reentrant=False)
        return F.scaled_dot_product_attention(q, k, v, window(24, 24)), mask

    evaluated = []

    def evaluate(*args):
        evaluated.append(constants.evaluate(*args))
        return evaluated[-1]

    monkeypatch.setattr(mask_values, "evaluate", evaluate)
    passed = masks_passed(compiled(f), f, *operands())
    # The checkpointed layer runs forward twice.
    assert sorted(passed) == [False] * 5 + [True] * 2
    assert len(evaluated) == 2


def test_a_mask_is_removed_under_autocast(compiled, kernel):
    f = torch.autocast(DEVICE, torch.bfloat16)(attention_with(additive))
    args = [x.detach().float() for x in operands()]
    fast = compiled(f)
    assert_close(fast(*args), f(*args), rtol=3e-2, atol=3e-2)
    assert masks_passed(fast, fast, *args) == [False]


def test_a_bad_index_in_a_mask_is_reported_by_the_call(compiled):
    f = attention_with(lambda *lengths: causal(*lengths)[torch.arange(24, device=DEVICE) + 1])
    if DEVICE == "cuda":
        pytest.skip("a GPU reports a bad index only later")
    with pytest.raises((IndexError, RuntimeError, ValueError), match="index") as error:
        compiled(f)(*operands())
    assert not isinstance(error.value, torch._dynamo.exc.BackendCompilerFailed)


@needs_gpu
def test_dropout_draws_as_it_does_with_the_mask(compiled, kernel):
    f = attention_with(causal, dropout_p=0.3)
    assert masks_passed(compiled(f), f, *operands()) == [False, False]


@needs_gpu
def test_a_step_is_replayed_without_its_mask(compiled, kernel):
    f = attention_with(packed)
    fast, args = compiled(f, mode="reduce-overhead"), operands()
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        assert_close(step(fast, args), step(f, args), **TOLERANCE)
