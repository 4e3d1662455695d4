"""CUDA graphs under `mode="reduce-overhead"`. Without a GPU, a stand-in for the graph is used."""

import contextlib
import copy
import gc
import logging

import fusewright
import pytest
import torch
import torch.nn.functional as F
from conftest import DEVICE, needs_gpu
from fusewright._torch import backend, capturable, capture, recording
from fusewright._torch.internals import tensor_layout, tensor_on
from torch import nn
from torch.testing import assert_close


class StandInGraph:
    """Like a CUDA graph, it keeps only the addresses of its arguments, and reuses its results."""

    def __init__(self, call, args):
        self.call = call
        self.makers = [self.maker_at_address(x) for x in args]
        self.results, self.has_run = [], True

    @staticmethod
    def maker_at_address(x):
        if not torch.is_tensor(x):
            return lambda: x
        storage, layout = x.untyped_storage(), tensor_layout(x)
        place = storage.data_ptr(), x.device, storage.nbytes()
        return lambda: tensor_on(layout, torch._C._construct_storage_from_data_pointer(*place))

    def capture(self, args):
        results = list(self.call(args))
        self.results = [x.untyped_storage() if torch.is_tensor(x) else None for x in results]
        return results

    def replay(self):
        # The capture could not help running the call, which stands for the first replay.
        if not self.has_run:
            results = self.call([make() for make in self.makers])
            for storage, x in zip(self.results, results, strict=True):
                if storage is not None and storage.data_ptr() != x.untyped_storage().data_ptr():
                    storage.copy_(x.untyped_storage())
        self.has_run = False


@pytest.fixture
def events(monkeypatch):
    """Counts captures and replays."""
    counts = {"captures": 0, "replays": 0}

    def stand_in(call, args, device, sharing):
        graph = StandInGraph(call, args)
        return graph, graph.capture(args), 0

    def facts_on_cpu(module, role, options):
        cpu = torch.device("cpu")
        return capturable.facts_on(cpu, module.graph, role) if options.cuda_graphs else None

    def counted(name, function):
        def call(*args):
            counts[name] += 1
            return function(*args)

        return call

    if DEVICE == "cpu":
        monkeypatch.setattr(capture, "capture", stand_in)
        monkeypatch.setattr(capture, "stream_of", lambda device: 0)
        monkeypatch.setattr(capture, "memory_limit", lambda device: 1 << 30)
        monkeypatch.setattr(backend, "capture_facts", facts_on_cpu)
    monkeypatch.setattr(capture, "capture", counted("captures", capture.capture))
    replay = counted("replays", recording.Recording.replay)
    monkeypatch.setattr(recording.Recording, "replay", replay)
    return counts


@pytest.fixture
def graphed(compiled, events):
    return lambda f, **options: compiled(f, mode="reduce-overhead", **options)


def test_results_that_are_held_stay_valid(graphed, events, device):
    def f(x, w):
        return (x @ w).relu()

    fast, w = graphed(f), torch.randn(32, 32, device=device)
    inputs = [torch.randn(4, 32, device=device) for _ in range(6)]
    results = [fast(x, w) for x in inputs]
    assert_close(results, [f(x, w) for x in inputs])
    assert events == {"captures": 1, "replays": 5}
    assert all(y.untyped_storage().resizable() for y in results)


def test_a_replay_updates_its_cache_and_sees_changed_and_moved_weights(graphed, events, device):
    def f(x, w, cache, position):
        cache.index_copy_(0, position, (x @ w).tanh())
        return cache.sum(0)

    fast, w = graphed(f), torch.randn(16, 16, device=device)
    caches = [torch.zeros(12, 16, device=device) for _ in range(3)]
    for step in range(12):
        w = w * 2 if step == 5 else w.add_(0.01)
        if step == 8:
            caches[2], caches[0] = caches[0], caches[0].clone()
        x, position = torch.randn(1, 16, device=device), torch.tensor([step], device=device)
        assert_close(fast(x, w, caches[0], position), f(x, w, caches[1], position))
    assert_close(caches[0], caches[1])
    assert not caches[2][8:].any() and events["replays"] >= 8


def test_results_keep_their_aliasing_and_strides(graphed, events, device):
    def f(x, row):
        y = (x + row).sin()
        return y, y.t(), y[1:, ::2], x[1], y.view(torch.int32), x.t() * 2, x.sum()

    def shape_of(results, x):
        storages = [t.untyped_storage().data_ptr() for t in (x, *results)]
        layouts = [(t.stride(), t.storage_offset()) for t in results]
        return [storages.index(address) for address in storages], layouts

    fast, held = graphed(f), []
    for step in range(5):
        x = torch.randn(9, 12, device=device)[step : step + 4, ::2]
        row = torch.randn(6, device=device).expand(4, 6)
        got, want = fast(x, row), f(x, row)
        assert shape_of(got, x) == shape_of(want, x)
        held.append((got[:4] + got[5:], want[:4] + want[5:], row))
    assert_close([got for got, *_ in held], [want for _, want, _ in held])
    assert events["replays"] == 4


