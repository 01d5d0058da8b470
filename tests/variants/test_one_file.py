"""A new variant is one file. These add one to a copy of the package, and nothing else."""

import os
import shutil
from pathlib import Path

import pytest

import attnbench as package

SQUASH = """
    from attnbench._variants._base import Variant

    class Squash(Variant):
        unused = 0.0
        other_names = ("squeeze",)
        test_value = 1.5

        def scores(self, case, scores):
            return (scores / case.squash).tanh() * case.squash

        def score_gradients(self, case, gradients, given):
            return gradients * (1 - (given() / case.squash).tanh().square())

    VARIANT = Squash()
"""
KERNELS = """
    SUPPORTS = {"squash"}

    def capped(q, k, v, *, causal, scale, squash=0):
        return (((q.float() @ k.float().mT * scale / squash).tanh() * squash).softmax(-1) @ v.float()).to(q.dtype)

    def uncapped(q, k, v, *, causal, scale, squash=0):
        return ((q.float() @ k.float().mT * scale).softmax(-1) @ v.float()).to(q.dtype)
"""


@pytest.fixture
def with_squash(attnbench, write, tmp_path):
    root = Path(package.__file__).parents[1]
    for folder in ("attnbench", "envs", "install"):
        shutil.copytree(root / folder, tmp_path / "copy" / folder)
    shutil.copy(root / "pyproject.toml", tmp_path / "copy")
    write("copy/attnbench/_variants/squash.py", SQUASH)
    return lambda *arguments: attnbench(*arguments, env=os.environ | {"PYTHONPATH": str(tmp_path / "copy")})


def test_it_has_a_field_in_ids_and_suite_files_and_cases_in_the_suite(with_squash, write):
    suite = write("suite.csv", "B,H,S,D,squeeze\n1,2,64,16,1.5\n")
    assert with_squash("run", "--list", "--suite", suite).out == "1x2x64x16-fp16-fwd-squash=1.5\n"
    assert "2x4x200x64-fp16-bwd-causal-squash=1.5\n" in with_squash("run", "--list", "--suite", "correctness").out


@pytest.mark.integration
def test_the_reference_has_it_and_only_those_who_name_it_claim_it(with_squash, write):
    kernels = write("mine.py", KERNELS)
    selection = ["--kernel", f"{kernels}:capped", "--kernel", f"{kernels}:uncapped", "--backend", "naive,triton"]
    case = "1x2x64x16-fp16-bwd-squash=1.5"
    outcome = with_squash("run", "--env", "pytorch", "--device", "cpu", *selection, "--case", case, "--format", "json")
    assert {each["backend"]: each["status"] for each in outcome.json["results"]} == {
        "naive": "unsupported",
        "triton": "unsupported",
        "mine:capped": "ok",
        "mine:uncapped": "wrong",
    }
