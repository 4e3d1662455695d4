"""Ops that must be generated, through torch.compile and with changing shapes."""

import copy
import itertools
import logging
import random
import re

import pytest
import torch
import torch.nn.functional as F
from fusewright._torch.backend import compile_graph
from fusewright._torch.decompositions import decompositions
from fusewright._torch.options import Options
from fusewright._torch.pipeline import compile_aten
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close


@pytest.fixture
def left(caplog):
    """Gives the names of the ops that PyTorch has been left with."""
    caplog.set_level(logging.DEBUG, "fusewright")

    def names():
        assert "a graph leaves" in caplog.text
        return set(re.findall(r"\d+ x (?:aten\.)?([^.:]+)", caplog.text))

    return names


def channels_last(*shape, device):
    return torch.randn(shape, device=device).contiguous(memory_format=torch.channels_last)


def with_gradient(f, x):
    x = x.detach().requires_grad_()
    y = f(x)
    return y, torch.autograd.grad(y.sin().sum(), x)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_global_pool_trains_channels_last(compiled, device, left, dynamic):
    def f(x):
        return F.adaptive_avg_pool2d(x.relu(), 1).flatten(1).sin()

    fast = compiled(f, dynamic=dynamic)
    for shape in [(4, 6, 3, 5), (2, 7, 4, 3)]:
        x = channels_last(*shape, device=device)
        assert_close(with_gradient(fast, x), with_gradient(f, x))
    assert not left()


def restrided(x, size, stride):
    view = (x + 1).as_strided(size, stride)
    overlaps = any(n > 1 and step == 0 for n, step in zip(size, stride, strict=True))
    return (view * 2, *([] if overlaps else [(x + 2).as_strided_scatter(view * 3, size, stride)]))


def run_traced(f, x, *constants):
    graph = make_fx(lambda x: f(x, *constants), decompositions(), tracing_mode="fake")(x)
    return compile_aten(graph, Options())([x])


@pytest.mark.parametrize(
    "size, stride",
    [
        ((4, 6), (1, 4)),
        ((2, 1, 3, 4), (1, 77, 8, 2)),
        ((3, 2), (8, 3)),
        ((5,), (5,)),
        ((3, 2), (10, 3)),
        ((2, 5, 3), (12, 0, 1)),
        ((), ()),
    ],
)
def test_a_nested_as_strided_is_generated(device, left, size, stride):
    x = torch.randn(2, 3, 4, device=device).permute(2, 0, 1)
    assert_close(run_traced(restrided, x, size, stride), restrided(x, size, stride))
    assert not left()


def restride_parts(x, *view):
    return [y.as_strided(*view) * 2 for y in (x + 1, (x + 1)[:2], (x + 1)[1:, :1])]


def test_any_as_strided_matches_eager(device):
    choose = random.Random(0)
    x = torch.randn(6, 10, device=device).t()
    for _ in range(40):
        size = [choose.randint(1, 3) for _ in range(3)]
        stride = [choose.choice([0, 1, 2, 3, 6, 9]) for _ in range(3)]
        offset = choose.choice([None, None, 0, 2])

        assert_close(
            run_traced(restride_parts, x, size, stride, offset),
            restride_parts(x, size, stride, offset),
        )


def test_as_strided_shares_its_operands_memory(compiled, device):
    def f(x):
        y = x + 1
        x.as_strided((3, 2), (1, 3)).mul_(2)
        return y, y.as_strided((3, 2), (1, 3))

    ours = torch.randn(6, device=device)
    theirs = ours.clone()
    got = compiled(f)(ours)
    assert_close((got, ours), (f(theirs), theirs), check_stride=True)
    assert got[0].data_ptr() == got[1].data_ptr()


def test_as_strided_counts_its_offset_from_the_start_of_memory(compiled, device):
    def f(x):
        return x.as_strided((2,), (1,), 0) + 1, x.view(2, 2).as_strided((2,), (1,), 0) + 1

    fast, whole = compiled(f), torch.arange(8.0, device=device)
    for x in (whole[:4], whole[2:6]):
        assert_close(fast(x), f(x))