def test_layers_that_share_a_graph_use_their_own_weights(graphed, events, device):
    layers = [nn.Linear(8, 8, device=device) for _ in range(20)]
    fast = graphed(lambda layer, x: layer(x).tanh())
    with torch.no_grad():
        for _ in range(4):
            got = want = torch.randn(2, 8, device=device)
            for layer in layers:
                got, want = fast(layer, got), layer(want).tanh()
            assert_close(got, want)
    assert events == {"captures": 20, "replays": 60}


def small_model(device):
    layers = nn.Linear(12, 24), nn.BatchNorm1d(24), nn.GELU(), nn.Linear(24, 12), nn.Softmax(-1)
    return nn.Sequential(*layers).to(device)


def gradients_of(model):
    return [p.grad for p in model.parameters()]


@pytest.mark.parametrize("accumulates", [False, True])
def test_training_replays_both_passes(graphed, events, device, accumulates):
    ours = small_model(device)
    theirs, fast, held = copy.deepcopy(ours), graphed(ours), []
    for _ in range(8):
        x = torch.randn(5, 12, device=device)
        for model, call in ((ours, fast), (theirs, theirs)):
            if not accumulates:
                model.zero_grad()
            y = call(x)
            (y * x).sum().backward()
            held.append([y.detach(), *gradients_of(model)])
            with torch.no_grad():
                model[0].weight -= 0.1 * model[0].weight.grad
    assert_close(held[::2], held[1::2], rtol=1e-4, atol=1e-4)
    assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-4, atol=1e-4)
    assert events["replays"] >= 13


@pytest.mark.parametrize("way", ["two_forwards", "retained", "hooks", "negated"])
def test_saved_tensors_outlive_later_calls(graphed, events, device, way):
    ours = small_model(device)
    theirs, fast = copy.deepcopy(ours), graphed(ours)

    def step(call, x, is_special):
        hooks = torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda t: t)
        with hooks if is_special and way == "hooks" else contextlib.nullcontext():
            y = call(x)
        gradient = torch._neg_view(x) if is_special and way == "negated" else x
        if is_special and way == "retained":
            y.backward(gradient, retain_graph=True)
        if is_special:
            call(x * 3).backward(x)
        y.backward(gradient)

    for number in range(8):
        x = torch.randn(5, 12, device=device)
        step(fast, x, number in (4, 6))
        step(theirs, x, number in (4, 6))
    assert_close(gradients_of(ours), gradients_of(theirs), rtol=1e-4, atol=1e-4)
    assert events["replays"] >= 8


def test_a_large_saved_tensor_is_overwritten_only_when_autograd_is_done_with_it(graphed, device):
    def f(x, w, labels):
        return F.cross_entropy(x @ w, labels)

    fast, w = graphed(f), torch.randn(8, 4096, device=device, requires_grad=True)
    for step in range(6):
        x, labels = torch.randn(1024, 8, device=device), torch.randint(4096, (1024,), device=device)
        loss = fast(x, w, labels)
        want = torch.autograd.grad(f(x, w, labels), w)
        if step == 4:
            assert_close(torch.autograd.grad(loss, w, retain_graph=True), want)
        assert_close(torch.autograd.grad(loss, w), want)


def test_a_recording_serves_only_its_own_sizes_and_numbers(graphed, events, device):
    def f(x, count, scale):
        return (x[:count] * scale).cumsum(0)

    fast, x = graphed(f, dynamic=True), torch.randn(40, device=device)
    for _ in range(4):
        for rows, count, scale in ((9, 3, 0.5), (9, 4, 0.5), (12, 4, 0.5), (12, 4, 1.5)):
            assert_close(fast(x[:rows], count, scale), f(x[:rows], count, scale))
    assert events["replays"] >= 8


def test_each_replay_draws_new_random_numbers_that_follow_the_seed(graphed, events, device):
    fast = graphed(lambda x: (F.dropout(x, 0.5), torch.poisson(x * 20)))
    x = torch.ones(1000, device=device)
    runs = []
    for _ in range(3):
        torch.manual_seed(3)
        runs.append([fast(x) for _ in range(4)])
    assert_close(runs[1], runs[2])
    for kind in range(2):
        assert len({tuple(results[kind].tolist()) for results in runs[2]}) == 4
    assert events["replays"] == 11


