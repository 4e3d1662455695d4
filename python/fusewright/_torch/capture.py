"""Captures a call as one of PyTorch's CUDA graphs, which also replays random ops correctly."""

import contextlib
import functools
import gc
import threading
import warnings
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch

from fusewright._torch.internals import abandon_pool, current_raw_stream

# Captures share streams and pools.
_lock = threading.Lock()
# For each kind of call that may share a pool, a living graph that has that pool.
_pool_users: weakref.WeakValueDictionary[Hashable, torch.cuda.CUDAGraph] = (
    weakref.WeakValueDictionary()
)
# PyTorch's allocators may still refer to a graph whose capture has failed.
_failed_graphs: list[torch.cuda.CUDAGraph] = []


def stream_of(device: torch.device) -> int | None:
    """The current stream's handle, or None while the user captures a graph of their own."""
    return None if torch.cuda.is_current_stream_capturing() else current_raw_stream(device.index)


def memory_limit(device: torch.device) -> int:
    """What the recordings of one graph may keep, beyond the first."""
    return int(torch.cuda.get_device_properties(device).total_memory) // 4


@functools.cache
def _capture_stream(replay_stream: torch.cuda.Stream) -> torch.cuda.Stream:
    """The side stream that captures the graphs which this stream replays.

    cuBLAS has a workspace for each stream, which replays on two streams must not share.
    """
    return torch.cuda.Stream(replay_stream.device)


@contextlib.contextmanager
def _ready_to_capture(device: torch.device) -> Iterator[None]:
    current = torch.cuda.current_stream(device)
    side = _capture_stream(current)
    # Beginning a capture resets the generator's state in GPU memory, which queued replays read.
    side.wait_stream(current)
    # The collector might destroy another graph, which CUDA forbids during a capture.
    collects = gc.isenabled()
    gc.disable()
    try:
        with torch.cuda.device(device), torch.cuda.stream(side), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The CUDA Graph is empty")
            yield
    finally:
        current.wait_stream(side)
        if collects:
            gc.enable()


def _begin(graph: torch.cuda.CUDAGraph, pool: Any) -> None:
    # The generator's state is made at the first capture, and later ones update it in place.
    with torch.inference_mode(False):
        graph.capture_begin(pool, capture_error_mode="thread_local")


def _end(graph: torch.cuda.CUDAGraph, device: torch.device, pool: Any) -> None:
    try:
        graph.capture_end()
    except RuntimeError:
        _failed_graphs.append(graph)
        abandon_pool(device.index, pool)
        # Only a capture that ends well tells the generator that none is under way.
        empty = torch.cuda.CUDAGraph()
        _begin(empty, None)
        empty.capture_end()
        raise


def capture(
    call: Callable[[list[Any]], Any],
    args: list[Any],
    device: torch.device,
    sharing: Hashable | None,
) -> tuple[torch.cuda.CUDAGraph, Any, int]:
    """Gives the graph, the call's results, and the bytes that the graph's pool has grown by.

    Graphs with the same `sharing` use one pool, so that a replay of one may overwrite the results
    of another. Their replays must not overlap.
    """
    with _lock:
        # Popped, since the pool cannot be used again if this capture fails.
        other = _pool_users.pop(sharing, None)
        pool = torch.cuda.graph_pool_handle() if other is None else other.pool()
        if other is None:
            # A new pool cannot use cached blocks, and only this frees the pools of dropped graphs.
            torch.cuda.empty_cache()
        reserved = torch.cuda.memory_reserved(device)
        graph = torch.cuda.CUDAGraph()
        with _ready_to_capture(device):
            _begin(graph, pool)
            try:
                results = call(args)
            except BaseException:
                # The call's error names the cause, and this one would not.
                with contextlib.suppress(RuntimeError):
                    _end(graph, device, pool)
                raise
            _end(graph, device, pool)
        if sharing is not None:
            _pool_users[sharing] = graph
        return graph, results, max(torch.cuda.memory_reserved(device) - reserved, 0)
