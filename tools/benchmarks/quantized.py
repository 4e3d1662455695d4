#!/usr/bin/env python3
"""Times linear layers of a few rows with quantized weights, beside a copy of their bytes."""

import cold_caches  # noqa: F401

# isort: split
import scoreboard
import torch
import torch.nn.functional as F
from reporting import figure, print_table
from runners import heading
from torch import Tensor
from workload import Rows, Workload, integers, normal

# These are the sizes of the widest layer of a Llama with 70B weights.
INPUTS, OUTPUTS = 8192, Rows(28672)
GROUP = 128


def int8(x: Tensor, weights: Tensor, scales: Tensor) -> Tensor:
    return F.linear(x, weights.to(x.dtype)) * scales


def int4(x: Tensor, packed: Tensor, scales: Tensor) -> Tensor:
    codes = torch.stack((packed & 15, packed >> 4), -1).view(-1, INPUTS // GROUP, GROUP)
    return F.linear(x, ((codes.to(x.dtype) - 8) * scales).flatten(1))


OPERANDS = {
    int8: (integers(OUTPUTS, INPUTS, below=256, dtype=torch.int8), normal(OUTPUTS)),
    int4: (
        integers(OUTPUTS, INPUTS // 2, below=256, dtype=torch.uint8),
        normal(OUTPUTS, INPUTS // GROUP, 1),
    ),
}
WORKLOADS = [
    Workload(layer.__name__, f"{layer.__name__}_{rows}", layer, (normal(rows, INPUTS), *operands))
    for layer, operands in OPERANDS.items()
    for rows in (1, 8, 32)
]


def main() -> int:
    options = scoreboard.parse_flags(__doc__)
    board = scoreboard.run(WORKLOADS, ["fusewright", "inductor"], options)
    rows = [
        [f"`{work.name}`", *(figure(board.of_copy(work, runner)) for runner in board.runners)]
        for work in board.workloads
    ]
    print_table(["Of a copy", *map(heading, board.runners)], rows)
    return board.report_faults()


if __name__ == "__main__":
    raise SystemExit(main())
