"""What a training graph saves of an MLP, given that a product's epilogue can store a value."""

import logging

import pytest
import torch
import torch.nn.functional as F
from conftest import cli
from fusewright._torch import epilogues
from fusewright._torch.lowerings import products
from torch.testing import assert_close

ROWS, WIDTH, HIDDEN = 96, 16, 40


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(products, "is_on_gpu", lambda x: True)


def gated(x, gate, up, down):
    return F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down)


def with_gelu(x, gate, up, down):
    return F.linear(F.gelu(F.linear(x, up)), down)


def with_relu(x, gate, up, down):
    return F.linear(F.relu(F.linear(x, up)), down)


def with_untransposed_weight(x, gate, up, down):
    hidden = F.linear(x, up)
    return (0.5 * hidden * (1 + torch.tanh(hidden))).flatten(0, 1) @ down.t().contiguous()


def with_sum(x, gate, up, down):
    return F.linear(F.linear(x, gate) + F.linear(x, up), down)


def arguments(device, width=WIDTH, hidden=HIDDEN):
    shapes = [(2, ROWS // 2, width), (hidden, width), (hidden, width), (width, hidden)]
    return [
        torch.randn(shape).div(4).to(device, torch.bfloat16).requires_grad_() for shape in shapes
    ]


def saved_activations(result):
    saved = result.grad_fn.saved_tensors
    return sum(x.numel() == ROWS * HIDDEN and x.is_floating_point() for x in saved)


@pytest.mark.parametrize(
    ("f", "count", "dynamic"),
    [
        (gated, 2, False),
        (gated, 2, True),
        (with_gelu, 1, False),
        (with_relu, 1, False),
        (with_untransposed_weight, 1, False),
        (with_sum, 1, False),
    ],
)
def test_a_deep_product_saves_only_what_its_epilogue_reads(
    compiled, device, monkeypatch, f, count, dynamic
):
    monkeypatch.setattr(epilogues, "LEAST_DEPTH", WIDTH)
    args = arguments(device)
    got, want = compiled(lambda *x: f(*x) * 2, dynamic=dynamic)(*args), f(*args) * 2
    assert saved_activations(got) == count
    grad = torch.randn_like(want)
    ours, theirs = (torch.autograd.grad(y, args, grad, allow_unused=True) for y in (got, want))
    assert_close(ours, theirs, rtol=2e-2, atol=2e-2)


def test_a_shallow_product_saves_its_activation_too(compiled, device):
    assert saved_activations(compiled(lambda *x: gated(*x) * 2)(*arguments(device))) == 3


def test_the_activation_needs_no_kernel_of_its_own(compiled, device, caplog, monkeypatch, tmp_path):
    def kernels(least_depth):
        monkeypatch.setattr(epilogues, "LEAST_DEPTH", least_depth)
        torch._dynamo.reset()
        with caplog.at_level(logging.DEBUG, "fusewright"):
            compiled(gated)(*arguments(device, 64, 256)).sum().backward()
        backward = [x.args[0] for x in caplog.records if x.msg.startswith("its fusion is")][-1]
        (tmp_path / "f.fuse").write_text(backward)
        return cli("explain", tmp_path / "f.fuse", "--arch", "sm_90").stdout.count("\n  kernel ")

    assert 0 < kernels(64) <= kernels(65)