def test_a_call_with_too_much_to_copy_launches_its_own_kernels(graphed, events, device, caplog):
    fast, x = graphed(lambda x: x.expand(6000, -1) + 1), torch.ones(4096, device=device)
    with caplog.at_level(logging.INFO, "fusewright"):
        assert all(fast(x).min() == 2 for _ in range(4))
    assert events == {"captures": 1, "replays": 0} and "copying its 98 MB" in caplog.text


@torch.library.custom_op("replays::scaled_by_first", mutates_args=())
def scaled_by_first(x: torch.Tensor) -> torch.Tensor:
    return x * x[0].item()


scaled_by_first.register_fake(torch.empty_like)


@needs_gpu
@pytest.mark.parametrize(
    "f, reason",
    [
        (lambda x: x.cpu().sin().cuda() + 1, "it computes on the CPU"),
        (lambda x: x[x > 0].sum(), "its shape depends on data"),
        (lambda x: torch.cond(x[0] > 0, torch.sin, torch.cos, (x,)), "the host must read"),
        (lambda x: scaled_by_first(F.dropout(x, 1e-9) + 1), "its capture failed"),
    ],
)
def test_a_graph_that_cannot_be_captured_runs_without(graphed, events, caplog, f, reason):
    fast = graphed(f)
    for _ in range(4):
        x = torch.randn(8, device="cuda")
        assert_close(fast(x), f(x))
    assert caplog.text.count(reason) == 1 and events["replays"] == 0
    other = graphed(lambda x: x + torch.rand_like(x).floor())
    assert all(torch.equal(other(x), x) for _ in range(3)) and events["replays"] == 2


@needs_gpu
@pytest.mark.parametrize("in_region", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_attention_with_dropout_has_one_mask_whichever_pass_is_replayed(
    graphed, events, dtype, in_region
):
    def attend(q, v):
        return F.scaled_dot_product_attention(q, q, v, dropout_p=0.5)

    body = torch.compiler.nested_compile_region(attend) if in_region else attend
    fast = graphed(lambda q, v: body(q, v))
    q = torch.zeros(1, 1, 64, 64, device="cuda", dtype=dtype)
    v = torch.eye(64, device="cuda", dtype=dtype)[None, None].requires_grad_()
    for step in range(8):
        # With these values, the result is the attention weights, and the gradient their transpose.
        for y in [fast(q, v) for _ in range(1 + (step > 4))]:
            assert_close(torch.autograd.grad(y, v, v.detach())[0].mT, y)
    assert events["replays"] >= (5 if in_region else 10)


@needs_gpu
def test_replays_work_on_other_streams_in_inference_mode_and_inside_a_capture(graphed, events):
    fast, x = graphed(lambda x: (x @ x).sin()), torch.randn(16, 16, device="cuda")
    want = (x @ x).sin()
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side), torch.inference_mode():
        results = [fast(x) for _ in range(3)]
    results += [fast(x) for _ in range(3)]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results.append(fast(x))
    graph.replay()
    assert_close(results, [want] * 7)
    assert events["replays"] == 4


@needs_gpu
@pytest.mark.parametrize("trains", [False, True])
def test_a_thousand_shapes_leave_memory_flat(graphed, events, trains):
    model = nn.Sequential(nn.Linear(512, 2048), nn.GELU(), nn.Linear(2048, 512)).cuda()
    fast, reserved = graphed(model, dynamic=True), []
    for number in range(1000):
        x = torch.randn(1000 + number * 389 % 1000, 512, device="cuda")
        for _ in range(3):
            with torch.set_grad_enabled(trains):
                y = fast(x).sum()
            if trains:
                y.backward()
        if number % 100 == 99:
            gc.collect()
            reserved.append(torch.cuda.memory_reserved())
    print(f"MB reserved after each 100 shapes: {[x >> 20 for x in reserved]}, {events}")
    assert max(reserved[3:]) <= 1.15 * max(reserved[:3]) and events["replays"] > 200


@needs_gpu
def test_a_model_records_its_second_call_without_waiting_for_the_gpu(tmp_path):
    onnx = pytest.importorskip("onnx")
    text = """
        <ir_version: 9, opset_import: ["": 18]>
        scaled (float[4] x) => (float[4] y) <float[4] w = {1, 2, 3, 4}> { y = Mul(x, w) }
    """
    onnx.save(onnx.parser.parse_model(text), tmp_path / "scaled.onnx")
    model = fusewright.Model(tmp_path / "scaled.onnx")
    inputs = [torch.full((4,), float(n), device="cuda") for n in range(4)]
    model.run({"x": inputs[0]})
    torch.cuda._sleep(4 * 10**9)
    earlier_work = torch.cuda.current_stream().record_event()
    results = [model.run({"x": x})["y"] for x in inputs[1:]]
    assert not earlier_work.query()
    assert [y.tolist() for y in results] == [[n, 2 * n, 3 * n, 4 * n] for n in (1, 2, 3)]
