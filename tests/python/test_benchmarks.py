"""The scripts in tools/benchmarks still run, and agree with docs/performance.md.

Nothing here starts Inductor or looks at a time.
"""

import argparse
import csv
import os
import re
import runpy
import shlex
import sys
from unittest import mock

import pytest
import torch
from conftest import ROOT
from fusewright._torch.backend import compile_graph

BENCHMARKS = ROOT / "tools/benchmarks"
MANUAL = (ROOT / "docs/performance.md").read_text()
COMMANDS = re.findall(r"^tools/benchmarks/(.*)$", MANUAL, re.M)
# The scripts import these, and the tests do without them.
OPTIONAL_PACKAGES = [
    "huggingface_hub",
    "matplotlib",
    "onnxruntime",
    "safetensors",
    "safetensors.torch",
    "timm",
    "transformers",
]


@pytest.fixture(autouse=True)
def importable_benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    # It would change the caches of the tests that follow.
    monkeypatch.setitem(sys.modules, "cold_caches", mock.Mock())
    # The backend has a name only where the package is installed.
    import runners

    monkeypatch.setitem(runners.COMPILE_OPTIONS, "fusewright", {"backend": compile_graph})


def run_script(command):
    """Runs a command in this process, and returns its exit status."""
    script, *words = shlex.split(command)
    assert os.access(BENCHMARKS / script, os.X_OK)
    with mock.patch.object(sys, "argv", [script, *words]), pytest.raises(SystemExit) as stop:
        runpy.run_path(str(BENCHMARKS / script), run_name="__main__")
    return stop.value.code


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manuals_commands_parse(command, monkeypatch):
    parse_args = argparse.ArgumentParser.parse_args

    def parse_and_stop(parser):
        parse_args(parser)
        sys.exit("parsed")

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    for package in OPTIONAL_PACKAGES:
        monkeypatch.setitem(sys.modules, package, mock.MagicMock())
    assert run_script(command) == "parsed"


def test_every_section_with_a_table_of_figures_has_a_command():
    for section in re.split(r"^#+ ", MANUAL, flags=re.M):
        if "---:|" in section:
            assert re.search(r"^(tools/benchmarks/|build/bin/bench_)", section, re.M), section


def test_the_workloads_move_the_bytes_that_the_manual_gives():
    from checks import as_list
    from fusions import WORKLOADS

    for work in WORKLOADS:
        inputs = work.make_inputs("meta", shrink=1)
        outputs = as_list(work.function(*inputs))
        megabytes = round(work.moved_bytes(inputs, outputs) / 1e6, 1)
        cells = "" if work.family == "latency" else f" {megabytes:.0f} |"
        assert f"| `{work.name}` |{cells}" in MANUAL


@pytest.mark.parametrize(
    "command, row",
    [
        ("memory_bound.py --only 'pointwise/rope|rms_norm_backward'", "`rope`"),
        ("memory_bound.py --only decode_qk_norm_rope", "`decode_qk_norm_rope`"),
        ("everyday.py --only 'scatter|sort|select'", "`embedding_bags`"),
        ("everyday.py --only 'finance|recommenders'", "`rolling_z_score`"),
        ("sweep.py --only norm_backward_31$", "fusewright"),
    ],
)
def test_tiny_workloads_pass_their_checks(command, row, tmp_path, capsys):
    path = tmp_path / "results.csv"
    tiny = "--device cpu --shrink 65536 --runners fusewright,eager"
    assert run_script(f"{command} {tiny} --csv {shlex.quote(str(path))}") == 0
    assert re.search(rf"^\| {row} \| \d", capsys.readouterr().out, re.M)
    results = list(csv.DictReader(path.read_text().splitlines()))
    assert results and all(result["of_copy"] and not result["fault"] for result in results)


def test_a_wrong_result_fails_and_gets_no_figure(monkeypatch, capsys):
    import runners

    def doubling(module, example_inputs):
        return lambda *inputs: [2 * y for y in module(*inputs)]

    monkeypatch.setitem(runners.COMPILE_OPTIONS, "wrong", {"backend": doubling})
    assert (
        run_script("memory_bound.py --device cpu --shrink 65536 --runners wrong --only l2_norm")
        == 1
    )
    output = capsys.readouterr().out
    assert "| `l2_norm` | 0 |  |" in output
    assert "FAILED l2_norm under wrong: output 0: error 1" in output


@pytest.mark.parametrize("backward", [False, True])
def test_a_tiny_variant_of_attention_passes_its_check(backward):
    from attention_cases import Case, alibi, window
    from attention_timing import measure

    case = Case("tiny", "", 2, 4, 2, 24, 24, 16, visible=window, score=alibi)
    # The flash kernel cannot express it.
    (result,) = measure(case, ["flash", "fusewright"], "cpu", torch.float32, backward)
    assert (result.runner, result.fault) == ("fusewright", "")
