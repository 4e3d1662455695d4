"""Any of PyTorch's own samples of ops and modules, forward and backward, static and dynamic.

test_op_samples.py shows which ops are generated. This shows that all others still run, through
torch.compile itself. By default it takes a seeded choice, which FUSEWRIGHT_FUZZ_SEED changes. With
FUSEWRIGHT_OP_SAMPLES set, it takes that many samples of every op and module.
"""

import copy
import functools
import os
import random

import pytest
import torch
from conftest import DEVICE, INEXACT_IN_EAGER
from fusewright._torch.backend import compile_graph
from torch.testing import assert_close
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

SEED = int(os.environ.get("FUSEWRIGHT_FUZZ_SEED", "0"))
SAMPLES = int(os.environ.get("FUSEWRIGHT_OP_SAMPLES", "0"))
# Their backward passes have failed before, so they are always tried.
ALWAYS = ["index_fill", "nn.functional.multilabel_margin_loss"]
# The values of their results are arbitrary.
UNINITIALIZED = ("empty", "new_empty", "resize_", "resize_as_")
TOLERANCES = {
    torch.float32: 2e-4,
    torch.complex64: 2e-4,
    torch.complex32: 1e-2,
    torch.float16: 1e-2,
    torch.bfloat16: 5e-2,
}


class RandomnessWatcher(TorchDispatchMode):
    has_drawn = False

    def __torch_dispatch__(self, op, types, args=(), keywords=None):
        generators = torch.get_device_module(DEVICE) if DEVICE == "cuda" else torch
        is_seeded = torch.Tag.nondeterministic_seeded in op.tags
        before = generators.get_rng_state() if is_seeded else None
        result = op(*args, **(keywords or {}))
        self.has_drawn |= is_seeded and not torch.equal(before, generators.get_rng_state())
        return result


def tensors_in(tree):
    return [x for x in pytree.tree_leaves(tree) if isinstance(x, torch.Tensor)]


def outcome(function, args, keywords, wrap):
    """The results, the arguments and buffers afterwards, and the gradients."""

    def own(x):
        if not isinstance(x, torch.Tensor):
            return x
        return copy.deepcopy(x.detach()).requires_grad_(x.requires_grad)

    args, keywords = pytree.tree_map(own, (args, keywords))
    state = []
    if isinstance(function, torch.nn.Module):
        function = copy.deepcopy(function)
        state = [*function.parameters(), *function.buffers()]
    torch.manual_seed(0)
    results = tensors_in(wrap(lambda: function(*args, **keywords))())
    given = [*tensors_in((args, keywords)), *state]
    sources = [x for x in given if x.requires_grad]
    ends = [y for y in results if y.requires_grad and y.layout == torch.strided]
    weights = [torch.linspace(0.5, 1.5, y.numel()).view(y.shape).to(y) for y in ends]
    gradients = torch.autograd.grad(ends, sources, weights, materialize_grads=True) if ends else []
    return [x.detach() for x in (*results, *given, *gradients)]


def compare(got, want, compares_values):
    assert [(x.dtype, x.shape) for x in got] == [(x.dtype, x.shape) for x in want]
    if not compares_values:
        return
    tolerance = max((TOLERANCES.get(x.dtype, 1e-7) for x in want), default=0)
    for a, b in zip(got, want, strict=True):
        if not (b.is_floating_point() or b.is_complex()):
            assert_close(a, b)
            continue
        a, b = (
            x.to_dense().to(torch.complex128 if x.is_complex() else torch.double) for x in (a, b)
        )
        # A gradient is a sum, whose small elements have the error of its large terms.
        largest = float(b.abs().nan_to_num(0, 0, 0).max()) if b.numel() else 0
        scale = max(1, min(largest, 1e3))
        assert_close(a, b, rtol=tolerance, atol=tolerance * scale, equal_nan=True)


def check(function, args, keywords, dynamic, compares_values=True):
    def outcome_with(backend):
        torch._dynamo.reset()
        wrap = functools.partial(torch.compile, backend=backend, dynamic=dynamic)
        return outcome(function, args, keywords, wrap)

    try:
        with RandomnessWatcher() as watcher:
            outcome(function, args, keywords, lambda f: f)
        want = outcome(function, args, keywords, lambda f: f)
    except (RuntimeError, AssertionError) as error:
        pytest.skip(f"eager refuses it: {str(error)[:100]}")
    compares_values &= not watcher.has_drawn
    # A fault of the comparison itself must not pass for one of PyTorch's below.
    compare(want, want, compares_values)
    try:
        compare(outcome_with(compile_graph), want, compares_values)
    except Exception:
        # That backend runs eager's own kernels, so the fault then lies before any backend.
        try:
            compare(outcome_with("aot_eager"), want, compares_values)
        except Exception as theirs:
            pytest.skip(f"PyTorch's own tracing fails: {str(theirs)[:100]}")
        raise


def cases(entries, name_of, count):
    """Numbers the samples of each entry. Odd ones are compiled with dynamic shapes."""
    if not SAMPLES:
        chosen = random.Random(SEED).sample(entries, count)
        entries = chosen + [x for x in entries if name_of(x) in ALWAYS and x not in chosen]
    for position, entry in enumerate(entries):
        for number in range(SAMPLES) if SAMPLES else [position % 2]:
            yield pytest.param(entry, number, id=f"{name_of(entry)}-{number}")


@pytest.mark.parametrize("op, number", list(cases(op_db, lambda op: op.full_name, 50)))
def test_an_op_matches_eager(op, number):
    dice = random.Random(f"{SEED} {op.full_name} {number}")
    dtypes = sorted(op.supported_dtypes(DEVICE) - {*INEXACT_IN_EAGER.get(op.name, [])}, key=str)
    # The first samples are those that have gradients, and the later ones have any dtype.
    if number < 2 and torch.float32 in dtypes:
        dtypes = [torch.float32]
    if not dtypes:
        pytest.skip("it does not run on this device")
    dtype = dice.choice(dtypes)
    trains = op.supports_autograd and dtype in op.supported_backward_dtypes(DEVICE)
    torch.manual_seed(dice.randrange(1 << 30))
    samples = list(op.sample_inputs_func(op, DEVICE, dtype, trains))
    if not samples:
        pytest.skip("it has no samples")
    sample = dice.choice(samples)
    args = sample.input, *sample.args
    check(op.op, args, sample.kwargs, number % 2 == 1, not op.name.startswith(UNINITIALIZED))


@pytest.mark.parametrize("info, number", list(cases(module_db, lambda info: info.name, 12)))
def test_a_module_matches_eager(info, number):
    dice = random.Random(f"{SEED} {info.name} {number}")
    trains = dice.random() < 0.7
    torch.manual_seed(dice.randrange(1 << 30))
    samples = info.module_inputs_func(info, DEVICE, torch.float32, True, trains)
    sample = dice.choice([x for x in samples if x.forward_input is not None])
    made, given = sample.constructor_input, sample.forward_input
    module = info.module_cls(*made.args, **made.kwargs).to(DEVICE).train(trains)
    if info.is_lazy:
        module(*given.args, **given.kwargs)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        check(module, given.args, given.kwargs, number % 2 == 1)
