"""A script that was written for Inductor runs with only the backend's name changed."""

import logging

import pytest
import torch
from fusewright._torch.backend import compile_graph
from fusewright._torch.options import Options, options_of
from torch.testing import assert_close


@pytest.mark.parametrize("mode", list(torch._inductor.list_mode_options()))
def test_every_mode_runs(compiled, device, mode):
    fast, x = compiled(lambda x: x.sin() + 1, mode=mode), torch.randn(8, device=device)
    for _ in range(4):
        assert_close(fast(x), x.sin() + 1)


def test_a_name_is_taken(device):
    def backend(module, inputs):
        return compile_graph(module, inputs, name="encoder")

    x = torch.randn(8, device=device)
    assert_close(torch.compile(lambda x: x * 2, backend=backend)(x), x * 2)


def test_modes_and_options_that_have_a_meaning_here():
    assert options_of(None, {}) == options_of("max-autotune-no-cudagraphs", {}) == Options()
    for mode in ("reduce-overhead", "max-autotune"):
        assert options_of(mode, {}) == Options(cuda_graphs=True)
    given = {"triton.cudagraphs": True, "fallback-random": True, "shape_padding": False, "check": 1}
    assert options_of(None, given) == Options(
        check=True, cuda_graphs=True, eager_random=True, pads_products=False
    )
    assert not options_of(None, {"force_disable_caches": True}).caches
    with torch._inductor.config.patch({"triton.cudagraphs": True}):
        assert options_of(None, {}).cuda_graphs
        assert not options_of(None, {"triton.cudagraphs": False}).cuda_graphs


def test_fallback_random_gives_eagers_numbers(compiled, device):
    def f(x):
        return torch.nn.functional.dropout(x, 0.3) + torch.randn_like(x), torch.bernoulli(x / 2)

    x, results = torch.ones(100, device=device), []
    for call in (f, compiled(f, options={"fallback_random": True})):
        torch.manual_seed(1)
        results.append(call(x))
    assert_close(*results)


def test_other_options_of_inductor_are_logged_once(caplog):
    with caplog.at_level(logging.INFO, "fusewright"):
        for _ in range(2):
            assert options_of(None, {"epilogue_fusion": True, "trace.enabled": True}) == Options()
    assert caplog.text.count("no meaning here: epilogue_fusion, trace.enabled") == 1


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"mode": "fastest"}, "no mode 'fastest'; use one of default"),
        ({"options": {"chek": True}}, "no option 'chek'"),
    ],
)
def test_an_unknown_mode_or_option_is_an_error(compiled, settings, message):
    with pytest.raises(Exception, match=message):
        compiled(lambda x: x + 1, **settings)(torch.ones(2))
