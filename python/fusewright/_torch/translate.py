"""Turns a whole aten graph into one fusion, with an opaque call for each op left to PyTorch.

PyTorch's values stay on the Python side, and cross only where a fused op uses them. Whatever
crosses, either way, does so with its axes in memory order, which gives it eager's strides.
"""

import operator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from fusewright import _native, _trace, ops
from fusewright._torch.aliases import is_copy_into_input, readers_of
from fusewright._torch.donation import reusing_nodes
from fusewright._torch.host_calls import HostCall
from fusewright._torch.in_place import find_updates
from fusewright._torch.internals import is_dense, pytree, schema_of
from fusewright._torch.layouts import inverse, memory_order, shows_strides
from fusewright._torch.lowerings import LOWERINGS, VIEWS, Tensor
from fusewright._torch.lowerings.complex_numbers import complex_lowering, is_complex
from fusewright._torch.lowerings.ordering import SORTS
from fusewright._torch.lowerings.products import MATMULS, PRODUCTS, why_pytorch_is_faster
from fusewright._torch.lowerings.registry import WITH_ALL_RESULTS
from fusewright._torch.lowerings.scatters import IN_PLACE_LOWERINGS
from fusewright._torch.nodes import is_empty, is_number_arithmetic, is_random, location_of, name_of
from fusewright._torch.options import Options
from fusewright._torch.padding import is_padding_decided
from fusewright._torch.positions import Position, position_of
from fusewright._torch.sizes import MAX_RANK, Size, Sizes, Unsupported
from fusewright._torch.traced_strides import layouts_to_check

aten = torch.ops.aten
# How PyTorch works out a symbolic float, such as a count's reciprocal, from sizes.
_FLOAT_ARITHMETIC: dict[Any, Any] = {
    torch.sym_float: lambda x: x,
    operator.add: ops.add,
    operator.sub: ops.sub,
    operator.mul: ops.mul,
    operator.truediv: ops.div,
}


@dataclass
class Call:
    """What Python does at one opaque call, or once the fusion has run."""

    receives: list[fx.Node] = field(default_factory=list)
    evaluates: list[fx.Node] = field(default_factory=list)
    returns: list[fx.Node] = field(default_factory=list)


@dataclass
class Translation:
    device: torch.device
    sizes: Sizes
    program: _native.Program = field(init=False)
    inputs: list[fx.Node] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    epilogue: Call = field(default_factory=Call)
    # For each value that crosses, the order in which its axes do.
    orders: dict[fx.Node, list[int]] = field(default_factory=dict)
    # The values that cross with their axes as they are, since they may be a changed input.
    written: set[fx.Node] = field(default_factory=set)
    # Symbolic integers that Python works out from the sizes.
    formulas: dict[fx.Node, str] = field(default_factory=dict)
    # Formulas for the shape and strides that some of PyTorch's results must have.
    checked_layouts: dict[fx.Node, tuple[str, str]] = field(default_factory=dict)
    # The positions of fused ops that only a call can check.
    positions: list[Position] = field(default_factory=list)
    # The matrix products and convolutions that are nodes of the fusion.
    products: list[fx.Node] = field(default_factory=list)
    # Why each op that PyTorch runs is not fused.
    reasons: dict[fx.Node, str] = field(default_factory=dict)

    @property
    def place(self) -> _native.Place:
        is_gpu = self.device.type == "cuda"
        return _native.Place.cuda(self.device.index) if is_gpu else _native.Place.cpu()


def _is_input(node: fx.Node) -> bool:
    return node.op in ("placeholder", "get_attr")


def _is_float_arithmetic(node: fx.Node) -> bool:
    return (
        isinstance(node.meta.get("val"), (torch.SymFloat, float))
        and node.target in _FLOAT_ARITHMETIC
    )


def _is_filled_by_host(node: fx.Node) -> bool:
    """Whether it is uninitialized memory for a user's kernel, which the fusion would clear."""
    return is_empty(node) and all(isinstance(x.target, HostCall) for x in readers_of(node))


def _as_float(x: Any) -> Any:
    return ops.host_cast(ops.scalar(x), ops.f64) if isinstance(x, (Size, int)) else x


def _main_device(graph: fx.Graph) -> torch.device:
    examples = (node.meta.get("val") for node in graph.nodes)
    on_gpu = (x.device for x in examples if isinstance(x, torch.Tensor) and x.is_cuda)
    return next(on_gpu, torch.device("cpu"))


def _changed_midway(graph: fx.Graph) -> set[fx.Node]:
    """The values whose memory an op writes, other than the copies into inputs at the end."""
    changed = set()
    for node in graph.nodes:
        schema = schema_of(node.target)
        if schema is None or not schema.is_mutable or is_copy_into_input(node):
            continue
        given = dict(zip((x.name for x in schema.arguments), node.args, strict=False)) | node.kwargs
        written = [given.get(x.name) for x in schema.arguments if x.alias_info is not None]
        for value in pytree.tree_leaves(written):
            while value and (value.target in VIEWS or value.target is operator.getitem):
                value = value.args[0]
            changed.add(value)
    return changed


