"""Keeps Dynamo from dropping an update of a float64 tensor of rank 0 on the CPU.

Dynamo passes a Python float that changes as such a tensor, and so gives every such input a symbol
for its value. If the graph does not compute with that symbol, AOTAutograd has the function traced
again with a constant. That trace deletes each op on the tensor with an unused result, even `add_`.
"""

import contextlib
from collections.abc import Iterator

from fusewright._torch.internals import CallMethodItemSource, TensorifyState, TracingContext


@contextlib.contextmanager
def kept_as_tensors() -> Iterator[None]:
    """AOTAutograd asks for no second trace for a symbol that it takes to be a constant already."""
    context = TracingContext.try_get()
    shapes = context and context.fake_mode and context.fake_mode.shape_env
    sources = shapes.var_to_sources if shapes else {}
    names = {
        str(symbol)
        for symbol, places in sources.items()
        if any(isinstance(place, CallMethodItemSource) for place in places)
    } - TensorifyState.force_specializations
    TensorifyState.force_specializations |= names
    try:
        yield
    finally:
        TensorifyState.force_specializations -= names
