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
