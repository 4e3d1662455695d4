"""Reads the calls in Dynamo's graph, where one op may be a method, a function or an operator."""

import operator
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx

from fusewright._torch.nodes import dynamo_example, is_strided_fake
from fusewright._torch.sizes import are_equal

# A string is the name of a method.
CAST = ("bfloat16", "float", "half", "to", "type", "type_as")
CAT = (torch.cat, torch.concat, torch.concatenate)
DIV = ("div", operator.truediv, torch.div)
DROPOUT = (F.dropout, torch.dropout)
EXP = ("exp", torch.exp)
LOGSUMEXP = ("logsumexp", torch.logsumexp)
MATMUL = ("bmm", "matmul", "mm", operator.matmul, torch.bmm, torch.matmul, torch.mm)
MAX = ("amax", "max", torch.amax, torch.max)
PRODUCT = (*MATMUL, "baddbmm", torch.baddbmm, torch.einsum)
SOFTMAX = ("softmax", F.softmax, torch.softmax)
SUB = ("sub", operator.sub, torch.sub)
SUM = ("sum", torch.sum)
Spellings = tuple[Any, ...]


def calls(node: Any, spellings: Spellings) -> bool:
    """Whether it is such a call, whose first operand is given by position."""
    is_call = isinstance(node, fx.Node) and node.op in ("call_function", "call_method")
    return is_call and node.target in spellings and bool(node.args) and "out" not in node.kwargs


def is_plain(node: Any, spellings: Spellings) -> bool:
    """Whether it is such a call without options, such as `alpha` or `rounding_mode`."""
    return calls(node, spellings) and not node.kwargs


def is_trained(node: Any) -> bool:
    example = dynamo_example(node) if isinstance(node, fx.Node) else None
    return is_strided_fake(example) and example.requires_grad and example.is_floating_point()


def only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def is_along_last_axis(call: fx.Node, x: fx.Node) -> bool:
    axis = call.args[1] if len(call.args) > 1 else call.kwargs.get("dim", call.kwargs.get("axis"))
    axes = list(axis) if isinstance(axis, (list, tuple)) else [axis]
    return axes in ([-1], [dynamo_example(x).dim() - 1])


def _passes_on_a_statistic(node: fx.Node) -> bool:
    """Whether it adds a last axis, or picks the values of `max`, or casts or detaches."""
    if calls(node, (operator.getitem, getattr)):
        is_of_pair = calls(node.args[0], ("max", torch.max))
        return node.args[1] in ((0, "values") if is_of_pair else ((..., None),))
    return calls(node, (*CAST, "detach", "unsqueeze", torch.unsqueeze))


def row_statistic(node: Any, spellings: Spellings, x: fx.Node) -> list[fx.Node] | None:
    """If the node is such a reduction of each row of x, as a column, gives its calls."""
    steps = [node]
    while _passes_on_a_statistic(steps[0]):
        steps.insert(0, steps[0].args[0])
    if not calls(steps[0], spellings) or steps[0].args[0] is not x:
        return None
    column, rows = dynamo_example(node), dynamo_example(x).shape[:-1]
    if not is_strided_fake(column) or not column.is_floating_point():
        return None
    is_column = column.dim() == len(rows) + 1 and all(map(are_equal, column.shape, [*rows, 1]))
    return steps if is_column and is_along_last_axis(steps[0], x) else None
