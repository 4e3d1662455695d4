import enum
import os
from collections.abc import Callable, Sequence
from typing import Any

class UserError(ValueError): ...
class IndexOutOfRangeError(UserError, IndexError, RuntimeError): ...
class DivisionByZeroError(UserError, ZeroDivisionError, RuntimeError): ...
class DeviceError(RuntimeError): ...
class InternalError(RuntimeError): ...

class Place:
    @staticmethod
    def cpu() -> Place: ...
    @staticmethod
    def cuda(index: int) -> Place: ...

class Buffer:
    def array(self) -> Any:
        """A new PyTorch tensor on its memory, which may be an input's."""
    def view(self, shape: Sequence[int], strides: Sequence[int]) -> Any:
        """A PyTorch tensor over all of a row-major buffer. The strides must be dense."""

class Program:
    @property
    def written_inputs(self) -> list[int]:
        """For each output, the input that it is written into, or -1."""
    @property
    def draws_random_numbers(self) -> bool: ...
    @property
    def batch_invariant(self) -> bool: ...
    @property
    def text(self) -> str:
        """The fusion in the .fuse language."""
    def snapshot(self) -> str:
        """Its graph exactly, which `restore` of the same release takes."""
    def survey_products(self, place: Place) -> tuple[list[str], dict[str, str]]:
        """The names of the products that become something faster than a plain library call.

        Also why an attention is not fused, by the name of its second product.
        """
    def prepare(
        self, arguments: tuple[Any, ...], sizes: dict[str, int], place: Place | None, wait: bool
    ) -> None:
        """A tuple stands for a row-major tensor of that shape."""
    def explain(
        self, arguments: tuple[Any, ...], sizes: dict[str, int], place: Place | None
    ) -> tuple[str, str, list[tuple[str, str, str, str]]]:
        """The report as text and as a page, and each kernel's name, scheduler, schedule and source.

        It runs nothing."""
    def call(
        self, arguments: tuple[Any, ...], sizes: dict[str, int] | None, seed: Any, check: bool
    ) -> list[Any]:
        """The outputs are arrays like the first argument on a GPU, or else the first of all."""
    def run_graph(
        self,
        arguments: list[Any],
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
        gpu: int | None,
        slots: list[int],
        layouts: list[tuple[Sequence[int], Sequence[int]]],
        check: bool,
    ) -> None:
        """`slots` picks the fusion's inputs from the arguments. `layouts` has each output's shape
        and strides."""
    def call(self, arguments: tuple[Any, ...]) -> list[Any] | None:
        """None, with nothing run, if an argument cannot be taken as it is."""

class ReplayInput(enum.Enum):
    IN_PLACE = 0
    MOVABLE = 1
    COPIED = 2

class ReplaySlot:
    recording: Any
    bytes: int
    @property
    def copied_inputs(self) -> list[int]: ...

class ReplayPolicy:
    """src/execute/replay_policy.h describes it."""

    def __init__(self, inputs: list[tuple[ReplayInput, int]], max_bytes: int) -> None:
        """Takes each input's kind and bytes."""
    def decide(self, layout: str, addresses: list[int]) -> ReplaySlot | None: ...
    @staticmethod
    def repays_copies(copied_bytes: int, launches: int) -> bool: ...

class KernelTimer:
    def __init__(self) -> None:
        """Starts to time the kernels of this thread."""
    def times(self) -> list[tuple[str, bytes, float]]: ...
    def stop(self) -> None: ...

class Traces:
    def call(
        self, arguments: tuple[Any, ...], trace: Callable[[tuple[Any, ...]], tuple[Program, bool]]
    ) -> Any:
        """Takes all of a jit function's arguments. For a new kind of them, `trace` gives the
        program, and whether it returns a tuple."""

class Handle:
    """A tensor, a number, an extent or a dtype of a Tracer."""

    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> list[Handle]: ...
    @property
    def formula(self) -> str | None:
        """An extent as an expression of the named sizes, which is valid Python too."""

class Tracer:
    """An operand is a handle, None, a number, a string, or a list of those."""

    def __init__(self, name: str) -> None: ...
    def set_location(self, file: bytes, line: int) -> None: ...
    def declare_size(self, name: str) -> Handle: ...
    def declare_input(self, name: str, dtype: Handle, shape: list[Any] | None) -> Handle: ...
    def declare_output(self, value: Any, input: Handle | None) -> None: ...
    def call(
        self, function: str, arguments: list[Any], keywords: dict[str, Any]
    ) -> Handle | list[Handle]: ...
    def apply_operator(self, symbol: str, operands: list[Any]) -> Handle: ...
    def subscript(self, x: Handle, indices: list[list[Any]]) -> Handle:
        """An index has no parts for `...`, one for a position or None, and three for a slice."""
    def name(self, value: Handle, text: str) -> None: ...
    def finish(self, batch_invariant: bool) -> Program: ...

def dtype_handles() -> dict[str, Handle]: ...
def parse(text: str, file_name: str, batch_invariant: bool) -> Program: ...
def restore(snapshot: str, batch_invariant: bool) -> Program: ...
def load(path: str | os.PathLike[str], batch_invariant: bool) -> Program: ...
def counters() -> dict[str, float]: ...
def matmul_padding(
    element_bytes: int, sides: list[int], a_is_transposed: bool, b_is_transposed: bool, /
) -> list[int]:
    """The zeros that the compiler appends to M, K and N of a matmul on a GPU."""

def describe_functions() -> list[tuple[str, str]]:
    """The signature, in .fuse syntax, and the summary of each function of the language."""

version: str
