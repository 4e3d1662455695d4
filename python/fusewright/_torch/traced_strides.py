"""Gives a result of PyTorch's the strides that were traced, where the program could tell.

A kernel may lay its result out otherwise than its fake version says. For example, flash attention
swaps two axes for a single query with grouped heads. The fusion and PyTorch's kernels take any
strides, so only the results that reach the caller, a reshaping view or a user's code are checked.
"""

import contextlib
import operator

import torch
from torch import fx

from fusewright import _native
from fusewright._torch.aliases import is_view
from fusewright._torch.collectives import starts_collective
from fusewright._torch.host_calls import HostCall
from fusewright._torch.internals import GradAOTOutput, SavedForBackwardsAOTOutput, schema_of
from fusewright._torch.layouts import READ_STRIDES
from fusewright._torch.lowerings.products import MATMULS
from fusewright._torch.nodes import example_of, is_strided_fake, is_users_op
from fusewright._torch.sizes import Sizes, Unsupported

aten = torch.ops.aten
# Whether these succeed, or what they give, depends on their operand's strides.
_NEED_STRIDES = (
    *READ_STRIDES,
    aten._unsafe_view.default,
    aten.view.default,
    aten.view.dtype,
    aten.view_as_complex.default,
)


def _may_differ(node: fx.Node) -> bool:
    """Whether it is a new tensor from a kernel that chooses its layout."""
    example = node.meta.get("val")
    if not is_strided_fake(example) or example.dim() == 0 or is_view(node):
        return False
    call = node.args[0] if node.target is operator.getitem else node
    schema = schema_of(call.target)
    if schema is None or any(result.alias_info for result in schema.returns):
        return False
    # A matmul's result is always contiguous, and a collective's has no values to copy yet.
    return call.target not in MATMULS and not starts_collective(call)


def _given_to_caller(output: fx.Node) -> set[fx.Node]:
    """The graph's outputs, except those that only autograd gets, which takes any strides."""
    if "desc" not in output.meta:
        return set(output.all_input_nodes)
    described = zip(output.args[0], output.meta["desc"], strict=False)
    for_autograd = (GradAOTOutput, SavedForBackwardsAOTOutput)
    return {node for node, description in described if not isinstance(description, for_autograd)}


def _is_observed(node: fx.Node, evaluated: set[fx.Node], returned: set[fx.Node]) -> bool:
    if node in returned:
        return True
    for user in evaluated.intersection(node.users):
        is_users_code = isinstance(user.target, HostCall) or is_users_op(user.target)
        if is_users_code or user.target in _NEED_STRIDES:
            return True
        if is_view(user) and _is_observed(user, evaluated, returned):
            return True
    return False


def layouts_to_check(
    graph: fx.Graph, evaluated: set[fx.Node], sizes: Sizes
) -> dict[fx.Node, tuple[str, str]]:
    """Formulas for the traced shape and strides of each result that must have them.

    `evaluated` has the nodes that PyTorch computes.
    """
    returned = _given_to_caller(graph.output_node())
    layouts = {}
    for node in graph.nodes:
        if node in evaluated and _may_differ(node) and _is_observed(node, evaluated, returned):
            example = example_of(node)
            # A size that depends on data, or is too complex for an extent, has no formula.
            with contextlib.suppress(Unsupported, _native.UserError):
                shape = "".join(f"{sizes.formula(n)}, " for n in example.shape)
                strides = "".join(f"{sizes.formula(n)}, " for n in example.stride())
                layouts[node] = f"({shape})", f"({strides})"
    return layouts


def restrided(x: torch.Tensor, shape: tuple[int, ...], strides: tuple[int, ...]) -> torch.Tensor:
    """Gives x the traced strides. It copies only if an element has to move."""
    # Some kernels return a workspace whose shape tracing cannot know.
    if x.shape != shape:
        return x
    axes = [axis for axis, n in enumerate(shape) if n > 1]
    if x.numel() == 0 or all(x.stride(axis) == strides[axis] for axis in axes):
        # Detached, since autograd would take a view for an alias of something.
        return x.as_strided(shape, strides).detach()
    # An expanded layout has no room for the elements.
    if any(strides[axis] == 0 for axis in axes):
        return x
    return x.new_empty_strided(shape, strides).copy_(x)
