"""Times workloads under several runners, each beside a copy of the same number of bytes.

Calls rotate over input sets that are together several times the size of the L2 cache. Every result
is checked against eager PyTorch before it is timed. The scripts memory_bound.py, everyday.py,
sweep.py and matrix_vector.py choose the workloads and print the tables.
"""

import argparse
import dataclasses
import re
import sys
import time
from collections.abc import Iterator, Sequence

import flags
import torch
from checks import as_list, describe, mismatch, report_faults
from reporting import csv_log, progress
from runners import compiled, describe_machine
from timing import kernel_microseconds
from torch._inductor.cpu_vec_isa import pick_vec_isa
from workload import Workload, normal

ROTATED_BYTES = 400e6
MOST_INPUT_SETS = 64
DEFAULT_SHRINK = {"cuda": 1, "cpu": 16}


@dataclasses.dataclass
class Result:
    """This is the measurement of one workload under one runner, and a line of the CSV file."""

    workload: str
    family: str
    runner: str
    MB: float
    copy_us: float
    us: float | None = None
    # This is the copy's time over the runner's.
    of_copy: float | None = None
    first_call_s: float | None = None
    fault: str = ""


@dataclasses.dataclass
class Scoreboard:
    """This holds the results of a run. Its figures are None where a runner failed."""

    workloads: list[Workload]
    runners: list[str]
    results: dict[tuple[str, str], Result] = dataclasses.field(default_factory=dict)

    def megabytes(self, work: Workload) -> float:
        return self.results[work.name, self.runners[0]].MB

    def microseconds(self, work: Workload, runner: str) -> float | None:
        result = self.results.get((work.name, runner))
        return result.us if result and not result.fault else None

    def of_copy(self, work: Workload, runner: str) -> float | None:
        result = self.results.get((work.name, runner))
        return result.of_copy if result and not result.fault else None

    def report_faults(self) -> int:
        """Prints what failed, and returns the exit status."""
        return report_faults((r.workload, r.runner, r.fault) for r in self.results.values())


def copy_microseconds(moved_bytes: int, sets: int, device: str) -> float:
    """Times a copy that moves as many bytes: the driver's or a kernel's, whichever is faster."""
    # Half of the bytes are read and half are written, in whole vectors of four floats.
    half = normal(moved_bytes // 32 * 4, dtype=torch.float32)
    pairs = [(half.make(device, 1), half.make(device, 1)) for _ in range(sets)]
    by_driver = kernel_microseconds(lambda source, target: target.copy_(source), pairs, device)
    by_kernel = kernel_microseconds(
        lambda source, target: torch.neg(source, out=target), pairs, device
    )
    return min(by_driver, by_kernel)


def measure(work: Workload, runners: Sequence[str], device: str, shrink: int) -> Iterator[Result]:
    inputs = work.make_inputs(device, shrink)
    want = as_list(work.function(*inputs))
    moved_bytes = work.moved_bytes(inputs, want)
    sets = min(MOST_INPUT_SETS, max(1, round(ROTATED_BYTES / moved_bytes)))
    input_sets = [inputs] + [work.make_inputs(device, shrink) for _ in range(sets - 1)]
    copy_us = copy_microseconds(moved_bytes, sets, device)

    megabytes = round(moved_bytes / 1e6, 1)
    for runner in runners:
        result = Result(work.name, work.family, runner, megabytes, round(copy_us, 2))
        try:
            torch._dynamo.reset()
            function = compiled(runner, work.function, fullgraph=True)
            start = time.perf_counter()
            got = as_list(function(*inputs))
            result.first_call_s = round(time.perf_counter() - start, 2)
            result.fault = mismatch(got, want, work.is_random)
            del got
            microseconds = kernel_microseconds(function, input_sets, device)
            result.us = round(microseconds, 2)
            result.of_copy = round(copy_us / microseconds, 3)
        except Exception as error:
            # One failing workload must not cost the whole run.
            result.fault = describe(error)
        yield result


def parse_flags(description: str) -> argparse.Namespace:
    parser = flags.new_parser(description)
    flags.add_device(parser)
    flags.add_runners(parser)
    flags.add_only(parser, "FAMILY/NAME")
    flags.add_csv(parser)
    parser.add_argument(
        "--shrink",
        type=flags.positive,
        help="divide the number of rows by this (default: 1 on a GPU, 16 on the CPU)",
    )
    return parser.parse_args()


def run(
    workloads: Sequence[Workload], default_runners: list[str], options: argparse.Namespace
) -> Scoreboard:
    """Measures the workloads that the flags select."""
    selected = [w for w in workloads if re.search(options.only, f"{w.family}/{w.name}")]
    if not selected:
        sys.exit(f"no workload matches '{options.only}'")
    board = Scoreboard(selected, options.runners or default_runners)
    uses_inductor = any("inductor" in runner for runner in board.runners)
    if options.device == "cpu" and uses_inductor and not pick_vec_isa():
        sys.exit(
            "Inductor would run scalar code, which is an unfair baseline. "
            "With conda's PyTorch, set LD_PRELOAD to its libsleef.so"
        )
    shrink = options.shrink or DEFAULT_SHRINK[options.device]

    torch.manual_seed(0)
    print(describe_machine(options.device), flush=True)
    with csv_log(options.csv, Result) as log, torch.no_grad():
        for work in selected:
            for result in measure(work, board.runners, options.device, shrink):
                board.results[work.name, result.runner] = result
                log(result)
                outcome = result.fault or f"{result.us} us, {result.of_copy} of a copy"
                progress(f"{work.name:26} {result.runner:15} {outcome}")
    return board
