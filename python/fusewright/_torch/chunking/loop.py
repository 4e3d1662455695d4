"""Writes a region's ops once for each chunk of its rows, and joins the chunks' results.

Chunks are cut from the rows of the product. If the program slices some of those off, they are
computed all the same, with zeros for their labels, and are left out of the results.
"""

import functools
import math
from typing import Any

import torch
from torch import fx

from fusewright._torch.chunking.calls import ACCUMULATES, RESULT_OF, Chunk
from fusewright._torch.chunking.linearity import Scale
from fusewright._torch.chunking.region import Region
from fusewright._torch.chunking.row_ops import PRODUCTS, Axis, are_same_rows, columns_of, rows_of
from fusewright._torch.chunking.widen import IS_LOGITS
from fusewright._torch.nodes import example_of
from fusewright._torch.sizes import are_equal
from fusewright._torch.writer import Writer

aten = torch.ops.aten
# A chunk's rows are a multiple of the height of a product's tile.
_ROW_MULTIPLE = 128
# A weight's gradient is rounded to its dtype once for each chunk that is added to it. After this
# many chunks a new sum starts, and the sums are added in float32.
CHUNKS_PER_SUM = 4


def _wide_dtype(node: fx.Node) -> torch.dtype:
    return torch.promote_types(example_of(node).dtype, torch.float32)


