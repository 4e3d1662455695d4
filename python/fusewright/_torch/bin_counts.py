"""Finds the length of each `bincount` before it runs.

That length depends on data, and a fusion needs all its sizes when it starts. So the graph first
computes the length, and reads it on the host. The `bincount` then goes into the next stage.
"""

import torch
from torch import fx

from fusewright._torch.lowerings.histograms import is_vector_of_integers
from fusewright._torch.nodes import add_node, arguments_of, example_of

aten = torch.ops.aten


def find_bin_counts(graph: fx.Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=aten.bincount.default):
        arguments = arguments_of(node)
        if not is_vector_of_integers(example_of(arguments["self"])):
            continue
        with graph.inserting_before(node):
            ids = add_node(node, aten._to_copy.default, arguments["self"], dtype=torch.int64)
            # This gives an empty input a maximum too.
            padded = add_node(node, aten.constant_pad_nd.default, ids, [0, 1], -1)
            greatest = add_node(node, aten.amax.default, padded, [0])
            needed = add_node(node, aten.add.Tensor, greatest, 1)
            count = add_node(node, aten.clamp.default, needed, arguments.get("minlength", 0))
            on_host = graph.call_function(aten._local_scalar_dense.default, (count,))
        on_host.meta["val"] = example_of(node).shape[0]
        on_host.stack_trace = node.stack_trace
