"""Fusions from .fuse files."""

import os
from typing import Any

from fusewright import _arrays, _native


class Fusion:
    """A callable fusion. It returns one array, or a tuple of several, of the caller's kind."""

    def __init__(self, program: _native.Program) -> None:
        self._program = program

    def __call__(
        self,
        *args: Any,
        sizes: dict[str, int] | None = None,
        seed: int | None = None,
        check: bool = False,
    ) -> Any:
        """Takes the inputs in order. `sizes` gives the named sizes that no shape does."""
        if _arrays.in_dynamo():
            return _arrays.outside_dynamo(self.__call__)(*args, sizes=sizes, seed=seed, check=check)
        outputs = self._program.call(args, sizes, seed, bool(check))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def load(path: str | os.PathLike[str]) -> Fusion:
    """Reads a .fuse file. Kernels are compiled at the first call."""
    return Fusion(_native.load(path))
