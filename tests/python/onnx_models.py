"""Small ONNX models for tests, and ONNX Runtime as their oracle."""

import fusewright
import numpy as np
import onnx.parser
import onnxruntime
import torch
from conftest import DEVICE

import onnx


def parsed(graph, opset=21, **weights):
    """The model for a graph in ONNX's text syntax, which functions may follow."""
    domains = [f', "{domain}": 1' for domain in ("com.microsoft", "local") if domain in graph]
    header = f'<ir_version: 10, opset_import: ["": {opset}{"".join(domains)}]>'
    model = onnx.parser.parse_model(f"{header} {graph}")
    for name, weight in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(weight), name))
    return model


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def integers(dtype, *shape, low=None, high=None):
    limits = np.iinfo(dtype)
    low, high = limits.min if low is None else low, limits.max if high is None else high
    return np.random.default_rng(shape).integers(low, high, shape, dtype, endpoint=True)


class Constant:
    """Marks an operand of `one_op` as an initializer."""

    def __init__(self, array):
        self.array = np.asarray(array)


def one_op(op, *operands, outputs=1, opset=21, **attributes):
    """A model of one node, and its inputs. None stands for an operand that is left out."""
    model, inputs, names = parsed("f () => () {}", opset), {}, []
    for number, operand in enumerate(operands):
        names.append("" if operand is None else f"x{number}")
        if isinstance(operand, Constant):
            model.graph.initializer.append(onnx.numpy_helper.from_array(operand.array, names[-1]))
        elif operand is not None:
            inputs[names[-1]] = array = np.asarray(operand)
            kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            info = onnx.helper.make_tensor_value_info(names[-1], kind, array.shape)
            model.graph.input.append(info)
    results = [f"y{n}" for n in range(outputs)] if isinstance(outputs, int) else outputs
    domain, _, name = op.rpartition(".")
    if domain:
        model.opset_import.add(domain=domain, version=1)
    model.graph.node.append(
        onnx.helper.make_node(name, names, results, domain=domain, **attributes)
    )
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in results if name)
    return model, inputs


def load(model, **options):
    return fusewright.Model(model.SerializeToString(), **options)


def run(loaded, inputs, **options):
    on_device = {name: torch.from_numpy(np.array(x)).to(DEVICE) for name, x in inputs.items()}
    return [torch.as_tensor(y).cpu().numpy() for y in loaded.run(on_device, **options).values()]


def run_onnx_runtime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {name: np.asarray(x) for name, x in inputs.items()})


def assert_same(got, want, tolerance=2e-5):
    """Floats may differ by `tolerance` of the largest element, and integers by `tolerance`."""
    for ours, theirs in zip(got, want, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        scale = np.abs(theirs).max(initial=0) if theirs.dtype.kind == "f" else 1
        np.testing.assert_allclose(ours.astype(float), theirs, rtol=0, atol=tolerance * scale)


def assert_as_onnx_runtime(model, *calls, tolerance=2e-5):
    """Runs each call on one loaded model, and returns that."""
    loaded = load(model)
    for inputs in calls:
        assert_same(run(loaded, inputs), run_onnx_runtime(model, inputs), tolerance)
    return loaded


def kernel_lookups():
    """Grows whenever a plan is made."""
    counters = fusewright.counters()
    return counters["kernels_compiled"] + counters["memory_hits"]
