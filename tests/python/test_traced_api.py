"""What a jit function is written with: fusewright.ops, and the methods of traced values."""

import inspect
import pydoc
import re
import runpy
from pathlib import Path

import fusewright
import numpy as np
import pytest
import torch
from conftest import ROOT
from fusewright import ops
from torch.testing import assert_close


def test_the_version_is_the_projects():
    assert f'\nversion = "{fusewright.__version__}"\n' in (ROOT / "pyproject.toml").read_text()


def test_ops_is_current():
    source = runpy.run_path(ROOT / "tools/generate_ops.py")["source"]()
    assert Path(ops.__file__).read_text() == source, "run tools/generate_ops.py"


def test_ops_have_signatures_and_docstrings():
    defaults = {name: x.default for name, x in inspect.signature(ops.rand).parameters.items()}
    assert defaults == {"shape": inspect.Parameter.empty, "dtype": ops.f32}
    assert list(inspect.signature(ops.bf16).parameters) == ["x", "saturate"]
    assert all(getattr(ops, name).__doc__ for name in ops.__all__)
    for subject in (ops.softmax, ops):
        text = pydoc.plain(pydoc.render_doc(subject))
        assert re.search(r"\bsoftmax\(x\b.*axis.*\)\s.*\n.*along one axis", text)


BOTH = [
    "x.sum(), x.sum(1), x.mean(axis=(0, 2), keepdims=True), x.prod(-1), x.max(), x.min()",
    "x.argmax(), x.argmin(1), (x > 0).any(0), (x > 0).all(), x.cumsum(1), x.cumprod(0)",
    "x.reshape(-1, x.shape[2]), x.reshape((x.shape[0], -1)), x.flatten(), x[None].squeeze(0)",
    "x[0].T, x.swapaxes(0, 2), x[0].transpose(1, 0), x.clip(-0.5, 0.5), x.round() * x.ndim",
]
NUMPYS = [
    "x.max(axis=1), x.min(-1, keepdims=True), x.max((0, 1)), x.var(ddof=0), x.std(1, ddof=1)",
    "x.T, x.transpose(), x.transpose(1, 2, 0), x[0].transpose((0, 1)), x.cumsum(), x.squeeze(())",
    "x.astype(np.float16), x.astype(float), (x > 0).sum(dtype=np.int32), x.astype(np.dtype('i2'))",
]
PYTORCHS = [
    "*x.max(dim=1), x.min(0, keepdim=True).indices, x.amax(dim=(0, 1)), x.sum(1, True)",
    "x.var(dim=1, unbiased=False), x.std(correction=1), x.logsumexp(dim=0), x.softmax(dim=-1)",
    "x.mT, x.transpose(0, 1), x.permute(2, 0, 1), x.flatten(1), x.unsqueeze(-1), x.view(-1)",
    "x[:1].expand(5, -1, -1), x.unflatten(2, (2, -1)), *x.chunk(2, dim=2), x.contiguous()",
    "x.to(torch.float64), x.half().float(), x.long(), x.bool(), x.int().type_as(x), x.bfloat16()",
    "x.abs().sqrt(), x.exp().rsqrt(), x.clamp(min=0).pow(2), x.masked_fill(x < 0, 2).log()",
    "x.sigmoid() / x.size(-1), x.tanh() * x.numel() + x.dim(), x.log_softmax(1), x.neg().relu()",
]


@pytest.mark.parametrize("results", BOTH + NUMPYS)
def test_methods_are_numpys(results):
    f, x = (
        eval(f"lambda x: ({results})"),
        np.float32(np.random.default_rng(0).normal(size=(2, 3, 4))),
    )
    for got, want in zip(fusewright.jit(f)(x), f(x), strict=True):
        assert_close(got, np.asarray(want))


@pytest.mark.parametrize("results", BOTH + PYTORCHS)
def test_methods_are_pytorchs(results, device):
    torch.manual_seed(0)
    f, x = eval(f"lambda x: ({results})"), torch.randn(2, 3, 4, device=device)
    assert_close(fusewright.jit(f)(x), f(x))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.max(1), "the values in NumPy, but also their positions"),
        (lambda x: x.min(dim=1, keepdims=True), "the values in NumPy, but also their positions"),
        (lambda x: x.var(1), "write correction=0 or correction=1"),
        (lambda x: x.transpose(0, 1), "changes nothing in NumPy"),
        (lambda x: x.sum(()), "none in NumPy but all in PyTorch"),
        (lambda x: x.sum(axis=0, dim=1), "'axis' and 'dim' are one parameter"),
        (lambda x: x / x.size, r"'size' is a method .* x.numel\(\)"),
        (lambda x: x.sum(2), r"test_traced_api.py:\d+: 'x' has rank 2"),
        (lambda x: ops.sum(x, dim=0), "write 'axes='"),
        (lambda x: {"y": x}, "returns a dict where a value must be; return one value, or a flat"),
        (lambda x: (x, None), "returns None where a value must be"),
    ],
)
def test_what_is_unclear_is_refused(function, message):
    with pytest.raises(fusewright.UserError, match=message):
        fusewright.jit(function)(np.ones((2, 3)))


def test_a_dtype_equals_the_same_one_of_another_library():
    for same in (ops.f32, np.float32, np.dtype("float32"), torch.float32, "float32"):
        assert ops.f32 == same and same == ops.f32 and not ops.f32 != same
    for other in (ops.f64, np.float64, float, torch.bfloat16, np.uint16, None, np.float32(1)):
        assert ops.f32 != other
    cast = fusewright.jit(lambda x, dtype: ops.cast(x * (1 + (x.dtype == np.float32)), dtype))
    for dtype, want in [(torch.int16, np.int16), (np.float16, np.float16), (np.dtype(int), int)]:
        np.testing.assert_array_equal(
            cast(np.float32([3]), dtype), np.array([6], want), strict=True
        )


def test_a_float_is_a_traced_value_in_a_nested_function_too():
    inner = fusewright.jit(lambda x, s=9.0: x * s.sqrt() + (s.dtype is ops.f64))
    outer = fusewright.jit(lambda x: inner(x, np.float32(4)) + inner(x))
    x = np.float16([1, 2])
    np.testing.assert_array_equal(outer(x), inner(x, 4.0) + inner(x), strict=True)
