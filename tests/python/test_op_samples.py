"""PyTorch's own samples of the ops that the backend generates.

FUSEWRIGHT_OP_SAMPLES sets how many to try of each op and dtype.
"""

import os
import random

import pytest
import torch
from fusewright._torch.backend import compile_aten
from fusewright._torch.decompositions import decompositions
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

NAMES = """
    abs acos acosh add amax amin any all arange argmax argmin asin asinh atan atan2 atanh
    bitwise_and bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor cat ceil
    clamp clone constant_pad_nd cos cosh cumprod cumsum div eq erf erfc exp exp2 expand expm1 flip
    floor fmod full full_like gather ge gt hypot index_select isinf isnan le lgamma log log10
    log1p log2 log_softmax logical_and logical_not logical_or logical_xor logsumexp lt max maximum
    mean min minimum mul ne neg nn.functional.embedding nn.functional.gelu
    nn.functional.group_norm nn.functional.layer_norm nn.functional.relu nn.functional.silu
    permute pow prod reciprocal remainder reshape round rsqrt select select_scatter sigmoid sign
    sin sinh slice slice_scatter softmax split_with_sizes sqrt squeeze stack sub sum tan tanh
    trunc unsqueeze var var_mean where __getitem__
    nn.functional.max_pool2d
""".split()
DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.int64, torch.bool]
SAMPLES = int(os.environ.get("FUSEWRIGHT_OP_SAMPLES", "2"))
# Eager rounds some steps of a narrow op, and fusewright only the result.
TOLERANCES = {torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def through_backend(op, sample):
    leaves, spec = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [i for i, x in enumerate(leaves) if isinstance(x, torch.Tensor)]

    def call(*tensors):
        given = dict(zip(places, tensors, strict=True))
        x, args, keywords = pytree.tree_unflatten(
            [given.get(i, x) for i, x in enumerate(leaves)], spec
        )
        return tuple(pytree.tree_leaves(op(x, *args, **keywords)))

    tensors = [leaves[i] for i in places]
    functional = torch.func.functionalize(call)
    graph = make_fx(functional, decompositions(), tracing_mode="real")(*tensors)
    return compile_aten(graph, tensors)(list(tensors)), call(*tensors)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    "op", [op for op in op_db if op.name in NAMES], ids=lambda op: op.full_name
)
def test_matches_eager(op, dtype, device):
    if dtype not in op.supported_dtypes(device):
        pytest.skip("PyTorch lacks it")
    torch.manual_seed(0)
    samples = [s for s in op.sample_inputs(device, dtype) if "max_norm" not in s.kwargs]
    samples += [sample.noncontiguous() for sample in samples]
    for sample in random.Random(op.full_name).sample(samples, min(SAMPLES, len(samples))):
        for got, want in zip(*through_backend(op, sample), strict=True):
            if op.name in ("fmod", "remainder") and device == "cpu":
                # PyTorch's vectorized kernel gives NaN where the quotient overflows.
                want = torch.where(want.isnan(), got, want)
            tolerance = (
                TOLERANCES.get(dtype if dtype.itemsize == 2 else want.dtype, 1e-9)
                if want.is_floating_point()
                else 0
            )
            torch.testing.assert_close(
                got,
                want,
                rtol=tolerance,
                atol=tolerance,
                equal_nan=True,
                msg=lambda text, s=sample: f"{text}\n{s.summary()}",
            )
