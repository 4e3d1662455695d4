"""Keeps eager's rule for bad indices in the ops whose decompositions have another.

PyTorch decomposes `index_add` and the unpooling ops into `index_put`, which counts a negative index
from the end, and `one_hot` into a comparison, which takes any number. Eager refuses those indices.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from fusewright._torch.internals import get_decompositions

aten = torch.ops.aten
Decomposition = Callable[..., Any]


def _checked(index: torch.Tensor, extent: Any) -> torch.Tensor:
    """The same index, by way of a gather that fails unless it is in [0, extent).

    A kernel computes the gathered positions, so they take no memory.
    """
    positions = torch.arange(extent, dtype=index.dtype, device=index.device)
    return positions.index_select(0, index.reshape(-1)).view(index.shape)


def _index_add(
    split: Decomposition, x: torch.Tensor, dim: int, index: torch.Tensor, *args: Any, **options: Any
) -> Any:
    return split(x, dim, _checked(index, x.size(dim) if x.dim() else 1), *args, **options)


def _max_unpool(
    split: Decomposition, x: torch.Tensor, index: torch.Tensor, size: list[Any], *args: Any
) -> Any:
    return split(x, _checked(index, math.prod(size)), size, *args)


def index_decompositions() -> dict[Any, Decomposition]:
    wrappers: dict[Any, Decomposition] = {
        aten.index_add.default: _index_add,
        aten.max_unpool2d.default: _max_unpool,
        aten.max_unpool3d.default: _max_unpool,
    }
    usual = get_decompositions(list(wrappers))
    return {op: functools.partial(wrapper, usual[op]) for op, wrapper in wrappers.items()}


def checked_one_hot(input: torch.Tensor, num_classes: Any = -1) -> torch.Tensor:
    classes = input if num_classes == -1 else _checked(input, num_classes)
    return torch.nn.functional.one_hot(classes, num_classes)
