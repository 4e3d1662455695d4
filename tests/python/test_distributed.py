"""Two ranks on this machine, over gloo."""

import copy
import os

import torch
import torch.distributed as dist
from fusewright._torch.backend import compile_graph
from torch import nn
from torch.distributed import _functional_collectives as collectives
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.testing import assert_close


def check_collectives(rank):
    def f(x):
        total = collectives.all_reduce(x * 2, "sum", dist.group.WORLD)
        return collectives.all_reduce(total + x, "max", dist.group.WORLD) - 1

    compiled = torch.compile(f, backend=compile_graph, fullgraph=True)
    assert compiled(torch.full((3,), rank + 1.0)).tolist() == [7, 7, 7]


def check_data_parallel(rank):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.LayerNorm(8), nn.Linear(8, 2))
    replicated, sharded = copy.deepcopy(model), copy.deepcopy(model)
    x = torch.randn(2, 4, 8)
    model(x).square().mean().backward()
    want = [p.grad for p in model.parameters()]

    parallel = nn.parallel.DistributedDataParallel(replicated)
    torch.compile(parallel, backend=compile_graph)(x[rank]).square().mean().backward()
    assert_close([p.grad for p in replicated.parameters()], want)

    sharded.compile(backend=compile_graph)
    fully_shard(sharded, mesh=init_device_mesh("cpu", (2,)))
    sharded(x[rank]).square().mean().backward()
    assert_close([p.grad.full_tensor() for p in sharded.parameters()], want)


def run_rank(rank, rendezvous):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", init_method=f"file://{rendezvous}", rank=rank, world_size=2)
    check_collectives(rank)
    check_data_parallel(rank)
    dist.barrier()
    dist.destroy_process_group()


def test_collectives_ddp_and_fsdp_agree_with_one_process(tmp_path):
    torch.multiprocessing.spawn(run_rank, args=(tmp_path / "rendezvous",), nprocs=2)
