#!/usr/bin/env python3
"""Compares the speed and the peak memory of float and quantized models with ONNX Runtime's.

OMP_NUM_THREADS sets the threads of both engines. By default they use every core.
"""

import functools
import re
from pathlib import Path
from typing import NamedTuple

import flags
import numpy as np
from onnx_engines import (
    ENGINES,
    EXACT_ONNX_RUNTIME,
    Arrays,
    in_cold_process,
    open_model,
    peak_of_three_calls,
)
from reporting import bold, figure, geometric_mean, print_table, progress, three_digits

TURNS = 12
FLOAT_TOLERANCE = 2e-3


class Result(NamedTuple):
    error: float
    milliseconds: float
    # These two are multiples of ONNX Runtime's.
    speed: float
    memory: float


def compare(engines: list[str], path: Path, inputs: Arrays) -> Result:
    from timing import best_seconds

    peaks = [in_cold_process(peak_of_three_calls, engine, path, inputs) for engine in engines]
    ours, theirs = (functools.partial(open_model(engine, path), inputs) for engine in engines)
    got, want = ours()[0], theirs()[0]
    turns = [(best_seconds(ours), best_seconds(theirs)) for _ in range(TURNS)]
    # Other work on the machine only ever adds time, so each engine's best turn counts.
    our_time, their_time = (min(times) for times in zip(*turns, strict=True))
    return Result(
        error=float(np.abs(got - want).max() / np.abs(want).max()),
        milliseconds=1e3 * our_time,
        speed=their_time / our_time,
        memory=peaks[0] / peaks[1],
    )


def mean_row(label: str, results: list[Result]) -> list[str]:
    speed = geometric_mean(result.speed for result in results)
    memory = geometric_mean(result.memory for result in results)
    return [bold(label), "", "", bold(figure(speed)), bold(figure(memory))]


def main() -> int:
    parser = flags.new_parser(__doc__)
    parser.add_argument("folder", type=Path, help="for the models")
    flags.add_only(parser, "name")
    parser.add_argument(
        "--exact", action="store_true", help="keep ONNX Runtime's products of bytes from saturating"
    )
    options = parser.parse_args()
    engines = [ENGINES[0], EXACT_ONNX_RUNTIME] if options.exact else ENGINES
    # The processes that measure memory import this file, and must not get PyTorch with it.
    from onnx_cases import all_cases

    options.folder.mkdir(exist_ok=True)
    rows = []
    floats: list[Result] = []
    quantized: list[Result] = []
    for case in all_cases():
        if not re.search(options.only, case.name):
            continue
        result = compare(engines, case.file(options.folder), case.inputs)
        progress(f"{case.name}: {result}")
        (quantized if case.is_quantized else floats).append(result)
        figures = [three_digits(result.milliseconds), figure(result.speed), figure(result.memory)]
        rows.append([case.name, f"{result.error:.1e}", *figures])
    rows += [mean_row("Float models", floats), mean_row("Quantized models", quantized)]
    print_table(["Model", "Error", "ms", "Times ONNX Runtime's speed", "Times its memory"], rows)
    return 0 if all(result.error <= FLOAT_TOLERANCE for result in floats) else 1


if __name__ == "__main__":
    raise SystemExit(main())
