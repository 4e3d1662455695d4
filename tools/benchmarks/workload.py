"""Defines a workload, whose inputs can be made on any device and at smaller sizes."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., object])


class Rows(int):
    """This marks an extent that is divided for runs on a CPU, such as a batch size."""


def _shrunk(extent: int, shrink: int) -> int:
    return max(2, extent // shrink) if isinstance(extent, Rows) else extent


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
        shape = [_shrunk(n, shrink) for n in self.shape]
        if self.bound is None:
            # PyTorch draws no 8-bit floats.
            drawn = self.dtype if self.dtype.itemsize > 1 else torch.bfloat16
            tensor = torch.randn(shape, dtype=drawn, device=device).mul_(self.scale).to(self.dtype)
        else:
            tensor = torch.randint(_shrunk(self.bound, shrink), shape, device=device).to(self.dtype)
        return tensor if self.order is None else tensor.permute(self.order)


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Input:
    return Input(shape, dtype)


def floats(*shape: int) -> Input:
    return Input(shape, torch.float32)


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


class Decorator(Protocol):
    def __call__(
        self, family: str, *inputs: Input, **options: Any
    ) -> Callable[[Function], Function]: ...


def registering_in(workloads: list[Workload]) -> Decorator:
    """Returns a decorator that adds a function to the list. Its options are fields of Workload."""

    def workload(family: str, *inputs: Input, **options: Any) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            workloads.append(Workload(family, function.__name__, function, inputs, **options))
            return function

        return register

    return workload
