"""Expands `flex_attention` in Dynamo's graph into written-out attention.

That happens before autograd, which then derives the gradients of `score_mod` and of the tensors
that it captures as it does any others.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true

from fusewright._torch.block_masks import with_blocks
from fusewright._torch.internals import TransformGetItemToIndex, autocast_disabled
from fusewright._torch.layouts import memory_order
from fusewright._torch.nodes import (
    dynamo_example,
    graph_modules,
    higher_order_name,
    is_strided_fake,
)
from fusewright._torch.written_attention import laid_out, scaled_scores, weighted_values

_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
# The scores have the axes batch, head, query and key.
_AXES = range(4)
# A tensor, and the axes of the scores that its own axes stand for, in ascending order.
Varying = tuple[torch.Tensor, Sequence[int]]
_ARITHMETIC = """
    add div divide floor_divide floordiv iadd ifloordiv imul isub itruediv mul multiply rsub sub
    subtract true_divide truediv
""".split()


class _ModInterpreter(fx.Interpreter):  # type: ignore[misc, unused-ignore]
    """Makes tensors of the symbolic numbers in arithmetic, since vmap fails to promote those."""

    def fetch_args_kwargs_from_env(self, node: fx.Node) -> tuple[Any, Any]:
        args, keywords = super().fetch_args_kwargs_from_env(node)
        tensor = next((x for x in args if isinstance(x, torch.Tensor)), None)
        if tensor is None or getattr(node.target, "__name__", node.target) not in _ARITHMETIC:
            return args, keywords

        def promoted(x: Any) -> Any:
            if not isinstance(x, (torch.SymInt, torch.SymFloat)):
                return x
            dtype = torch.result_type(tensor, 1 if isinstance(x, torch.SymInt) else 1.0)
            return torch.scalar_tensor(x, dtype=dtype, device=tensor.device)

        return tuple(map(promoted, args)), keywords


def _indexing_of(node: fx.Node) -> tuple[fx.Node, list[Any]]:
    """The table and the indices in `table[a, b][c]`. Any other node is a table without indices."""
    if node.target is not operator.getitem:
        return node, []
    table, indices = _indexing_of(node.args[0])
    index = node.args[1]
    return table, indices + list(index if isinstance(index, tuple) else [index])


def _views_of_tables(
    graph: fx.Graph, positions: list[fx.Node], captured: dict[fx.Node, Any], shape: torch.Size
) -> dict[fx.Node, Varying]:
    """Finds reads such as `bias[h, q_idx, kv_idx]`, whose indices are the positions themselves.

    Those need no gather, and their gradient needs no scatter.
    """
    views: dict[fx.Node, Varying] = {}
    for node in graph.find_nodes(op="call_function", target=operator.getitem):
        source, indices = _indexing_of(node)
        table = captured.get(source)
        if not isinstance(table, torch.Tensor) or not all(x in positions for x in indices):
            continue
        axes = [positions.index(x) for x in indices]
        extents = [shape[axis] for axis in axes]
        if not len(set(axes)) == len(axes) == table.dim():
            continue
        # A table that is too short is left to the gather, which reports it.
        if not all(guard_or_false(a <= b) for a, b in zip(extents, table.shape, strict=True)):
            continue
        for axis, extent in enumerate(extents):
            if not statically_known_true(extent == table.size(axis)):
                table = table.narrow(axis, 0, extent)
        views[node] = table.permute([axes.index(axis) for axis in sorted(axes)]), sorted(axes)
    return views


def _at_each_score(
    mod: fx.GraphModule, scores: torch.Tensor, captured: Sequence[Any], takes_score: bool
) -> torch.Tensor:
    """Applies `score_mod` or `mask_mod`, which is written for one score, to all of them."""
    inputs = mod.graph.find_nodes(op="placeholder")
    first = int(takes_score)
    positions, others = inputs[first : first + len(_AXES)], inputs[first + len(_AXES) :]
    fixed = dict(zip(others, captured, strict=True))
    varying = _views_of_tables(mod.graph, positions, fixed, scores.shape)
    for axis, position in enumerate(positions):
        varying[position] = torch.arange(scores.size(axis), device=scores.device), [axis]
    if takes_score:
        varying[inputs[0]] = scores, _AXES

    def at_one_score(*elements: torch.Tensor) -> Any:
        known = fixed | dict(zip(varying, elements, strict=True))
        return _ModInterpreter(mod).run(initial_env=known)

    function = at_one_score
    for axis in reversed(_AXES):
        in_dims = tuple(0 if axis in axes else None for _, axes in varying.values())
        function = torch.vmap(function, in_dims)
    with TransformGetItemToIndex():
        result: torch.Tensor = function(*(x for x, _ in varying.values()))
    return result


def written_flex_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    score_mod: fx.GraphModule,
    block_mask: tuple[Any, ...],
    scale: Any,
    kernel_options: dict[str, Any],
    score_captures: Sequence[Any] = (),
    mask_captures: Sequence[Any] = (),
    *,
    dtype: torch.dtype,
    order: list[int],
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Takes the arguments of PyTorch's higher-order op, and its output's dtype and memory order.

    Like that op, it gives the output, the log-sum-exp and the largest logit, the last two in base
    2. `kernel_options` tune Inductor's kernels, and have no meaning here.
    """
    with autocast_disabled():
        scores = scaled_scores(query.to(dtype), key.to(dtype), scale)
        modified = _at_each_score(score_mod, scores, score_captures, takes_score=True)
        shown = _at_each_score(block_mask[-1], scores, mask_captures, takes_score=False)
        logits = torch.where(with_blocks(shown, block_mask), modified.to(scores.dtype), -math.inf)
        output = laid_out(weighted_values(logits, value.to(dtype)), order)
        return output, logits.logsumexp(-1) / math.log(2), logits.detach().amax(-1) / math.log(2)


def _can_expand(call: fx.Node) -> bool:
    """A subclass, such as DTensor, has its own rule for the op."""
    query, key, value = map(dynamo_example, call.args[:3])
    return all(map(is_strided_fake, (query, key, value))) and query.dtype in _DTYPES


def expand_flex_attention(module: fx.GraphModule) -> None:
    for part in graph_modules(module):
        calls = [x for x in part.graph.nodes if higher_order_name(x) == "flex_attention"]
        for call in filter(_can_expand, calls):
            output = dynamo_example(call)[0]
            with part.graph.inserting_before(call):
                layout = {"dtype": output.dtype, "order": memory_order(output)}
                written = part.graph.call_function(written_flex_attention, call.args, layout)
            call.replace_all_uses_with(written, propagate_meta=True)
            part.graph.erase_node(call)
        if calls:
            part.recompile()
