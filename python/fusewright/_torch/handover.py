"""The shape and strides with which a fused value reaches PyTorch, so that it needs no view ops."""

from torch import fx

from fusewright._torch.aliases import REARRANGEMENTS
from fusewright._torch.internals import is_dense
from fusewright._torch.translate import Translation


def is_static(node: fx.Node) -> bool:
    example = node.meta["val"]
    return all(isinstance(n, int) for n in (*example.shape, *example.stride()))


def fold_views(translation: Translation, output: fx.Node) -> None:
    """Where PyTorch uses a value only through one such view, it receives the view instead."""
    calls = [*translation.calls, translation.epilogue]
    evaluated = {node: call for call in calls for node in call.evaluates}
    returned = set(output.all_input_nodes)
    for call in calls:
        for number, node in enumerate(call.receives):
            while node not in translation.written and node not in returned:
                view, *others = [user for user in node.users if user in evaluated]
                if others or view.target not in REARRANGEMENTS or not is_static(view):
                    break
                if not is_dense(node.meta["val"]):
                    break
                evaluated.pop(view).evaluates.remove(view)
                node = call.receives[number] = view


def layout_formula(translation: Translation, node: fx.Node) -> str:
    """Python for a received value's shape and strides."""
    example = node.meta["val"]
    if is_static(node) and is_dense(example):
        return f"{tuple(example.shape)}, {example.stride()}"
    shape = [translation.sizes.formula(n) for n in example.shape]
    strides, stride = {}, "1"
    for axis in reversed(translation.orders[node]):
        strides[axis], stride = stride, f"{stride} * {shape[axis]}"
    return f"[{', '.join(shape)}], [{', '.join(strides[axis] for axis in sorted(strides))}]"
