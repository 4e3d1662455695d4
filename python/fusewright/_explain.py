"""Says how a call runs, whatever kind of thing is called."""

import functools
import sys
from typing import Any

from fusewright import _jit
from fusewright._fusion import Fusion
from fusewright._model import Model
from fusewright._native import UserError
from fusewright._report import Graph, Report


def explain(function: Any, /, *args: Any, **kwargs: Any) -> Report:
    """Reports the kernels that `function(*args, **kwargs)` runs, and why it needs those.

    It takes a jit function, a loaded fusion, or an ONNX model with the dict that `run` takes. Those
    are only planned, except that a model of several fusions runs all but the last. Anything else is
    run once under torch.compile, and the tensors, gradients and random state that this changes are
    then put back. See docs/explain.md.
    """
    if isinstance(function, functools.partial):
        return explain(function.func, *function.args, *args, **(function.keywords | kwargs))
    if getattr(function, "__func__", None) is Model.run:
        function = function.__self__
    if isinstance(function, Model):
        return Report(function._explain(*args, **kwargs))
    if isinstance(function, Fusion):
        return Report([function._explain(*args, **kwargs)])
    if _jit.is_jit_function(function):
        program, inputs = _jit.traced_call(function, args, kwargs)
        return Report([Graph.of(program.explain(inputs, {}, None))])
    if not callable(function) or "torch" not in sys.modules:
        raise UserError(
            "explain takes a jit function, a loaded fusion, a Model, or a function or module of "
            f"PyTorch's, but got this {type(function).__name__}"
        )
    from fusewright._torch.explain import explain_compiled

    return explain_compiled(function, args, kwargs)
