"""ONNX models."""

import os
from collections.abc import Mapping
from typing import Any

from fusewright._native import UserError
from fusewright._report import Graph


class Model:
    """An ONNX model. See docs/onnx.md."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        # It is imported here, so that only programs that run models load protobuf.
        from fusewright import _onnx

        self._model = _onnx.Model(path)
        self.input_names: list[str] = self._model.input_names
        self.output_names: list[str] = self._model.output_names

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Takes an array for each input, and gives one of the same kind for each output."""
        outputs = self._model.call(self._in_order(inputs))
        return dict(zip(self.output_names, outputs, strict=True))

    def _in_order(self, inputs: Mapping[str, Any]) -> tuple[Any, ...]:
        if not isinstance(inputs, Mapping):
            raise UserError(f"the model takes a dict of its inputs {self.input_names}")
        if set(inputs) != set(self.input_names):
            raise UserError(f"the model takes the inputs {self.input_names}, not {list(inputs)}")
        return tuple(inputs[name] for name in self.input_names)

    def _explain(self, inputs: Mapping[str, Any]) -> Graph:
        return Graph.of(self._model.explain(self._in_order(inputs)))
