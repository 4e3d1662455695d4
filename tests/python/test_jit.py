import functools
import inspect
from pathlib import Path

import fusewright
import numpy as np
import pytest
import torch
from fusewright import ops

EXAMPLES = Path(__file__).parents[2] / "examples"


@fusewright.jit
def rms_norm(x, w, eps=1e-6, axis=-1):
    f = ops.f32(x)
    return ops.cast(f * ops.rsqrt(ops.mean(f * f, axes=[axis], keepdim=True) + eps) * w, x.dtype)


def expected(x, w, eps=1e-6, axis=-1):
    return x / ((x * x).mean(axis, keepdims=True) + eps) ** 0.5 * w


def test_numpy_arrays_of_any_strides_give_numpy_arrays():
    x = np.random.default_rng(0).normal(size=(7, 10)).astype(np.float32)
    for view in (x, x.T, x[::-1, ::2], np.broadcast_to(x[:1], (4, 10))):
        y = rms_norm(view, view[0])
        assert isinstance(y, np.ndarray) and y.flags.writeable
        np.testing.assert_allclose(y, expected(view, view[0]), rtol=1e-5)


def test_tensors_give_tensors(device):
    x, w = torch.randn(5, 64, device=device).bfloat16(), torch.randn(64, device=device)
    torch.testing.assert_close(rms_norm(x, w), expected(x.float(), w).bfloat16())


@pytest.mark.parametrize("library", ["cupy", "jax.numpy"])
def test_other_libraries_give_their_own_arrays(library):
    xp = pytest.importorskip(library)
    x = xp.asarray(np.arange(12, dtype=np.float32).reshape(3, 4))
    y = rms_norm(x, x[0])
    assert type(y) is type(x)
    assert float(abs(y - expected(x, x[0])).max()) < 1e-5


def test_floats_are_inputs_and_ints_are_constants():
    traces = []

    @fusewright.jit
    def scaled_sum(x, scale, axis):
        traces.append(axis)
        return ops.sum(x * scale, axes=axis), x.shape[axis]

    for shape, scale, axis in [((2, 3), 2.0, 0), ((5, 4), -0.5, 0), ((5, 4), 3.0, 1)]:
        total, length = scaled_sum(np.ones(shape), scale, axis)
        assert (total == scale * shape[axis]).all() and length == shape[axis]
    assert traces == [0, 1]


def test_the_matrix_product_is_an_operator():
    @fusewright.jit
    def f(a, b):
        return ops.full([2, 3], 2, a.dtype) @ a @ b + 1

    a, b = np.arange(12, dtype="f").reshape(3, 4), np.arange(4, dtype="f")
    np.testing.assert_array_equal(f(a, b), np.full((2, 3), 2) @ a @ b + 1)


@pytest.mark.parametrize(
    ("left", "message"),
    [(2, "use \\* for it"), (np.eye(3), "as an argument"), (torch.eye(3), "as an argument")],
)
def test_a_bad_left_operand_of_a_matrix_product_is_refused(left, message):
    with pytest.raises(fusewright.UserError, match=message):
        fusewright.jit(lambda x: left @ x)(np.eye(3))


