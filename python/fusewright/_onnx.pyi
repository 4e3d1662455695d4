import os
from typing import Any, TypeAlias

from fusewright._native import Place

# A name, a dtype and a shape.
_Declared: TypeAlias = tuple[str, str | None, tuple[int | str, ...] | None]

class Model:
    def __init__(
        self,
        source: str | os.PathLike[str] | bytes,
        outputs: list[str],
        sizes: dict[str, str],
        in_place_cache: bool,
    ) -> None:
        """Bytes are the contents of a file. With no outputs chosen, a call returns all."""
    @property
    def inputs(self) -> list[_Declared]: ...
    @property
    def outputs(self) -> list[_Declared]: ...
    def call(self, arguments: tuple[Any, ...], out: tuple[Any, ...], seed: int) -> list[Any]:
        """`out` is empty, or has an array or None for each output."""
    def prepare(self, arguments: tuple[Any, ...], place: Place | None, wait: bool) -> None: ...
    def explain(
        self, arguments: tuple[Any, ...]
    ) -> list[tuple[str, str, list[tuple[str, str, str, str]]]]:
        """Gives what Program.explain does, for each fusion that the call runs."""
