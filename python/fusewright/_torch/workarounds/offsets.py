"""Drops the storage offset of as_strided and its scatter, where it is always the operand's own.

The lowerings take no offset. Nothing guards an input's, so one that matches in the example call may
not in the next.
"""

import operator
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot
from torch.fx.experimental.symbolic_shapes import statically_known_true

aten = torch.ops.aten
# Their results keep their first operand's offset, as a view's does.
_SCATTERS = [
    aten.as_strided_scatter.default,
    aten.copy.default,
    aten.diagonal_scatter.default,
    aten.select_scatter.default,
    aten.slice_scatter.default,
]


def _keeps_offset(op: Any) -> bool:
    return op is operator.getitem or op in _SCATTERS or getattr(op, "is_view", False)


def _is_own_offset(x: torch.Tensor, offset: Any) -> bool:
    mode = get_proxy_mode()
    traced = get_proxy_slot(x, mode.tracer, None) if mode else None
    if traced is None or offset is None or not statically_known_true(offset == x.storage_offset()):
        return False
    node = traced.proxy.node
    while _keeps_offset(node.target):
        node = node.args[0]
    return bool(node.op == "call_function")


def as_strided(x: torch.Tensor, size: Any, stride: Any, storage_offset: Any = None) -> Any:
    if not _is_own_offset(x, storage_offset):
        return NotImplemented
    return aten.as_strided(x, size, stride)


def as_strided_scatter(
    base: torch.Tensor, x: torch.Tensor, size: Any, stride: Any, storage_offset: Any = None
) -> Any:
    if not _is_own_offset(base, storage_offset):
        return NotImplemented
    return aten.as_strided_scatter(base, x, size, stride)
