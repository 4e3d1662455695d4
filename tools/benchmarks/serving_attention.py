#!/usr/bin/env python3
"""Times paged, latent and sparse attention, with the kernel that merges partial results.

Each is set beside a peer of the same run: a copy, a large matmul, or a plainer cache.
"""

import argparse
import functools
import statistics
import time
import timeit
from collections.abc import Callable
from typing import Any

import fusewright
import torch
from fusewright import ops
from fusewright.flash_mla import flash_mla_sparse_fwd, flash_mla_with_kvcache

Run = Callable[[], Any]
PAGE = 64
TOPK = 2048
REST_SECONDS = 1
# A multiplication and an addition for each channel of a key and of its value.
FLOPS_PER_SCORE = 2 * (576 + 512)


def seconds(run: Run) -> float:
    """On a GPU the calls are replayed from a graph, which leaves out host time."""
    run()
    if torch.get_default_device().type == "cpu":
        return statistics.median(timeit.repeat(run, number=1, repeat=5))
    calls, graph = 10, torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            run()

    def replay() -> None:
        graph.replay()
        torch.cuda.synchronize()

    # Otherwise a case starts at the lowered clock that the power limit left from the one before it.
    time.sleep(REST_SECONDS)
    return statistics.median(timeit.repeat(replay, number=1, repeat=15)) / calls


def speed_beside(ours: Run, theirs: Run) -> float:
    """Their results must agree."""
    torch.testing.assert_close(ours(), theirs(), rtol=2**-7, atol=2**-9)
    return seconds(theirs) / seconds(ours)


def normal(*shape: int) -> Any:
    return torch.randn(shape, dtype=torch.bfloat16)


def copied_bytes_per_second() -> float:
    source = normal(1 << 27)
    copy = functools.partial(torch.empty_like(source).copy_, source)
    return float(2 * source.nbytes / seconds(copy))


def matmul_flops(side: int) -> float:
    x = normal(side, side)
    return 2 * side**3 / seconds(lambda: x @ x)


def sequences(batch: int, mean: int) -> tuple[Any, Any]:
    """Lengths that vary by half their mean, and a table that scatters their pages."""
    lengths = (mean + mean / 2 * torch.randn(batch)).clamp(2).int()
    pages = -(-int(lengths.max()) // PAGE)
    return lengths, torch.randperm(batch * pages, dtype=torch.int32).view(batch, pages)


def dense(batch: int, mean: int, queries: int, heads: int) -> tuple[float, float]:
    """Bytes and operations in a second."""
    lengths, table = sequences(batch, mean)
    q, cache = normal(batch, queries, heads, 576), normal(table.numel(), PAGE, 1, 576)
    took = seconds(lambda: flash_mla_with_kvcache(q, cache, table, lengths, 512, None, causal=True))
    tokens, rows = int(lengths.sum()), queries * heads
    moved = 2 * (tokens * 576 + batch * rows * (576 + 512))
    return moved / took, tokens * rows * FLOPS_PER_SCORE / took


def sparse_prefill(queries: int, tokens: int) -> float:
    q, kv = normal(queries, 128, 576), normal(tokens, 1, 576)
    indices = torch.rand(queries, 1, tokens).topk(TOPK).indices.int()
    took = seconds(lambda: flash_mla_sparse_fwd(q, kv, indices, 576**-0.5))
    return queries * 128 * TOPK * FLOPS_PER_SCORE / took


def sparse_decoding(batch: int, length: int) -> float:
    tokens = batch * length
    quantized, scales = normal(tokens, 512).to(torch.float8_e4m3fn), torch.rand(tokens, 4)
    parts = [x.view(torch.uint8) for x in (quantized, scales, normal(tokens, 64))]
    q, cache = normal(batch, 2, 128, 576), torch.cat(parts, 1).view(-1, PAGE, 1, 656)
    own = torch.rand(batch, 2, length).topk(TOPK).indices
    options = {
        "is_fp8_kvcache": True,
        "indices": (own + length * torch.arange(batch).view(-1, 1, 1)).int(),
    }
    took = seconds(lambda: flash_mla_with_kvcache(q, cache, None, None, 512, None, **options))
    return batch * 2 * 128 * TOPK * FLOPS_PER_SCORE / took


@fusewright.jit
def paged(q: Any, k: Any, v: Any, table: Any, lengths: Any) -> Any:
    return ops.paged_attention(q, k, v, table, lengths)[0]


@fusewright.jit
def contiguous(q: Any, k: Any, v: Any, lengths: Any) -> Any:
    return ops.attention(q, k, v, ops.iota(k.shape[2]) < lengths[:, None, None, None])


def paged_beside_contiguous(batch: int, mean: int) -> float:
    lengths, table = sequences(batch, mean)
    q = normal(batch, 32, 1, 128)
    caches = [normal(table.numel(), PAGE, 8, 128) for _ in range(2)]
    k, v = (cache[table].flatten(1, 2).transpose(1, 2) for cache in caches)
    ours = functools.partial(paged, q, *caches, table, lengths)
    theirs = functools.partial(contiguous, q, k, v, lengths)
    return speed_beside(ours, theirs)


@fusewright.jit
def paged_fp8(q: Any, k: Any, v: Any, table: Any, lengths: Any) -> Any:
    return ops.paged_attention(q, ops.bf16(k), ops.bf16(v), table, lengths)[0]


def fp8_beside_bf16(batch: int, mean: int) -> float:
    lengths, table = sequences(batch, mean)
    q = normal(batch, 32, 1, 128)
    caches = [normal(table.numel(), PAGE, 8, 128).to(torch.float8_e4m3fn) for _ in range(2)]
    ours = functools.partial(paged_fp8, q, *caches, table, lengths)
    theirs = functools.partial(paged, q, *(x.bfloat16() for x in caches), table, lengths)
    return speed_beside(ours, theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--batch", default=128, type=int)
    options = parser.parse_args()
    batch = options.batch
    torch.set_default_device(options.device)
    torch.manual_seed(0)
    copy, matmul = (
        copied_bytes_per_second(),
        matmul_flops(2048 if options.device == "cpu" else 8192),
    )

    def show(name: str, flops: float) -> None:
        print(f"{name}: {flops / 1e12:.4g} TFLOP/s, {flops / matmul:.2f} of a bf16 matmul's")

    for mean in (4096, 8192):
        moved, _ = dense(batch, mean, 1, 16)
        print(f"dense, 16 heads, {mean}: {moved / 1e9:.4g} GB/s, {moved / copy:.2f} of a copy's")
        show(f"dense, 2 x 128 heads, {mean}", dense(batch, mean, 2, 128)[1])
        show(f"sparse prefill, {mean}", sparse_prefill(32 * batch, mean))
        show(f"sparse FP8 decoding, {mean}", sparse_decoding(batch, mean))
        ratio = paged_beside_contiguous(batch, mean)
        print(f"paged grouped-query decoding, {mean}: {ratio:.2f} of a contiguous cache's speed")
    for mean in (4096, 8192):
        ratio = fp8_beside_bf16(batch, mean)
        print(f"paged FP8 grouped-query decoding, {mean}: {ratio:.2f} of a bf16 cache's speed")


if __name__ == "__main__":
    main()
