import pytest

from tests.triton.main_builds import DECEMBER, OCTOBER, SEPTEMBER

pytestmark = pytest.mark.integration

OTHERS = ["torch-2.11", *(f"triton-3.{minor}" for minor in range(2, 9)), SEPTEMBER, OCTOBER]


@pytest.fixture(
    scope="module",
    params=["triton-3.1", "triton-3.9", DECEMBER, *(pytest.param(name, marks=pytest.mark.slow) for name in OTHERS)],
)
def environment(request, main_build):
    return main_build(request.param) if request.param in (SEPTEMBER, OCTOBER, DECEMBER) else request.param


@pytest.fixture
def answers(scenarios, environment):
    return scenarios("interpreting", environment)


def test_bf16_agrees_with_torch_to_the_bit(answers):
    assert answers["wrong_in_bf16"] == []


def test_logic_on_blocks_is_elementwise_or_refused(answers, environment):
    if environment == "triton-3.1":
        assert "truth value" in answers["masks"]
    else:
        assert answers["masks"] == [[0, 0, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 0, 1, 1, 1]]


def test_a_loop_counter_divides_as_on_a_gpu(answers):
    assert answers["counters"] == [-1, -1, 0, -1]


def test_a_block_can_be_transposed_by_its_attribute(answers):
    assert answers["transposed"] == [0, 2, 1, 3]


def test_maxima_ignore_nan(answers):
    assert answers["extremes"] == [0, 3, 3]
    assert answers["keeps_nan"] == "nan"  # where a kernel can ask for that


def test_programs_that_share_memory_need_a_lock_or_equal_values(answers):
    assert answers["races"] == {
        "plain": "race",
        "scratch": "race",
        **dict.fromkeys(("apart", "locked", "same value"), "ran"),
    }


def test_host_code_written_for_a_gpu_runs(answers):
    assert answers["habits"]["error"] < 1e-5
    assert answers["habits"]["launches"] == 2


def test_libdevice_and_math_work_however_they_are_imported(answers):
    assert answers["wrong_in_libdevice"] == answers["wrong_in_amd_libdevice"] == []


def test_a_kernel_from_a_launch_or_a_warmup_can_be_launched(answers):
    assert answers["relaunched"] == [13] * 7 + [0]


def test_limits_are_told_from_faults(answers):
    limits = {name: fault and fault["limit"] for name, fault in answers["faults"].items()}
    assert "libdevice.j0" in limits.pop("uses_libdevice")
    assert "`asm` of a compiled kernel" in limits.pop("reads_the_assembly")
    assert "metadata.shared" in limits.pop("checks_shared_memory")
    assert "inline_asm" in limits.pop("uses_assembly")
    assert limits == {"missing_in_helper": "", "host_assertion": "", "static_assertion": "", "checks_its_output": None}


def test_gluon_is_refused_and_not_silently_skipped(scenarios):
    assert "Gluon" in scenarios("interpreting", "triton-3.9")["gluon"]
