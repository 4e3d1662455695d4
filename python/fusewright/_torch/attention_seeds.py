"""Lets the two passes of memory-efficient attention with dropout be captured independently.

The forward op saves its seed and offset on the GPU if it is captured, and otherwise on the CPU. The
backward op expects them by the same rule, and crashes if only one of the two was captured.
"""

import torch
from torch import fx

from fusewright._torch.internals import schema_of

aten = torch.ops.aten
_BACKWARD_OPS = (
    aten._scaled_dot_product_efficient_attention_backward.default,
    aten._efficient_attention_backward.default,
)


def _where_expected(seed: torch.Tensor) -> torch.Tensor:
    """A recording has copied it to the GPU."""
    return seed if torch.cuda.is_current_stream_capturing() else seed.cpu()


def is_attention_seed(placeholder: fx.Node) -> bool:
    return any(user.target is _where_expected for user in placeholder.users)


def move_attention_seeds(backward: fx.Graph) -> None:
    for node in [x for x in backward.nodes if x.target in _BACKWARD_OPS]:
        names = (argument.name for argument in schema_of(node.target).arguments)
        given = dict(zip(names, node.args, strict=False))
        if not given["dropout_p"]:
            continue
        for seed in (given["philox_seed"], given["philox_offset"]):
            with backward.inserting_before(node):
                moved = backward.call_function(_where_expected, (seed,))
            moved.meta["val"] = seed.meta["val"]
            node.replace_input_with(seed, moved)
