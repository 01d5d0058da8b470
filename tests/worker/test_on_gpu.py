import importlib.util
from pathlib import Path

import pytest

pytestmark = [pytest.mark.gpu, pytest.mark.integration]

KERNELS = Path(__file__).with_name("gpu_kernels.py")
ENV = ("--env", "current" if importlib.util.find_spec("torch") else "pytorch", "--format", "json")
PLAIN, CAUSAL = "2x4x512x64-fp16-fwd", "2x4x512x64-fp16-fwd-causal"


def test_a_fault_on_the_device_costs_one_cell(attnbench):
    expected = {"sticky": "crash", "spins": "timeout", "exhausts": "oom", "unwritten": "wrong"}
    kernels = [word for name in expected for word in ("--kernel", f"{name}={KERNELS}:{name}")]
    run = attnbench("run", *ENV, *kernels, "--case", CAUSAL, "--case", PLAIN, "--timeout", 8)
    assert {name: [result["status"] for result in run.of(name)] for name in expected} == {
        name: [status, "ok"] for name, status in expected.items()
    }
    assert "unwritten" in run.of("unwritten")[0]["reason"]


def test_a_backend_that_cannot_be_captured_is_checked_and_not_timed(attnbench):
    selection = ("--kernel", f"k={KERNELS}:synchronises", "--backend", "sdpa_flash", "--case", PLAIN)
    run = attnbench("run", *ENV, *selection, "--timer", "graph")
    [uncaptured], [captured] = run.of("k"), run.of("sdpa_flash")
    assert (uncaptured["status"], uncaptured["checks"]) == ("ok", ["executed"])
    assert captured["checks"] == ["executed", "timed"]


def test_a_backend_that_synchronises_does_not_use_up_the_retakes(attnbench):
    run = attnbench("run", *ENV, "--kernel", f"k={KERNELS}:synchronises", "--case", PLAIN, "--case", CAUSAL)
    assert [taken["retaken"] < 3 for result in run.of("k") for taken in result["rounds"]] == [True, True]


def test_a_round_records_the_state_of_the_gpu(attnbench):
    run = attnbench("run", *ENV, "--backend", "triton", "--case", PLAIN, "--sustained", "--warm-l2")
    [result] = run.json["results"]
    [taken] = result["rounds"]
    assert taken["sm_mhz"] > 0 < taken["host_us"]
    assert result["evidence"][0]["registers"] > 0
    assert run.json["environment"]["driver"]


def test_torchs_dropout_passes_at_a_rate_that_no_byte_holds(attnbench):
    selection = ("--backend", "sdpa_flash,sdpa_efficient", "--case", "4x8x1024x64-fp16-bwd-dropout=0.1")
    run = attnbench("run", *ENV, *selection)
    assert [result["status"] for result in run.json["results"]] == ["ok", "ok"]
