"""The command, in the made-up toolchain of bisect's tests. Its cells have no launches, so this is about Who."""

import json

import pytest

from attnbench._cli.main import main
from attnbench._model.result import KernelEvidence
from attnbench._report.formats import FORMATS
from tests.bisect.world import CASE, World, failing, on_a_gpu, timed, working


@pytest.fixture
def world(monkeypatch, tmp_path):
    return World(monkeypatch, tmp_path)


@pytest.fixture
def explain(capsys):
    def run(form="json"):
        code = main(["explain", "3.6.0", "3.9.0", "--backend", "triton", "--case", CASE.id, "--format", form])
        text = capsys.readouterr().out
        return code, json.loads(text)["findings"] if form == "json" else text

    return run


def test_each_component_has_its_share_of_a_slowdown(world, explain):
    world.platform = "cuda"
    world.behave = lambda x: timed(*[100 * (1.2**3 if x.triton > (3, 7) else 1) * (1.2 if x.ptxas > (13,) else 1)] * 4)
    code, [finding] = explain()
    assert (code, finding["component"], finding["reproducer"]) == (1, "triton", None)
    assert finding["shares"] == pytest.approx({"triton": 0.75, "ptxas": 0.25})
    assert (finding["tried"], finding["remedies"]) == (["ptxas 12.9.86"], [])


def test_the_other_ptxas_is_a_remedy_where_it_was_measured_to_be(world, explain):
    world.platform = "cuda"
    world.behave = lambda loaded: timed(*[150 if loaded.ptxas > (13,) else 100] * 4)
    [finding] = explain()[1]
    [remedy] = finding["remedies"]
    assert (finding["component"], remedy["setting"], remedy["against_good"]["ratio"]) == ("ptxas", "ptxas 12.9.86", 1)


def test_equal_machine_code_clears_ptxas_with_no_swap(world, explain):
    def behave(loaded):
        result = working(peak_memory_bytes=(1 << 30) * (3 if loaded.triton > (3, 7) else 1))
        result.evidence = [KernelEvidence("fwd", code_hash="same")]
        return result

    world.behave = behave
    assert "clears the compiler" in explain()[1][0]["suspect"]
    assert {loaded.ptxas for [loaded] in world.executions[1:]} == {(12, 9, 86)}


@pytest.mark.parametrize("form", sorted(set(FORMATS) - {"json"}))
def test_every_format_names_the_component(world, explain, form):
    world.behave = lambda loaded: failing() if loaded.triton > (3, 7) else working()
    code, text = explain(form)
    assert code == 1
    assert "3.9.0 (proved" in text


def test_with_no_regression_nothing_is_swapped(world, explain):
    assert explain() == (0, [])
    assert len(world.executions) == 1


def test_a_failure_that_every_later_run_has_is_laid_on_no_component(world, explain):
    world.platform = "cuda"
    world.behave = lambda x: on_a_gpu(failing() if x.triton > (3, 7) or len(world.executions) > 1 else working())
    code, [finding] = explain()
    assert (code, finding["component"]) == (1, None)
    assert "the good end does not give its first result" in finding["suspect"]


def test_an_interruption_keeps_the_verdict_and_says_what_is_missing(world, explain):
    world.behave = lambda loaded: failing() if loaded.triton > (3, 7) else working()
    world.interrupt_at = 1
    code, [finding] = explain()
    assert (code, finding["kind"], finding["component"]) == (130, "broke", None)
    assert "was stopped" in finding["notes"][-1]
