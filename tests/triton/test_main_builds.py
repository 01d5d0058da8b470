"""PyTorch's Triton against builds of Triton main, through the real command."""

import pytest

from tests.triton.main_builds import DECEMBER, OCTOBER, SEPTEMBER

pytestmark = pytest.mark.integration

BUILDS = [DECEMBER, *(pytest.param(version, marks=pytest.mark.slow) for version in (SEPTEMBER, OCTOBER))]
RACE = """
import torch
import triton
import triton.language as tl

@triton.jit
def count(total):
    tl.store(total, tl.load(total) + 1)

def attention(q, k, v, *, causal, scale):
    count[(2,)](q.new_zeros(1))
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale)
"""


@pytest.mark.parametrize("version", BUILDS)
def test_right_kernels_pass_and_wrong_ones_are_caught(attnbench, main_build, kernels, write, version):
    control = (kernels / "base_ptr.py").read_text()
    faulty = {
        "wrong": control.replace("scale, n, D=d", "2 * scale, n, D=d"),
        "race": RACE,
        "stray": RACE.replace("tl.store(total, ", "tl.store(total + 1, "),
    }
    files = [word for name, source in faulty.items() for word in ("--kernel", write(f"{name}.py", source))]
    selection = ("--backend", "triton", *files, "--case", "1x2x128x64-bf16-fwd-causal", "--format", "json")
    results = attnbench("run", "--env", main_build(version), *selection).json["results"]

    assert {each["backend"]: each["status"] for each in results} == {
        "triton": "ok",
        "wrong": "wrong",
        "race": "wrong",
        "stray": "crash",
    }
    by_name = {each["backend"]: each for each in results}
    assert by_name["triton"]["checks"] == ["compiled", "interpreted"]
    assert by_name["triton"]["evidence"][0]["registers"] > 0
    assert "a race" in by_name["race"]["reason"]
    assert "a store outside" in by_name["stray"]["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("version", [SEPTEMBER, OCTOBER, DECEMBER])
def test_the_comparison_has_no_false_finding(attnbench, main_build, version):
    cases = ("--case", "2x4x384x64-bf16-fwd_bwd-causal", "--case", "2x4x333x128-fp16-fwd")
    outcome = attnbench("compare", "pytorch", main_build(version), "--backend", "triton", *cases, "--format", "json")
    run = attnbench("run", "--env", main_build(version), "--backend", "triton,gluon", *cases[:2], "--format", "json")

    assert (outcome.code, outcome.json["findings"]) == (0, [])
    assert {each["backend"]: (each["status"], each["checks"]) for each in run.json["results"]} == {
        "triton": ("ok", ["compiled", "interpreted"]),
        "gluon": ("ok", ["compiled"]),
    }


@pytest.mark.slow
@pytest.mark.parametrize("version", [SEPTEMBER, OCTOBER, DECEMBER])
def test_flex_attention_compiles(scenarios, main_build, version):
    evidence = scenarios("flex", main_build(version))["forward"]["evidence"]
    assert any(kernel["instructions"]["wgmma"] and kernel["registers"] for kernel in evidence)
