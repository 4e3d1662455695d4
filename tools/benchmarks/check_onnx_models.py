#!/usr/bin/env python3
"""Compares pretrained models with ONNX Runtime on the CPU, as their batch and length change."""

import argparse
import os
import statistics
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fusewright
import huggingface_hub
import numpy as np
import onnxruntime
import timm
import torch
import transformers

Inputs = dict[str, Any]
RANDOM = np.random.default_rng(0)
SHAPES = [(1, 9), (3, 40), (2, 128)]
TOLERANCE = 1e-4
TURNS = 7


def text(batch: int, length: int) -> Inputs:
    mask = np.arange(length) < RANDOM.integers(length // 2, length + 1, (batch, 1))
    return {
        "input_ids": RANDOM.integers(0, 30000, (batch, length)),
        "attention_mask": mask.astype(np.int64),
        "token_type_ids": np.zeros((batch, length), np.int64),
    }


def images(batch: int, length: int) -> Inputs:
    return {"pixel_values": RANDOM.standard_normal((batch, 3, 224, 224), np.float32)}


def export(model: Any, example: Inputs, path: Path) -> Path:
    if not path.exists():
        axes = {0: "batch", 1: "length"} if "input_ids" in example else {0: "batch"}
        tensors = tuple(map(torch.from_numpy, example.values()))
        shapes = [axes] * len(tensors)
        torch.onnx.export(
            model().eval(), tensors, path, input_names=list(example), dynamic_shapes=shapes
        )
    return path


def gpt2() -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(
        "distilbert/distilgpt2", use_cache=False
    )


def resnet() -> Any:
    return timm.create_model("resnet18.a1_in1k", pretrained=True)


def vit() -> Any:
    return transformers.AutoModelForImageClassification.from_pretrained(
        "google/vit-base-patch16-224"
    )


def seconds(run: Callable[..., Any], *arguments: Any) -> float:
    # The other's threads go on spinning for a while, and these must wake up.
    time.sleep(0.3)
    run(*arguments)
    return min(timeit.repeat(lambda: run(*arguments), number=1, repeat=3))


def compare(path: Path, make: Callable[[int, int], Inputs]) -> list[tuple[float, float]]:
    """The error and the speed, as a multiple of ONNX Runtime's, for each shape."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    ours, theirs = fusewright.Model(path), onnxruntime.InferenceSession(path, options)
    rows = []
    for batch, length in SHAPES:
        inputs = {name: x for name, x in make(batch, length).items() if name in ours.input_names}
        pairs = zip(ours.run(inputs).values(), theirs.run(None, inputs), strict=True)
        error = max(np.abs(got - want).max() / np.abs(want).max() for got, want in pairs)
        turns = [
            (seconds(ours.run, inputs), seconds(theirs.run, None, inputs)) for _ in range(TURNS)
        ]
        speed = statistics.median(other / own for own, other in turns)
        shape = next(iter(inputs.values())).shape
        print(f"{path.stem} {shape}: error {error:.1e}, {speed:.2f} times ONNX Runtime's speed")
        rows.append((error, speed))
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the exported models")
    folder = parser.parse_args().folder
    folder.mkdir(exist_ok=True)
    minilm = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    ids = {"input_ids": text(2, 16)["input_ids"]}
    results = [
        compare(Path(minilm), text),
        compare(export(resnet, images(2, 0), folder / "resnet18.onnx"), images),
        compare(export(gpt2, ids, folder / "distilgpt2.onnx"), text),
        compare(export(vit, images(2, 0), folder / "vit-base.onnx"), images),
    ]
    errors, speeds = zip(*(row for rows in results for row in rows), strict=True)
    print(f"geometric mean: {statistics.geometric_mean(speeds):.2f} times ONNX Runtime's speed")
    return int(not all(error <= TOLERANCE for error in errors))


if __name__ == "__main__":
    raise SystemExit(main())
