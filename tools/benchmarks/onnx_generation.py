#!/usr/bin/env python3
"""Generates tokens with SmolLM2-135M in fusewright and in ONNX Runtime, each in a new process.

fusewright updates its cache in place, and is prepared for the prompt and for one more token.
OMP_NUM_THREADS sets the threads of both engines. By default they use every core.
"""

import time
from pathlib import Path
from typing import Any, NamedTuple

import flags
import numpy as np
from onnx_engines import ENGINES, Arrays, in_cold_process, open_model, peak_megabytes
from reporting import figure, print_table

PROMPT = [504, 3575, 282, 4649, 314, 260]
TOKENS = 60
LONG_PAST = 2000
CAPACITY = 2048
LONG_TOKENS = 8

Shapes = dict[str, tuple[int, ...]]


class Generation(NamedTuple):
    tokens: list[int]
    start_seconds: float
    seconds: float
    peak_megabytes: float


def token_inputs(tokens: list[int], past: int) -> Arrays:
    total = past + len(tokens)
    return {
        "input_ids": np.array([tokens]),
        "attention_mask": np.ones((1, total), np.int64),
        "position_ids": np.arange(past, total)[None],
    }


def caches_for(shapes: Shapes, tokens: int) -> Arrays:
    """Returns caches whose memory has been touched, so that it counts."""
    return {
        name: np.full((batch, heads, tokens, size), 0.01, np.float32)
        for name, (batch, heads, _, size) in shapes.items()
    }


class InPlaceDecoder:
    def __init__(self, path: Path, shapes: Shapes, past: int, prompt: list[int]) -> None:
        import fusewright

        self.model = fusewright.Model(path, sizes={"total": "past + length"}, in_place_cache=True)
        self.caches = caches_for(shapes, CAPACITY)
        self.model.prepare(token_inputs(prompt, past) | self.caches, wait=True)
        self.model.prepare(token_inputs([0], past + len(prompt)) | self.caches, wait=True)

    def logits(self, inputs: Arrays) -> Any:
        return next(iter(self.model.run(inputs | self.caches).values()))


class CopyingDecoder:
    def __init__(self, path: Path, shapes: Shapes, past: int, prompt: list[int]) -> None:
        self.run = open_model("ONNX Runtime", path)
        self.caches = caches_for(shapes, past)

    def logits(self, inputs: Arrays) -> Any:
        logits, *present = self.run(inputs | self.caches)
        self.caches = dict(zip(self.caches, present, strict=True))
        return logits


def generate(
    engine: str, path: Path, shapes: Shapes, past: int, prompt: list[int], count: int
) -> Generation:
    """Generates `count` tokens greedily, after `past` tokens whose keys and values are made up."""
    start = time.perf_counter()
    decoder = (InPlaceDecoder if engine == "fusewright" else CopyingDecoder)(
        path, shapes, past, prompt
    )
    ready = time.perf_counter()
    tokens: list[int] = []
    for _ in range(count):
        logits = decoder.logits(token_inputs(prompt, past))
        past += len(prompt)
        prompt = [int(logits[0, -1].argmax())]
        tokens += prompt
    return Generation(tokens, ready - start, time.perf_counter() - ready, peak_megabytes())


def main() -> int:
    parser = flags.new_parser(__doc__)
    parser.add_argument("folder", type=Path, help="for the exported model")
    options = parser.parse_args()
    # The processes that measure memory import this file, and must not get PyTorch with it.
    from onnx_cases import decoder

    options.folder.mkdir(exist_ok=True)
    case = decoder()
    path = case.file(options.folder)
    shapes = {name: x.shape for name, x in case.inputs.items() if name.startswith("past_")}
    rows, tokens = [], []
    for engine in ENGINES:
        short = in_cold_process(generate, engine, path, shapes, 0, PROMPT, TOKENS)
        long = in_cold_process(generate, engine, path, shapes, LONG_PAST, PROMPT[:1], LONG_TOKENS)
        tokens.append(short.tokens)
        figures = [figure(short.start_seconds, 1), figure(short.seconds)]
        figures += [figure(1e3 * long.seconds / LONG_TOKENS, 0), figure(long.peak_megabytes, 0)]
        rows.append([engine, *figures])
    header = ["Engine", "Loading and preparing (s)", f"The first {TOKENS} tokens (s)"]
    print_table([*header, f"A token after {LONG_PAST:,} (ms)", "Peak memory there (MB)"], rows)
    print("\nThe tokens are the same." if tokens[0] == tokens[1] else "\nFAILED: the tokens differ")
    return 0 if tokens[0] == tokens[1] else 1


if __name__ == "__main__":
    raise SystemExit(main())
