"""Two ranks on this machine over gloo, or one rank for each GPU over NCCL."""

import copy
import os

import torch
import torch.distributed as dist
from conftest import DEVICE
from fusewright._torch.backend import compile_graph
from torch import nn
from torch.distributed import _functional_collectives as collectives
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.profiler import ProfilerActivity, profile
from torch.testing import assert_close

RANKS = 2 if DEVICE == "cpu" else min(torch.cuda.device_count(), 2)
STEPS = 4


def check_collectives(rank, mode):
    def f(x):
        total = collectives.all_reduce(x * 2, "sum", dist.group.WORLD)
        return collectives.all_reduce(total + x, "max", dist.group.WORLD) - 1

    compiled = torch.compile(f, backend=compile_graph, fullgraph=True, mode=mode)
    for _ in range(STEPS):
        got = compiled(torch.full((3,), rank + 1.0, device=DEVICE))
        assert got.tolist() == [RANKS * (RANKS + 2) - 1] * 3


def check_overlap():
    def f(x, w):
        square = w @ w
        total = collectives.all_reduce(x * 2, "sum", dist.group.WORLD) + 1
        return total, square @ w

    x, w = torch.ones(3, device=DEVICE), torch.eye(4, device=DEVICE)
    compiled = torch.compile(f, backend=compile_graph, fullgraph=True)
    assert_close(compiled(x, w), f(x, w))
    with profile(activities=[ProfilerActivity.CPU]) as trace:
        compiled(x, w)
    events = sorted(trace.events(), key=lambda event: event.time_range.start)
    names = [x.name.split("::")[1] for x in events if x.name.startswith(("_c10d_f", "aten::mm"))]
    assert names == ["all_reduce", "mm", "mm", "wait_tensor"], names


def make_model():
    torch.manual_seed(0)
    layers = nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8), nn.LayerNorm(8), nn.Linear(8, 2)
    return nn.Sequential(*layers).to(DEVICE)


def assert_trains_like_one_process(model, call, share):
    alone = make_model()
    optimizers = [torch.optim.SGD(x.parameters(), 0.1, foreach=False) for x in (model, alone)]
    for _ in range(STEPS):
        x = torch.randn(RANKS, 4, 8, device=DEVICE)
        call(x[share]).square().mean().backward()
        alone(x).square().mean().backward()
        got = [p.grad for p in model.parameters()]
        got = [x.full_tensor() if isinstance(x, DTensor) else x for x in got]
        assert_close(got, [p.grad for p in alone.parameters()])
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()


def check_parallel_training(rank, mode):
    mesh, model = init_device_mesh(DEVICE, (RANKS,)), make_model()
    replicated, sharded, split = (copy.deepcopy(model) for _ in range(3))

    parallel = nn.parallel.DistributedDataParallel(replicated)
    fast = torch.compile(parallel, backend=compile_graph, mode=mode)
    assert_trains_like_one_process(replicated, fast, rank)

    sharded.compile(backend=compile_graph, mode=mode)
    fully_shard(sharded, mesh=mesh)
    assert_trains_like_one_process(sharded, sharded, rank)

    # The shapes above would make this one's dynamic, which PyTorch 2.13 cannot trace for a DTensor.
    torch._dynamo.reset()
    parallelize_module(split, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    fast = torch.compile(split, backend=compile_graph, fullgraph=True, mode=mode)
    assert_trains_like_one_process(split, fast, slice(None))


def run_rank(rank, rendezvous):
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    if DEVICE == "cuda":
        torch.cuda.set_device(rank)
    backend = "gloo" if DEVICE == "cpu" else "nccl"
    dist.init_process_group(backend, f"file://{rendezvous}", rank=rank, world_size=RANKS)
    check_overlap()
    for mode in [None] if DEVICE == "cpu" else [None, "reduce-overhead"]:
        torch._dynamo.reset()
        check_collectives(rank, mode)
        check_parallel_training(rank, mode)
    dist.barrier()
    dist.destroy_process_group()


def test_collectives_ddp_fsdp_and_tensor_parallelism_agree_with_one_process(tmp_path):
    torch.multiprocessing.spawn(run_rank, args=(tmp_path / "rendezvous",), nprocs=RANKS)
