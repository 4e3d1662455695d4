"""Pooling, as shifted views."""

import itertools
import math
from typing import Any

from fusewright import ops
from fusewright._torch.lowerings.registry import Tensor, aten, lowers
from fusewright._torch.lowerings.sources import filled
from fusewright._torch.sizes import Unsupported

# Each element of a window is a load of its own.
_MAX_WINDOW = 25


def _pair(x: Any) -> list[Any]:
    return [x, x] if not isinstance(x, (list, tuple)) else (list(x) * 2)[:2]


@lowers(aten.max_pool2d_with_indices.default)
def _max_pool(
    out: Tensor,
    x: Tensor,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Any:
    """Compares shifted views, which keeps the layout and fuses as any elementwise op does."""
    (height, width), (down, across) = _pair(kernel), _pair(stride or kernel)
    top, left = _pair(padding)
    if (
        height * width > _MAX_WINDOW
        or _pair(dilation) != [1, 1]
        or not x.example.is_floating_point()
    ):
        raise Unsupported("its window is large or dilated, or it pools integers")
    # One more stride of padding covers the windows that ceil_mode adds.
    padded = ops.pad(x, [left, left + across, top, top + down], -math.inf)
    rows = ops.iota(out.extents[-2])[:, None] * down - top
    columns = ops.iota(out.extents[-1]) * across - left
    corner = rows * x.extents[-1] + columns

    best = filled(out, -math.inf)
    position = ops.maximum(rows, 0) * x.extents[-1] + ops.maximum(columns, 0)
    for i, j in itertools.product(range(height), range(width)):
        shifted = ops.narrow(padded, -2, i, out.extents[-2], down)
        shifted = ops.narrow(shifted, -1, j, out.extents[-1], across)
        wins = (shifted > best) | ops.isnan(shifted)
        best = ops.where(wins, shifted, best)
        position = ops.where(wins, corner + (i * x.extents[-1] + j), position)
    return best, position
