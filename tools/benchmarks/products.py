#!/usr/bin/env python3
"""Times matrix products with their epilogues on a GPU, beside cuBLAS on the bare products.

A figure is the bare products' time divided by the runner's, so 1 means that the rest is free.
"""

import cold_caches  # noqa: F401

# isort: split
import re
import statistics

import checks
import flags
import runners
import timing
import torch
from product_cases import CASES, ProductCase
from reporting import bold, figure, geometric_mean, print_table, progress

# The calls rotate over inputs of so many bytes, so that L2 cannot hold them.
ROTATED_BYTES = 400e6

Shares = dict[str, float | None]
Fault = tuple[str, str, str]


def measure(case: ProductCase, names: list[str], faults: list[Fault]) -> Shares:
    """Returns each runner's share of the bare speed, or None for one whose result is wrong."""
    work = case.work
    inputs = work.make_inputs("cuda", 1)
    want = checks.as_list(work.function(*inputs))
    more_sets = round(ROTATED_BYTES / work.moved_bytes(inputs, want)) - 1
    input_sets = [inputs, *(work.make_inputs("cuda", 1) for _ in range(more_sets))]
    case.bare(*inputs)
    replays = {"bare": timing.Replay(case.bare, input_sets)}
    for name in names:
        torch.compiler.reset()
        function = runners.compiled(name, work.function, fullgraph=True)
        fault = checks.mismatch(checks.as_list(function(*inputs)), want)
        faults.append((work.name, name, fault))
        if not fault:
            replays[name] = timing.Replay(function, input_sets)

    # The chip lowers its clock under such work, so only times from the same turn are compared.
    turns = [
        {name: replay.microseconds() for name, replay in replays.items()}
        for _ in range(timing.REPLAYS)
    ]
    return {
        name: statistics.median(t["bare"] / t[name] for t in turns) if name in replays else None
        for name in names
    }


def main() -> int:
    parser = flags.new_parser(__doc__)
    flags.add_runners(parser)
    flags.add_only(parser, "family/name")
    options = parser.parse_args()
    names = options.runners or ["fusewright", "inductor"]
    progress(runners.describe_machine("cuda"))

    faults: list[Fault] = []
    families: dict[str, dict[str, Shares]] = {}
    for case in CASES:
        if re.search(options.only, f"{case.work.family}/{case.work.name}"):
            with torch.no_grad():
                shares = measure(case, names, faults)
            families.setdefault(case.work.family, {})[case.work.name] = shares
            progress(f"{case.work.name}: {shares}")

    rows = []
    for family, results in families.items():
        rows += [[f"`{name}`", *map(figure, shares.values())] for name, shares in results.items()]
        means = [geometric_mean(shares[name] for shares in results.values()) for name in names]
        rows.append([bold(f"Geometric mean, {family}"), *(bold(figure(x)) for x in means)])
    print_table(["Of the bare products' speed", *map(runners.heading, names)], rows)
    return checks.report_faults(faults)


if __name__ == "__main__":
    raise SystemExit(main())
