"""Lets the two passes of memory-efficient attention with dropout be captured independently.

The forward op saves its seed and offset on the GPU if it is captured, and otherwise on the CPU. The
backward op expects them by the same rule, and crashes if only one of the two was captured.
"""

import torch
from torch import fx

from fusewright._torch.nodes import all_nodes, arguments_of, graph_modules

aten = torch.ops.aten
_BACKWARD_OPS = (
    aten._scaled_dot_product_efficient_attention_backward.default,
    aten._efficient_attention_backward.default,
)


def _where_expected(seed: torch.Tensor) -> torch.Tensor:
    """Moves a seed to the CPU, unless a CUDA graph is being captured, which needs it on the GPU."""
    return seed if torch.cuda.is_current_stream_capturing() else seed.cpu()


def is_attention_seed(placeholder: fx.Node) -> bool:
    return any(user.target is _where_expected for user in placeholder.users)


def has_seeds_in_a_body(module: fx.GraphModule) -> bool:
    """Whether a body of control flow takes the seeds of an attention's dropout.

    A recording would not know which of its inputs those are, and so leave them on the CPU.
    """
    bodies = graph_modules(module)[1:]
    return any(node.target is _where_expected for body in bodies for node in body.graph.nodes)


def move_attention_seeds(backward: fx.GraphModule) -> None:
    nodes = all_nodes(backward)
    for node in [x for x in nodes if x.target in _BACKWARD_OPS]:
        given = arguments_of(node)
        if not given["dropout_p"]:
            continue
        for seed in (given["philox_seed"], given["philox_offset"]):
            with node.graph.inserting_before(node):
                moved = node.graph.call_function(_where_expected, (seed,))
            moved.meta["val"] = seed.meta["val"]
            node.replace_input_with(seed, moved)
