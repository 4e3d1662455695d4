"""Holds the ways in which the benchmarks time a call.

The published figures depend on every count in this file. Retake them if you change one.
"""

import concurrent.futures
import math
import multiprocessing
import statistics
import time
import timeit
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from checks import as_list

Function = Callable[..., Any]
InputSets = Sequence[Sequence[Any]]
T = TypeVar("T")

REPLAYS = 15
QUEUED_TURNS = 9
QUEUED_CALLS = 3
LEAST_CALLS_PER_GRAPH = 4
LEAST_CPU_CALLS = 11


def kernel_microseconds(function: Function, input_sets: InputSets, device: str) -> float:
    """Returns the median time of a call, where the calls take the input sets in turn."""
    if device == "cuda":
        return replayed_microseconds(function, input_sets)
    return wall_microseconds(function, input_sets)


class Replay:
    """This replays calls from a CUDA graph. Host time is left out, and gaps between kernels count.

    The function must have been called before, so that it compiles nothing during the capture.
    """

    def __init__(self, function: Function, input_sets: InputSets) -> None:
        self._function = function
        self._calls = list(input_sets) * math.ceil(LEAST_CALLS_PER_GRAPH / len(input_sets))
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            # Keeping the results gives each call its own outputs, so that those rotate too.
            self._results = [function(*inputs) for inputs in self._calls]

    def microseconds(self) -> float:
        """Returns the mean time of a call in one replay."""
        start = torch.cuda.Event(enable_timing=True)
        end = torch.cuda.Event(enable_timing=True)
        # This replay keeps the GPU busy while the timed one is being queued.
        self._graph.replay()
        start.record()
        self._graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3 / len(self._calls)

    def check_that_it_writes(self) -> None:
        """A kernel that escaped the capture would cost nothing."""
        outputs = [output.zero_() for output in as_list(self._results[0])]
        self._graph.replay()
        if not all(output.float().any() for output in outputs):
            raise RuntimeError("the replayed graph did not write every output")


def replayed_microseconds(function: Function, input_sets: InputSets) -> float:
    replay = Replay(function, input_sets)
    times = [replay.microseconds() for _ in range(REPLAYS)]
    replay.check_that_it_writes()
    return statistics.median(times)


def queued_microseconds(function: Function, inputs: Sequence[Any]) -> float:
    """Times calls on a GPU without a CUDA graph, for those that outlast the host's part."""
    times: list[float] = []
    for _ in range(QUEUED_TURNS):
        start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
        # This call keeps the GPU busy while the timed ones are queued.
        function(*inputs)
        start.record()
        for _ in range(QUEUED_CALLS):
            function(*inputs)
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1e3 / QUEUED_CALLS)
    return statistics.median(times)


def wall_microseconds(function: Function, input_sets: InputSets) -> float:
    """Times calls on the CPU one by one, host time included."""
    times = []
    for call in range(max(LEAST_CPU_CALLS, len(input_sets))):
        start = time.perf_counter()
        function(*input_sets[call % len(input_sets)])
        times.append((time.perf_counter() - start) * 1e6)
    return statistics.median(times)


def rested_seconds(run: Callable[[], Any]) -> float:
    """Returns the median time of a call on the default device, for work that draws much power.

    On a GPU the calls are replayed from a graph, which leaves out host time.
    """
    run()
    if torch.get_default_device().type == "cpu":
        return statistics.median(timeit.repeat(run, number=1, repeat=5))
    calls = 10
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            run()

    def replay() -> None:
        graph.replay()
        torch.cuda.synchronize()

    # Otherwise a case starts at the lowered clock that the power limit left from the one before it.
    time.sleep(1)
    return statistics.median(timeit.repeat(replay, number=1, repeat=REPLAYS)) / calls


def synchronized_seconds(run: Callable[[], Any], device: str, calls: int = 1) -> float:
    """Returns the mean time of back-to-back calls, from an idle device until it is idle again."""
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        run()
    synchronize()
    return (time.perf_counter() - start) / calls


def best_seconds(run: Callable[[], Any]) -> float:
    """Returns the best of three calls on the CPU, for runtimes that take turns on its cores."""
    # The other runtime's threads go on spinning for a while, and this one's must wake up.
    time.sleep(0.3)
    run()
    return min(timeit.repeat(run, number=1, repeat=3))


def in_new_processes(measure: Callable[[], T], runs: int) -> list[T]:
    """Calls `measure` once in each of `runs` processes, one after the other."""
    spawn = multiprocessing.get_context("spawn")
    results = []
    for _ in range(runs):
        with concurrent.futures.ProcessPoolExecutor(1, mp_context=spawn) as process:
            results.append(process.submit(measure).result())
    return results
