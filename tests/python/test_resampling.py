"""The pooling and resizing composites, against eager PyTorch."""

import fusewright
import pytest
import torch
import torch.nn.functional as F
from fusewright import ops
from torch.testing import assert_close

IMAGE = (2, 3, 11, 14)


def with_ties_and_nans(shape, device):
    """Few distinct values, so that most windows have a tie, and some have only -inf."""
    values = torch.tensor([-torch.inf] * 4 + [0, 1, 1, 2] * 4 + [torch.nan])
    x = values[torch.randint(len(values), shape)]
    x[0, 0] = -torch.inf
    x[0, 1] = x[0, 1].nan_to_num()
    return x.to(device)


@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((2, 3, 17), (3, 2, 1, 1, False)),
        (IMAGE, (2, 2, 0, 1, True)),
        (IMAGE, ([3, 2], [2, 3], 1, [2, 3], True)),
        (IMAGE, ([5, 6], [2, 3], 2, [2, 1], True)),
        ((2, 2, 6, 7, 8), (2, 2, 1, 1, True)),
        ((2, 2, 6, 7, 8), (3, 2, 1, 2, False)),
    ],
)
def test_max_pool_finds_the_elements_that_eager_finds(device, shape, window):
    x = with_ties_and_nans(shape, device)
    eager = getattr(F, f"max_pool{len(shape) - 2}d")
    got = fusewright.jit(lambda x: ops.max_pool_with_indices(x, *window))(x)
    want = eager(x.cpu(), *window, return_indices=True)
    assert_close(got, want, equal_nan=True, check_device=False)


@pytest.mark.parametrize("size", [3, 7])
@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.float8_e4m3fn])
def test_the_padding_of_a_max_pool_never_wins_in_a_dtype_without_infinities(device, dtype, size):
    x = torch.randint(-128, -100, IMAGE, device=device).to(dtype)
    got = fusewright.jit(lambda x: ops.max_pool(x, size, 2, 1))(x)
    assert got.dtype == dtype
    assert_close(got.float(), F.max_pool2d(x.float(), size, 2, 1))


@pytest.mark.parametrize("size", [3, 7])
@pytest.mark.parametrize("count_include_pad", [False, True])
def test_avg_pool_counts_the_elements_of_dilated_windows_with_uneven_padding(
    device, size, count_include_pad
):
    def window_sums(x, fill):
        """The zeros stand for what a partial window has beyond the padding."""
        padded = F.pad(F.pad(x, [1, 0, 3, 2], value=fill), [0, 2, 0, 2])
        return F.conv2d(padded, x.new_ones(1, 1, size, size), stride=3, dilation=2)

    def pool(x):
        return ops.avg_pool(x, size, 3, [3, 1], 2, True, [2, 0], count_include_pad)

    x = torch.randn(2, 1, 18, 19, dtype=torch.float64, device=device)
    want = window_sums(x, 0) / window_sums(torch.ones_like(x), float(count_include_pad))
    assert_close(fusewright.jit(pool)(x), want)


def test_an_average_of_halves_rounds_once(device):
    x = torch.full(IMAGE, 40000, dtype=torch.float16, device=device)
    assert fusewright.jit(lambda x: ops.avg_pool(x, 2))(x).eq(40000).all()


def resized(shape, mode, coordinates="half_pixel", **options):
    return lambda x: ops.resize(x, shape, mode, coordinates, **options)


def interpolated(*args, **options):
    return lambda x: F.interpolate(x, *args, **options)


