"""Makes every conversion to float8_e4m3fn saturate.

That dtype has no infinity. PyTorch 2.13 and Inductor convert a larger value to the largest one, and
earlier releases to NaN. Libraries such as torchao leave out their own clamp when they are compiled.
"""

import torch
from torch import fx

from fusewright._torch.nodes import add_node, example_of

aten, prims = torch.ops.aten, torch.ops.prims
_LARGEST = torch.finfo(torch.float8_e4m3fn).max
# The ops that convert one of their arguments to the result's dtype, each with that one's position.
_CONVERTED = {
    aten._to_copy.default: 0,
    prims.convert_element_type.default: 0,
    aten.copy.default: 1,
    aten.copy_.default: 1,
    aten.as_strided_scatter.default: 1,
    aten.diagonal_scatter.default: 1,
    aten.select_scatter.default: 1,
    aten.slice_scatter.default: 1,
}


def saturate_e4m3(graph: fx.Graph) -> None:
    """Clamps each value that is converted to float8_e4m3fn, even if PyTorch runs the conversion."""
    for node in list(graph.nodes):
        if node.target not in _CONVERTED or example_of(node).dtype != torch.float8_e4m3fn:
            continue
        source = node.args[_CONVERTED[node.target]]
        if not isinstance(source, fx.Node) or example_of(source).dtype == torch.float8_e4m3fn:
            continue
        with graph.inserting_before(node):
            wide = add_node(node, aten._to_copy.default, source, dtype=torch.float32)
            clamped = add_node(node, aten.clamp.default, wide, -_LARGEST, _LARGEST)
        node.update_arg(_CONVERTED[node.target], clamped)
