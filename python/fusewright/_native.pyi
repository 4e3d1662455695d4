import os
from collections.abc import Callable
from typing import Any

class UserError(ValueError): ...
class DeviceError(RuntimeError): ...
class InternalError(RuntimeError): ...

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
        call_opaque: Callable[[int, list[Any]], list[Any]] | None = None,
        check: bool = False,
    ) -> list[Any]:
        """Empties `arguments`, so that those which nobody else holds go at their last use.

        `seed` is an int, or an array with a seed and an offset where the call runs.
        """

def parse(text: str, file_name: str) -> Program: ...
def load(path: str | os.PathLike[str]) -> Program: ...
def function_names() -> list[str]: ...