class Loop:
    def __init__(self, region: Region, count: int, scale: Scale | None, description: str) -> None:
        """With a `scale`, the loop computes the gradients as if that were 1."""
        # The loop is right for any sizes, so its ops must not make Dynamo guard on them.
        self.writer = Writer(region.product, adds_guards=False)
        self._region, self._scale, self._description = region, scale, description
        self._rows = rows_of(region.product, 1)
        step = count * _ROW_MULTIPLE
        self._size = (self._rows + step - 1) // step * _ROW_MULTIPLE
        # If the number of rows is dynamic, the last chunks may reach beyond it. They then repeat
        # the last row, so that the same graph serves any number of rows.
        self._is_dynamic = not isinstance(self._rows, int)
        self._count = count if self._is_dynamic else -(-self._rows // self._size)
        self._values: dict[tuple[fx.Node, int], fx.Node] = {}
        self._unscaled: dict[fx.Node, fx.Node] = {}
        self._matrices: dict[tuple[fx.Node, Axis, str], fx.Node] = {}
        self._taken: dict[tuple[fx.Node, int], fx.Node] = {}

    def compute(self, results: list[fx.Node]) -> dict[fx.Node, fx.Node]:
        """Adds the nodes that compute some of the region's results. Returns their replacements."""
        parts: dict[fx.Node, list[fx.Node]] = {result: [] for result in results}
        for number in range(self._count):
            # The products come last, when only the gradient of the logits is still needed.
            for result in sorted(results, key=lambda x: x.target in PRODUCTS):
                self._add_part(result, number, parts[result])
        join = {x: self._total if x in self._region.sums else self._joined for x in results}
        return {result: join[result](result, parts[result]) for result in results}

    def wide_values(self) -> list[fx.Node]:
        """The values with a class axis that have been computed so far."""
        axes = self._region.axes
        return [x for (node, _), x in self._values.items() if axes[node] is not None]

    def _add(self, op: Any, *args: Any, **keywords: Any) -> fx.Node:
        return self.writer.add(op, *fx.node.map_arg(args, self._without_scale), **keywords)

    def _without_scale(self, node: fx.Node) -> fx.Node:
        """What the node is if the scale is 1."""
        if self._scale is None or not (node is self._scale.node or node in self._scale.path):
            return node
        if node not in self._unscaled:
            self._unscaled[node] = (
                self._full(example_of(node).shape, 1, example_of(node).dtype)
                if node is self._scale.node
                else self._add(node.target, *node.args, **node.kwargs)
            )
        return self._unscaled[node]

    def _full(self, shape: Any, value: Any, dtype: torch.dtype) -> fx.Node:
        device = example_of(self._region.product).device
        return self._add(aten.full.default, list(shape), value, dtype=dtype, device=device)

    def _arange(self, start: Any, end: Any) -> fx.Node:
        device = example_of(self._region.product).device
        return self._add(aten.arange.start_step, start, end, device=device)

    def _reshape(self, x: fx.Node, shape: list[Any]) -> fx.Node:
        old = example_of(x).shape
        if len(old) == len(shape) and all(map(are_equal, old, shape)):
            return x
        return self._add(aten.view.default, self._contiguous(x), shape)

    def _contiguous(self, x: fx.Node) -> fx.Node:
        """The compiler stores a copy that several chunks read, so none is made without need."""
        shape, strides = example_of(x).shape, example_of(x).stride()
        steps = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        if all(map(are_equal, strides, steps)):
            return x
        return self._add(aten.clone.default, x, memory_format=torch.contiguous_format)

    def _cast(self, x: fx.Node, dtype: torch.dtype) -> fx.Node:
        is_same = example_of(x).dtype == dtype
        return x if is_same else self._add(aten._to_copy.default, x, dtype=dtype)

    # From the rest of the graph into a chunk

    def _operand(self, x: fx.Node, axis: Axis, user: fx.Node, number: int) -> fx.Node:
        """The chunk of an operand, which may be broadcast to its user."""
        region = self._region
        shape = list(example_of(x).shape)
        if user in region.ops and region.ops[user].window is None:
            user_axis = region.axes[user]
            if are_equal(rows_of(x, axis), 1):
                return self._reshape(x, [1, columns_of(x, axis)])
            if not are_same_rows(rows_of(x, axis), rows_of(user, user_axis)):
                shape = list(example_of(user).shape)
                if user_axis is not None:
                    shape[user_axis] = columns_of(x, axis)
                return self._take(self._matrix(x, shape, user_axis), number)
        if x in region.axes and region.axes[x] == axis:
            return self._value(x, number)
        if x.target is aten.expand.default and are_equal(example_of(x.args[0]).numel(), 1):
            return self._add(x.target, self._reshape(x.args[0], []), self._shape(x, axis, number))
        if x.target is aten.full.default:
            return self._full(self._shape(x, axis, number), x.args[1], example_of(x).dtype)
        return self._take(self._matrix(x, shape, axis), number)

    def _shape(self, x: fx.Node, axis: Axis, number: int) -> list[Any]:
        is_cut_short = not self._is_dynamic and number == self._count - 1
        rows = self._rows - number * self._size if is_cut_short else self._size
        return [rows, columns_of(x, axis)]

    def _matrix(self, x: fx.Node, shape: list[Any], axis: Axis) -> fx.Node:
        """Broadcasts x to the shape, and makes it a matrix with the product's rows."""
        key = x, axis, str(shape)
        if key not in self._matrices:
            if str(shape) != str(list(example_of(x).shape)):
                x = self._add(aten.expand.default, x, shape)
            rows, columns = rows_of(x, axis), columns_of(x, axis)
            if axis is not None and axis != len(shape) - 1:
                order = [i for i in range(len(shape)) if i != axis]
                x = self._add(aten.permute.default, x, [*order, axis])
            x = self._reshape(x, [rows, columns])
            self._matrices[key] = x if are_same_rows(rows, self._rows) else self._with_all_rows(x)
        return self._matrices[key]

    def _with_all_rows(self, matrix: fx.Node) -> fx.Node:
        """Puts zeros in place of the rows that are sliced off."""
        window, columns = self._region.window, columns_of(matrix, 1)
        assert window is not None
        boxed = self._reshape(matrix, [window.outer, window.length, window.inner * columns])
        after = window.extent - window.start - window.length
        padded = self._add(aten.constant_pad_nd.default, boxed, [0, 0, window.start, after])
        return self._reshape(padded, [self._rows, columns])

    def _positions(self, number: int) -> fx.Node:
        return self._add(aten.add.Tensor, self._arange(0, self._size), number * self._size)

    def _take(self, matrix: fx.Node, number: int) -> fx.Node:
        if (matrix, number) in self._taken:
            return self._taken[matrix, number]
        if self._is_dynamic:
            rows = self._add(aten.clamp.default, self._positions(number), None, self._rows - 1)
            taken = self._add(aten.index_select.default, matrix, 0, rows)
        else:
            start = number * self._size
            taken = self._add(aten.slice.Tensor, matrix, 0, start, start + self._size)
        self._taken[matrix, number] = taken
        return taken

    # Within a chunk

    def _value(self, node: fx.Node, number: int) -> fx.Node:
        if (node, number) not in self._values:
            op = self._region.ops[node]
            chunks = {x: self._operand(x, axis, node, number) for x, axis in op.operands.items()}
            self.writer.like = node
            value = op.on_chunk(self._add, chunks.__getitem__)
            if op.window is not None and node.target is aten.constant_pad_nd.default:
                value = self._in_window(value, number)
            if node is self._region.product:
                value.meta[IS_LOGITS] = True
            self._values[node, number] = value
        return self._values[node, number]

    def _masked(self, x: fx.Node, keeps: fx.Node) -> fx.Node:
        return self._add(aten.where.self, keeps, x, self._full([], 0, example_of(x).dtype))

    @functools.cached_property
    def _window_mask(self) -> fx.Node:
        window = self._region.window
        assert window is not None
        kept = window.outer * window.length * window.inner
        return self._with_all_rows(self._full([kept, 1], True, torch.bool))

    def _in_window(self, x: fx.Node, number: int) -> fx.Node:
        """Clears the rows that are sliced off."""
        return self._masked(x, self._take(self._window_mask, number))

    def _without_repeats(self, x: fx.Node, number: int) -> fx.Node:
        """Clears the rows that lie beyond the product's last one."""
        if not self._is_dynamic:
            return x
        exists = self._add(aten.lt.Scalar, self._positions(number), self._rows)
        return self._masked(x, self._add(aten.unsqueeze.default, exists, 1))

    def _add_part(self, result: fx.Node, number: int, parts: list[fx.Node]) -> None:
        if result not in self._region.sums:
            parts.append(self._value(result, number))
        elif result.target not in PRODUCTS:
            parts.append(self._sum_of_rows(result, number))
        elif number % CHUNKS_PER_SUM == 0:
            parts.append(self._add(aten.mm.default, *self._factors(result, number)))
        else:
            parts[-1] = self._add(aten.addmm.default, parts[-1], *self._factors(result, number))
            parts[-1].meta[ACCUMULATES] = True
        if result.target not in PRODUCTS:
            parts[-1].meta[RESULT_OF] = Chunk(self._region.product.name, number, self._description)

    def _sum_of_rows(self, node: fx.Node, number: int) -> fx.Node:
        ((x, axis),) = self._region.sums[node].items()
        chunk = self._operand(x, axis, node, number)
        self.writer.like = node
        if are_equal(example_of(node).numel(), 1):
            chunk = self._add(aten.sum.dim_IntList, chunk, [1], True, dtype=_wide_dtype(node))
        if not self._region.has_all_rows(x, axis):
            chunk = self._in_window(chunk, number)
        chunk = self._without_repeats(chunk, number)
        return self._add(aten.sum.dim_IntList, chunk, [0], dtype=_wide_dtype(node))

    def _factors(self, product: fx.Node, number: int) -> tuple[fx.Node, fx.Node]:
        chunks = []
        for x, axis in self._region.sums[product].items():
            chunk = self._operand(x, axis, product, number)
            # It is enough to clear the rows of the factor that does not come from the logits.
            chunks.append(chunk if x in self._region.wide else self._without_repeats(chunk, number))
        self.writer.like = product
        return self._add(aten.permute.default, chunks[0], [1, 0]), chunks[1]

    # From the chunks to the rest of the graph

    def _total(self, node: fx.Node, parts: list[fx.Node]) -> fx.Node:
        if len(parts) > 1:
            parts = [self._cast(x, _wide_dtype(node)) for x in parts]
        total = functools.reduce(functools.partial(self._add, aten.add.Tensor), parts)
        example = example_of(node)
        return self._reshape(self._cast(total, example.dtype), list(example.shape))

    def _joined(self, node: fx.Node, parts: list[fx.Node]) -> fx.Node:
        axis, window = self._region.axes[node], self._region.window
        columns = columns_of(node, axis)
        x = self._add(aten.cat.default, parts)
        if self._is_dynamic:
            x = self._add(aten.index_select.default, x, 0, self._arange(0, self._rows))
        if window is not None and not self._region.has_all_rows(node, axis):
            x = self._reshape(x, [window.outer, window.extent, window.inner * columns])
            x = self._add(aten.slice.Tensor, x, 1, window.start, window.start + window.length)
            x = self._contiguous(x)
        shape = list(example_of(node).shape)
        if axis is None or axis == len(shape) - 1:
            return self._reshape(x, shape)
        x = self._reshape(x, [*shape[:axis], *shape[axis + 1 :], columns])
        order = list(range(len(shape) - 1))
        order.insert(axis, len(shape) - 1)
        return self._contiguous(self._add(aten.permute.default, x, order))
