"""A new variant is one file. These add one to a copy of the package, and nothing else."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import attnbench as package

SOFTCAP = """
    from attnbench._variants._base import Variant

    class Softcap(Variant):
        unused = 0.0
        other_names = ("logit_cap",)
        test_value = 1.5

        def scores(self, case, scores, block):
            return (scores / case.softcap).tanh() * case.softcap

        def score_gradients(self, case, gradients, given):
            return gradients * (1 - (given() / case.softcap).tanh().square())

    VARIANT = Softcap()
"""
KERNELS = """
    SUPPORTS = {"softcap"}

    def capped(q, k, v, *, causal, scale, softcap=0):
        return (((q.float() @ k.float().mT * scale / softcap).tanh() * softcap).softmax(-1) @ v.float()).to(q.dtype)

    def uncapped(q, k, v, *, causal, scale, softcap=0):
        return ((q.float() @ k.float().mT * scale).softmax(-1) @ v.float()).to(q.dtype)
"""


@pytest.fixture
def with_softcap(attnbench, write, tmp_path):
    root = Path(package.__file__).parents[1]
    for folder in ("attnbench", "envs", "install"):
        shutil.copytree(root / folder, tmp_path / "copy" / folder)
    shutil.copy(root / "pyproject.toml", tmp_path / "copy")
    write("copy/attnbench/_variants/softcap.py", SOFTCAP)
    return lambda *arguments: attnbench(*arguments, env=os.environ | {"PYTHONPATH": str(tmp_path / "copy")})


def test_it_has_a_field_in_ids_and_suite_files_and_cases_in_the_suite(with_softcap, write):
    suite = write("suite.csv", "B,H,S,D,logit_cap\n1,2,64,16,1.5\n")
    assert with_softcap("run", "--list", "--suite", suite).out == "1x2x64x16-fp16-fwd-softcap=1.5\n"
    assert "2x4x200x64-fp16-bwd-causal-softcap=1.5\n" in with_softcap("run", "--list", "--suite", "correctness").out


@pytest.mark.integration
def test_the_reference_has_it_and_only_those_who_name_it_claim_it(with_softcap, write):
    kernels = write("mine.py", KERNELS)
    selection = ["--kernel", f"{kernels}:capped", "--kernel", f"{kernels}:uncapped", "--backend", "naive,triton"]
    case = "1x2x64x16-fp16-bwd-softcap=1.5"
    outcome = with_softcap("run", "--env", "pytorch", "--device", "cpu", *selection, "--case", case, "--format", "json")
    assert {each["backend"]: each["status"] for each in outcome.json["results"]} == {
        "naive": "unsupported",
        "triton": "unsupported",
        "mine:capped": "ok",
        "mine:uncapped": "wrong",
    }


CHUNK = """
    from attnbench._variants._base import Variant

    class Chunk(Variant):
        unused = 0
        is_length = True

        def mask(self, case, seen, diagonal, key):
            return seen & (diagonal // case.chunk == key // case.chunk)

        def visible_pairs(self, case, in_band, q_len, kv_len):
            return in_band * case.chunk // kv_len

    VARIANT = Chunk()
"""
ABOUT_CHUNKS = """
from attnbench._model.case import parse_case
from attnbench._runner.workloads.reduction import reduced

dense, chunked = (parse_case(f"1x1x4096x16-fp16-fwd{more}") for more in ("", "-chunk=1024"))
print(chunked.masked, dense.flops / chunked.flops, reduced(chunked))
"""


@pytest.mark.usefixtures("with_softcap")
def test_a_mask_that_is_no_band_counts_in_flops_and_shrinks_with_the_case(write, tmp_path):
    write("copy/attnbench/_variants/chunk.py", CHUNK)
    printed = subprocess.check_output([sys.executable, "-c", ABOUT_CHUNKS], cwd=tmp_path / "copy", text=True)
    assert printed == "True 4.0 1x1x256x16-fp16-fwd-chunk=128\n"
