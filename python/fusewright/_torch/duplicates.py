"""Merges equal values, so that PyTorch's ops share one copy, as layers do of an attention mask.

The compiler merges common subexpressions too. But it gives each value that it hands to PyTorch
memory of its own, since only the ops' schemas tell whether PyTorch may keep or change that.
"""

from torch import fx

from fusewright._torch.aliases import changes_memory_midway, may_escape
from fusewright._torch.lowerings import LOWERINGS
from fusewright._torch.nodes import is_random


def merge_duplicates(graph: fx.Graph) -> None:
    if changes_memory_midway(graph):
        return
    firsts: dict[str, fx.Node] = {}
    for node in list(graph.nodes):
        if node.target not in LOWERINGS or is_random(node.target):
            continue
        if may_escape(node):
            continue
        # As text, 0.0 differs from -0.0, and 1 from True.
        first = firsts.setdefault(repr((node.target, node.args, node.kwargs)), node)
        if first is not node:
            node.replace_all_uses_with(first)
            graph.erase_node(node)
