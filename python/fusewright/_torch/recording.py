"""One captured call, and how values get into and out of its replays.

A result that the user sees is copied out of the recording's memory, so it is an ordinary tensor
that no later replay touches. A tensor that is saved for the backward pass is *lent* instead: it
stays in the recording's memory, and the recording is not replayed until autograd has let go of it.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import torch

from fusewright._torch import capture
from fusewright._torch.capturable import CaptureFacts
from fusewright._torch.internals import copy_each, storage_users, tensor_layout, tensor_on

# Makes one result from the call's arguments, the copied blocks and the results before it.
Maker = Callable[[list[Any], list[torch.Tensor], list[Any]], Any]


def _without_expansion(x: torch.Tensor) -> torch.Tensor:
    """Narrows each expanded axis to one element, since `copy_` refuses to write one twice."""
    for axis, stride in enumerate(x.stride()):
        if stride == 0 and x.size(axis) > 1:
            x = x.narrow(axis, 0, 1)
    return x


def _fills_storage(x: torch.Tensor) -> bool:
    is_dense = torch.empty_like(x, device="meta").stride() == x.stride()
    return bool(is_dense and x.nbytes == x.untyped_storage().nbytes())


class _Copies:
    """Copies a fixed list of tensors, with one kernel for each dtype."""

    def __init__(self, examples: list[torch.Tensor]) -> None:
        groups: dict[Any, list[int]] = {}
        for number, x in enumerate(examples):
            groups.setdefault((x.device, x.dtype), []).append(number)
        self._groups = list(groups.values())

    def __call__(self, targets: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
        for group in self._groups:
            if len(group) == 1:
                targets[group[0]].copy_(sources[group[0]])
            else:
                copy_each([targets[i] for i in group], [sources[i] for i in group])


@dataclass(frozen=True)
class _Input:
    """An argument as the captured call saw it."""

    position: int
    tensor: torch.Tensor
    storage: torch.UntypedStorage
    address: int
    is_copied: bool


def _constant(x: Any) -> Maker:
    return lambda *_: x


def _same_as(earlier: int) -> Maker:
    """Makes a result the very same tensor object as an earlier result.

    Autograd takes a gradient's memory over unless it sees that the tensor is used twice.
    """
    return lambda _, __, made: made[earlier]


class _Results:
    """Gives each replay new tensors with the layouts and the aliasing of the captured results."""

    def __init__(self, results: list[Any], inputs: list[_Input], first_saved: int) -> None:
        # The recording's memory that each replay copies, as one tensor for each storage.
        self.blocks: list[torch.Tensor] = []
        self.lent: list[torch.UntypedStorage] = []
        self._makers: list[Maker] = []
        for number, x in enumerate(results):
            is_saved = number >= first_saved
            start = first_saved if is_saved else 0
            twin = next((i for i in range(start, number) if results[i] is x), None)
            if not isinstance(x, torch.Tensor):
                self._makers.append(_constant(x))
            elif twin is not None:
                self._makers.append(_same_as(twin))
            else:
                self._makers.append(self._maker_of(x, inputs, is_saved))
        self._copy = _Copies(self.blocks)

    def _maker_of(self, x: torch.Tensor, inputs: list[_Input], is_saved: bool) -> Maker:
        # The backward pass's recording wants a saved input at an address that stays.
        bases = [
            base
            for base in inputs
            if base.storage is x.untyped_storage() and not (is_saved and base.is_copied)
        ]
        if bases:
            base = min(bases, key=lambda b: (b.tensor is not x, abs(x.data_ptr() - b.address)))
            return self._view_of_argument(x, base)
        return self._lend(x) if is_saved else self._copy_of(x)

    @staticmethod
    def _view_of_argument(x: torch.Tensor, base: _Input) -> Maker:
        position = base.position
        if x is base.tensor:
            return lambda args, *_: args[position]
        layout, distance, item_bytes = tensor_layout(x), x.data_ptr() - base.address, x.itemsize

        def make(args: list[Any], *_: Any) -> torch.Tensor:
            given = args[position]
            offset = (given.storage_offset() * given.itemsize + distance) // item_bytes
            return tensor_on(layout | {"storage_offset": offset}, given.untyped_storage())

        return make

    def _lend(self, x: torch.Tensor) -> Maker:
        layout, storage = tensor_layout(x), x.untyped_storage()
        self.lent.append(storage)
        return lambda *_: tensor_on(layout, storage)

    def _copy_of(self, x: torch.Tensor) -> Maker:
        storage = x.untyped_storage()
        known = (i for i, block in enumerate(self.blocks) if block.untyped_storage() is storage)
        number = next(known, len(self.blocks))
        if number == len(self.blocks):
            if _fills_storage(x):
                self.blocks.append(x)
                return lambda _, copies, __: copies[number]
            self.blocks.append(x.new_empty(0, dtype=torch.uint8).set_(storage))
        layout = tensor_layout(x)
        return lambda _, copies, __: tensor_on(layout, copies[number].untyped_storage())

    def make(self, args: list[Any]) -> list[Any]:
        copies = [torch.empty_like(block) for block in self.blocks]
        self._copy(copies, self.blocks)
        made: list[Any] = []
        for maker in self._makers:
            made.append(maker(args, copies, made))
        return made


class Recording:
    def __init__(
        self,
        run: Callable[[list[Any]], Any],
        args: list[Any],
        copied: list[int],
        facts: CaptureFacts,
        sharing: Hashable | None,
    ) -> None:
        """Captures `run`, which computes nothing yet. `copied` has positions in `args`."""
        own = list(args)
        for position in copied:
            x = args[position]
            own[position] = x.new_empty_strided(x.shape, x.stride(), device=facts.device)
        self._copied = copied
        self._buffers = [_without_expansion(own[i]) for i in copied]
        self._expanded = [i for i, x in zip(copied, self._buffers, strict=True) if x is not own[i]]
        self._copy = _Copies(self._buffers)
        self._copy_in(args)
        inputs = [
            _Input(i, own[i], own[i].untyped_storage(), own[i].data_ptr(), i in copied)
            for i in facts.tensors
        ]
        self._graph, results, pool_bytes = capture.capture(run, own, facts.device, sharing)
        self._results = _Results(list(results), inputs, facts.first_saved)
        buffer_bytes = sum(x.untyped_storage().nbytes() for x in self._buffers)
        self.kept_bytes = pool_bytes + buffer_bytes
        self.copied_bytes = buffer_bytes + sum(x.nbytes for x in self._results.blocks)
        self._own_users: int | None = None

    def _copy_in(self, args: list[Any]) -> None:
        expanded = self._expanded
        sources = [_without_expansion(args[i]) if i in expanded else args[i] for i in self._copied]
        self._copy(self._buffers, sources)

    def _users_of_lent_memory(self) -> int:
        return sum(map(storage_users, self._results.lent))

    def is_lent(self) -> bool:
        """Whether autograd still holds what the last replay has saved."""
        return self._users_of_lent_memory() != self._own_users

    def replay(self, args: list[Any]) -> list[Any]:
        if self._own_users is None:
            self._own_users = self._users_of_lent_memory()
        self._copy_in(args)
        self._graph.replay()
        return self._results.make(args)
