"""Puts the compiler's attention in place of PyTorch's fused kernels, where it is as fast.

The mask and any repeats of the keys are then computed within the kernel, and never stored.
"""

import operator

from torch import fx

from fusewright._torch.nodes import arguments_of, example_of
from fusewright._torch.sdpa.choice import beats_kernel
from fusewright._torch.sdpa.grouped_heads import unrepeated
from fusewright._torch.sdpa.masks import MASK_NAMES, users_mask
from fusewright._torch.sdpa.tracing import ATTENTION, may_replace


def _replace(kernel: fx.Node) -> bool:
    given = arguments_of(kernel)
    outputs = [x for x in kernel.users if x.users]
    gives_only_output = all(x.target is operator.getitem and x.args[1] == 0 for x in outputs)
    if given.get("dropout_p") or not gives_only_output:
        return False
    query, (key, value) = given["query"], unrepeated(given["key"], given["value"])
    bias = given.get(MASK_NAMES[kernel.target])
    mask = None if bias is None else users_mask(bias)
    if not beats_kernel(example_of(query), example_of(key), mask):
        return False
    options = {
        "attn_mask": mask,
        "is_causal": given.get("is_causal", False),
        "scale": given.get("scale"),
        "enable_gqa": True,
    }
    graph = kernel.graph
    with graph.inserting_before(kernel):
        attention = graph.call_function(ATTENTION, (query, key, value), options)
    # The result keeps the kernel's strides.
    attention.meta = {"val": kernel.meta["val"][0], "stack_trace": kernel.stack_trace}
    for result in list(kernel.users):
        result.replace_all_uses_with(attention)
        graph.erase_node(result)
    graph.erase_node(kernel)
    return True


def replace_attention_kernels(graph: fx.Graph) -> None:
    """For a graph without a backward pass."""
    kernels = [x for x in graph.nodes if x.target in MASK_NAMES and may_replace(x)]
    replaced = [x for x in kernels if _replace(x)]
    if replaced:
        graph.eliminate_dead_code()
