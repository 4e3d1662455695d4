"""Adding to a traced graph, whose nodes each carry an example of their value."""

from typing import Any

import torch
from torch import fx


def example_of(node: fx.Node) -> torch.Tensor:
    example: torch.Tensor = node.meta["val"]
    return example


def add_call(like: fx.Node, op: Any, *args: Any, **keywords: Any) -> fx.Node:
    """At the graph's insertion point, and otherwise described as that node is."""
    node = like.graph.call_function(op, args, keywords)
    with example_of(like).fake_mode:
        value = op(*fx.node.map_arg(args, example_of), **keywords)
    node.meta = {key: x for key, x in like.meta.items() if key != "tensor_meta"}
    node.meta["val"] = value
    return node