class _Translator:
    def __init__(
        self,
        graph: fx.Graph,
        trace: _trace.Trace,
        options: Options,
        handed_over: set[fx.Node],
        refused: dict[fx.Node, str],
    ) -> None:
        self.graph, self.trace, self.options = graph, trace, options
        self.result = Translation(_main_device(graph), Sizes(trace, filter(_is_input, graph.nodes)))
        self.changed = _changed_midway(graph)
        self.reusing = reusing_nodes(graph.nodes)
        self.updates = find_updates(graph)
        self.written = {*self.reusing, *self.updates.shared}
        # The fused values that PyTorch will need, as an earlier pass found.
        self.handed_over = handed_over
        # Why a node cannot be fused. An attempt that fails may leave requirements on the sizes in
        # the fusion, so the last pass does not repeat one.
        self.refused = refused
        self.values: dict[fx.Node, Any] = {}
        self.in_memory_order: dict[fx.Node, _trace.Value] = {}
        # The nodes that Python has a value for by now, and the opaque call that made each.
        self.in_python: set[fx.Node] = set()
        self.makers: dict[fx.Node, tuple[Call, _trace.Value]] = {}
        # The nodes that PyTorch computes. It receives the others from the fusion.
        self.evaluated: set[fx.Node] = set()

    def run(self) -> Translation:
        for node in self.graph.nodes:
            if node.op == "call_function" and not is_copy_into_input(node):
                self.trace.location = location_of(node)
                self._visit(node)
        self._finish()
        self.result.checked_layouts = layouts_to_check(
            self.graph, self.evaluated, self.result.sizes
        )
        return self.result

    def _visit(self, node: fx.Node) -> None:
        if node not in self.refused:
            try:
                self._translate(node)
                return
            except Unsupported as reason:
                self.refused[node] = str(reason)
            except _native.UserError as objection:
                self.refused[node] = f"the builder refuses it: {objection}"
            except GuardOnDataDependentSymNode:
                self.refused[node] = "how to generate it depends on a size that depends on data"
        # A view that cannot be fused is only made if PyTorch needs it.
        if not self._is_repeatable(node):
            self._leave_to_pytorch(node, self.refused[node])

    def _translate(self, node: fx.Node) -> None:
        if node.target is operator.getitem and node.args[0] in self.makers:
            self.makers[node] = self.makers[node.args[0]]
            self._provide(node, self.makers[node][0])
        elif isinstance(node.target, HostCall):
            raise Unsupported(node.target.reason)
        elif _is_filled_by_host(node):
            raise Unsupported("PyTorch allocates it")
        elif isinstance(node.meta.get("val"), torch.SymInt):
            self.result.formulas[node] = self.result.sizes.formula(node.meta["val"])
        elif _is_float_arithmetic(node):
            operands = (_as_float(x) for x in fx.node.map_arg(node.args, self._value_of))
            self.values[node] = _FLOAT_ARITHMETIC[node.target](*operands)
        else:
            self._fuse(node)
            self.result.positions += position_of(node, self.result.sizes)

    def _is_repeatable(self, node: fx.Node) -> bool:
        """Whether PyTorch computes this value for itself, even if the fusion has it too."""
        if node.target is operator.getitem:
            return node.args[0] in self.makers or self._is_repeatable(node.args[0])
        if node in self.written and node in self.values:
            return False
        example = node.meta.get("val")
        elsewhere = isinstance(example, torch.Tensor) and example.device != self.result.device
        is_free = node.target in VIEWS or is_number_arithmetic(node) or _is_filled_by_host(node)
        return is_free or (elsewhere and node in self.values)

    # The fusion's side

    def _describe(self, example: Any) -> Tensor:
        if not isinstance(example, torch.Tensor) or example.layout != torch.strided:
            raise Unsupported("it involves a value that is no strided tensor")
        if example.is_neg():
            raise Unsupported("it involves a negated view")
        if example.dim() > MAX_RANK:
            raise Unsupported(f"it involves a tensor with more than {MAX_RANK} axes")
        if example.device != self.result.device and (example.dim() > 0 or not example.is_cpu):
            raise Unsupported(f"it involves a tensor on {example.device}")
        return Tensor(example, [self.result.sizes.extent(n) for n in example.shape])

    def _value_of(self, node: fx.Node) -> Any:
        example = node.meta.get("val")
        if isinstance(example, (torch.SymInt, int)):
            return self.result.sizes.extent(example)
        if node in self.changed:
            raise Unsupported("PyTorch changes one of its operands in place")
        if node not in self.values:
            self.values[node] = (
                self._take_input(node) if _is_input(node) else self._take_result(node)
            )
        return self.values[node]

    def _take_input(self, node: fx.Node) -> Tensor:
        tensor = self._describe(node.meta.get("val"))
        tensor.define(self.trace.input(name_of(node), tensor.type, tensor.extents))
        self.result.inputs.append(node)
        return tensor

    def _take_result(self, node: fx.Node) -> Tensor:
        tensor = self._describe(node.meta.get("val"))
        if node not in self.makers or tensor.example.device != self.result.device:
            raise Unsupported("an operand exists only in PyTorch")
        call, token = self.makers[node]
        order = self.result.orders[node] = memory_order(tensor.example)
        extents = [tensor.extents[axis] for axis in order]
        result = ops.opaque_result(token, len(call.returns), tensor.type, extents)
        call.returns.append(node)
        return tensor.define(ops.permute(result, inverse(order)))

    def _fuse(self, node: fx.Node) -> None:
        if node.target is operator.getitem:
            self._define(node, self._value_of(node.args[0])[node.args[1]])
            return
        if node.target not in LOWERINGS:
            raise Unsupported("fusewright does not generate this op")
        example = node.meta.get("val")
        several = isinstance(example, (tuple, list))
        results = [self._describe(x) for x in (example if several else [example])]
        if node.target not in VIEWS:
            self._check_results(node, results)
        args, keywords = fx.node.map_arg((node.args, node.kwargs), self._value_of)
        if node.target in MATMULS:
            may_pad = self.options.pads_products and not is_padding_decided(node)
            keywords = {**keywords, "pad": may_pad}
        if node.target in SORTS:
            uses_positions = any(item.args[1:] != (0,) and item.users for item in node.users)
            keywords = {**keywords, "uses_positions": uses_positions}
        in_place = node in self.updates.steps and node.target in IN_PLACE_LOWERINGS
        lowering = (IN_PLACE_LOWERINGS if in_place else LOWERINGS)[node.target]
        if node.target not in VIEWS and any(map(is_complex, pytree.tree_leaves((results, args)))):
            lowering = complex_lowering(node.target, lowering, results)
        first = results[0] if results else None
        value = lowering(results if node.target in WITH_ALL_RESULTS else first, *args, **keywords)
        if several:
            self.values[node] = value
        else:
            self._define(node, value)
        if node.target in PRODUCTS:
            self.result.products.append(node)

    def _check_results(self, node: fx.Node, results: list[Tensor]) -> None:
        if node in self.changed:
            raise Unsupported("PyTorch changes its result in place")
        # The fusion hands over dense tensors. Within the fusion, a value has no strides.
        has_gaps = not all(is_dense(x.example) for x in results)
        if has_gaps and (len(results) > 1 or (node in self.handed_over and shows_strides(node))):
            raise Unsupported("its result has gaps in memory, which the program can observe")
        # PyTorch repeats an op on another device, so it must give the same value twice.
        if is_random(node.target) and results[0].example.device != self.result.device:
            raise Unsupported("it draws from another device's generator")

    def _define(self, node: fx.Node, value: Any) -> None:
        tensor = self._describe(node.meta["val"])
        value = ops.cast(value, tensor.type)
        self.trace.label(value, node.name)
        if node in self.handed_over:
            order = self.result.orders[node] = memory_order(tensor.example)
        if node in self.handed_over and node in self.written:
            self.result.written.add(node)
            # An opaque call takes a clone or a write as it is, and this write changes nothing.
            value = ops.clone(value) if node in self.reusing else ops.overwrite(value, value, value)
            self.in_memory_order[node] = value
        elif node in self.handed_over:
            # Later ops read the copy that is in memory anyway.
            self.in_memory_order[node] = ops.clone(ops.permute(value, order))
            value = ops.permute(self.in_memory_order[node], inverse(order))
        self.values[node] = tensor.define(value)

    # PyTorch's side

    def _provide(self, node: fx.Node, call: Call) -> None:
        """Makes the node's value available to Python by the time of this call."""
        if node in self.in_python:
            return
        self.in_python.add(node)
        if _is_input(node):
            return
        if node in self.values and node not in self.makers and not self._is_repeatable(node):
            call.receives.append(node)
            return
        if node not in self.result.formulas:
            for operand in node.all_input_nodes:
                self._provide(operand, call)
        call.evaluates.append(node)
        self.evaluated.add(node)

    def _received(self, call: Call) -> list[Any]:
        """The values that the fusion hands to Python for a call.

        One that this pass is the first to need has no layout yet. Another pass then follows.
        """
        return [
            self.in_memory_order[node] if node in self.handed_over else ops.clone(self.values[node])
            for node in call.receives
        ]

    def _leave_to_pytorch(self, node: fx.Node, reason: str) -> None:
        call = Call()
        self._provide(node, call)
        self.makers[node] = call, ops.opaque(str(node.target), self._received(call))
        self.result.calls.append(call)
        self.result.reasons[node] = reason

    def _finish(self) -> None:
        """Declares the outputs: what the epilogue receives, and then the writes into inputs."""
        epilogue = self.result.epilogue
        copies = [node for node in self.graph.nodes if is_copy_into_input(node)]
        for node in self.graph.output_node().all_input_nodes:
            if node not in copies and not _is_input(node):
                self._provide(node, epilogue)

        def leave(copy: fx.Node, reason: str) -> None:
            self._provide(copy, epilogue)
            self.result.reasons[copy] = reason

        writes: dict[fx.Node, tuple[_trace.Value, Tensor]] = {}
        for copy in copies:
            try:
                writes[copy] = self._write(copy)
            except (Unsupported, _native.UserError) as reason:
                leave(copy, str(reason))
        while late := [copy for copy in writes if self._may_race(copy.args[0])]:
            for copy in late:
                del writes[copy]
                leave(copy, "PyTorch also reads the input that it changes")
        outputs = [*((value, None) for value in self._received(epilogue)), *writes.values()]
        # A fusion needs an output, even if it only orders opaque calls.
        for value, target in outputs or [(ops.iota(0), None)]:
            self.trace.output(value, into=target)

    def _may_race(self, target: fx.Node) -> bool:
        """Whether PyTorch could read an input after the fusion has changed it."""
        if self.evaluated.isdisjoint(readers_of(target)):
            return False
        steps = self.updates.read_first.get(target)
        if steps is None or steps[-1] not in self.written:
            return True
        # A step that PyTorch runs or gets a copy of makes the update one of the whole input.
        copied = self.handed_over - self.written
        return any(x not in self.values or x in self.makers or x in copied for x in steps)

    def _write(self, copy: fx.Node) -> tuple[_trace.Value, Tensor]:
        """The new value of an input, and that input."""
        self.trace.location = location_of(copy)
        target, value = self._value_of(copy.args[0]), self._value_of(copy.args[1])
        if copy.users or target.example.device != self.result.device:
            raise Unsupported("its result is used, or is on another device")
        if target.example.is_conj():
            raise Unsupported("it writes into a conjugated view")
        result = ops.broadcast(ops.cast(value, target.type), target.extents)
        # Otherwise PyTorch could be handed the input itself, where it expects memory of its own.
        if copy.args[1] not in self.written and any(call.receives for call in self.result.calls):
            result = ops.clone(result)
        return result, target


