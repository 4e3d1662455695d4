"""Defines a workload, whose inputs can be made on any device and at smaller sizes."""

import dataclasses
from collections.abc import Callable

import torch
from torch import Tensor


class Rows(int):
    """This marks an extent that is divided for runs on a CPU, such as a batch size."""


@dataclasses.dataclass(frozen=True)
class Input:
    """This is a recipe for one random tensor. Use `normal` or `integers` to write one."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    # Integers are drawn from 0 up to this bound. Without it, the values are standard normal.
    bound: int | None = None
    order: tuple[int, ...] | None = None
    # Normal values are multiplied by this.
    scale: float = 1

    def permute(self, *order: int) -> "Input":
        """Returns a recipe for a permuted view, which keeps this input's layout in memory."""
        return dataclasses.replace(self, order=order)

    def make(self, device: str, shrink: int) -> Tensor:
        shape = [max(2, n // shrink) if isinstance(n, Rows) else n for n in self.shape]
        if self.bound is None:
            # PyTorch draws no 8-bit floats.
            drawn = self.dtype if self.dtype.itemsize > 1 else torch.bfloat16
            tensor = torch.randn(shape, dtype=drawn, device=device).mul_(self.scale).to(self.dtype)
        else:
            tensor = torch.randint(self.bound, shape, device=device).to(self.dtype)
        return tensor if self.order is None else tensor.permute(self.order)


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Input:
    return Input(shape, dtype)


def integers(*shape: int, below: int, dtype: torch.dtype = torch.int64) -> Input:
    return Input(shape, dtype, bound=below)


@dataclasses.dataclass(frozen=True)
class Workload:
    """This is a PyTorch function with the recipes for its inputs."""

    family: str
    name: str
    function: Callable[..., object]
    inputs: tuple[Input, ...]
    # The function draws random numbers, so only the norms of its outputs can be checked.
    is_random: bool = False
    # This counts the bytes that a call reads, if it does not read each input exactly once.
    read_bytes: Callable[..., int] | None = None

    def make_inputs(self, device: str, shrink: int) -> list[Tensor]:
        return [recipe.make(device, shrink) for recipe in self.inputs]

    def moved_bytes(self, inputs: list[Tensor], outputs: list[Tensor]) -> int:
        read = self.read_bytes(*inputs) if self.read_bytes else sum(x.nbytes for x in inputs)
        return int(read + sum(y.nbytes for y in outputs))
