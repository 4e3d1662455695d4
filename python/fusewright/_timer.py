"""The time of each kernel."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from fusewright import _native


class KernelTime(NamedTuple):
    """One launch of a generated kernel, or one call of a library."""

    # What profilers call it, such as "fw_pointwise_0_norm" or "fw_matmul".
    name: str
    # The name of a value that it writes, or "".
    result: str
    microseconds: float


@contextlib.contextmanager
def time_kernels() -> Iterator[list[KernelTime]]:
    """Times the kernels that this thread runs in the block. The list is filled at its end."""
    times: list[KernelTime] = []
    timer = _native.KernelTimer()
    try:
        yield times
        for name, result, microseconds in timer.times():
            times.append(KernelTime(name, result.decode(errors="backslashreplace"), microseconds))
    finally:
        timer.stop()
