"""The backward passes of pooling, resizing and padding, against eager PyTorch."""

import fusewright
import pytest
import torch
import torch.nn.functional as F
from fusewright import ops
from test_lowerings import left, with_gradient  # noqa: F401
from torch.testing import assert_close

IMAGE = (2, 3, 11, 14)
VOLUME = (2, 2, 5, 6, 7)


def gradient_of(f, x):
    """A random gradient for the result, and eager's gradient of x for it."""
    x = x.detach().requires_grad_()
    y = f(x)
    grad = torch.randn_like(y)
    return grad, torch.autograd.grad(y, x, grad)[0]


@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((2, 3, 17), (3, 2, 1, 1, False)),
        (IMAGE, (2, 3, 0, 1, True)),
        (IMAGE, ([3, 2], [2, 3], 1, [2, 3], True)),
        (IMAGE, (5, 1, 2, 1, False)),
        (VOLUME, (3, 2, 1, 1, True)),
    ],
)
def test_max_pool(device, shape, window):
    x = torch.randint(4, shape, device=device).float()
    pool = getattr(F, f"max_pool{len(shape) - 2}d")
    grad, want = gradient_of(lambda x: pool(x, *window), x)
    _, indices = pool(x, *window, return_indices=True)
    backward = fusewright.jit(lambda g, i: ops.max_pool_backward(g, i, shape[2:], *window))
    assert_close(backward(grad, indices), want)


def resized(mode, coordinates="half_pixel", **options):
    return lambda g, size: ops.resize_backward(g, size, mode, coordinates, **options)


def interpolated(*args, **options):
    return lambda x: F.interpolate(x, *args, **options)


PAIRS = {
    "avg": (
        lambda g, size: ops.avg_pool_backward(g, size, 3, 2, 1, 1, True, count_include_pad=False),
        lambda x: F.avg_pool2d(x, 3, 2, 1, True, False),
    ),
    "avg_with_gaps": (
        lambda g, size: ops.avg_pool_backward(g, size, 2, [2, 3], divisor_override=3),
        lambda x: F.avg_pool2d(x, 2, [2, 3], divisor_override=3),
    ),
    "avg_wide": (
        lambda g, size: ops.avg_pool_backward(g, size, [1, 19], 1, [0, 9]),
        lambda x: F.avg_pool2d(x, [1, 19], 1, [0, 9]),
    ),
    "adaptive": (ops.adaptive_avg_pool_backward, lambda x: F.adaptive_avg_pool2d(x, (4, 7))),
    "adaptive_up": (ops.adaptive_avg_pool_backward, lambda x: F.adaptive_avg_pool2d(x, (25, 1))),
    "nearest": (resized("nearest", "asymmetric", rounding="floor"), interpolated((7, 42))),
    "bilinear": (resized("linear"), interpolated((20, 5), mode="bilinear")),
    "bilinear_whole": (resized("linear"), interpolated((33, 28), mode="bilinear")),
    "bilinear_far": (resized("linear"), interpolated((100, 140), mode="bilinear")),
    "bilinear_corners": (
        resized("linear", "align_corners"),
        interpolated((1, 30), mode="bilinear", align_corners=True),
    ),
    "bilinear_scales": (
        resized("linear", scales=[1.7, 0.6]),
        interpolated(scale_factor=(1.7, 0.6), mode="bilinear"),
    ),
    "bicubic": (resized("cubic"), interpolated((22, 5), mode="bicubic")),
    "reflection": (
        lambda g, _: ops.reflection_pad_backward(g, [13, 2, 0, 4]),
        lambda x: F.pad(x, [13, 2, 0, 4], "reflect"),
    ),
    "replication": (
        lambda g, _: ops.replication_pad_backward(g, [20, 2, -3, 1]),
        lambda x: F.pad(x, [20, 2, -3, 1], "replicate"),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_composite_matches_autograd(device, name):
    composite, forward = PAIRS[name]
    grad, want = gradient_of(forward, torch.randn(IMAGE, dtype=torch.float64, device=device))
    assert_close(fusewright.jit(lambda g: composite(g, IMAGE[2:]))(grad), want)


def test_an_infinite_gradient_reaches_only_its_own_inputs(device):
    x = torch.randn(1, 1, 9, device=device, requires_grad=True)
    grad = torch.ones(1, 1, 20, device=device)
    grad[..., 7] = torch.inf
    [want] = torch.autograd.grad(F.interpolate(x, 20, mode="linear"), x, grad)
    assert_close(fusewright.jit(lambda g: ops.resize_backward(g, [9], "linear"))(grad), want)


def small_unet(x):
    h = F.avg_pool2d(F.max_pool2d(x, 2), 2, 1)
    h = F.interpolate(h, scale_factor=2) + F.interpolate(h, scale_factor=2, mode="bilinear")
    return F.interpolate(h, (9, 15), mode="bicubic", align_corners=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_training_leaves_nothing_to_pytorch(compiled, device, left, dynamic):  # noqa: F811
    fast = compiled(small_unet, dynamic=dynamic)
    for shape in [IMAGE, (3, 4, 12, 7)][: 1 + dynamic]:
        x = torch.randn(shape, device=device)
        assert_close(with_gradient(fast, x), with_gradient(small_unet, x), atol=1e-4, rtol=1e-4)
    assert not left()


def test_the_ops_that_only_a_gpu_generates_train_on_any_device(compiled, device):
    def f(x):
        h = F.max_pool2d(F.pad(x, [1, 1, 2, 1], "reflect"), 3, 2, 1)
        return F.adaptive_avg_pool2d(F.pad(h, [1, 0, 0, 2], "replicate"), (4, 5))

    x = torch.randn(IMAGE, device=device)
    assert_close(with_gradient(compiled(f), x), with_gradient(f, x))


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        (IMAGE, {"scale_factor": 1.5}),
        (IMAGE, {"scale_factor": 2, "mode": "bilinear"}),
        (IMAGE, {"scale_factor": 2, "mode": "bicubic"}),
        (VOLUME, {"scale_factor": 3, "mode": "nearest-exact"}),
        (VOLUME, {"size": 4, "mode": "trilinear"}),
    ],
)
def test_a_resize_trains_channels_last(compiled, device, shape, options):
    layout = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
    x = torch.randn(shape, device=device).contiguous(memory_format=layout)
    f = interpolated(**options)
    assert_close(with_gradient(compiled(f), x), with_gradient(f, x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda g: ops.avg_pool_backward(g, [9], 2), "an input size for each spatial axis"),
        (lambda g: ops.avg_pool_backward(g, [22, 20], 2), "each window along axis 3"),
        (lambda g: ops.max_pool_backward(g, g, [22, 28], 2), "must be integers"),
        (lambda g: ops.resize_backward(g, [4], scales=[2]), "longer than the scaled input"),
        (lambda g: ops.reflection_pad_backward(g, [7, 0]), "reflection must be shorter"),
        (lambda g: ops.replication_pad_backward(g, [1]), "a pair of amounts"),
    ],
)
def test_bad_options_are_named(function, message):
    with pytest.raises(fusewright.UserError, match=message):
        fusewright.jit(function)(torch.zeros(IMAGE))
