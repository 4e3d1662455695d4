"""Fusions from .fuse files and bundles."""

import os
import re
from typing import Any

from fusewright import _arrays, _native
from fusewright._report import Graph


def place_of(device: Any) -> _native.Place:
    # A bare "cuda" is refused, since each array library has a current device of its own.
    match = re.fullmatch(r"cpu|cuda:([0-9]{1,4})", str(device))
    if match is None:
        raise _native.UserError(f"device must be 'cpu' or such as 'cuda:0', but got '{device}'")
    return _native.Place.cuda(int(match[1])) if match[1] else _native.Place.cpu()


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

    def prepare(
        self,
        *args: Any,
        sizes: dict[str, int] | None = None,
        device: Any = None,
        wait: bool = False,
    ) -> None:
        """Compiles what a call would, in the background unless `wait` is set.

        In place of an array it takes a shape, which stands for a row-major array on `device`.
        """
        place = None if device is None else place_of(device)
        self._program.prepare(args, sizes or {}, place, bool(wait))

    def _explain(
        self, *args: Any, sizes: dict[str, int] | None = None, seed: Any = None, check: bool = False
    ) -> Graph:
        """Takes what a call does. The seed and check mode do not change the plan."""
        return Graph.of(self._program.explain(args, sizes or {}, None))


def load(path: str | os.PathLike[str], *, batch_invariant: bool = False) -> Fusion:
    """Reads a .fuse file, or a bundle, which holds machine code and so must be trusted.

    With `batch_invariant`, a row's result has the same bits whatever batch it is in.
    """
    return Fusion(_native.load(path, bool(batch_invariant)))
