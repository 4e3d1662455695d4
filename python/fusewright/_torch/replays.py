"""Runs a graph's repeated calls from CUDA graphs. src/execute/replay_policy.h says which."""

import threading
from collections.abc import Callable
from typing import Any

import torch

from fusewright._native import ReplayPolicy, ReplaySlot
from fusewright._torch import capture
from fusewright._torch.capturable import CaptureFacts, log_no_capture
from fusewright._torch.internals import has_saved_tensor_hooks
from fusewright._torch.recording import Recording
from fusewright._torch.runner import Runner, logger

# Stands for the recording of a call that is better off without one.
_DECLINED = object()
_address_of = torch.Tensor.data_ptr


class _Replays:
    def __init__(self, runner: Runner, facts: CaptureFacts) -> None:
        self._runner, self._facts = runner, facts
        self._positions = list(facts.tensors)
        self._lends = facts.first_saved < runner.result_count
        # It is made at the first call, which shows how large the inputs are.
        self._policy: ReplayPolicy | None = None
        self._can_capture = True

    def __reduce__(self) -> Any:
        return _Replays, (self._runner, self._facts)

    def __call__(self, args: list[Any]) -> Any:
        self._runner.take_donations(args)
        results = self._replayed(args) if self._can_capture else None
        return self._runner.run(args) if results is None else results

    def _layout(self, args: list[Any], stream: int) -> str:
        """A key for all that a recording fixes besides addresses.

        What a recording fixes besides addresses. One thread and stream never overlap replays.
        """
        facts = self._facts
        layout: list[Any] = [threading.get_ident(), stream, *(args[i] for i in facts.numbers)]
        layout += [(args[i].shape, args[i].stride()) for i in facts.dynamic_tensors]
        layout += [args[i].item() for i in facts.cpu_scalars]
        return repr(layout)

    def _replayed(self, args: list[Any]) -> list[Any] | None:
        """None if the call must launch its own kernels."""
        facts = self._facts
        stream = capture.stream_of(facts.device)
        # A hook, as for offloading, may free a saved tensor or read it on another stream.
        if stream is None or (self._lends and has_saved_tensor_hooks()):
            return None
        if self._policy is None:
            inputs = [(kind, args[i].nbytes) for i, kind in facts.tensors.items()]
            self._policy = ReplayPolicy(inputs, capture.memory_limit(facts.device))
        layout = self._layout(args, stream)
        slot = self._policy.decide(layout, [_address_of(args[i]) for i in self._positions])
        if slot is None:
            return None
        recording = slot.recording
        if recording is None:
            return self._record(slot, args, layout)
        if recording is _DECLINED or recording.is_lent():
            return None
        results: list[Any] = recording.replay(args)
        return results

    def _record(self, slot: ReplaySlot, args: list[Any], layout: str) -> list[Any] | None:
        slot.recording = _DECLINED
        copied = [self._positions[number] for number in slot.copied_inputs]
        # Another graph's replay would overwrite what is lent.
        sharing = None if self._lends else (self._facts.device, layout)
        # A run lets go of a saved tensor that it has overwritten, so it gets another handle on it.
        own = [x.detach() if i in self._runner.donated_slots else x for i, x in enumerate(args)]
        try:
            recording = Recording(self._runner.run, own, copied, self._facts, sharing)
        except Exception as error:
            # If the arguments are at fault, the call itself raises next.
            log_no_capture(f"its capture failed: {str(error).splitlines()[0]}")
            self._can_capture = isinstance(error, torch.OutOfMemoryError)
            return None
        if not ReplayPolicy.repays_copies(recording.copied_bytes, self._runner.launch_estimate):
            logger.info(
                "a call runs without a CUDA graph, since copying its %d MB of inputs and results "
                "would take longer than launching its kernels",
                recording.copied_bytes // 10**6,
            )
            return None
        slot.recording, slot.bytes = recording, recording.kept_bytes
        return recording.replay(args)


def with_replays(runner: Runner, facts: CaptureFacts | None) -> Callable[[list[Any]], Any]:
    return runner if facts is None else _Replays(runner, facts)