def _products_for_pytorch(translation: Translation, trace: _trace.Trace) -> dict[fx.Node, str]:
    """The products that the compiler would only run more slowly, each with the reason."""
    reasons = {
        node: reason
        for node in translation.products
        if (reason := why_pytorch_is_faster(node, trace.batch_invariant))
    }
    if not reasons:
        return {}
    rewritten, unfused_attention = trace.finish().survey_products(translation.place)
    for node in reasons:
        if why := unfused_attention.get(node.name):
            reasons[node] += f", and its attention runs unfused: {why}"
    return {node: reason for node, reason in reasons.items() if node.name not in rewritten}


def rewritten_products(graph: fx.Graph, options: Options) -> set[fx.Node]:
    """The graph's products that the compiler makes something better of than a library call."""
    with _trace.tracing("graph", options.batch_invariant) as trace:
        translation = _Translator(graph, trace, options, set(), {}).run()
        rewritten, _ = trace.finish().survey_products(translation.place)
    return {node for node in translation.products if node.name in rewritten}


def translate(module: fx.GraphModule, options: Options) -> Translation:
    """Translates the graph in passes, until one finds nothing new.

    A pass finds the nodes that cannot be fused and the values that PyTorch needs. Those change what
    the next pass hands over, and which writes into inputs it can fuse.
    """
    random = [x for x in module.graph.nodes if options.eager_random and is_random(x.target)]
    refused = dict.fromkeys(random, "the option fallback_random asks for eager's numbers")
    handed_over: set[fx.Node] = set()
    is_first_pass = True
    while True:
        known_refusals = len(refused)
        with _trace.tracing("graph", options.batch_invariant) as trace:
            translation = _Translator(module.graph, trace, options, handed_over, refused).run()
            calls = [*translation.calls, translation.epilogue]
            received = {node for call in calls for node in call.receives}
            if is_first_pass and translation.products:
                refused |= _products_for_pytorch(translation, trace)
            elif received <= handed_over and len(refused) == known_refusals:
                translation.program = trace.finish()
                return translation
        handed_over |= received
        is_first_pass = False
