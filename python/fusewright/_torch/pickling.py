"""Pickles runners. An op is stored as its name, and a fusion as its graph."""

import io
import operator
import pickle
from typing import Any

import torch
from torch import fx

from fusewright import _native
from fusewright._torch.internals import (
    HigherOrderOperator,
    OpOverload,
    OpOverloadPacket,
    unset_fake_temporarily,
)


class Unstorable(Exception):
    """The graph refers to something that only this process has."""


def _op_named(name: str) -> Any:
    return operator.attrgetter(name)(torch.ops)


def _restored(snapshot: str, batch_invariant: bool) -> _native.Program:
    return _native.restore(snapshot, batch_invariant)


class _Pickler(pickle.Pickler):
    def reducer_override(self, x: Any) -> Any:
        if isinstance(x, _native.Program):
            return _restored, (x.snapshot(), x.batch_invariant)
        if isinstance(x, (OpOverload, OpOverloadPacket)):
            return _op_named, (str(x),)
        # A Triton kernel is a number in a table of this process.
        if isinstance(x, HigherOrderOperator) and not x.name().startswith("triton_"):
            return _op_named, (f"higher_order.{x.name()}",)
        # A module of fx would be traced again when it is loaded.
        if isinstance(x, (HigherOrderOperator, fx.GraphModule)):
            raise Unstorable(f"it runs a {type(x).__name__} in PyTorch")
        return NotImplemented


def dumps(x: Any) -> bytes:
    file = io.BytesIO()
    try:
        _Pickler(file).dump(x)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise Unstorable(str(error)) from error
    return file.getvalue()


def loads(content: bytes) -> Any:
    with unset_fake_temporarily():
        return pickle.loads(content)
