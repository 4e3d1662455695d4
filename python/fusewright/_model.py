"""ONNX models."""

import operator
import os
import secrets
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fusewright._fusion import place_of
from fusewright._native import UserError
from fusewright._report import Graph


class TensorInfo(NamedTuple):
    """An input or an output of a model. What its file does not declare is None."""

    name: str
    # Such as "f32".
    dtype: str | None
    # Each extent is a number, or the text of a named size.
    shape: tuple[int | str, ...] | None


# The library takes and gives these as the signed types of the same width.
_WIDE_UNSIGNED = {"u16": "uint16", "u32": "uint32", "u64": "uint64"}


def _viewed_as(array: Any, dtype: str) -> Any:
    is_torch = str(array.dtype).startswith("torch.")
    return array.view(getattr(sys.modules["torch"], dtype) if is_torch else dtype)


def _as_signed(info: TensorInfo, array: Any) -> Any:
    unsigned = _WIDE_UNSIGNED.get(info.dtype or "")
    if unsigned is None or not hasattr(array, "dtype"):
        return array
    if str(array.dtype).removeprefix("torch.") != unsigned:
        raise UserError(f"'{info.name}' must be an array of {unsigned}, but is {array.dtype}")
    return _viewed_as(array, unsigned.removeprefix("u"))


def _listed(names: Sequence[str]) -> str:
    """A decoder has too many inputs to show them all."""
    shown = 5
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return f"{list(names[:shown])}{more}"


class Model:
    """An ONNX model. See docs/onnx.md."""

    def __init__(
        self,
        path: str | os.PathLike[str] | bytes | bytearray | memoryview,
        *,
        outputs: Sequence[str] | None = None,
        sizes: Mapping[str, str | int] | None = None,
        in_place_cache: bool = False,
    ) -> None:
        """Loads a file, or the contents of one that are given as bytes.

        A call computes only `outputs`, if that is given. `sizes` states named sizes of the inputs
        in terms of others, as in {"total": "past + length"}. With `in_place_cache`, a decoder
        writes its new keys and values into the arrays of its past ones.
        """
        # It is imported here, so that only programs that run models load protobuf.
        from fusewright import _onnx

        if isinstance(path, (bytearray, memoryview)):
            path = bytes(path)
        if not isinstance(path, (str, os.PathLike, bytes)):
            raise UserError(
                f"a model is a path or bytes, such as those of SerializeToString(), "
                f"but got this {type(path).__name__}"
            )
        if outputs is not None and (isinstance(outputs, str) or not outputs):
            raise UserError("outputs must be a list of one name or more")
        definitions = {name: str(text) for name, text in (sizes or {}).items()}
        self._model = _onnx.Model(path, list(outputs or []), definitions, bool(in_place_cache))
        self.inputs = [TensorInfo(*row) for row in self._model.inputs]
        self.outputs = [TensorInfo(*row) for row in self._model.outputs]
        self.input_names = [info.name for info in self.inputs]
        self.output_names = [info.name for info in self.outputs]
        self._unsigned_outputs = {
            info.name: _WIDE_UNSIGNED[info.dtype]
            for info in self.outputs
            if info.dtype in _WIDE_UNSIGNED
        }

    def run(
        self,
        inputs: Mapping[str, Any],
        *,
        out: Mapping[str, Any] | None = None,
        seed: int | None = None,
    ) -> dict[str, Any]:
        """Takes an array for each input, and gives one of the same kind for each output.

        The outputs that `out` names are written into its arrays. Without a seed, random ops draw
        new numbers at each call.
        """
        bits = secrets.randbits(64) if seed is None else operator.index(seed) % 2**64
        given = () if out is None else self._outputs_in_order(out)
        outputs = self._model.call(self._in_order(inputs), given, bits)
        results = dict(zip(self.output_names, outputs, strict=True))
        for name, dtype in self._unsigned_outputs.items():
            results[name] = _viewed_as(results[name], dtype)
        return results

    def prepare(self, inputs: Mapping[str, Any], *, device: Any = None, wait: bool = False) -> None:
        """Compiles what `run` would, in the background unless `wait` is set.

        In place of an array it takes a shape, which stands for a row-major array on `device`.
        """
        place = None if device is None else place_of(device)
        self._model.prepare(self._in_order(inputs), place, bool(wait))

    def _in_order(self, inputs: Mapping[str, Any]) -> tuple[Any, ...]:
        if not isinstance(inputs, Mapping):
            raise UserError(f"the model takes a dict of its inputs {self.input_names}")
        if set(inputs) != set(self.input_names):
            missing = [name for name in self.input_names if name not in inputs]
            unknown = [name for name in inputs if name not in self.input_names]
            faults = {"the call lacks the inputs": missing, "the model has no inputs": unknown}
            raise UserError(
                "; ".join(f"{fault} {_listed(names)}" for fault, names in faults.items() if names)
            )
        return tuple(_as_signed(info, inputs[info.name]) for info in self.inputs)

    def _outputs_in_order(self, out: Mapping[str, Any]) -> tuple[Any, ...]:
        if not isinstance(out, Mapping) or not set(out) <= set(self.output_names):
            raise UserError(f"out must be a dict with some of the outputs {self.output_names}")
        return tuple(_as_signed(info, out.get(info.name)) for info in self.outputs)

    def _explain(self, inputs: Mapping[str, Any]) -> list[Graph]:
        return [Graph.of(report) for report in self._model.explain(self._in_order(inputs))]
