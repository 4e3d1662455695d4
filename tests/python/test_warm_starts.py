"""A compiled graph comes back from AOTAutograd's cache, unless it is damaged or may be stale."""

import copy
import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from fusewright._torch import cache, pipeline
from fusewright._torch.chunking import rewrite
from fusewright._torch.internals import SerializableAOTDispatchCompiler, aot_autograd
from torch import nn
from torch._inductor.utils import fresh_cache
from torch.nn.attention.flex_attention import flex_attention
from torch.testing import assert_close


@pytest.fixture
def translations(monkeypatch, tmp_path):
    """Turns the caches on, in a scratch folder. Counts the graphs that are compiled anew."""
    monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(tmp_path / "kernels"))
    modules, translate = [], pipeline.translate

    def counted(module, *args):
        modules.append(module)
        return translate(module, *args)

    monkeypatch.setattr(pipeline, "translate", counted)
    with fresh_cache(dir=tmp_path):
        yield modules


@pytest.fixture
def restarted(compiled, translations):
    """Compiles a function as a new process would."""

    def compile(f, **options):
        torch._dynamo.reset()
        translations.clear()
        return compiled(f, **options)

    return compile


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm, self.out = (
            nn.Embedding(20, 16),
            nn.BatchNorm1d(16),
            nn.Linear(16, 20),
        )

    def forward(self, ids):
        h = self.norm(self.table(ids))[None, None] * torch.tensor([2.0], device=ids.device)
        causal = torch.ones(len(ids), len(ids), dtype=torch.bool, device=ids.device).tril()
        h = h + F.scaled_dot_product_attention(h, h, h, causal)
        h = F.scaled_dot_product_attention(h, h, h, is_causal=True)[0, 0].sort(-1).values
        return F.cross_entropy(self.out(h), ids)


def test_a_key_does_not_read_tritons_library(restarted, translations, monkeypatch):
    monkeypatch.setattr(cache.InductorCache, "get_system", lambda: pytest.fail("it is slow"))
    x = torch.randn(5)
    for expected in (1, 0):
        assert_close(restarted(lambda x: x.sin())(x), x.sin())
        assert len(translations) == expected


@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_training_step_is_not_traced_again(restarted, translations, device, dynamic, mode):
    for expected in (2, 0):
        ours = Net().to(device)
        theirs, fast = copy.deepcopy(ours), restarted(ours, dynamic=dynamic, mode=mode)
        for length in (7, 7, 7, 9 if dynamic else 7):
            ids = torch.randint(20, (length,), device=device)
            fast(ids).backward()
            theirs(ids).backward()
        gradients = [[p.grad for p in model.parameters()] for model in (ours, theirs)]
        assert_close(*gradients, rtol=1e-4, atol=1e-4)
        assert_close(ours.state_dict(), theirs.state_dict())
        assert len(translations) == expected


def test_a_chunked_loss_is_not_traced_again(restarted, translations, monkeypatch, device):
    def f(x, w, y):
        return F.cross_entropy(F.linear(x, w), y)

    monkeypatch.setattr(rewrite, "LEAST_BYTES", 0)
    x, w = (torch.randn(n, 4, device=device, requires_grad=True) for n in (2048, 100))
    y = torch.randint(100, (2048,), device=device)
    want = torch.autograd.grad(f(x, w, y), [x, w])
    for graphs in (2, 0):
        loss = restarted(f)(x, w, y)
        assert max(saved.numel() for saved in loss.grad_fn.saved_tensors) <= x.numel()
        assert_close(torch.autograd.grad(loss, [x, w]), want)
        assert len(translations) == graphs


def test_a_loaded_graph_names_the_users_line_and_takes_batched_gradients(restarted, translations):
    def f(table, ids):
        return table[ids].sin()

    table, messages = torch.randn(4, requires_grad=True), []
    for _ in range(2):
        fast = restarted(f)
        with pytest.raises(
            IndexError, match=f"test_warm_starts.py:{f.__code__.co_firstlineno + 1}"
        ):
            fast(table, torch.tensor([1, 9]))
        y = fast(table, torch.tensor([1, 2]))
        (jacobian,) = torch.autograd.grad(y, table, torch.eye(2), is_grads_batched=True)
        assert_close(jacobian, table.cos().diag()[1:3])
        messages.append(len(translations))
    assert messages == [2, 0]


def test_what_changes_the_graph_changes_the_key(restarted, translations, monkeypatch, device):
    x = torch.arange(6, device=device)

    def is_compiled_anew(**options):
        assert_close(restarted(lambda x: x / 7, **options)(x), x / 7, rtol=1e-15, atol=0)
        return bool(translations)

    assert is_compiled_anew() and not is_compiled_anew()
    assert is_compiled_anew(options={"batch_invariant": True})
    assert is_compiled_anew(options={"fx_graph_cache": False})
    torch.set_default_dtype(torch.float64)
    try:
        assert is_compiled_anew()
    finally:
        torch.set_default_dtype(torch.float32)
    monkeypatch.setattr(cache, "_release", lambda: "a later one")
    assert is_compiled_anew() and not is_compiled_anew()


