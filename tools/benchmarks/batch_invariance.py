#!/usr/bin/env python3
"""Times some examples with `fusewright bench`, with and without --batch-invariant."""

import argparse
import json
import re
import subprocess
import sys

import flags
from reporting import figure, print_table

EXAMPLES = [
    "add_rms_norm",
    "layer_norm",
    "softmax_4k",
    "log_softmax_50257",
    "column_sum",
    "layer_norm_backward",
]


def of_copy(example: str, options: argparse.Namespace, *mode: str) -> float:
    path = flags.ROOT / "examples" / f"{example}.fuse"
    command = [options.fusewright, "bench", path, "--json", "--device", options.device, *mode]
    (report,) = json.loads(subprocess.check_output(command))
    return float(report["of_copy"])


def main() -> None:
    parser = flags.new_parser(__doc__)
    flags.add_device(parser)
    flags.add_only(parser, "name")
    flags.add_fusewright(parser)
    options = parser.parse_args()
    examples = [example for example in EXAMPLES if re.search(options.only, example)]
    if not examples:
        sys.exit(f"no example matches '{options.only}'")

    rows = []
    for example in examples:
        default = of_copy(example, options)
        invariant = of_copy(example, options, "--batch-invariant")
        rows.append([f"`{example}`", figure(default), figure(invariant)])
    print_table(["Of a copy", "Default", "Batch-invariant"], rows)


if __name__ == "__main__":
    main()
