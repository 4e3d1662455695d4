"""Opens an ONNX model in fusewright or in ONNX Runtime, and measures it in a process of its own.

It imports neither PyTorch nor an engine that is not asked for, since those would count as memory.
"""

import concurrent.futures
import multiprocessing
import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
Arrays = dict[str, Any]
Run = Callable[[Arrays], list[Any]]
ENGINES = ["fusewright", "ONNX Runtime"]
# By default its products of bytes saturate on x86 chips without VNNI.
EXACT_ONNX_RUNTIME = "ONNX Runtime with exact integers"


def thread_count() -> int:
    return int(os.environ.get("OMP_NUM_THREADS", len(os.sched_getaffinity(0))))


def open_model(engine: str, path: Path) -> Run:
    """Returns a function from inputs to outputs. It ignores the inputs that the model lacks."""
    if engine == "fusewright":
        import fusewright

        model = fusewright.Model(path)
        return lambda inputs: list(model.run({n: inputs[n] for n in model.input_names}).values())
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    options.log_severity_level = 3
    if engine == EXACT_ONNX_RUNTIME:
        options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, options)
    names = [each.name for each in session.get_inputs()]
    return lambda inputs: list(session.run(None, {name: inputs[name] for name in names}))


def peak_megabytes() -> float:
    """Returns the most memory that this process has had resident."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def peak_of_three_calls(engine: str, path: Path, inputs: Arrays) -> float:
    run = open_model(engine, path)
    for _ in range(3):
        run(inputs)
    return peak_megabytes()


def in_cold_process(function: Callable[..., T], *arguments: Any) -> T:
    """Calls the function in a new process whose kernel cache is empty."""
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as cache:
        setup = ("FUSEWRIGHT_CACHE_DIR", cache)
        with concurrent.futures.ProcessPoolExecutor(1, spawn, os.putenv, setup) as process:
            return process.submit(function, *arguments).result()
