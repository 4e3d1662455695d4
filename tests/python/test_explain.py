"""fusewright.explain, and kernels in torch.profiler."""

import copy
import dataclasses
import functools
import html
import html.parser
import inspect
import random
import re

import fusewright
import numpy as np
import pytest
import torch
from conftest import DEVICE, cli
from fusewright import explain
from fusewright._torch.backend import compile_graph
from torch.profiler import ProfilerActivity, profile
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch._dynamo.reset()


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"{__file__}:{first + next(i for i, line in enumerate(lines) if text in line)}"


def profiled_kernels(call):
    activities = [ProfilerActivity.CPU] + [ProfilerActivity.CUDA] * (DEVICE == "cuda")
    with profile(activities=activities) as trace:
        call()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
    events = sorted(trace.events(), key=lambda event: event.time_range.start)
    return [event.name for event in events if event.name.startswith("fw_")]


def assert_profile_shows(report, call):
    names = list({k.name: None for k in report.kernels if k.name})
    got = profiled_kernels(call)
    # A GPU shows a cached kernel under the name of the fusion that first compiled it.
    words = 2 if DEVICE == "cuda" else None
    assert got and [x.split("_")[:words] for x in got] == [x.split("_")[:words] for x in names]


def column_sums(x, scale=2.0, first=1):
    p = (x * scale).softmax(-1)
    return p[first:].sum(0)


def test_a_jit_function_has_its_kernels_and_the_line_of_each_cut(device):
    f, x = fusewright.jit(column_sums), torch.randn(64, 512, device=device)
    before = fusewright.counters()["kernels_compiled"]
    report = explain(f, x, first=2)
    assert fusewright.counters()["kernels_compiled"] == before
    assert len(report.kernels) > 1
    assert all(("FW_KERNEL" if device == "cuda" else "define ") in k.source for k in report.kernels)
    cuts = str(report).partition("merges refused")[2]
    assert f"at {line_of(column_sums, 'softmax')}: " in cuts
    assert str(explain(functools.partial(f, first=2), x)) == str(report)
    assert_profile_shows(report, lambda: f(x, first=2))


def test_the_plan_is_for_the_layouts_of_the_arguments(device):
    add, x = fusewright.jit(lambda a, b: a + b), torch.randn(512, 512, device=device)
    assert explain(add, x, x).kernels[0].scheduler == "pointwise"
    assert explain(add, x, x.T).kernels[0].scheduler == "transpose"


def test_a_loaded_fusion_has_the_command_lines_report_and_does_not_run(tmp_path, device):
    path = tmp_path / "f.fuse"
    path.write_text("fusion f[k](x: f32[n], s: f64 = 2.0) { return x * s into x, arange(k) }")
    f, x = fusewright.load(path), torch.ones(99, device=device)
    report = explain(f, x, sizes={"k": 5})
    assert (
        str(report) == cli("explain", path, "--device", device, "--size=n=99", "--size=k=5").stdout
    )
    assert (x == 1).all() and x._version == 0
    assert_profile_shows(report, lambda: f(x, sizes={"k": 5}))
    with pytest.raises(fusewright.UserError, match="'x'.*f32"):
        explain(f, x.double(), sizes={"k": 5})


