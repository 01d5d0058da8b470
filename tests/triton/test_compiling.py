import functools
import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.integration

KERNELS = Path(__file__).parent / "kernels"


@pytest.fixture(scope="module", params=[1, 9, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 9))])
def minor(request):
    return request.param


@pytest.fixture
def answers(scenarios, minor):
    return scenarios("compiling", f"triton-3.{minor}")


@functools.cache
def blamed_lines():
    return {
        marked[1]: f"{file.name}:{number}"
        for file in KERNELS.glob("fault*.py")
        for number, line in enumerate(file.read_text().splitlines(), 1)
        if (marked := re.search(r"# fault: (\w+)", line))
    }


def test_evidence_is_complete(answers, minor):
    (kernel,) = answers["cold"]["evidence"]
    assert answers["cold"]["launches"] == 1
    assert kernel["config"] == {
        "D": "64",
        "BM": "128",
        "BN": "64",
        "CAUSAL": "True",
        "num_warps": "8",
        "num_stages": "2",
    }
    assert 64 < kernel["registers"] <= 255
    assert kernel["spill_bytes"] == 0
    assert kernel["shared_bytes"] >= 49152
    assert kernel["instructions"]["wgmma"] == kernel["instructions"]["async_copy"] == 8
    assert list(kernel["stage_hashes"]) == ["ttir", "ttgir", "llir", "ptx"]
    assert any("serialized" in note for note in kernel["notes"]) == (minor <= 3)
    assert {"ir/fwd.ttgir", "ir/plain/fwd.ptx"} <= set(answers["cold"]["ir"])


@pytest.mark.parametrize("scenario", ["warm", "compiled_elsewhere", "damaged_log", "moved_and_reworded"])
def test_evidence_depends_on_neither_the_cache_nor_the_source_text(answers, scenario):
    found, cold = ([{**each, "compile_s": None} for each in answers[name]["evidence"]] for name in (scenario, "cold"))
    assert found == cold


def test_the_launch_keeps_its_true_alignment(answers):
    counts = answers["misaligned"]["evidence"][0]["instructions"]
    assert (counts["async_copy"], counts["blocking_load"]) == (0, 2)


def test_amd(answers, minor):
    if minor < 5 and isinstance(answers["amd"], str):
        assert "TRITON_HIP_LLD_PATH" in answers["amd"]
    else:
        (kernel,) = answers["amd"]["evidence"]
        assert kernel["registers"]
        assert kernel["instructions"]["mma"]


def test_host_code_at_a_long_sequence_costs_no_memory(answers):
    assert answers["long_sequence"]["launches"] == 2
    assert answers["long_sequence"]["megabytes"] < 400  # one input has 512, and the scores 262144
    assert answers["long_sequence"]["evidence"][0]["config"]["BLOCK"] == "8192"


def test_recording_leaves_no_hook(answers):
    assert answers["hooks_left"] == []


def test_a_failure_to_collect_evidence_is_not_swallowed(answers):
    assert answers["unreadable_evidence"] == "the compile evidence"


def test_a_device_property_that_only_the_stand_in_lacks_is_excused(answers):
    assert answers["device_properties"] == {
        "mem_bus_width": "the device property mem_bus_width needs a GPU",
        "no_such_property": "",
    }


@pytest.mark.parametrize("fault", sorted(blamed_lines()))
def test_a_fault_is_traced_to_its_line(answers, fault):
    assert answers["faults"][fault]["location"] == blamed_lines()[fault]
    assert answers["faults"][fault]["limit"] == ""
    assert answers["faults"][fault]["launches"] == {"host_assertion": 0, "tall_grid": 2}.get(fault, 1)


def test_causes(answers, minor):
    message = {name: fault and fault["message"] for name, fault in answers["faults"].items()}
    assert message["missing_in_helper"] == "module 'triton.language' has no attribute 'no_such_function'"
    assert message["static_assertion"] == 'cannot compile `tl.static_assert(WHAT != "refused")`'
    assert message["bad_assembly"] == "ptxas: Not a name of any known instruction: 'nonsense'"
    assert ("set_allocator" if minor >= 4 else "make_tensor_descriptor") in message["no_allocator"]
    assert message["uses_libdevice"] is message["uses_assembly"] is message["moves_its_tensors"] is None
    assert "axis 1 of the grid" in message["tall_grid"]
    assert "takes 1 arguments, and is given 0" in message["relaunches_without_arguments"]
    assert bool(message["relaunches_without_constants"]) == (3 <= minor <= 6)


def test_only_the_stand_ins_gaps_are_excused(answers):
    excused = {name for name, fault in answers["faults"].items() if fault and fault["limit"]}
    assert excused - {"cuda_graph"} == {"rare_property", "checks_its_output", "divides_by_its_output"}
    assert "cuda_graph" in excused or answers["faults"]["cuda_graph"] is None  # this machine may have a GPU


def test_targets_that_a_release_lacks(answers, minor):
    nvidia = [target for target in answers["refusals"] if target.startswith("sm")]
    assert nvidia == (["sm100", "sm120"] if minor < 3 else [])


def test_identity(answers, scenarios, minor):
    described = answers["described"]
    assert described["triton"].startswith(f"3.{minor}.")
    assert described["ptxas_path"].endswith("ptxas-blackwell" if minor == 9 else "ptxas")
    assert re.fullmatch(r"1\d\.\d+\.\d+", described["ptxas"])
    assert (described["triton_hash"] == scenarios("compiling", "triton-3.9")["described"]["triton_hash"]) == (
        minor == 9
    )
    assert set(answers["other_assembler"]["used"]) == {answers["other_assembler"]["asked"]}
