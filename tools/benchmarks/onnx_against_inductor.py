#!/usr/bin/env python3
"""Times exported models with seeded weights beside Inductor, which replays CUDA graphs."""

import argparse
import functools
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fusewright
import numpy as np
import timm
import torch
import transformers
from check_onnx_models import Inputs, export, images, text

LENGTH = 128
TURNS = 7
TURN_SECONDS = 0.05
TOLERANCES = {"float32": 1e-4, "float16": 2e-2}


def minilm() -> Any:
    config = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    return transformers.BertModel(config, add_pooling_layer=False)


def distilgpt2() -> Any:
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6, use_cache=False))


def vit() -> Any:
    return transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=1000))


def tokens(batch: int, length: int) -> Inputs:
    return {"input_ids": text(batch, length)["input_ids"]}


MODELS: dict[str, tuple[Callable[[], Any], Callable[[int, int], Inputs]]] = {
    "all-MiniLM-L6-v2": (minilm, text),
    "resnet18": (lambda: timm.create_model("resnet18"), images),
    "distilgpt2": (distilgpt2, tokens),
    "vit-base": (vit, images),
}


def seconds(run: Callable[[], Any], calls: int, device: str) -> float:
    """Of one call in a stream of them, with the host's share."""
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        run()
    synchronize()
    return (time.perf_counter() - start) / calls


def speed(ours: Callable[[], Any], theirs: Callable[[], Any], device: str) -> float:
    # Both compile in their first call, and record a graph in the next.
    for run in (ours, theirs):
        seconds(run, 3, device)
    calls = 1 + int(TURN_SECONDS / seconds(ours, 1, device))
    return statistics.median(
        seconds(theirs, calls, device) / seconds(ours, calls, device) for _ in range(TURNS)
    )


def compare(name: str, options: argparse.Namespace) -> tuple[float, list[float]]:
    """The largest error, and for each batch the speed as a multiple of Inductor's."""
    build, make = MODELS[name]

    def arrays(batch: int, length: int) -> Inputs:
        return {
            key: x.astype(options.dtype) if x.dtype == np.float32 else x
            for key, x in make(batch, length).items()
        }

    def tensors(batch: int, length: int) -> Inputs:
        return {key: torch.tensor(x).to(options.device) for key, x in arrays(batch, length).items()}

    def error(inputs: Inputs) -> float:
        got, want = next(iter(ours.run(inputs).values())), model(*inputs.values())
        want = (want if isinstance(want, torch.Tensor) else want[0]).float()
        return float(((got - want).abs().max() / want.abs().max()).nan_to_num(torch.inf))

    torch.manual_seed(0)
    model = build().eval().to(getattr(torch, options.dtype))
    path = options.folder / f"seeded-{name}-{options.dtype}.onnx"
    ours = fusewright.Model(export(lambda: model, arrays(2, 16), path))
    model.to(options.device)
    errors = [error(tensors(3, 40))]
    speeds = []
    for batch in options.batches:
        inputs = tensors(batch, LENGTH)
        errors.append(error(inputs))
        torch.compiler.reset()
        compiled = torch.compile(model, mode="reduce-overhead", dynamic=False)
        theirs = functools.partial(compiled, *inputs.values())
        speeds.append(speed(functools.partial(ours.run, inputs), theirs, options.device))
        print(f"{name} at batch {batch}: error {errors[-1]:.1e}, {speeds[-1]:.2f} times Inductor's")
    return max(errors), speeds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the exported models")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--dtype", default="float16", choices=list(TOLERANCES))
    parser.add_argument("--batches", default=[1, 64], type=int, nargs="+")
    parser.add_argument("--models", default=list(MODELS), choices=list(MODELS), nargs="+")
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    # Otherwise PyTorch's f32 convolutions drop 13 bits of their operands.
    torch.backends.cudnn.allow_tf32 = False
    with torch.no_grad():
        errors, speeds = zip(*(compare(name, options) for name in options.models), strict=True)
    for batch, own in zip(options.batches, zip(*speeds, strict=True), strict=True):
        print(f"geometric mean at batch {batch}: {statistics.geometric_mean(own):.2f}")
    print(f"largest error: {max(errors):.1e}")
    return int(max(errors) > TOLERANCES[options.dtype])


if __name__ == "__main__":
    raise SystemExit(main())
