"""Holds the workloads of everyday.py: code from outside transformers, and sorts and scatters.

The inputs are `bf16` unless they say otherwise. Tied keys may come in any order, so a sort or a
top-k returns what does not depend on that.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from workload import Rows, Workload, floats, integers, normal, registering_in

WORKLOADS: list[Workload] = []
workload = registering_in(WORKLOADS)


# Windows, pairs and short axes


@workload("window", normal(Rows(128), 112, 112, 64).permute(0, 3, 1, 2))
def max_pool_nhwc(x: Tensor) -> Tensor:
    return F.max_pool2d(F.relu(x), 3, 2, 1)


@workload("window", normal(Rows(32), 128, 64, 64, dtype=torch.float16))
def upsample_bilinear(x: Tensor) -> Tensor:
    result: Tensor = F.interpolate(x, scale_factor=2, mode="bilinear")
    return result


@workload("window", floats(Rows(256), 384, 384))
def heat_step_3d(u: Tensor) -> Tensor:
    return u + 0.1 * (sum(u.roll(step, axis) for step in (1, -1) for axis in range(3)) - 6 * u)


@workload("pairs", floats(Rows(1 << 20), 16), floats(64, 16))
def nearest_centroid(x: Tensor, centres: Tensor) -> Tensor:
    return (x[:, None] - centres).square().sum(-1).amin(-1)


@workload("short axes", floats(Rows(1 << 23), 4), floats(Rows(1 << 23), 3))
def rotate_by_quaternion(q: Tensor, v: Tensor) -> Tensor:
    q = F.normalize(q, dim=-1)
    twice = 2 * torch.cross(q[:, 1:], v, dim=-1)
    return v + q[:, :1] * twice + torch.cross(q[:, 1:], twice, dim=-1)


@workload("bits", integers(Rows(1 << 25), below=1 << 40))
def hash_buckets(ids: Tensor) -> Tensor:
    mixed = (ids ^ (ids >> 15)) * 2654435761
    return (mixed ^ (mixed >> 13)) % 1000003


@workload("cat", *(normal(Rows(65536), n) for n in (13, 64, 7, 128, 32, 1, 96, 50, 16, 200, 3, 40)))
def concatenate_features(*pieces: Tensor) -> Tensor:
    return torch.cat(pieces, 1)


# Scatters that accumulate


@workload(
    "scatter",
    floats(Rows(1 << 18), 128),
    *[integers(Rows(1 << 22), below=Rows(1 << 18))] * 2,
    floats(Rows(1 << 22), 1),
)
def message_passing(x: Tensor, senders: Tensor, receivers: Tensor, weights: Tensor) -> Tensor:
    return torch.zeros_like(x).index_add(0, receivers, x[senders] * weights)


@workload("scatter", floats(Rows(1 << 26)))
def histogram(x: Tensor) -> Tensor:
    bins = (x * 32 + 128).clamp(0, 255).long()
    counts = x.new_zeros(256, dtype=torch.int32)
    return counts.scatter_add(0, bins, torch.ones_like(bins, dtype=torch.int32))


@workload("scatter", floats(Rows(1 << 22)), integers(Rows(1 << 22), below=1 << 18))
def add_single_floats(terms: Tensor, cells: Tensor) -> Tensor:
    return terms.new_zeros(1 << 18).scatter_add(0, cells, terms)


@workload("scatter", floats(Rows(1 << 20), 64), integers(Rows(1 << 20), below=Rows(1 << 20)))
def embedding_bags(table: Tensor, ids: Tensor) -> Tensor:
    offsets = torch.arange(0, len(ids), 32, device=ids.device)
    return F.embedding_bag(ids, table, offsets, mode="mean")


# Sorts and selections


@workload("select", floats(Rows(65536), 128))
def route_top_8(logits: Tensor) -> tuple[Tensor, Tensor]:
    weights, experts = logits.softmax(-1).topk(8)
    return weights / weights.sum(-1, keepdim=True), logits.gather(-1, experts)


@workload("select", floats(Rows(256), 128256))
def top_50_of_vocabulary(logits: Tensor) -> Tensor:
    return logits.topk(50).values.softmax(-1)


@workload("select", floats(Rows(2048), 32768))
def top_2048_keys(scores: Tensor) -> Tensor:
    return scores.gather(-1, scores.topk(2048).indices)


@workload("sort", floats(Rows(65536), 512))
def sort_short_rows(x: Tensor) -> Tensor:
    return x.sort(-1).values


@workload("sort", floats(Rows(64), 50257))
def sort_vocabulary(logits: Tensor) -> Tensor:
    return logits.softmax(-1).sort(descending=True).values.cumsum(-1)


@workload("sort", integers(Rows(1 << 18), below=128))
def sort_by_expert(experts: Tensor) -> tuple[Tensor, ...]:
    return tuple(experts.sort(stable=True))
