"""Has PyTorch run a call whose tensors carry more than their elements.

A dual tensor has a tangent, and a tensor inside vmap has a hidden axis. Only PyTorch's own ops pass
those on, and no guard keeps such a tensor from a graph that was compiled for plain ones.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from fusewright._torch.calls import UnfusedGraph
from fusewright._torch.internals import autocast_disabled, in_forward_mode
from fusewright._torch.lowerings.products import MATMULS, allows_tf32
from fusewright._torch.nodes import is_gradient
from fusewright._torch.tensors import foreign_kind, has_tangent


def _is_plain(x: Any) -> bool:
    return not isinstance(x, torch.Tensor) or not (foreign_kind(x) or has_tangent(x))


def with_forward_mode(compiled: Callable[..., Any], module: fx.GraphModule) -> Callable[..., Any]:
    """Runs Dynamo's graph as it is while forward-mode differentiation is on."""

    def call(*args: Any) -> Any:
        return module(*args) if in_forward_mode() else compiled(*args)

    return call


class Backward:
    """A backward graph, which PyTorch runs if a gradient is batched or dual.

    Gradients are batched in a vectorized Jacobian, for example. PyTorch also runs the graph if it
    was compiled with TF32 and that has been forbidden since: Dynamo guards only the forward pass.
    """

    def __init__(
        self, graph: fx.Graph, compiled: Callable[[list[Any]], Any], unfused: UnfusedGraph
    ) -> None:
        inputs = graph.find_nodes(op="placeholder")
        self._gradients = [i for i, node in enumerate(inputs) if is_gradient(node)]
        self._compiled, self._unfused = compiled, unfused
        self._may_use_tf32 = allows_tf32() and any(node.target in MATMULS for node in graph.nodes)

    def __call__(self, args: list[Any]) -> Any:
        is_too_coarse = self._may_use_tf32 and not allows_tf32()
        if not is_too_coarse and all(_is_plain(args[i]) for i in self._gradients):
            return self._compiled(args)
        with autocast_disabled():
            return self._unfused(args)
