import os
from collections.abc import Callable, Sequence
from typing import Any

class UserError(ValueError): ...
class DeviceError(RuntimeError): ...
class InternalError(RuntimeError): ...

class Buffer:
    def array(self) -> Any: ...
    def view(self, shape: Sequence[int], strides: Sequence[int]) -> Any:
        """An array over all of a row-major buffer. The strides must be dense."""

class Program:
    @property
    def input_names(self) -> list[str]: ...
    @property
    def written_inputs(self) -> list[int]:
        """For each output, the input that it is written into, or -1."""
    @property
    def draws_random_numbers(self) -> bool: ...
    def run(
        self,
        arguments: list[Any],
        array_type: type,
        gpu: int | None,
        sizes: dict[str, int],
        seed: Any,
        call_opaque: Callable[[int, list[Buffer]], list[Any]] | None = None,
        check: bool = False,
    ) -> list[Any]:
        """Empties `arguments`, so that those which nobody else holds go at their last use.

        `seed` is an int, or an array with a seed and an offset where the call runs. With
        `call_opaque`, fresh outputs are buffers too.
        """

def parse(text: str, file_name: str) -> Program: ...
def load(path: str | os.PathLike[str]) -> Program: ...
def function_names() -> list[str]: ...
