"""Traces `bincount` with the dtype that it has in eager.

PyTorch 2.10 and 2.11 give its result the dtype of the ids, also if there are weights.
"""

import torch

BINCOUNTS = (torch.bincount, "bincount", torch.Tensor.bincount)


def typed_bincount(
    input: torch.Tensor, weights: torch.Tensor | None = None, minlength: int = 0
) -> torch.Tensor:
    if input.is_floating_point() or input.is_complex() or input.dtype == torch.bool:
        # PyTorch refuses these.
        return torch.bincount(input, weights, minlength)
    ids = input.long()
    counts = torch.bincount(ids, minlength=minlength)
    if weights is None:
        return counts
    dtype = torch.float32 if weights.dtype == torch.float32 else torch.float64
    sums = torch.zeros_like(counts, dtype=dtype).index_add(0, ids, weights.to(dtype))
    # Using the counts keeps their check of the ids.
    return torch.where(counts > 0, sums, 0)
