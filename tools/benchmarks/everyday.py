#!/usr/bin/env python3
"""Times the code of everyday_cases.py and field_cases.py beside eager PyTorch and Inductor.

    everyday.py
    everyday.py --device cpu
    everyday.py --runners fusewright,eager --only 'sort|scatter'

A runner is eager, inductor-tuned, or any torch.compile backend.
"""

import cold_caches  # noqa: F401

# isort: split
import everyday_cases
import field_cases
import scoreboard
from reporting import bold, figure, geometric_mean, print_table, ratio, three_digits
from runners import heading
from scoreboard import Scoreboard
from workload import Workload


def speedup(board: Scoreboard, work: Workload) -> float | None:
    """Returns the speed of the first runner over the fastest of the others."""
    ours, *peers = (board.microseconds(work, runner) for runner in board.runners)
    return ratio(min(filter(None, peers), default=None), ours)


def print_times(board: Scoreboard) -> None:
    rows = []
    for work in board.workloads:
        times = [three_digits(board.microseconds(work, runner)) for runner in board.runners]
        rows.append([f"`{work.name}`", *times, figure(speedup(board, work))])
    mean = geometric_mean(speedup(board, work) for work in board.workloads)
    rows.append([bold("Geometric mean"), *[""] * len(board.runners), bold(figure(mean))])
    print_table(["µs", *map(heading, board.runners), "Over the best peer"], rows)


def main() -> int:
    options = scoreboard.parse_flags(__doc__)
    workloads = [*everyday_cases.WORKLOADS, *field_cases.WORKLOADS]
    board = scoreboard.run(workloads, ["fusewright", "eager", "inductor"], options)
    print_times(board)
    return board.report_faults()


if __name__ == "__main__":
    raise SystemExit(main())
