"""Forks, exits, interrupts and small stacks, each in a process of its own, and CUDA's streams."""

import gc
import os
import re
import signal
import subprocess
import sys
import textwrap
import time

import fusewright
import numpy as np
import onnx.parser
import pytest
import torch
from conftest import CLI, DEVICE, cli
from fusewright import ops

import onnx

PRELUDE = """
import os, signal, threading, time
import fusewright, numpy as np
from fusewright import ops

def many_kernels(x, count, first=2):
    'Each softmax is a kernel that differs from the others.'
    for step in range(count):
        x = ops.softmax(x * (first + step), step % 2)
    return x

def compiled_kernels():
    return fusewright.counters()["kernels_compiled"]

def when_compiling(action=lambda: None):
    before = compiled_kernels()
    while compiled_kernels() == before:
        time.sleep(0.001)
    action()

def daemon(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()

def in_child(work):
    if not (child := os.fork()):
        signal.alarm(60)
        work()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

x = np.ones((600, 700), "f4")
"""

needs_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")


def run(*parts):
    source = PRELUDE + "\n".join(textwrap.dedent(part) for part in parts)
    # OpenMP's own threads and locks take part, whatever the machine.
    environment = {**os.environ, "OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"}
    done = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", source],
        env=environment,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr


def model_file(folder, graph, **options):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
    weights = onnx.numpy_helper.from_array(np.eye(700, dtype="f4"), "w")
    model.graph.initializer.append(weights)
    onnx.save(model, folder / "m.onnx", **options)
    return folder / "m.onnx"


PRODUCT = "f(float[n, 700] x) => (float[n, 700] y) { y = MatMul(x, w) }"


def test_child_of_a_fork_gets_the_kernels_that_another_thread_was_compiling():
    run("""
        f = fusewright.jit(many_kernels)
        daemon(f, x, 6)
        when_compiling()
        in_child(lambda: np.testing.assert_allclose(f(x, 6), 1 / 700, rtol=1e-5))
    """)


def test_child_of_a_fork_works_while_other_threads_plan_allocate_and_multiply(tmp_path):
    run(f"""
        double = fusewright.jit(lambda x: x * 2)
        model = fusewright.Model("{model_file(tmp_path, PRODUCT)}")

        def use_both(rows):
            assert double(x[:rows]).min() == 2
            assert model.run({{"x": x[:rows]}})["y"].min() == 1

        def serve():
            while True:
                for rows in range(130, 600):
                    use_both(rows)

        use_both(600)
        daemon(serve)
        daemon(serve)
        for rows in range(200, 220):
            in_child(lambda: use_both(rows))
    """)


@pytest.mark.parametrize(
    "setup",
    [
        pytest.param(
            """
            f = fusewright.jit(lambda x: x + 1)
            f(x)
            daemon(lambda: [None for _ in iter(int, 1) if f(x) is None])
            time.sleep(0.05)
            """,
            id="running",
        ),
        pytest.param(
            """
            daemon(fusewright.jit(many_kernels), x, 300)
            when_compiling()
            """,
            id="compiling",
        ),
        pytest.param(
            """
            started = threading.Event()
            def endless(x):
                started.set()
                while True:
                    time.sleep(0.001)
            daemon(fusewright.jit(endless), x)
            started.wait()
            """,
            id="tracing",
        ),
        pytest.param(
            """
            import torch
            from fusewright._torch.backend import compile_graph
            f = torch.compile(lambda x: (x + 1).nanmedian(0)[0] * 2, backend=compile_graph)
            ones = torch.ones(100_000)
            f(ones)
            daemon(lambda: [None for _ in iter(int, 1) if f(ones) is None])
            time.sleep(0.05)
            """,
            id="in_an_opaque_call",
        ),
    ],
)
def test_exit_is_clean_while_a_daemon_thread_is(setup):
    # The interpreter destroys this object after it has begun to end its daemon threads.
    slow_exit = """
        class Slow:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)
        time.slow = Slow()
    """
    run(setup, slow_exit)


def test_ctrl_c_stops_a_compile_and_the_next_call_resumes_it():
    run("""
        f = fusewright.jit(many_kernels)
        count = 30 + 10 * len(os.sched_getaffinity(0))
        daemon(when_compiling, lambda: os.kill(os.getpid(), signal.SIGINT))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            f(x, count)
            raise AssertionError("it was not interrupted")
        except KeyboardInterrupt:
            # A fork waits until the cancelled compile has ended.
            in_child(lambda: None)
        assert compiled_kernels() < count
        np.testing.assert_allclose(f(x, count), 1 / 700, rtol=1e-5)
    """)


def test_long_graphs_need_little_of_the_callers_stack(tmp_path):
    chain = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(3000))
    graph = f"f(float[n, 700] v0) => (float[n, 700] y) {{ {chain} y = MatMul(v3000, w) }}"
    nested = "abs(" * 95 + "x" + ")" * 95
    (tmp_path / "f.fuse").write_text(f"fusion f(x: f32[m, n]) {{ return {nested} }}")
    run(f"""
        from concurrent.futures import ThreadPoolExecutor

        def long_chain(x):
            for _ in range(1500):
                x = x * -1 + 1
            return x

        def work():
            assert fusewright.jit(long_chain)(x).min() == 1
            assert fusewright.load("{tmp_path / "f.fuse"}")(x).min() == 1
            model = fusewright.Model("{model_file(tmp_path, graph)}")
            assert model.run({{"v0": x}})["y"].min() == 1

        x = x[:3]
        os.environ["FUSEWRIGHT_CHECK"] = "1"
        threading.stack_size(256 << 10)
        ThreadPoolExecutor().submit(work).result()
    """)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_command_leaves_no_partial_output(tmp_path, number):
    (tmp_path / "f.fuse").write_text("fusion f() { return a = arange(2), b = arange(3) }")
    out = tmp_path / "out"
    out.mkdir()
    (out / "a.npy").write_text("old")
    # The command has written a draft of a.npy by the time that it waits for this pipe's reader.
    os.mkfifo(out / "b.npy")
    words = [CLI, "run", "f.fuse", "--device=reference", "--output=out"]
    with subprocess.Popen(
        words, cwd=tmp_path, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    ) as command:
        while command.poll() is None and len(os.listdir(out)) == 2:
            time.sleep(0.001)
        command.send_signal(number)
    assert command.returncode == -number
    assert sorted(os.listdir(out)) == ["a.npy", "b.npy"]
    assert (out / "a.npy").read_text() == "old"