def test_a_model_is_explained_and_profiled(tmp_path, device):
    onnx = pytest.importorskip("onnx")
    text = """<ir_version: 9, opset_import: ["" : 20]>
        net(float[n, 8] x, float[8, 8] w) => (float[n, 8] y) { h = MatMul(x, w)  y = Tanh(h) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "net.onnx")
    model = fusewright.Model(tmp_path / "net.onnx")
    inputs = {"w": torch.randn(8, 8, device=device), "x": torch.randn(40, 8, device=device)}
    report = explain(model, inputs)
    assert [k.scheduler for k in report.kernels] == ["library", "pointwise"]
    assert "n = 40" in str(report) and str(explain(model.run, inputs)) == str(report)
    assert_profile_shows(report, lambda: model.run(inputs))
    with pytest.raises(fusewright.UserError, match="a dict of its inputs"):
        explain(model, inputs["x"])


@pytest.mark.parametrize("fn", [lambda x: x.sin().sum(0), lambda x: x.cos().mode().values.exp()])
def test_the_profiler_shows_the_kernels_of_torch_compile(fn, compiled, device):
    f, x = compiled(fn), torch.randn(8, 32, device=device)
    assert_close(f(x), fn(x))
    assert_profile_shows(explain(f, x), lambda: f(x))


@pytest.mark.skipif(DEVICE == "cuda", reason="only the CPU's kernels have ranges")
def test_a_kernel_that_fails_ends_its_range():
    pick = fusewright.jit(lambda x, at: fusewright.ops.index_select(x, 0, at))

    def call():
        with pytest.raises(IndexError):
            pick(np.ones(3), np.int64([3, 0]))
        pick(np.ones(3), np.int64([2, 0]))

    first, second = profiled_kernels(call)
    assert first == second


@dataclasses.dataclass
class Output:
    values: torch.Tensor


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8)

    def forward(self, x, *, scale):
        h = self.norm(self.linear(x.mul_(2)))
        print(end="")
        h = torch.nn.functional.dropout(h * scale)
        return Output(h.nanmedian(1).values.tanh())


def test_a_module_has_all_its_graphs_and_is_left_as_it_was(device):
    net, x = Net().to(device), torch.randn(4, 8, device=device)
    net.linear.bias.grad = torch.ones(8, device=device)

    def state():
        gradients = [p.grad for p in net.parameters()]
        generator = torch.cuda.get_rng_state() if device == "cuda" else torch.get_rng_state()
        return copy.deepcopy([x, net.state_dict(), gradients, generator])

    before = state()
    report = explain(net, x, scale=3)
    assert_close(state(), before, rtol=0, atol=0)

    titles = ["graph 0, forward", "graph 1, forward", "graph 1, backward", "graph 0, backward"]
    assert [graph.title for graph in report.graphs] == titles
    (graph_break,) = report.graph_breaks
    assert "print" in graph_break.reason and graph_break.source == line_of(Net, "print")
    (median,) = [x for x in report.fallbacks if "median" in x.op]
    assert median.source == line_of(Net, ".nanmedian(1)")
    assert f"{median.source}: {median.op}: {median.reason}" in str(report)
    products = [x.source for x in report.graphs[-1].fallbacks if "mm" in x.op]
    assert products == ([line_of(Net, "self.linear(")] if device == "cpu" else [])
    with torch.no_grad():
        assert [graph.title for graph in explain(net, x, scale=3).graphs] == titles[:2]


def test_a_training_step_is_undone(device):
    layer = torch.nn.Linear(4, 4, device=device)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)

    noise = torch.compiler.disable(lambda: random.random())

    def step(x):
        (layer(x).tanh().sum() * noise()).backward()
        optimizer.step()

    before, generator = copy.deepcopy(layer.state_dict()), random.getstate()
    report = explain(step, torch.randn(3, 4, device=device))
    assert sum(graph.is_backward for graph in report.graphs) >= 1
    assert_close(layer.state_dict(), before, rtol=0, atol=0)
    assert layer.weight.grad is None and random.getstate() == generator


def test_an_arguments_history_survives_and_a_failure_is_undone(device):
    w = torch.ones(3, device=device, requires_grad=True)
    h = (w * 2).exp()
    assert explain(lambda h: (h * w).sum(), h).graphs[-1].is_backward
    h.sum().backward()
    assert_close(w.grad, 2 * h)

    def fails(x):
        x.add_(1)
        print(end="")
        raise KeyError("the user's own")

    x = torch.zeros(3, device=device)
    with pytest.raises(KeyError, match="the user's own"):
        explain(fails, x)
    assert not x.any()


def test_a_compiled_function_keeps_its_graphs_and_its_dynamic_sizes(device):
    f = torch.compile(lambda x: x.sin() + 1, backend=compile_graph, dynamic=True)
    x = torch.randn(37, device=device)
    f(x)
    assert re.search(r"s\d+ = 37", str(explain(f, x)))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_close(f(x), x.sin() + 1)


def test_the_branch_of_a_cond_is_a_nested_fusion_in_both_passes(device):
    def f(x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x.exp(),))

    report = explain(f, torch.ones(8, device=device, requires_grad=True))
    assert [(graph.title, graph.is_backward) for graph in report.graphs] == [
        ("graph 0, forward", False),
        ("graph 0, forward, nested fusion 1", False),
        ("graph 0, backward", True),
        ("graph 0, backward, nested fusion 1", True),
    ]
    assert "ops: sin" in report.graphs[1].text and not report.fallbacks
    (call,) = report.graphs[0].nested_calls
    line = f"{line_of(f, 'torch.cond')}: cond: {call.reason}"
    assert line in str(report) and line in Tags(report._repr_html_()).text


def test_a_cut_at_a_size_from_data_has_its_reason_and_both_stages(device):
    def f(x):
        return x[x > 2].sin().sum()

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        report = explain(f, torch.arange(8.0, device=device))
    outer, first, second = report.graphs
    assert all("a size depends on data" in call.reason for call in outer.nested_calls)
    assert {call.source for call in outer.nested_calls} == {line_of(f, "x > 2")}
    assert first.kernels and "ops: sin sum" in second.text and "u0 = 5" in second.text


def test_a_custom_ops_write_to_a_tensor_that_is_no_argument_is_undone(device):
    @torch.library.custom_op("test_explain::bump", mutates_args=["x"])
    def bump(x: torch.Tensor) -> None:
        x += 1

    cache = torch.zeros(4, device=device)
    report = explain(lambda x: (bump(cache), x + cache)[1], torch.ones(4, device=device))
    assert any("bump" in x.op for x in report.fallbacks) and not cache.any()


def test_repeated_reports_agree_and_leave_room_for_the_users_graphs(compiled, device):
    f, x = compiled(lambda x: x.sin() + 1), torch.randn(8, device=device, requires_grad=True)
    with torch._dynamo.config.patch(recompile_limit=2):
        first, *others = [explain(f, x) for _ in range(3)]
        assert len(first.graphs) == 2 and others == [first, first]
        assert_close(f(x), x.sin() + 1)


class Tags(html.parser.HTMLParser):
    """Collects the tags of a report, with those of its framed pages."""

    def __init__(self, text):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if page := dict(attributes).get("srcdoc"):
            inner = Tags(page)
            self.tags |= inner.tags
            self.text += inner.text

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("uses_jit", [True, False])
def test_a_users_text_stays_text_in_html(uses_jit, device):
    name = "'><script>&lt;.py" if not uses_jit else '"><script>&lt;.py'
    body = "x.softmax(1)[1:].sum(0)" if uses_jit else "print(x.mode().values.sum().shape, end='')"
    f = eval(compile(f"lambda x: ({body}, x + 1)[{int(not uses_jit)}]", name, "eval"))
    report = explain(fusewright.jit(f) if uses_jit else f, torch.randn(64, 512, device=device))
    page = Tags(report._repr_html_())
    assert {"iframe", "svg", "pre"} <= page.tags and "script" not in page.tags
    assert f"{name}:1" in page.text and report.kernels[0].source in page.text


def test_what_cannot_be_called_is_refused():
    with pytest.raises(fusewright.UserError, match="takes a jit function.*this str"):
        explain("model.onnx")


def test_a_graph_that_pytorch_runs_whole_is_reported():
    report = fusewright.explain(lambda x: x.unfold(0, 2, 3).add_(1).sum(), torch.zeros(9))
    assert "unfold" in report.graph_breaks[0].reason