def test_an_entry_never_fixes_the_value_of_a_float(restarted, translations, device):
    def bounded(x, bound):
        return (x * bound).clamp(min=-bound)

    x = torch.randn(300, device=device) * 3
    for f in (bounded, bounded, torch.mul, torch.mul):
        fast = restarted(f)
        for number in (0.25, 1.5, 0.75, 0.25):
            assert_close(fast(x, number), f(x, number))
    assert not translations


def test_an_entry_serves_no_other_overlap_of_inputs(restarted, device):
    def f(a, b):
        a.add_(1)
        return b * 2

    for start in (None, 2, 1, None):
        base = torch.zeros(6, device=device)
        b = torch.zeros(4, device=device) if start is None else base[start : start + 4]
        assert_close(restarted(f)(base[:4], b), b * 2)


def test_another_backend_never_gets_our_entry(restarted):
    def other_compiler(module, inputs):
        return cache.CompiledGraph(lambda args: [torch.zeros(3)])

    def f(x):
        return x.sin()

    compiler = SerializableAOTDispatchCompiler(cache.CompiledGraph, other_compiler)
    other = aot_autograd(fw_compiler=compiler, keep_inference_input_mutations=True)
    settings = {"bundled_autograd_cache": True, "force_non_lazy_backward_lowering": True}
    x = torch.ones(3)
    assert_close(restarted(f)(x), f(x))
    torch._dynamo.reset()
    with torch._functorch.config.patch(settings):
        assert not torch.compile(f, backend=other)(x).any()


@pytest.mark.parametrize("damage", ["cut", "emptied", "changed"])
def test_a_damaged_entry_is_rebuilt(restarted, translations, tmp_path, damage):
    def f(x):
        return x.cos() * 3

    x = torch.randn(5)
    restarted(f)(x)
    (entry,) = tmp_path.glob("*/aotautograd/*/*")
    content = entry.read_bytes()
    assert b'"cos"' in content
    damaged = {"cut": content[:-40], "emptied": b"", "changed": content.replace(b'"cos"', b'"sin"')}
    entry.write_bytes(damaged[damage])
    for expected in (1, 0):
        assert_close(restarted(f)(x), f(x))
        assert len(translations) == expected


@pytest.mark.parametrize("bundled", [False, True])
def test_an_edited_backward_formula_of_a_custom_op_is_used(restarted, bundled):
    @torch.library.custom_op("warm_starts::same", mutates_args=())
    def same(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    same.register_fake(torch.empty_like)
    x = torch.ones(3, requires_grad=True)
    for factor in (2, 3):
        same.register_autograd(lambda ctx, grad, factor=factor: grad * factor)
        with torch._functorch.config.patch(bundled_autograd_cache=bundled):
            y = restarted(lambda x: same(x) + 1)(x)
        assert torch.autograd.grad(y.sum(), x)[0].tolist() == [factor] * 3


SCRIPT = """
import sys
import torch
from fusewright._torch import pipeline
from fusewright._torch.backend import compile_graph

way, step, path = sys.argv[1:]
if step == "load":
    pipeline.translate = None


def f(x, w):
    return (x @ w).tanh().sum()


x, w = torch.randn(3, 4), torch.randn(4, 4, requires_grad=True)
torch._dynamo.config.enable_aot_compile = way == "precompile"
fast = torch.compile(f, backend=compile_graph, fullgraph=True)
if way == "precompile":
    if step == "save":
        fast.aot_compile(((x, w), {})).save_compiled_function(path)
    with open(path, "rb") as file:
        fast = torch.compiler.load_compiled_function(file)
elif step == "load":
    with open(path, "rb") as file:
        torch.compiler.load_cache_artifacts(file.read())
torch.testing.assert_close(torch.autograd.grad(fast(x, w), w), torch.autograd.grad(f(x, w), w))
if (way, step) == ("artifacts", "save"):
    with open(path, "wb") as file:
        file.write(torch.compiler.save_cache_artifacts()[0])
"""


@pytest.mark.parametrize("way", ["artifacts", "precompile"])
def test_another_machine_loads_what_pytorch_saved(tmp_path, way):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    for step in ("save", "load"):
        folders = {
            x: str(tmp_path / step) for x in ("TORCHINDUCTOR_CACHE_DIR", "FUSEWRIGHT_CACHE_DIR")
        }
        command = [sys.executable, script, way, step, tmp_path / "saved"]
        done = subprocess.run(command, env=os.environ | folders, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def test_flex_attention_is_not_traced_again_unless_it_changes(restarted, translations, device):
    x = torch.randn(1, 2, 40, 16, device=device)
    for factor, graphs in [(2, 1), (2, 0), (3, 1)]:

        def f(x, factor=factor):
            return flex_attention(x, x, x, lambda s, b, h, i, j: s / factor)

        assert_close(restarted(f)(x), f(x))
        assert len(translations) == graphs