RESAMPLING = {
    "avg_pool1d": lambda x: F.avg_pool1d(x[0], 3, 2, 1),
    "avg_pool2d": lambda x: F.avg_pool2d(x, 2),
    "ceil_mode": lambda x: F.avg_pool2d(x, (3, 4), (2, 3), 1, ceil_mode=True),
    "without_padding": lambda x: F.avg_pool2d(x, 3, 2, 1, True, count_include_pad=False),
    "divisor": lambda x: F.avg_pool2d(x, 3, 1, 1, divisor_override=5),
    "large_window": lambda x: F.avg_pool2d(x, 7, 3, 2, ceil_mode=True),
    "adaptive": lambda x: F.adaptive_avg_pool2d(x, (4, 5)),
    "adaptive_larger": lambda x: F.adaptive_avg_pool2d(x, (13, 2)),
    "dilated_max": lambda x: F.max_pool2d(x, 3, 2, 1, (2, 3), True, return_indices=True),
    "max_of_infinities": lambda x: F.max_pool2d(x - torch.inf, 3, 1, 1, 2, return_indices=True),
    "nearest": lambda x: F.interpolate(x, scale_factor=2),
    "nearest_to_size": lambda x: F.interpolate(x, (5, 17)),
    "bilinear": lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
    "bilinear_corners": lambda x: F.interpolate(x, (5, 17), mode="bilinear", align_corners=True),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", RESAMPLING)
def test_pooling_and_upsampling_are_generated(compiled, device, left, name, dynamic):
    fast = compiled(RESAMPLING[name], dynamic=dynamic)
    for shape in [(2, 16, 8, 10), (2, 16, 11, 9)][: 1 + dynamic]:
        x = channels_last(*shape, device=device)
        # On a GPU, eager's position for a window of infinities depends on the layout.
        assert_close(fast(x), RESAMPLING[name](x.cpu()), check_stride=True, check_device=False)
    assert not left()


@pytest.mark.parametrize("dynamic", [False, True])
def test_slices_train(compiled, device, left, dynamic):
    def f(x):
        y = x.clone()
        y[1::3] = x[1::3].cos()
        return y.sum(0) + x[-3:].sum(0) + x[2:-1, ::2].sum() + x[50:].sum() + x[-50:2].sum()

    fast = compiled(f, dynamic=dynamic)
    for shape in [(7, 5), (9, 6)]:
        x = torch.randn(shape, device=device)
        assert_close(with_gradient(fast, x), with_gradient(f, x))
    assert not left()


def test_the_gradient_of_a_slice_is_a_pad(compiled, device, left, caplog):
    with_gradient(compiled(lambda x: x[:, 1:3] * 2), torch.randn(3, 5, device=device))
    assert "pad_axis(" in caplog.text and "cat(" not in caplog.text


OPTIMIZERS = {
    "adamw": lambda p: torch.optim.AdamW(p, lr=0.1, foreach=True),
    "amsgrad": lambda p: torch.optim.Adam(p, lr=0.1, amsgrad=True, maximize=True, foreach=True),
    "momentum": lambda p: torch.optim.SGD(p, 0.1, momentum=0.9, weight_decay=0.1, foreach=True),
    "nesterov": lambda p: torch.optim.SGD(p, 0.1, momentum=0.9, nesterov=True, foreach=True),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_steps_in_place(compiled, device, left, caplog, name):
    ours = [torch.randn(shape, device=device, requires_grad=True) for shape in [(3, 4), (5,), ()]]
    theirs, addresses = copy.deepcopy(ours), [p.data_ptr() for p in ours]
    optimizer, eager = OPTIMIZERS[name](ours), OPTIMIZERS[name](theirs)
    # PyTorch's optimizers break the graph on purpose.
    step = torch.compile(optimizer.step, backend=compile_graph)
    for _ in range(4):
        for p, q in zip(ours, theirs, strict=True):
            p.grad = torch.randn_like(p)
            q.grad = p.grad.clone()
        step(), eager.step()
        assert_close(ours, theirs)
    assert [p.data_ptr() for p in ours] == addresses
    assert not left() and caplog.text.count(" into ") >= 2 * len(ours)


def test_foreach_ops_take_numbers_lists_and_tensors(compiled, device, left):
    def f(xs, ys, scale):
        results = [
            torch._foreach_add(xs, ys, alpha=3),
            torch._foreach_sub(xs, [1, 2.5]),
            torch._foreach_mul(xs, scale),
            torch._foreach_addcdiv(xs, ys, xs, [2, 3]),
            torch._foreach_lerp(xs, ys, 0.25),
            torch._foreach_pow(2.0, xs),
            torch._foreach_maximum(xs, 0.5),
            torch._foreach_minimum(xs, ys),
            torch._foreach_norm(xs),
        ]
        torch._foreach_copy_(ys, xs)
        torch._foreach_zero_(xs)
        return list(itertools.chain(*results))

    ours = [[torch.randn(shape, device=device) for shape in [(3, 4), (5,)]] for _ in range(2)]
    theirs, scale = copy.deepcopy(ours), torch.tensor(3.0, device=device)
    assert_close((compiled(f)(*ours, scale), ours), (f(*theirs, scale), theirs))
    assert not left()


def test_batch_norm_uses_its_running_statistics(compiled, device, left):
    norm = torch.nn.BatchNorm2d(3, device=device)
    x = channels_last(2, 3, 4, 5, device=device)
    norm(x * 3 + 1)
    norm.eval()
    assert_close(with_gradient(compiled(norm), x), with_gradient(norm, x))
    assert not left()


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_classes_of_a_multi_label_target_end_at_minus_one(compiled, device, dynamic):
    x = torch.randn(2, 5, device=device, requires_grad=True)
    target = torch.tensor([[4, -1, 2, 1, 0], [2, 3, -1, -1, -1]], device=device)
    loss = compiled(F.multilabel_margin_loss, dynamic=dynamic)
    got, want = (
        (y, torch.autograd.grad(y, x))
        for y in (loss(x, target), F.multilabel_margin_loss(x, target))
    )
    assert_close(got, want)


def test_a_norm_removes_an_axis_of_size_one(compiled, device, left):
    def f(x):
        return x.norm(dim=-1), torch.linalg.vector_norm(x, 3, (-3, -1)), x.norm(1, -1, True)

    x = torch.randn(1, 4, 1, device=device)
    assert_close(compiled(f)(x), f(x))
    assert not left()