def test_operators_slices_and_several_results():
    @fusewright.jit
    def f(x):
        low, high = ops.chunk(x, 2, axis=-1)
        return (
            ops.cat([-high, low], axis=1)[::-1, None, 1:],
            (-2) ** (x % 3),
            (x > 2) & ~(7 // (x + 1) == 1),
        )

    x = np.arange(8).reshape(2, 4)
    rotated = np.concatenate([-x[:, 2:], x[:, :2]], 1)[::-1, None, 1:]
    for got, want in zip(
        f(x), [rotated, (-2) ** (x % 3), (x > 2) & (7 // (x + 1) != 1)], strict=True
    ):
        np.testing.assert_array_equal(got, want, strict=True)


def test_random_numbers_follow_torch_manual_seed(device):
    noisy = fusewright.jit(lambda x: ops.dropout(x, 0.5))
    x = torch.ones(1000, device=device)
    torch.manual_seed(1)
    first, second = noisy(x), noisy(x)
    torch.manual_seed(1)
    assert torch.equal(noisy(x), first) and not torch.equal(first, second)


def test_load_runs_a_file(device):
    x = torch.randn(3, 4096, device=device).bfloat16()
    torch.testing.assert_close(fusewright.load(EXAMPLES / "softmax_4k.fuse")(x), x.softmax(-1))


def test_load_writes_in_place_and_takes_sizes(tmp_path):
    path = tmp_path / "f.fuse"
    path.write_text("fusion f[k](x: f32[2], s: i64 = 5) { return x + s into x, arange(k) }")
    fusion, x = fusewright.load(path), np.zeros(2, np.float32)
    same, positions = fusion(x, sizes={"k": 3})
    assert same is x and x.tolist() == [5, 5] and positions.tolist() == [0, 1, 2]
    x.flags.writeable = False
    with pytest.raises(fusewright.UserError, match="argument 'x': expected a writable array"):
        fusion(x, sizes={"k": 3})


@pytest.mark.parametrize(
    ("function", "argument", "message"),
    [
        (lambda x: x, np.zeros(2, np.uint16), "'x' has the unsupported dtype uint16"),
        (lambda x: x, {}, "'x' is a dict"),
        (lambda x: x, np.ma.array([1.0, 2.0], mask=[0, 1]), "'x': .* ignore a masked array's mask"),
        (lambda x: x + (1 << 63), np.zeros(2), "9223372036854775808 does not fit in 64 bits"),
        (lambda x: x, torch.zeros(2, requires_grad=True), "does not record gradients"),
        (lambda x: x if x > 0 else -x, np.zeros(2), "cannot decide a branch"),
        (lambda x: x + np.ones(2), np.zeros(2), "pass an array to the function"),
        (lambda x: ops.sum(x, axes=[1]), np.zeros(2), "has rank 1, so no axis 1"),
    ],
)
def test_mistakes_name_their_cause(function, argument, message):
    with pytest.raises(fusewright.UserError, match=message):
        fusewright.jit(function)(argument)


def test_a_write_in_place_is_seen_by_autograd(tmp_path):
    path = tmp_path / "double.fuse"
    path.write_text("fusion f(x: f32[n]) { return x * 2 into x }")
    x, weight = torch.ones(2), torch.ones(2, requires_grad=True)
    loss = (x * weight).sum()
    fusewright.load(path)(x, seed=-1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(fusewright.UserError, match="negated view"):
        fusewright.load(path)(torch.ones(2, dtype=torch.complex64).conj().imag)


def test_a_fusion_runs_inside_torch_compile_and_takes_numpy_numbers():
    scale = fusewright.jit(lambda x, s: x * s)
    outer = torch.compile(lambda x: scale(x + 1, 2.0), backend="eager")
    assert outer(torch.ones(2)).tolist() == [4, 4]
    assert scale(np.ones(2), np.float32(3)).tolist() == [3, 3]


def test_block_scales_and_4_bit_floats_are_pytorchs(tmp_path):
    path = tmp_path / "narrow.fuse"
    path.write_text("fusion f(x: f32[n]) { return f8e8m0(x), f4e2m1(x) }")
    x = torch.arange(65536, dtype=torch.int32).short().view(torch.bfloat16).float()
    scales, pairs = fusewright.load(path)(x)
    got, want = scales.view(torch.uint8), x.to(torch.float8_e8m0fnu).view(torch.uint8)
    # Releases of PyTorch disagree on these.
    is_disputed = (x.abs() > 2**-127) & (x.abs() < 1.5 * 2**-127)
    assert torch.equal(got, want.masked_fill(is_disputed, 1))
    assert (pairs.dtype, pairs.shape) == (torch.float4_e2m1fn_x2, (32768,))
    path.write_text("fusion f(x: f4e2m1[n]) { return f32(x) }")
    assert fusewright.load(path)(pairs)[[0x3F80, 0x4021, 0xC100]].tolist() == [1, 3, -6]


def test_a_mistake_names_the_line_that_makes_it():
    def helper(x):
        return ops.sum(x, axes=[3])

    line = inspect.getsourcelines(helper)[1] + 1
    with pytest.raises(
        fusewright.UserError, match=rf"test_jit.py:{line}: 'x' has rank 1"
    ) as raised:
        fusewright.jit(lambda x: helper(x) + 1)(np.zeros(2))
    assert "helper" in [entry.name for entry in raised.traceback]


def test_a_size_that_does_not_fit_names_its_line_at_the_call():
    f = fusewright.jit(lambda x: ops.narrow(x, 0, 0, 3))
    assert len(f(np.zeros(4))) == 3
    with pytest.raises(fusewright.UserError, match=r"test_jit.py:\d+: "):
        f(np.zeros(2))


@pytest.mark.parametrize("make", [lambda x: ops.iota(3), lambda x: x.shape[0]])
def test_a_value_of_another_trace_is_refused(make):
    cache = {}

    def first(x):
        return x + cache.setdefault("value", make(x))

    def second(x):
        return x * cache["value"]

    fusewright.jit(first)(np.ones(3))
    with pytest.raises(fusewright.UserError, match="while 'first' was traced .* of 'second'"):
        fusewright.jit(second)(np.ones(3))
    with pytest.raises(fusewright.UserError, match="only inside a function"):
        cache["value"] + 1


def test_a_jit_function_is_fused_into_one_that_calls_it():
    ramp = fusewright.jit(lambda n, step=2.0: ops.iota(n) * step)
    both = fusewright.jit(lambda x: [x + ramp(x.shape[0]), rms_norm(x, 2.0) + ramp(3)])
    x = np.float32([1, 2, 2])
    assert ramp(3).tolist() == [0, 2, 4]
    got = fusewright.jit(lambda x: functools.reduce(ops.add, both(x)))(x)
    np.testing.assert_allclose(got, x + expected(x, 2) + [0, 4, 8], rtol=1e-6)


def test_dtypes_are_known_while_tracing_and_may_be_arguments():
    @fusewright.jit
    def f(x, dtype):
        return dtype(x * 2 if x.dtype is ops.f32 else x)

    assert f(np.float32([1.5]), ops.i32).tolist() == [3]
    assert f(np.float64([1.5]), ops.f16).dtype == np.float16


def test_a_number_outside_an_integer_dtype_keeps_its_value():
    @fusewright.jit
    def f(x):
        ordered = x < 256, x > -1, x == 256, x >= x.shape[0] * 100
        return *ordered, x % 256, x // 256, ops.minimum(x, 256), ops.clamp(x, -1, 256), x >> 256

    x = np.uint8([0, 44, 255])
    true, false = np.ones(3, bool), np.zeros(3, bool)
    wanted = [true, true, false, false, x, x * 0, x, x, x * 0]
    for got, want in zip(f(x), wanted, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_a_view_of_a_read_only_array_is_read_only(tmp_path):
    path = tmp_path / "view.fuse"
    path.write_text("fusion f(x: f64[n]) { return x[1:] as view, x + 1 }")
    f, x = fusewright.load(path), np.zeros(3)
    assert all(y.flags.writeable for y in f(x))
    x.flags.writeable = False
    view, fresh = f(x)
    assert np.shares_memory(view, x) and not view.flags.writeable and fresh.flags.writeable
