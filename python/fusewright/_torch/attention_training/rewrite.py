"""Gives the backward pass of each attention its own scores, and takes the weights from it."""

import contextlib
from collections.abc import Iterator

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from fusewright._torch.aliases import may_escape
from fusewright._torch.attention_training import saving
from fusewright._torch.attention_training.find import (
    Attention,
    SoftmaxGradient,
    find_attentions,
    forward_nodes,
    is_guards_gradient,
    outer_users,
)
from fusewright._torch.attention_training.probe import fused_attentions
from fusewright._torch.attention_training.statistics import (
    Statistics,
    add_statistics,
    add_weights,
    repeats_the_weights,
    with_dtype,
    zero_where,
)
from fusewright._torch.in_place import find_updates
from fusewright._torch.nodes import add_node, example_of
from fusewright._torch.options import Options

aten, prims = torch.ops.aten, torch.ops.prims


@contextlib.contextmanager
def _adding_before(place: fx.Node, policy: CheckpointPolicy | None) -> Iterator[None]:
    """Gives the new nodes that policy, in place of the one of the nodes that they are made like."""
    previous = place.prev
    with place.graph.inserting_before(place):
        yield
    while (previous := previous.next) is not place:
        previous.meta.pop("ac_graph_id", None)
        previous.meta.pop("recompute", None)
        if policy is not None and isinstance(previous.meta["val"], torch.Tensor):
            previous.meta["recompute"] = policy


class _Rewriter:
    def __init__(self, attention: Attention, forward: set[fx.Node]) -> None:
        self.attention, self.forward = attention, forward
        self.graph = attention.softmax.graph
        # A checkpoint has the backward pass run the whole attention again, with its statistics.
        is_repeated = saving.is_recomputed(attention.output)
        self.policy = CheckpointPolicy.MUST_RECOMPUTE if is_repeated else None
        # What the forward pass must compute for the backward pass alone.
        self.saved: list[fx.Node] = []

    def run(self) -> list[fx.Node]:
        attention = self.attention
        output, place = attention.output, attention.output.next
        backward_users = sorted(outer_users(attention.inner) - self.forward)
        with _adding_before(place, self.policy):
            statistics = add_statistics(attention)
            if attention.is_safe_softmax:
                output = self._guard_output(statistics)
        self._save(statistics.saved)

        copies, weights = self._add_copies(statistics, place)
        if attention.gradient is not None:
            self._replace_gradient(attention.gradient, weights, output)
        for user in backward_users:
            if is_guards_gradient(user, attention.guard):
                user.replace_all_uses_with(user.args[2])
            for operand in user.all_input_nodes:
                user.replace_input_with(operand, copies.get(operand, operand))
        self._separate_scores()
        return self.saved

    def _save(self, nodes: list[fx.Node]) -> None:
        if self.policy is None:
            for node in nodes:
                node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
            self.saved += nodes

    def _guard_output(self, statistics: Statistics) -> fx.Node:
        """Zeroes the output of the queries that see no key, in place of their weights."""
        attention = self.attention
        assert attention.guard is not None and statistics.is_hidden is not None
        users = list(attention.output.users)
        is_hidden = saving.add_reshape(statistics.is_hidden, attention.output, last=[1])
        guarded = zero_where(is_hidden, attention.output)
        for user in users:
            user.replace_input_with(attention.output, guarded)
        attention.guard.replace_all_uses_with(attention.softmax)
        return guarded

    def _add_copies(
        self, statistics: Statistics, place: fx.Node
    ) -> tuple[dict[fx.Node, fx.Node], fx.Node]:
        """Gives the backward pass's version of each inner node, and the weights in float32."""
        attention = self.attention
        copies: dict[fx.Node, fx.Node] = {}
        for node in attention.inner:
            with _adding_before(max(node, place), CheckpointPolicy.MUST_RECOMPUTE):
                if node is attention.softmax:
                    weights = add_weights(copies[attention.logits], statistics)
                if node is attention.softmax or repeats_the_weights(node, attention):
                    copies[node] = with_dtype(weights, example_of(node).dtype)
                elif node is attention.guard:
                    copies[node] = with_dtype(copies[node.args[2]], example_of(node).dtype)
                else:
                    copies[node] = self.graph.node_copy(node, lambda x: copies.get(x, x))
        saving.recompute(attention.inner)
        return copies, weights

    def _replace_gradient(
        self, gradient: SoftmaxGradient, weights: fx.Node, output: fx.Node
    ) -> None:
        """A row's `sum(p * dp)` equals its `sum(do * o)`, which needs no pass over the scores."""
        steps = saving.steps_to_saved_output(output, self.forward)
        saved = steps[-1]
        # The caller may change a result in place, since eager's backward pass does not read it.
        if self.policy is None and may_escape(saved):
            with _adding_before(saved.next, None):
                saved = add_node(saved, prims.clone.default, saved)
            self._save([saved])
        saving.prefer_saving(saved)
        like = gradient.result
        with _adding_before(like, CheckpointPolicy.MUST_RECOMPUTE):
            output = with_dtype(saving.add_restored_output(steps, saved), torch.float32)
        with _adding_before(like, None):
            of_output = with_dtype(gradient.of_output, torch.float32)
            terms = add_node(like, aten.mul.Tensor, of_output, output)
            delta = add_node(like, aten.sum.dim_IntList, terms, [-1], True)
            delta = saving.add_reshape(delta, gradient.of_weights, last=[1])
            centred = add_node(like, aten.sub.Tensor, gradient.of_weights, delta)
            like.replace_all_uses_with(add_node(like, aten.mul.Tensor, weights, centred))

    def _separate_scores(self) -> None:
        """Keeps the forward pass's scores from being merged with their copy.

        An attention is fused only if nothing else uses its scores, and after a checkpoint both are
        in the backward graph. The clones cost nothing, since the kernel reads through them. They
        also keep the compiler from moving a factor of an operand behind the product, so that both
        passes multiply the same numbers.
        """
        scores = self.attention.scores
        with _adding_before(scores, CheckpointPolicy.MUST_RECOMPUTE):
            scores.args = tuple(add_node(x, prims.clone.default, x) for x in scores.args)


def recompute_attention_weights(
    graph: fx.Graph, own_outputs: int, options: Options
) -> list[fx.Node]:
    """Gives the nodes that the forward pass must compute, though none of its outputs needs them."""
    if not graph.find_nodes(op="call_function", target=aten._softmax.default):
        return []
    graph.eliminate_dead_code()
    forward = forward_nodes(graph, own_outputs)
    attentions = find_attentions(graph, forward)
    if not attentions:
        return []
    constants = saving.constants_in(graph)
    # These write into an input, so the backward pass cannot repeat them.
    writes = find_updates(graph).steps
    saved = []
    for attention in fused_attentions(attentions, forward, constants, options):
        for operand in (*attention.scores.args, attention.output.args[1]):
            saving.save_operand(operand, writes)
        saving.rebuild_masks(attention, constants, writes)
        saved += _Rewriter(attention, forward).run()
    # The passes that follow count the users of a node.
    graph.eliminate_dead_code()
    return [node for node in saved if node.users]
