"""Has an attention's backward pass take the weights that are made again."""

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from fusewright._torch.aliases import REARRANGEMENTS
from fusewright._torch.attention_training import saving
from fusewright._torch.attention_training.building import (
    add_shape,
    adding_before,
    as_column_of,
    is_row_major,
    with_dtype,
)
from fusewright._torch.attention_training.find import (
    PRODUCTS,
    Attention,
    SoftmaxGradient,
    is_guards_gradient,
)
from fusewright._torch.attention_training.forward import ForwardPass
from fusewright._torch.nodes import add_node
from fusewright._torch.sizes import are_equal

aten, prims = torch.ops.aten, torch.ops.prims


def _replace_gradient(gradient: SoftmaxGradient, weights: fx.Node, output: fx.Node) -> None:
    """A row's `sum(p * dp)` equals its `sum(do * o)`, which needs no pass over the scores."""
    like = gradient.result
    with adding_before(like, None):
        of_output = with_dtype(gradient.product.args[0], torch.float32)
        terms = add_node(like, aten.mul.Tensor, of_output, output)
        delta = add_node(like, aten.sum.dim_IntList, terms, [-1], True)
        delta = as_column_of(delta, gradient.of_weights)
        centred = add_node(like, aten.sub.Tensor, gradient.of_weights, delta)
        like.replace_all_uses_with(add_node(like, aten.mul.Tensor, weights, centred))


def use_saved_output(
    attention: Attention, forward: ForwardPass, forward_nodes: set[fx.Node]
) -> list[fx.Node]:
    """Takes the sum along the keys out of the softmax's gradient. Gives any new node to save."""
    if attention.gradient is None:
        return []
    steps = saving.steps_to_saved_output(forward.output, forward_nodes)
    saved = steps[-1]
    is_copied = saving.may_change(saved) and not saving.is_recomputed(attention.output)
    if is_copied:
        with adding_before(saved.next, None):
            saved = add_node(saved, prims.clone.default, saved)
    saving.prefer_saving(saved)
    with adding_before(attention.gradient.result, CheckpointPolicy.MUST_RECOMPUTE):
        output = with_dtype(saving.add_restored_output(steps, saved), torch.float32)
    _replace_gradient(attention.gradient, forward.weights, output)
    return [saved] if is_copied else []


def _merge_views(view: fx.Node) -> None:
    """Makes one reshape of the views that lead to this one, if they keep the elements in order.

    An einsum adds an axis of one element to the scores, and moves it about.
    """
    source = step = view.args[0]
    while step.target in REARRANGEMENTS:
        step = step.args[0]
        source = step if is_row_major(step) else source
    if source is view.args[0] or not is_row_major(view):
        return
    with adding_before(view.next, view.meta.get("recompute")):
        shape = view.args[1] if view.target is aten.view.default else add_shape(view)
        merged = add_node(view, aten.view.default, source, shape)
    view.replace_all_uses_with(merged, lambda user: user.target is not aten.sym_size.int)


def store_gradients_by_rows(attention: Attention) -> None:
    """Autograd makes the keys' gradient as `(q^T @ ds)^T`, and returns it with those strides.

    The kernel stores whole rows much faster, and as a rule the keys have that layout too.
    """
    output = attention.softmax.graph.output_node()
    for gradient in output.all_input_nodes:
        source, example = gradient, gradient.meta.get("val")
        while source.target in REARRANGEMENTS:
            source = source.args[0]
        is_product = source.target in PRODUCTS and source in attention.backward
        if is_product and example.dim() > 1 and are_equal(example.stride(-2), 1):
            with adding_before(output, None):
                layout = torch.contiguous_format
                by_rows = add_node(gradient, aten.clone.default, gradient, memory_format=layout)
            output.replace_input_with(gradient, by_rows)


def use_copies(attention: Attention, forward: ForwardPass) -> None:
    for node in attention.backward:
        # The weights of a hidden row are zero already.
        if is_guards_gradient(node, attention.guard):
            node.replace_all_uses_with(node.args[2])
        for operand in node.all_input_nodes:
            node.replace_input_with(operand, forward.copies.get(operand, operand))
    for node in sorted({*attention.backward, *forward.copies.values()}):
        if node.target in REARRANGEMENTS:
            _merge_views(node)
