"""Attention and a grouped convolution in files that release 53819ec wrote.

None of them may ever be made anew. Each bundle is for x86-64, sm_80 and sm_90.
Each .npy file has that release's result on the CPU.
"""

import math
import platform

import fusewright
import numpy as np
import pytest
import torch
from conftest import DEVICE, ROOT

FOLDER = ROOT / "tests/bundle/released"
# The dtype, the shape of the first input, and that of the other two.
INPUTS = {
    "causal": (torch.bfloat16, (1, 2, 136, 64), (1, 1, 136, 64)),
    "decode": (torch.float16, (1, 4, 1, 64), (1, 1, 4096, 64)),
    "grouped": (torch.float32, (2, 4, 9, 9), (6, 2, 3, 3)),
    "soft_cap": (torch.float16, (2, 40, 32), (2, 72, 32)),
}


def inputs_of(name, device):
    """The numbers come from integer arithmetic, so that they never change with PyTorch."""
    dtype, first, others = INPUTS[name]
    inputs = []
    for step, shape in [(37, first), (59, others), (83, others)]:
        squares = torch.arange(math.prod(shape)) ** 2
        inputs.append(((squares * step % 251 - 100) / 64).view(shape).to(device, dtype))
    return inputs


def bundles_cover_this_chip():
    if DEVICE == "cuda":
        return torch.cuda.get_device_capability() in [(8, 0), (9, 0)]
    return platform.machine() == "x86_64"


@pytest.mark.parametrize("suffix", ["fuse", "bundle"])
@pytest.mark.parametrize("name", INPUTS)
def test_a_released_file_gives_the_same_values(name, suffix, device):
    before = fusewright.counters()
    got = fusewright.load(FOLDER / f"{name}.{suffix}")(*inputs_of(name, device))
    want = torch.from_numpy(np.load(FOLDER / f"{name}.npy")).float()
    # A GPU rounds the probabilities, and sums in another order.
    tolerance = 2 * torch.finfo(got.dtype).eps * want.abs().max()
    torch.testing.assert_close(got.cpu().float(), want, rtol=0, atol=tolerance)
    if suffix == "bundle" and bundles_cover_this_chip():
        assert fusewright.counters() == before


@pytest.mark.parametrize("suffix", ["fuse", "bundle"])
def test_a_sort_of_commit_282d0dd_still_runs(suffix, device):
    """Its bundle, for x86-64 and sm_90, has nodes with an attribute that the graph has lost."""
    x = (torch.arange(5000, device=device) ** 2 % 251).float()
    got = fusewright.load(FOLDER / f"long_sort.{suffix}")(x)
    assert torch.equal(got.long(), x.argsort(stable=True))


@pytest.mark.parametrize("suffix", ["fuse", "bundle"])
def test_the_matmuls_of_commit_c1e9f3f_still_run(suffix, device):
    """Its bundle, for x86-64 and sm_90, multiplies bytes as f64 on a GPU."""
    x, w = ((torch.arange(n * 64) ** 2 % 251 - 125).to(torch.int8) for n in (72, 40))
    x, w = x.view(72, 64), w.view(64, 40)
    got = fusewright.load(FOLDER / f"matmuls.{suffix}")(x.to(device), w.to(device))
    want = x.float() @ w.float()
    assert torch.equal(got.cpu(), want + want.relu())


@pytest.mark.parametrize("suffix", ["fuse", "bundle"])
def test_a_grouped_matmul_from_before_block_scales_still_runs(suffix, device):
    """Its bundle is for x86-64 and sm_90."""
    x, w = ((torch.arange(n * 32) ** 2 % 13 - 6).float() for n in (72, 3 * 40))
    x, w = x.view(72, 32), w.view(3, 32, 40)
    ends = torch.tensor([5, 5, 72], dtype=torch.int32)
    got = fusewright.load(FOLDER / f"experts.{suffix}")(*(t.to(device) for t in (x, w, ends)))
    assert torch.equal(got.cpu(), torch.cat([x[:5] @ w[0], x[5:] @ w[2]]).relu())
