import os
from collections.abc import Callable, Sequence
from typing import Any

class UserError(ValueError): ...
class DeviceError(RuntimeError): ...
class InternalError(RuntimeError): ...

class Place:
    @staticmethod
    def cpu() -> Place: ...
    @staticmethod
    def cuda(index: int) -> Place: ...

class Buffer:
    def array(self) -> Any: ...
    def view(self, shape: Sequence[int], strides: Sequence[int]) -> Any:
        """An array over all of a row-major buffer. The strides must be dense."""

class Program:
    @property
    def written_inputs(self) -> list[int]:
        """For each output, the input that it is written into, or -1."""
    @property
    def draws_random_numbers(self) -> bool: ...
    def prepare(
        self, arguments: tuple[Any, ...], sizes: dict[str, int], place: Place | None, wait: bool
    ) -> None:
        """A tuple stands for a row-major tensor of that shape."""
    def call(
        self, arguments: tuple[Any, ...], sizes: dict[str, int] | None, seed: Any, check: bool
    ) -> list[Any]:
        """The outputs are arrays like the first argument on a GPU, or else the first of all."""
    def run_graph(
        self,
        arguments: list[Any],
        array_type: type,
        gpu: int | None,
        sizes: dict[str, int],
        seed: Any,
        call_opaque: Callable[[int, list[Buffer]], list[Any]],
        check: bool,
    ) -> list[Any]:
        """Empties `arguments` once it has accepted them, so that each may go at its last use.

        `seed` is an int, or an array with a seed and an offset where the call runs. Fresh outputs
        are buffers.
        """

class PlainGraph:
    def __init__(
        self,
        program: Program,
        array_type: type,
        gpu: int | None,
        slots: list[int],
        layouts: list[tuple[Sequence[int], Sequence[int]]],
        check: bool,
    ) -> None:
        """`slots` picks the fusion's inputs from the arguments. `layouts` has each output's shape
        and strides."""
    def call(self, arguments: tuple[Any, ...]) -> list[Any] | None:
        """None, with nothing run, if an argument cannot be taken as it is."""

class Traces:
    def call(
        self, arguments: tuple[Any, ...], trace: Callable[[tuple[Any, ...]], tuple[Program, bool]]
    ) -> Any:
        """Takes all of a jit function's arguments. For a new kind of them, `trace` gives the
        program, and whether it returns a tuple."""

def parse(text: str, file_name: str, batch_invariant: bool) -> Program: ...
def load(path: str | os.PathLike[str], batch_invariant: bool) -> Program: ...
def counters() -> dict[str, float]: ...
def function_names() -> list[str]: ...
