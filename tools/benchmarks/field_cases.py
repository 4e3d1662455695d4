"""Holds more workloads of everyday.py: code from many fields, written as their users write it.

The inputs are `f32` unless they say otherwise.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor
from workload import Rows, Workload, floats, integers, normal, registering_in

WORKLOADS: list[Workload] = []
workload = registering_in(WORKLOADS)

F64, U8 = torch.float64, torch.uint8


# Recommenders and text


@workload("recommenders", floats(100000, 64), integers(Rows(65536), 50, below=100000))
def mean_pooled_history(table: Tensor, ids: Tensor) -> Tensor:
    is_real = (ids % 8 != 0).unsqueeze(-1)
    return (F.embedding(ids, table) * is_real).sum(1) / is_real.sum(1).clamp(min=1)


@workload("recommenders", floats(Rows(131072), 26, 16))
def factorization_machine(fields: Tensor) -> Tensor:
    return 0.5 * (fields.sum(1).square() - fields.square().sum(1)).sum(1)


@workload("recommenders", floats(Rows(65536), 200), integers(Rows(65536), 200, below=5))
def ndcg_at_10(scores: Tensor, relevance: Tensor) -> Tensor:
    gains = 2.0**relevance - 1
    discounts = 1 / torch.log2(torch.arange(10, device=scores.device) + 2.0)
    found = (gains.gather(1, scores.topk(10).indices) * discounts).sum(1)
    return found / (gains.topk(10).values * discounts).sum(1)


@workload("text", integers(Rows(16384), 3000, below=4, dtype=torch.int32), floats(3000))
def bm25(counts: Tensor, idf: Tensor) -> Tensor:
    lengths = counts.sum(1, keepdim=True).float()
    saturation = 1.2 * (0.25 + 0.75 * lengths / lengths.mean())
    return (idf * counts * 2.2 / (counts + saturation)).sum(1)


@workload("text", floats(Rows(8192), 48), floats(48, 48), floats(Rows(8192), 48))
def viterbi_step(scores: Tensor, transitions: Tensor, emissions: Tensor) -> tuple[Tensor, Tensor]:
    best, previous = (scores.unsqueeze(2) + transitions).max(1)
    return best + emissions, previous


# Biology and chemistry


@workload("biology", integers(Rows(32000), 2500, below=20, dtype=torch.float32))
def normalize_genes_by_cells(counts: Tensor) -> Tensor:
    x = torch.log1p(counts / counts.sum(0, keepdim=True) * 1e4)
    return ((x - x.mean(1, keepdim=True)) / x.std(1, keepdim=True)).clamp(max=10)


@workload("biology", integers(Rows(262144), 150, below=4))
def count_kmers(reads: Tensor) -> Tensor:
    codes = (reads.unfold(1, 6, 1) * 4 ** torch.arange(6, device=reads.device)).sum(-1).flatten()
    return reads.new_zeros(4096).scatter_add(0, codes, torch.ones_like(codes))


@workload("biology", floats(Rows(64), 384, 3))
def distogram(positions: Tensor) -> Tensor:
    distances = (positions[:, :, None] - positions[:, None]).norm(dim=-1)
    centres = torch.linspace(0, 4, 16, device=positions.device)
    return torch.exp(-(((distances[..., None] - centres) / 0.25) ** 2))


@workload("chemistry", floats(Rows(32768), 3))
def lennard_jones_forces(positions: Tensor) -> Tensor:
    d = positions[:, None] - positions[None]
    d = d - 4 * torch.round(d / 4)
    r2 = (d * d).sum(-1) + 0.8
    inverse6 = r2**-3
    strength = torch.where(r2 < 6.25, 24 * inverse6 * (2 * inverse6 - 1) / r2, 0)
    return (strength[..., None] * d).sum(1)


@workload("chemistry", floats(Rows(1 << 20), 3), integers(Rows(1 << 22), 2, below=Rows(1 << 20)))
def bond_forces(positions: Tensor, bonds: Tensor) -> Tensor:
    first, second = bonds.unbind(1)
    d = positions[second] - positions[first]
    length = d.norm(dim=1, keepdim=True) + 1e-3
    force = 100 * (length - 1) * d / length
    return torch.zeros_like(positions).index_add(0, first, force).index_add(0, second, -force)


# Finance and statistics


@workload("finance", floats(Rows(8192), 2520))
def rolling_z_score(prices: Tensor) -> Tensor:
    windows = prices.unfold(1, 20, 1)
    return (prices[:, 19:] - windows.mean(-1)) / windows.std(-1)


@workload("finance", floats(Rows(8192), 2520))
def maximum_drawdown(returns: Tensor) -> Tensor:
    wealth = (0.01 * returns).cumsum(1).exp()
    return (1 - wealth / wealth.cummax(1).values).amax(1)


@workload("finance", *[normal(Rows(1 << 24), dtype=F64)] * 3)
def black_scholes(log_spot: Tensor, log_time: Tensor, noise: Tensor) -> Tensor:
    spot, time, volatility = 100 * (0.2 * log_spot).exp(), log_time.exp(), 0.3 + 0.02 * noise
    spread = volatility * time.sqrt()
    d1 = (torch.log(spot / 100) + (0.03 + volatility**2 / 2) * time) / spread
    paid = 100 * torch.exp(-0.03 * time) * torch.special.ndtr(d1 - spread)
    result: Tensor = spot * torch.special.ndtr(d1) - paid
    return result


@workload("statistics", floats(Rows(1 << 20), 8), floats(12, 8), floats(12, 8))
def mixture_responsibilities(x: Tensor, means: Tensor, log_scales: Tensor) -> Tensor:
    z = (x[:, None] - means) * torch.exp(-log_scales)
    return (-0.5 * z.square() - log_scales).sum(-1).softmax(-1)


@workload("statistics", floats(Rows(1 << 18)), floats(1024))
def kernel_density(samples: Tensor, grid: Tensor) -> Tensor:
    z = (grid[:, None] - samples) / 0.1
    return torch.exp(-0.5 * z * z).mean(1) / (0.1 * math.sqrt(2 * math.pi))


@workload("statistics", floats(Rows(1 << 23)), integers(Rows(1 << 23), below=1000))
def standardize_by_group(values: Tensor, groups: Tensor) -> Tensor:
    def totals(terms: Tensor) -> Tensor:
        return terms.new_zeros(1000).index_add(0, groups, terms)

    counts = totals(torch.ones_like(values))
    centred = values - (totals(values) / counts)[groups]
    return centred / (totals(centred**2) / counts + 1e-6).sqrt()[groups]


@workload("statistics", floats(Rows(1 << 20), 30))
def impute_columns(x: Tensor) -> Tensor:
    x = torch.where(x > 2, torch.nan, x)
    return torch.where(x.isnan(), x.nanmean(0), x)


# Images, graphics and sound


@workload("images", integers(Rows(64), 480, 640, 3, below=256, dtype=U8))
def normalize_photos(photos: Tensor) -> Tensor:
    mean = torch.tensor([0.485, 0.456, 0.406], device=photos.device).view(3, 1, 1)
    return ((photos.permute(0, 3, 1, 2).float() / 255 - mean) / 0.225).contiguous()


@workload("images", floats(Rows(64), 3, 512, 512))
def total_variation(images: Tensor) -> Tensor:
    down, across = images.diff(dim=2), images.diff(dim=3)
    return (down[..., :-1] ** 2 + across[..., :-1, :] ** 2 + 1e-6).sqrt().mean((1, 2, 3))


@workload("images", floats(Rows(32768), 4), floats(1000, 4))
def box_overlaps(a: Tensor, b: Tensor) -> Tensor:
    low = torch.max(a[:, None, :2], b[:, :2])
    high = torch.min(a[:, None, :2] + a[:, None, 2:].abs(), b[:, :2] + b[:, 2:].abs())
    shared = (high - low).clamp(min=0).prod(-1)
    return shared / (a[:, None, 2:].abs().prod(-1) + b[:, 2:].abs().prod(-1) - shared + 1e-6)


@workload("images", floats(Rows(32), 4, 64, 96, 96), integers(Rows(32), 64, 96, 96, below=4))
def dice_loss(logits: Tensor, labels: Tensor) -> Tensor:
    p, truth = logits.softmax(1), F.one_hot(labels, 4).permute(0, 4, 1, 2, 3)
    return 1 - 2 * (p * truth).sum((2, 3, 4)) / (p.sum((2, 3, 4)) + truth.sum((2, 3, 4)))


@workload("graphics", floats(Rows(1 << 20), 3), floats(40, 3))
def nearest_sphere_hit(directions: Tensor, centres: Tensor) -> Tensor:
    along = (F.normalize(directions, dim=-1)[:, None] * centres).sum(-1)
    gap = along**2 - centres.square().sum(-1) + 0.25
    return (along - gap.clamp(min=0).sqrt() + 50 * F.relu(-gap)).amin(1)


@workload("graphics", floats(Rows(1 << 20), 3))
def positional_encoding(points: Tensor) -> Tensor:
    angles = points[..., None] * 2.0 ** torch.arange(10, device=points.device)
    return torch.cat([points, angles.sin().flatten(1), angles.cos().flatten(1)], -1)


@workload("sound", floats(Rows(256), 257, 400, 2))
def decibels(spectrum: Tensor) -> Tensor:
    level = 10 * torch.log10(spectrum.pow(2).sum(-1).clamp(min=1e-10))
    return torch.maximum(level, level.amax((1, 2), keepdim=True) - 80)


@workload("sound", floats(Rows(256), 160000))
def frame_energy(waves: Tensor) -> Tensor:
    emphasized = torch.cat([waves[:, :1], waves[:, 1:] - 0.97 * waves[:, :-1]], 1)
    frames = emphasized.unfold(1, 400, 160) * torch.hann_window(400, device=waves.device)
    return frames.square().mean(-1).log()


# Physics, geography and control


@workload("physics", floats(Rows(4096), 512, 9))
def lattice_boltzmann_collision(noise: Tensor) -> Tensor:
    cx = noise.new_tensor([0, 1, 0, -1, 0, 1, -1, -1, 1])
    cy = noise.new_tensor([0, 0, 1, 0, -1, 1, 1, -1, -1])
    weights = noise.new_tensor([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)
    f = weights * (1 + 0.01 * noise)
    density = f.sum(-1, keepdim=True)
    ux, uy = ((f * c).sum(-1, keepdim=True) / density for c in (cx, cy))
    cu = 3 * (cx * ux + cy * uy)
    return f - (f - density * weights * (1 + cu + cu**2 / 2 - 1.5 * (ux**2 + uy**2))) / 0.6


@workload("physics", integers(Rows(16384), 4096, below=2, dtype=U8))
def game_of_life(cells: Tensor) -> Tensor:
    shifts = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]
    neighbours = sum(cells.roll(shift, (0, 1)) for shift in shifts)
    result: Tensor = (neighbours == 3) | (cells.bool() & (neighbours == 2))
    return result


@workload("physics", floats(Rows(1 << 23)), floats(Rows(1 << 23)))
def deposit_charge(positions: Tensor, charges: Tensor) -> Tensor:
    x = (positions * 4096).remainder(65535)
    cell = x.floor().long()
    share = x - cell
    grid = charges.new_zeros(65537).scatter_add(0, cell, charges * (1 - share))
    return grid.scatter_add(0, cell + 1, charges * share)


@workload("geography", floats(Rows(65536), 2), floats(500, 2))
def nearest_station(places: Tensor, stations: Tensor) -> Tensor:
    (lat1, lon1), (lat2, lon2) = places[:, None].unbind(-1), stations.unbind(-1)
    across = (lat1.cos() * lat2.cos()).abs() * torch.sin((lon2 - lon1) / 2) ** 2
    h = torch.sin((lat2 - lat1) / 2) ** 2 + across
    return (2 * 6371 * torch.asin(h.clamp(max=1).sqrt())).amin(1)


@workload("control", *[floats(32, Rows(1 << 18))] * 2, integers(32, Rows(1 << 18), below=50))
def generalized_advantages(rewards: Tensor, values: Tensor, timers: Tensor) -> Tensor:
    advantage, following = torch.zeros_like(rewards[0]), values[-1]
    advantages = []
    for t in reversed(range(len(rewards))):
        goes_on = timers[t] != 0
        error = rewards[t] + 0.99 * following * goes_on - values[t]
        advantage, following = error + 0.94 * goes_on * advantage, values[t]
        advantages.append(advantage)
    return torch.stack(advantages[::-1])