PAIRS = {
    "lp": (lambda x: ops.lp_pool(x, 3, 3, 2), lambda x: F.lp_pool2d(x.abs(), 3, 3, 2)),
    "adaptive_avg": (
        lambda x: ops.adaptive_avg_pool(x, [4, 7]),
        lambda x: F.adaptive_avg_pool2d(x, (4, 7)),
    ),
    "adaptive_max": (
        lambda x: ops.adaptive_max_pool(x - 9, [13, 5]),
        lambda x: F.adaptive_max_pool2d(x - 9, (13, 5)),
    ),
    "nearest": (resized([7, 28], "nearest", "asymmetric", rounding="floor"), interpolated((7, 28))),
    "nearest_exact": (
        resized([33, 9], "nearest", rounding="round_prefer_ceil"),
        interpolated((33, 9), mode="nearest-exact"),
    ),
    "bilinear": (resized([20, 5], "linear"), interpolated((20, 5), mode="bilinear")),
    "bilinear_corners": (
        resized([1, 30], "linear", "align_corners"),
        interpolated((1, 30), mode="bilinear", align_corners=True),
    ),
    "bilinear_scales": (
        resized([18, 8], "linear", scales=[1.7, 0.6]),
        interpolated(scale_factor=(1.7, 0.6), mode="bilinear"),
    ),
    "trilinear": (
        resized([4, 6, 19], "linear"),
        lambda x: F.interpolate(x[None], (4, 6, 19), mode="trilinear")[0],
    ),
    "bicubic": (resized([20, 5], "cubic"), interpolated((20, 5), mode="bicubic")),
    "bilinear_antialias": (
        resized([4, 20], "linear", antialias=True, exclude_outside=True),
        interpolated((4, 20), mode="bilinear", antialias=True),
    ),
    "bicubic_antialias": (
        resized([4, 3], "cubic", antialias=True, exclude_outside=True, cubic_coefficient=-0.5),
        interpolated((4, 3), mode="bicubic", antialias=True),
    ),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", PAIRS)
def test_a_composite_matches_its_namesake(device, name, dtype):
    composite, eager = PAIRS[name]
    x = torch.randn(IMAGE, dtype=dtype, device=device)
    assert_close(fusewright.jit(composite)(x), eager(x))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
@pytest.mark.parametrize("factors", [(1.05, 1.05), (0.5, 1.05)])
def test_a_scale_that_changes_no_size_means_what_it_does_in_eager(compiled, device, mode, factors):
    f = interpolated(scale_factor=factors, mode=mode)
    x = torch.randn(IMAGE, device=device, requires_grad=True)
    got, want = compiled(f)(x), f(x)
    assert_close(got, want)
    grad = torch.randn_like(want)
    assert_close(torch.autograd.grad(got, x, grad), torch.autograd.grad(want, x, grad))


@pytest.mark.parametrize("size", [(22, 28), (22, 14)])
def test_a_linear_resize_spreads_infinities_and_nans_as_eager_does(compiled, device, size):
    f = interpolated(size, mode="bilinear")
    x = torch.randn(IMAGE, device=device)
    x[:, :, 3:8, 4:9] = -torch.inf
    x[:, :, 9, 11] = torch.nan
    assert_close(compiled(f)(x), f(x), equal_nan=True)
    assert not fusewright.explain(f, x).fallbacks


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_resized_bytes_are_eagers(compiled, mode, layout):
    f = interpolated((23, 9), mode=mode)
    x = torch.randint(256, IMAGE, dtype=torch.uint8).contiguous(memory_format=layout)
    assert_close(compiled(f)(x), f(x), check_stride=True)


def test_pools_and_resizes_take_named_sizes(device, tmp_path):
    path = tmp_path / "pyramid.fuse"
    path.write_text("""fusion pyramid(x: f32[1, 2, h, w], like: f32[a, b]) {
      pooled = avg_pool(x, 3, stride=2, padding=1, ceil_mode=true, count_include_pad=false)
      cells = adaptive_max_pool(x, [a, b])
      doubled = resize(x, [2 * h, 2 * w])
      linear = resize(x, [a, b], "linear")
      smooth = resize(x, [a, b], "linear", antialias=true, exclude_outside=true)
      return pooled, cells, doubled, linear, smooth
    }""")
    pyramid = fusewright.load(path)
    for size, other in [((9, 12), (4, 5)), ((16, 5), (20, 2))]:
        x = torch.randn(1, 2, *size, device=device)
        want = [
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
            F.adaptive_max_pool2d(x, other),
            F.interpolate(x, scale_factor=2),
            F.interpolate(x, other, mode="bilinear"),
            F.interpolate(x, other, mode="bilinear", antialias=True),
        ]
        assert_close(list(pyramid(x, torch.empty(other, device=device))), want)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ops.max_pool(x[0, 0], 2), r"needs the shape \[N, C, spatial axes"),
        (lambda x: ops.max_pool(x, [2, 2, 2]), "kernel size has 3 numbers"),
        (lambda x: ops.max_pool(x, 12), "window is longer than axis 2"),
        (lambda x: ops.avg_pool(x, 2, stride=0), "stride is 0"),
        (lambda x: ops.avg_pool(x, 2, padding=-1), "padding is negative"),
        (lambda x: ops.avg_pool(ops.i32(x), 2), "avg_pool needs floats"),
        (lambda x: ops.lp_pool(x, 0, 2), "p of lp_pool is 0"),
        (lambda x: ops.adaptive_avg_pool(x, 0), "at least one window"),
        (lambda x: ops.resize(x, [1] * 5), "its last 1 to 4 axes"),
        (lambda x: ops.resize(x, [4], "bilinear"), 'no interpolation mode "bilinear".*"linear"'),
        (lambda x: ops.resize(ops.u8(x), [4], "linear"), "needs floats"),
        (lambda x: ops.resize(x, [4], scales=[0]), "a scale of resize is 0"),
        (lambda x: ops.resize(x, [4], coordinates="tf_crop_and_resize"), "region .* 0 numbers"),
        (lambda x: ops.resize(x[..., :0], [4]), "is empty, so it cannot grow"),
    ],
)
def test_bad_options_are_named(function, message):
    with pytest.raises(fusewright.UserError, match=message):
        fusewright.jit(function)(torch.zeros(IMAGE))
