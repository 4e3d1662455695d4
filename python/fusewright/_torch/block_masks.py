"""The BlockMask of `flex_attention`, as a mask of the scores whose tiles a kernel can judge.

A BlockMask lists, for each block of queries, the blocks of keys that are *full* and those that are
*partial*. As in Inductor's kernels, a full block is shown, `mask_mod` decides within a partial one,
and any other block is hidden.
"""

from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

# The block size with which PyTorch stands in for a missing BlockMask.
_NO_BLOCKS = 1 << 30
# Up to here, the compiler can judge a tile by positions of 32 bits, which take fewer registers.
_MAX_INT32_POSITION = 1 << 30
_HIDDEN, _PARTIAL, _FULL = range(3)


def _marked(
    table: torch.Tensor, counts: torch.Tensor, blocks: torch.Tensor, state: int
) -> torch.Tensor:
    """Gives the first `counts` blocks of each list that state. Unused entries go to a spare one."""
    spare = table.size(-1) - 1
    is_used = torch.arange(blocks.size(-1), device=blocks.device) < counts.unsqueeze(-1)
    return table.scatter(-1, torch.where(is_used, blocks.long().clamp(max=spare), spare), state)


def _table_of(lists: tuple[Any, ...], rows: Any, columns: Any, shape: torch.Size) -> torch.Tensor:
    """The state of each block, as [batches or 1, heads or 1, rows of blocks, columns of blocks]."""
    counts, blocks, full_counts, full_blocks = lists
    table = blocks.new_full((*counts.shape, columns + 1), _HIDDEN, dtype=torch.uint8)
    table = _marked(table, counts, blocks, _PARTIAL)
    if full_counts is not None:
        table = _marked(table, full_counts, full_blocks, _FULL)
    table = table.narrow(-1, 0, columns)[(None,) * (len(shape) - table.dim())]
    # Inductor's kernels go round a mask that was made for another number of batches or heads.
    for axis in (0, 1):
        if table.size(axis) not in (1, shape[axis]):
            numbers = torch.arange(shape[axis], device=table.device)
            table = table.index_select(axis, numbers % table.size(axis))
    # With a slice, the compiler would plan for each length, since it cannot relate the two sizes.
    if not statically_known_true(table.size(2) == rows):
        table = table.index_select(2, torch.arange(rows, device=table.device))
    return table


def _repeated(x: torch.Tensor, axis: int, times: int, length: Any) -> torch.Tensor:
    """A kernel reads this as `x[position // times]`, with no index to load or check."""
    return x.repeat_interleave(times, axis).narrow(axis, 0, length)


def with_blocks(shown: torch.Tensor, block_mask: tuple[Any, ...]) -> torch.Tensor:
    """Where a key is visible. `shown` is the result of `mask_mod`, in the shape of the scores.

    `block_mask` is the result of `BlockMask.as_tuple`. Releases differ only in its middle.
    """
    height, width = map(int, block_mask[-3:-1])
    if height == width == _NO_BLOCKS:
        return shown
    queries, keys = shown.shape[-2:]
    rows, columns = (queries + height - 1) // height, (keys + width - 1) // width
    table = _table_of(block_mask[2:6], rows, columns, shown.shape)
    state = _repeated(_repeated(table, -2, height, queries), -1, width, keys)

    # The range of each row's blocks hides nothing more. But a kernel can rule out any number of
    # tiles with one comparison of positions, whereas the table speaks of one block at a time.
    dtype = (
        torch.int32 if statically_known_true(columns * width < _MAX_INT32_POSITION) else torch.int64
    )
    starts = torch.arange(columns, dtype=dtype, device=table.device) * width
    start = torch.where(table != _HIDDEN, starts, keys).amin(-1, keepdim=True)
    end = torch.where(table != _HIDDEN, starts + width, 0).amax(-1, keepdim=True)
    start, end = (_repeated(x, -2, height, queries) for x in (start, end))
    position = torch.arange(keys, dtype=dtype, device=table.device)
    is_in_range = (position >= start) & (position < end)
    return is_in_range & ((state == _FULL) | ((state == _PARTIAL) & shown))
