"""Replaying, comparing and timing launches, with real workers, the real compiler and the real interpreter."""

import json
from pathlib import Path

import pytest

pytestmark = pytest.mark.integration

PROGRAM = ("--", "python", "small_kernels.py", "cpu")


@pytest.fixture
def gpu(write, samples):
    def spec(name, faults=""):
        variables = f'PYTHONPATH = "{Path(__file__).with_name("simulated_gpu")}"\nFAULTS = "{faults}"'
        return write(f"{name}.toml", f'format = 1\nbase = "triton-3.9"\n[variables]\n{variables}\n').name

    return spec


def causes(diff, kind):
    return {each["backend"]: each["cause"] for each in diff.json["findings"] if each["kind"] == kind}


def test_the_interpreter_says_which_side_was_miscompiled(attnbench, gpu, samples):
    sides = (gpu("old", "scale"), gpu("new", "negate"))
    diff = attnbench("compare", *sides, "--rounds", 1, "--runs", "runs", "--format", "json", *PROGRAM)
    # An autotuner's trials had left the right answer in the output that the new side does not write.
    [broke], [fixed] = causes(diff, "broke").items(), causes(diff, "fixed").items()
    assert (diff.code, broke[0], fixed[0]) == (1, "negate", "scale")
    assert broke[1].startswith("wrong: miscompiled: out differs from the interpreter's in 256 of 256 elements")
    assert "in 1 of 256 elements written" in fixed[1]
    results = {
        each["backend"]: each for each in json.loads((samples / "runs" / "1-old.toml.json").read_text())["results"]
    }
    assert (results["jitter"]["status"], results["jitter"]["deterministic"]) == ("ok", False)
    assert (results["accumulate"]["launches"], results["accumulate"]["checks"]) == (20, ["executed", "timed"])
    assert (results["gather"]["checks"], results["gather"]["evidence"][0]["registers"] > 0) == (["compiled"], True)


@pytest.mark.slow
def test_a_slower_launch_is_found_with_its_share(attnbench, gpu):
    diff = attnbench("compare", gpu("old"), gpu("new", "accumulate"), "--threshold", 50, "--format", "json", *PROGRAM)
    first = diff.json["findings"][0]
    assert (first["kind"], first["backend"], first["share"] > 0.5) == ("slower", "accumulate", True)


@pytest.mark.slow
def test_a_capture_is_the_reference_of_a_single_run(attnbench, gpu):
    assert attnbench("capture", "--env", gpu("old"), "--out", "saved", *PROGRAM).code == 0
    run = attnbench("run", "--env", gpu("new", "scale"), "--capture", "saved", "--format", "json")
    assert {each["backend"]: each["status"] for each in run.json["results"]} == {
        "scale": "wrong",
        **dict.fromkeys(("negate", "accumulate", "jitter", "gather"), "ok"),
    }
    assert run.of("jitter")[0]["unchecked"].startswith("its outputs vary as much")


LARGE = """
from small_kernels import *

x = torch.randn(1 << 22)
scale[(1 << 16,)](x, torch.empty_like(x), 2.0, 64)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("faults", "status"), [("", "ok"), ("scale", "wrong")])
def test_of_a_large_launch_the_interpreter_checks_a_sample(attnbench, gpu, write, faults, status):
    write("large.py", LARGE)
    assert attnbench("capture", "--env", gpu("host", faults), "--out", "saved", "--", "large.py").code == 0
    options = ("--capture", "saved", "--timeout", 30, "--format", "json")
    [result] = attnbench("run", "--env", "triton-3.9", "--device", "cpu", *options).json["results"]
    assert result["status"] == status
    if faults:
        assert result["reason"].endswith("at element 5")
    else:
        assert "only a sample" in result["unchecked"]
        assert any("wrote agree with the captured one" in note for note in result["notes"])
        [result] = attnbench("run", "--env", gpu("other", "scale"), *options).json["results"]
        assert result["reason"].startswith("miscompiled")


@pytest.mark.slow
def test_tensors_beyond_the_limit_are_left_out_and_their_launch_is_still_compiled(attnbench, gpu):
    diff = attnbench("compare", gpu("old"), gpu("new"), "--max-size", "1K", "--format", "json", *PROGRAM)
    assert diff.json["comparisons"][0]["coverage"]["only_compiled"] == 5
    assert "--max-size" in diff.json["unchecked"][0]["detail"]


@pytest.mark.slow
def test_a_warm_up_that_changes_nothing_does_not_stand_for_the_later_launches(attnbench, gpu, write):
    program = """
        from small_kernels import *

        for x in (torch.zeros(N), torch.ones(N)):
            negate[lambda meta: (N // meta["BLOCK"],)](x.int(), torch.zeros_like(x).int())
    """
    write("warm.py", program)
    diff = attnbench("compare", gpu("old"), gpu("new", "negate"), "--rounds", 1, "--format", "json", "--", "warm.py")
    assert list(causes(diff, "broke")) == ["negate"]
