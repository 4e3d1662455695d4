"""The onnx package's own node tests. One is skipped only if the model is refused as unsupported."""

import collections
import contextlib
import re
import tempfile
import unittest
import warnings

import fusewright
import ml_dtypes
import numpy as np
import onnx.backend.base
import onnx.backend.test
import torch
from conftest import DEVICE, ROOT

import onnx

# NumPy's DLPack knows none of these, so they cross as PyTorch's.
NARROW = {
    np.dtype(ml_dtypes.bfloat16): torch.bfloat16,
    np.dtype(ml_dtypes.float8_e4m3fn): torch.float8_e4m3fn,
    np.dtype(ml_dtypes.float8_e5m2): torch.float8_e5m2,
}

# docs/testing.md gives the reasons.
DIFFERENT = [
    r"logsoftmax_small_log_probability_.*_expanded(_ver18)?_cpu",
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    r"attention_4d_causal_fp16_expanded",
    r"test_bernoulli",
    r"test_dft_inverse(_opset19)?_cpu",
]


def to_torch(x):
    x = np.array(onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x)
    if x.dtype not in NARROW:
        return torch.from_numpy(x).to(DEVICE)
    return torch.from_numpy(x.view(f"i{x.itemsize}")).view(NARROW[x.dtype]).to(DEVICE)


def to_numpy(x):
    x = torch.as_tensor(x).cpu()
    for dtype, narrow in NARROW.items():
        if x.dtype == narrow:
            return x.view({1: torch.int8, 2: torch.int16}[x.itemsize]).numpy().view(dtype)
    return x.numpy()


def unless_unsupported(action):
    try:
        return action()
    except fusewright.UserError as error:
        if "not supported" not in str(error):
            raise
        raise unittest.SkipTest(str(error).split(".onnx: ")[-1]) from None


class Prepared(onnx.backend.base.BackendRep):
    def __init__(self, model):
        with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
            onnx.save(model, file.name)
            self.model = unless_unsupported(lambda: fusewright.Model(file.name))

    def run(self, inputs, **options):
        named = dict(zip(self.model.input_names, map(to_torch, inputs), strict=True))
        return [to_numpy(x) for x in unless_unsupported(lambda: self.model.run(named)).values()]


class Backend(onnx.backend.base.Backend):
    @classmethod
    def prepare(cls, model, device="CPU", **options):
        return Prepared(model)

    @classmethod
    def supports_device(cls, device):
        return device == "CPU"


with warnings.catch_warnings():
    # Making the cases divides by zero and overflows on purpose.
    warnings.simplefilter("ignore")
    TestNodes = onnx.backend.test.BackendTest(Backend).test_cases["OnnxBackendNodeModelTest"]
OUTCOMES = {}


def recording(name, case):
    def run(self):
        OUTCOMES[name] = "differs"
        try:
            case(self)
        except unittest.SkipTest:
            OUTCOMES[name] = "unsupported"
            raise
        OUTCOMES[name] = "passes"

    return run


for name, case in list(vars(TestNodes).items()):
    if name.endswith("_cuda"):
        delattr(TestNodes, name)
    elif re.search("|".join(DIFFERENT), name):
        setattr(TestNodes, name, unittest.expectedFailure(recording(name, case)))
    elif name.endswith("_cpu"):
        setattr(TestNodes, name, recording(name, case))


def test_as_many_pass_as_the_manual_says():
    """A case that is refused by mistake is only skipped, so nothing but the counts can show it."""
    for name in vars(TestNodes):
        # This runs the cases that pytest has not. Their outcomes are recorded.
        if name.endswith("_cpu") and name not in OUTCOMES:
            with contextlib.suppress(Exception):
                getattr(TestNodes(name), name)()
    manual = " ".join((ROOT / "docs/testing.md").read_text().replace(",", "").split())
    counts = re.search(r"(\d+) pass (\d+) need .* these (\d+) differ", manual).groups()
    want = dict(zip(["passes", "unsupported", "differs"], map(int, counts), strict=True))
    assert collections.Counter(OUTCOMES.values()) == want
