#!/usr/bin/env python3
"""Times written-out attention under torch.compile, beside PyTorch's own kernels.

    attention.py
    attention.py --backward
    attention.py --device cpu --runs 3

The runners flash and cudnn are those kernels of scaled_dot_product_attention, which skip the
variants that they cannot express, and flex is FlexAttention. Any other runner is a torch.compile
backend, which is given the written-out form. Of several runs, a table has the median.
"""

import cold_caches  # noqa: F401

# isort: split
import argparse
import functools
import re
import statistics
import sys

import flags
import torch
from attention_cases import CASES, Case
from attention_timing import Result, measure
from checks import report_faults
from reporting import figure, geometric_mean, print_table, progress, ratio, span, three_digits
from runners import describe_machine, heading
from timing import in_new_processes

# A run maps the name of a case and a runner to their result.
Run = dict[tuple[str, str], Result]

RUNNERS = {"cuda": ["flash", "cudnn", "flex", "fusewright"], "cpu": ["flash", "fusewright"]}
COLUMN_ORDER = ["fusewright", "cudnn", "flash", "flex"]
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
DEFAULT_DTYPES = {"cuda": ["bf16"], "cpu": ["f32", "bf16"]}


def run_cases(
    cases: list[Case], runners: list[str], device: str, dtype: str, backward: bool
) -> Run:
    run = {}
    with torch.no_grad():
        for case in cases:
            for result in measure(case, runners, device, DTYPES[dtype], backward):
                run[case.name, result.runner] = result
                outcome = result.fault or f"{result.microseconds:.1f} us"
                progress(f"{case.name:22} {dtype:5} {result.runner:15} {outcome}")
    return run


def result_of(run: Run, case: Case, runner: str) -> Result:
    return run.get((case.name, runner), Result(case.name, runner))


def describe_heads(case: Case) -> str:
    if case.key_heads == case.heads:
        return str(case.heads)
    return f"{case.heads} in {case.key_heads} groups"


def is_decoding(case: Case) -> bool:
    return case.queries == 1


def median_rate(runs: list[Run], case: Case, runner: str) -> float | None:
    """Returns GB/s for decoding, which is bound by memory, and TFLOP/s otherwise."""
    results = [result_of(run, case, runner) for run in runs]
    rates = [r.gigabytes_per_second if is_decoding(case) else r.teraflops for r in results]
    measured = [rate for rate in rates if rate is not None]
    return statistics.median(measured) if measured else None


def print_rates(cases: list[Case], runners: list[str], runs: list[Run]) -> None:
    """Prints the GPU's table."""
    columns = [runner for runner in COLUMN_ORDER if runner in runners]
    columns += [runner for runner in runners if runner not in COLUMN_ORDER]
    rows = []
    for case in sorted(cases, key=is_decoding):
        shape = f"{case.batch}, {describe_heads(case)}, {case.keys}, {case.size}"
        rates = [three_digits(median_rate(runs, case, runner)) for runner in columns]
        rows.append([case.title, shape, *rates])
    print_table(["TFLOP/s", "Batch, heads, length, size", *map(heading, columns)], rows, labels=2)


def speedups_over_flash(runs: list[Run], case: Case) -> list[float]:
    speedups = []
    for run in runs:
        flash, ours = result_of(run, case, "flash"), result_of(run, case, "fusewright")
        if speedup := ratio(flash.microseconds, ours.microseconds):
            speedups.append(speedup)
    return speedups


def print_speedups(cases: list[Case], runs_by_dtype: dict[str, list[Run]]) -> None:
    """Prints the CPU's table."""
    rows = []
    medians: dict[str, list[float]] = {dtype: [] for dtype in runs_by_dtype}
    for case in cases:
        shape = f"{case.batch}, {describe_heads(case)}, {case.queries}, {case.keys}, {case.size}"
        row = [f"{shape}, causal" if case.visible else shape]
        for dtype, runs in runs_by_dtype.items():
            speedups = speedups_over_flash(runs, case)
            if speedups:
                medians[dtype].append(statistics.median(speedups))
            row.append(f"{figure(medians[dtype][-1])} ({span(speedups)})" if speedups else "")
        rows.append(row)
    rows.append(["Geometric mean", *(figure(geometric_mean(each)) for each in medians.values())])
    print_table(["Batch, heads, queries, keys, size", *(f"`{d}`" for d in runs_by_dtype)], rows)


def parse_flags() -> argparse.Namespace:
    parser = flags.new_parser(__doc__)
    flags.add_device(parser)
    flags.add_runners(parser)
    flags.add_only(parser, "name")
    flags.add_runs(parser)
    parser.add_argument(
        "--dtype", nargs="+", choices=list(DTYPES), help="(default: bf16, and f32 too on the CPU)"
    )
    parser.add_argument("--backward", action="store_true", help="time both passes of training")
    return parser.parse_args()


def main() -> int:
    options = parse_flags()
    device = options.device
    runners = options.runners or RUNNERS[device]
    cases = [case for case in CASES[device] if re.search(options.only, case.name)]
    if options.backward:
        cases = [case for case in cases if not is_decoding(case)]
    if not cases:
        sys.exit(f"no case matches '{options.only}'")

    runs_by_dtype = {}
    for dtype in options.dtype or DEFAULT_DTYPES[device]:
        one_run = functools.partial(run_cases, cases, runners, device, dtype, options.backward)
        runs_by_dtype[dtype] = in_new_processes(one_run, options.runs)

    print(describe_machine(device))
    if device == "cuda":
        for runs in runs_by_dtype.values():
            print_rates(cases, runners, runs)
    else:
        print_speedups(cases, runs_by_dtype)
    results = [r for runs in runs_by_dtype.values() for run in runs for r in run.values()]
    return report_faults((result.case, result.runner, result.fault) for result in results)


if __name__ == "__main__":
    raise SystemExit(main())
