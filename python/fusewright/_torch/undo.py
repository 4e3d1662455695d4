"""Puts back what a trial run changes: the elements of tensors, gradients and random state."""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.weak import WeakTensorKeyDictionary

from fusewright._torch.tensors import foreign_kind


def _bytes_of(storage: torch.UntypedStorage) -> torch.Tensor:
    """A byte tensor over the storage. Autograd does not notice writes through it."""
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


class SavedTensors:
    """Tensors' elements and gradients, each as it was when it was first saved."""

    def __init__(self) -> None:
        # By address: a storage, and a copy that takes none of the GPU's memory.
        self._storages: dict[tuple[torch.device, int], tuple[Any, torch.Tensor]] = {}
        self._gradients = WeakTensorKeyDictionary()

    def save_elements(self, x: Any) -> None:
        if not isinstance(x, torch.Tensor):
            return
        if hasattr(x, "__tensor_flatten__"):
            for name in x.__tensor_flatten__()[0]:
                self.save_elements(getattr(x, name))
        elif not foreign_kind(x) and not torch.nn.parameter.is_lazy(x):
            storage = x.untyped_storage()
            key = storage.device, storage.data_ptr()
            if key not in self._storages and storage.data_ptr() != 0:
                self._storages[key] = storage, _bytes_of(storage).to("cpu", copy=True)

    def save_trainable(self, x: Any) -> None:
        """Saves a leaf and its gradient, which a backward pass or an optimizer may change."""
        is_leaf = isinstance(x, torch.Tensor) and x.requires_grad and x.is_leaf
        if is_leaf and x not in self._gradients:
            self._gradients[x] = x.grad
            self.save_elements(x.grad)
            self.save_elements(x)

    def restore(self) -> None:
        for storage, saved in self._storages.values():
            now = _bytes_of(storage)[: len(saved)]
            # Memory that has not changed may be mapped read-only.
            if len(now) == len(saved) and not torch.equal(now.cpu(), saved):
                now.copy_(saved)
        for x, gradient in self._gradients.items():
            x.grad = gradient


@contextlib.contextmanager
def undoing() -> Iterator[SavedTensors]:
    """At its end it restores the generators, and the tensors that have been saved meanwhile."""
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(gpus))
        stack.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy"):
            stack.callback(numpy.random.set_state, numpy.random.get_state())
        saved = SavedTensors()
        stack.callback(saved.restore)
        yield saved