@pytest.mark.parametrize("target", ["m.onnx", "weights.safetensors"])
def test_no_command_writes_over_a_model_or_its_data(tmp_path, target):
    location = "weights.safetensors"
    model = model_file(tmp_path, PRODUCT, save_as_external_data=True, location=location)
    before = (tmp_path / target).read_bytes()
    for words in (["run"], ["compile", "--emit=cuda"], ["compile", "--emit=bundle"]):
        done = cli(*words, model, "--size=n=2", "--output", tmp_path / target)
        assert done.returncode == 2 and "which this command reads" in done.stderr
    assert (tmp_path / target).read_bytes() == before


@needs_gpu
def test_a_dropped_cupy_result_is_not_reused_while_its_stream_reads_it():
    cupy = pytest.importorskip("cupy")
    double = fusewright.jit(lambda x: x * 2)
    reader, other = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    ones, zeros, seen = (cupy.full(1000, value, "f4") for value in (1, 0, 0))
    # The first round compiles, which would wait for the stream.
    for cycles in (1, 300_000_000):
        torch.cuda.synchronize()
        with reader, torch.cuda.stream(torch.cuda.ExternalStream(reader.ptr)):
            result = double(ones)
            torch.cuda._sleep(cycles)
            seen[...] = result
            del result
        with other:
            assert double(zeros) is not None
    torch.cuda.synchronize()
    assert (seen == 2).all()


def survives_a_capture(held):
    """Drops the list's objects while PyTorch captures a graph."""
    x, graph = torch.ones(8, device="cuda"), torch.cuda.CUDAGraph()
    x + 1
    with torch.cuda.graph(graph):
        held.clear()
        gc.collect()
        y = x + 1
    graph.replay()
    return y.tolist() == [2] * 8


@needs_gpu
def test_a_fusion_that_checks_indices_can_be_dropped_during_a_capture():
    held = [fusewright.jit(lambda table, ids: ops.embedding(ids, table))]
    held[0](torch.ones(4, 4, device="cuda"), torch.zeros(2, dtype=torch.int64, device="cuda"))
    assert survives_a_capture(held)


@needs_gpu
def test_a_model_with_weights_and_replays_can_be_dropped_during_a_capture(tmp_path):
    held = [fusewright.Model(model_file(tmp_path, PRODUCT))]
    for _ in range(3):
        held[0].run({"x": torch.ones(600, 700, device="cuda")})
    assert survives_a_capture(held)


@needs_gpu
def test_a_dropped_models_weights_last_until_its_queued_calls_end(tmp_path):
    path = model_file(tmp_path, "f(float[700, 700] x) => (float[700, 700] y) { y = Add(x, w) }")
    model, x = fusewright.Model(path), torch.zeros(700, 700, device="cuda")
    model.run({"x": x})
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(300_000_000)
        y = model.run({"x": x})["y"]
    del model
    gc.collect()
    torch.cuda.synchronize()
    assert torch.equal(y, torch.eye(700, device="cuda"))


def run_alone(source, **variables):
    """Runs without the prelude, whose imports would come first."""
    command = [sys.executable, "-c", textwrap.dedent(source)]
    return subprocess.check_output(command, env=os.environ | variables, text=True, timeout=200)


@pytest.mark.parametrize("imports", ["fusewright, torch", "torch, fusewright"])
def test_pytorch_and_the_kernels_share_one_openmp_runtime(imports):
    maps = run_alone(f"import {imports}; print(open('/proc/self/maps').read())")
    assert len(set(re.findall(r"/\S*/lib[gi]?omp[^/\s]*", maps))) == 1


def test_child_of_a_parent_with_one_thread_has_all_threads():
    source = """
        import os, fusewright, numpy
        if os.fork() == 0:
            fusewright.jit(lambda x: x * 2)(numpy.ones(4_000_000, "f4"))
            print(open("/proc/self/status").read(), flush=True)
            os._exit(0)
        os.wait()
    """
    status = run_alone(source, OMP_NUM_THREADS="6", OPENBLAS_NUM_THREADS="1")
    assert int(re.search(r"Threads:\s*(\d+)", status)[1]) >= 6


def test_the_users_folders_of_nvidias_wheels_come_before_those_on_the_path(tmp_path):
    (tmp_path / "nvidia").mkdir()
    source = f"""
        import os, sys
        sys.path.insert(0, {str(tmp_path)!r})
        import fusewright
        print(os.environ["FUSEWRIGHT_NVIDIA_WHEELS"], end="")
    """
    folders = run_alone(source, FUSEWRIGHT_NVIDIA_WHEELS="/mine").split(":")
    assert folders[:2] == ["/mine", str(tmp_path / "nvidia")]
