"""The GPU benchmarks, as far as they go without one: a mistake in them would waste a run on the GPU."""

import argparse
import importlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

from attnbench._cli.main import main

ROOT = Path(__file__).parents[1]
EXPERIMENTS = {
    "trust": [
        "stored_baseline",
        "against_itself",
        "planted",
        "planted_1_percent",
        "short_backward",
        "flex_backward",
        "stored",
    ],
    "peers": ["speed", "memory", "flash"],
    "parity": ["fa3", "forward", "models", "decode"],
    "serving": ["agreement", "upgrade", "vllm"],
}


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


@pytest.fixture
def planned(load, monkeypatch, capsys, tmp_path):
    """The cases that an experiment's first command selects."""

    def cases(script, experiment):
        def list_only(command, *arguments, **variables):
            selection = [str(word) for word in (arguments[2:-2] if command == "compare" else arguments)]
            selection = [word for word in selection if not word.startswith("--threshold=")]
            first_side = [word.split(",")[0] if ".py:" in word else word for word in selection]
            assert main(["run", "--list", *first_side]) == 0
            raise stopped

        module, stopped = load(script), load("harness").Stopped
        monkeypatch.setattr(load("peers") if script == "parity" else module, "attnbench", list_only)
        with pytest.raises(stopped):
            getattr(module, experiment)(argparse.Namespace(env="current", other="current"), tmp_path)
        return capsys.readouterr().out.split()

    return cases


@pytest.mark.parametrize(
    ("script", "experiment", "count"),
    [
        ("trust", "against_itself", 200),
        ("trust", "planted", 48),
        ("trust", "short_backward", 1),
        ("trust", "planted_1_percent", 40),
        ("trust", "stored_baseline", 40),
        ("trust", "flex_backward", 2),
        ("peers", "speed", 8),
        ("peers", "memory", 4),
        ("peers", "flash", 60),
        ("serving", "agreement", 145),
        ("serving", "upgrade", 24),
        ("serving", "vllm", 24),
    ],
)
def test_each_experiment_selects_its_cases(planned, script, experiment, count):
    assert len(planned(script, experiment)) == count


def test_ratios_are_geometric_means_of_each_pass(load, planned):
    cases = planned("peers", "speed")
    tflops = {(backend, case): 100.0 for backend in ("fa3", "gluon") for case in cases}
    tflops |= {("flex", case): 50.0 for case in cases} | {("gluon", "3x16x6144x128-bf16-bwd"): 1600.0}
    row = "| `gluon` | 100 / 100 | 100 / 100 | 100 / 1600 | 100 / 100 | 1.00 / 2.00 | 2.00 / 4.00 |"
    assert row in load("peers").speed_table(tflops).splitlines()


def test_memory_growth_is_shown_for_each_pass(load, planned):
    peers, cases = load("peers"), planned("peers", "memory")
    peaks = {(backend, case): int(case.split("x")[2]) ** 2 for backend in peers.OURS for case in cases}
    assert "| `triton` | bwd | 16.0 | 1600.0 | 100.0 |" in peers.memory_table(peaks).splitlines()


def test_agreement_is_counted_for_each_variant(load):
    cells = [("fa3", "page=16-sinks", "ok"), ("fa3", "page=1", "wrong"), ("fa4", "page=1", "unsupported")]
    results = [{"backend": name, "case": f"1x1x1x8-fp16-fwd-{case}", "status": end} for name, case, end in cells]
    lines = load("serving").agreement_table({"results": results}).splitlines()
    assert {"page: fa3 1 of 2", "sinks: fa3 1 of 1", "mla: not run"} <= set(lines)


def test_the_forward_table_has_each_length(load, planned):
    cases = planned("parity", "forward")
    tflops = {("sdpa_cudnn", case): 100.0 for case in cases} | {("gluon", case): 120.0 for case in cases}
    tflops["gluon", "4x16x4096x128-bf16-fwd"] = 50.0
    lines = load("parity").forward_report(tflops).splitlines()
    assert "| 4096 | 120 (1.20) | 120 (1.20) | 50 (0.50) | 120 (1.20) |" in lines
    assert lines[-1] == "geometric mean: 1.136"


def test_the_better_of_our_decodes_is_held_to_its_goal(load, planned):
    parity, cases = load("parity"), planned("parity", "decode")
    times = {(name, case): time for name, time in zip(parity.DECODERS, (90, 100, 300), strict=True) for case in cases}
    verdicts = [line.split(": ")[1] for line in parity.decode_report(times).splitlines()[-5:]]
    assert verdicts == ["0.900, short of the goal of 0.95"] * 3 + ["0.900, meets the goal of 0.85"] * 2


def test_a_failed_cell_gives_no_table(load):
    harness, run = load("harness"), json.loads((ROOT / "tests/fixtures/h200/triton-3.9.json").read_text())
    with pytest.raises(harness.Stopped, match=r"block_ptr on .* is error: Block pointers"):
        harness.figures(run, "tflops")


@pytest.mark.integration
def test_a_comparison_gives_no_figure_if_a_cell_ran_on_neither_side(load, tmp_path, capsys):
    trust, selection = load("trust"), ["--case", "1x1x16x16-fp32-fwd", "--device", "cpu", "--rounds", "1"]
    with pytest.raises(trust.Stopped, match=r"fa3 on .* is unavailable"):
        trust.compare(tmp_path, "pytorch", "pytorch", "--backend", "naive,fa3", *selection)
    assert "identical" in capsys.readouterr().out


@pytest.mark.parametrize("script", EXPERIMENTS)
def test_every_experiment_is_tried_though_one_stops(script, tmp_path):
    command = [sys.executable, ROOT / "benchmarks" / f"{script}.py", "--env", "no-such-env", "--out", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert [line.split()[0] for line in done.stdout.splitlines() if "no result" in line] == EXPERIMENTS[script]
