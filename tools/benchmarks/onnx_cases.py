"""Downloads, exports or quantizes the models that are compared with ONNX Runtime."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub
import numpy as np
import timm
import torch
import transformers
from onnx_exports import Inputs, images, text
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16

import onnx

MINILM = "Xenova/all-MiniLM-L6-v2"
PIPER = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"

# This writes a model to the path that it is given.
Write = Callable[[Path], object]


class Case(NamedTuple):
    name: str
    write: Write
    inputs: Inputs
    is_quantized: bool = False

    def file(self, folder: Path) -> Path:
        path = folder / f"{self.name.replace(', ', '_').replace(' ', '_')}.onnx"
        if not path.exists():
            self.write(path)
        return path


def published(repository: str, file: str) -> Write:
    return lambda path: path.symlink_to(huggingface_hub.hf_hub_download(repository, file))


def export_traced(
    module: Any, inputs: Inputs, path: Path, axes: dict[str, dict[int, str]] | None = None
) -> None:
    tensors = tuple(map(torch.from_numpy, inputs.values()))
    with torch.no_grad():
        torch.onnx.export(
            module.eval(), tensors, path, input_names=list(inputs), dynamic_axes=axes, dynamo=False
        )


def from_timm(name: str, checkpoint: str) -> Case:
    inputs = images(1, 0)

    def write(path: Path) -> None:
        export_traced(timm.create_model(checkpoint, pretrained=True), inputs, path)

    return Case(name, write, inputs)


def changed(source: Case, suffix: str, change: Callable[[Any], Any], is_quantized: bool) -> Case:
    def write(path: Path) -> None:
        onnx.save(change(onnx.load(source.file(path.parent))), path)

    return Case(f"{source.name}, {suffix}", write, source.inputs, is_quantized)


def in_half_precision(model: Any) -> Any:
    return convert_float_to_float16(model, keep_io_types=True)


def in_four_bits(model: Any) -> Any:
    quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True)
    quantizer.process()
    return quantizer.model.model


def with_quantize_pairs(source: Case) -> Case:
    class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
        remaining = iter([source.inputs])

        def get_next(self) -> Inputs | None:
            return next(self.remaining, None)

    def write(path: Path) -> None:
        quantization.quantize_static(
            source.file(path.parent),
            path,
            Calibration(),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )

    return Case(f"{source.name}, int8", write, source.inputs, is_quantized=True)


class CachedDecoder(torch.nn.Module):  # type: ignore[misc]
    """A language model with the inputs and outputs that Optimum's exports have."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Any, mask: Any, positions: Any, *past: Any) -> tuple[Any, ...]:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = self.model(ids, mask, positions, past_key_values=cache, use_cache=True)
        present = [part for layer in cache.layers for part in (layer.keys, layer.values)]
        return result.logits, *present


def decoder() -> Case:
    """SmolLM2, with the inputs of one token after 64 others."""
    config = transformers.AutoConfig.from_pretrained(DECODER)
    past = 64
    cache = np.zeros((1, config.num_key_value_heads, past, config.head_dim), np.float32)
    caches = {f"past_{number}": cache for number in range(2 * config.num_hidden_layers)}
    inputs = {
        "input_ids": np.ones((1, 1), np.int64),
        "attention_mask": np.ones((1, past + 1), np.int64),
        "position_ids": np.full((1, 1), past),
    }

    def write(path: Path) -> None:
        model = transformers.AutoModelForCausalLM.from_pretrained(DECODER, dtype="float32")
        axes = {name: {1: "total" if name == "attention_mask" else "length"} for name in inputs}
        # A trace with one token would take the model's shortcut for that.
        example = {name: np.tile(x, 2) for name, x in inputs.items()}
        example["attention_mask"] = np.ones((1, past + 2), np.int64)
        axes |= {name: {2: "past"} for name in caches}
        export_traced(CachedDecoder(model), example | caches, path, axes)

    return Case("SmolLM2-135M", write, inputs | caches)


def all_cases() -> list[Case]:
    sentence = text(1, 128)
    phonemes = {
        "input": np.arange(1, 41)[None],
        "input_lengths": np.array([40]),
        # Without noise, both engines give the same samples.
        "scales": np.array([0, 1, 0], np.float32),
    }
    minilm = Case("MiniLM", published(MINILM, "onnx/model.onnx"), sentence)
    resnet = from_timm("ResNet-18", "resnet18.a1_in1k")
    mobilenet = from_timm("MobileNetV2", "mobilenetv2_100.ra_in1k")
    return [
        minilm,
        Case("Piper", published(*PIPER), phonemes),
        decoder(),
        resnet,
        changed(resnet, "f16", in_half_precision, is_quantized=False),
        from_timm("ResNet-50", "resnet50.a1_in1k"),
        mobilenet,
        Case("MiniLM, int8", published(MINILM, "onnx/model_quantized.onnx"), sentence, True),
        changed(minilm, "int4", in_four_bits, is_quantized=True),
        with_quantize_pairs(resnet),
        with_quantize_pairs(mobilenet),
    ]
