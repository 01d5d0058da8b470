import os

import pytest

pytestmark = pytest.mark.integration


@pytest.mark.parametrize("environment", ["triton-3.9", pytest.param("torch-2.11", marks=pytest.mark.slow)])
def test_flex_attention_compiles_for_the_target(scenarios, environment):
    answer = scenarios("flex", environment)["forward"]
    assert isinstance(answer, dict), answer

    (template,) = (kernel for kernel in answer["evidence"] if kernel["name"].startswith("triton_tem_"))
    assert answer["launches"] == len(answer["evidence"])
    assert template["instructions"]["wgmma"]
    assert template["registers"]
    assert "BLOCK_M" in template["config"]


@pytest.mark.slow
def test_its_code_is_found_when_inductors_caches_are_disabled(attnbench):
    arguments = ("run", "--env", "pytorch", "--backend", "flex", "--case", "1x2x128x64-fp16-fwd", "--device", "cpu")
    done = attnbench(*arguments, "--format", "json", env=os.environ | {"TORCHINDUCTOR_FORCE_DISABLE_CACHES": "1"})
    [compiled] = (each for each in done.json["results"] if each.get("target"))
    assert (done.code, compiled["evidence"][0]["registers"] > 0) == (0, True)


@pytest.mark.slow
def test_a_backward_kernel_that_needs_too_much_shared_memory_is_found(attnbench):
    cases = ("--case", "2x4x1024x256-bf16-bwd-causal", "--case", "2x4x1024x64-bf16-bwd")
    done = attnbench("run", "--env", "torch-2.11", "--backend", "flex", "--target", "sm120", *cases, "--format", "json")
    large, small = (each for each in done.json["results"] if each.get("target"))
    assert (large["status"], "shared memory (limit 101376)" in large["reason"]) == ("error", True)
    assert any("BLOCK_M1" in kernel["config"] for kernel in small["evidence"])
