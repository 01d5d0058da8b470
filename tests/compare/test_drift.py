"""Runs of different times on one GPU. The recorded ones lie four minutes apart, on an H200."""

import dataclasses
from collections import Counter
from pathlib import Path

import pytest

from attnbench._compare.comparison import Rules, diff_runs
from attnbench._model.result import KernelEvidence, Round
from attnbench._model.run import Flags
from attnbench._model.storage import load_run
from attnbench._model.wording import Note
from tests.model.builders import result, run

RECORDED = Path(__file__).parents[1] / "fixtures" / "h200"


def kinds(*runs):
    return Counter((each.backend, each.kind.value) for each in diff_runs(runs, Rules()).findings)


def recorded(name):
    return load_run(RECORDED / f"stored-{name}.json")


def test_recorded_runs_of_the_same_code_are_settled_as_unchanged():
    """All but one of 120 cells, whose samples scatter."""
    assert kinds(recorded("baseline"), recorded("again")) == {("sdpa_efficient", "inconclusive"): 1}


def test_a_planted_five_percent_is_found_between_recorded_runs():
    assert kinds(recorded("baseline"), recorded("planted")) == {
        ("planted", "slower"): 39,
        ("planted", "inconclusive"): 1,
        ("sdpa_flash", "inconclusive"): 3,
        ("sdpa_efficient", "inconclusive"): 2,
    }


def stored(triton=500.0, control=500.0, mhz=1980, **seen):
    times = {"triton": triton, "sdpa_flash": control}
    results = [
        result(backend, f"1x2x{128 * step}x64-fp16-fwd", times=[time_us * (1 + step % 2 / 500)])
        for backend, time_us in times.items()
        for step in range(1, 9)
    ]
    for each in results:
        each.rounds[0].sm_mhz = mhz
    return run("env", results, comparison="", **seen)


def of_triton(*runs):
    return {kind for backend, kind in kinds(*runs) if backend == "triton"}


def test_what_the_controls_share_is_taken_out_and_told():
    found = diff_runs([stored(), stored(triton=500 * 1.06, control=500 * 1.01)], Rules())
    ratios = [each.change.ratio for each in found.findings if each.backend == "triton"]
    assert ratios == pytest.approx([1.06 / 1.01] * 8)
    assert "not interleaved" in " ".join(found.comparisons[0].notes)


def test_a_large_drift_is_neither_a_regression_nor_a_pass():
    assert of_triton(stored(), stored(triton=530, control=530)) == {"inconclusive"}


def test_no_backend_is_its_own_control():
    before, after = stored(), stored(triton=550)
    for each in (before, after):
        each.results = [one for one in each.results if one.backend == "triton"]
    assert of_triton(before, after) == {"slower"}


@pytest.mark.parametrize("changed", [{"torch": "2.12.0"}, {"driver": "590"}])
def test_a_backend_whose_code_may_have_changed_is_no_control(changed):
    assert of_triton(stored(), stored(triton=550, control=550, **changed)) == {"slower"}
    assert of_triton(stored(), stored(**changed)) == {"inconclusive"}
    assert of_triton(stored(), stored()) == set()


def test_no_control_speaks_for_an_autotuners_choice():
    runs = [stored(), stored(triton=516)]
    assert of_triton(*runs) == {"slower"}
    for each in runs[1].results:
        each.evidence = [KernelEvidence("kernel", autotuned=True)] if each.backend == "triton" else []
    assert of_triton(*runs) == {"inconclusive"}


def test_a_users_kernel_is_no_control():
    runs = [dataclasses.replace(each, kernel_arguments={"sdpa_flash": "k.py"}) for each in (stored(), stored(550, 550))]
    assert of_triton(*runs) == {"slower"}


@pytest.mark.parametrize("seen", [{}, {"torch": "2.12.0"}])
def test_a_clock_that_was_set_lower_is_no_regression(seen):
    assert of_triton(stored(), stored(triton=600, mhz=1410, **seen)) == {"inconclusive"}


def of_two_times(longer):
    """As SDPA's flash kernel at 1x8x6144x128 on an H100, which had 14, 5 and 9 longer calls of 27 in three runs."""
    return Round([586.0] * longer + [468.0] * (27 - longer), bursts=3)


@pytest.mark.parametrize("longer", [(14, 5), (5, 14), (0, 14), (0, 9), (9, 9)])
def test_a_control_that_takes_one_of_two_times_is_no_finding_and_hides_none(longer):
    runs = [stored(), stored(triton=525)]
    for each, count in zip(runs, longer, strict=True):
        each.results[-1].rounds = [of_two_times(count)]
    assert set(kinds(*runs)) == {("triton", "slower"), ("sdpa_flash", "inconclusive")}


def interleaved(why, *samples):
    """Two rounds on each side, after which no more can come."""
    runs = [run("env", [result(times=[1])]) for _ in samples]
    for each, own in zip(runs, samples, strict=True):
        each.results[0].rounds = [Round(own, index) for index in range(2)]
        each.flags = Flags(rounds=2 * (why == "--rounds"))
        each.notes += [Note.BUDGET_SPENT_TIMING(seconds=1, unsettled="1 cell")] * (why == "--budget")
    return runs


@pytest.mark.parametrize("why", ["--rounds", "--budget"])
@pytest.mark.parametrize(("longer", "factor", "kind"), [(14, 1, "inconclusive"), (5, 2, "slower")])
def test_nor_do_a_few_interleaved_rounds_of_it_show_anything_but_a_large_change(why, longer, factor, kind):
    after = [each * factor for each in of_two_times(longer).samples_us]
    assert of_triton(*interleaved(why, of_two_times(5).samples_us, after)) == {kind}


@pytest.mark.parametrize(("why", "found"), [("--rounds", {"inconclusive"}), ("--budget", set())])
def test_rounds_of_it_that_agree_pass_only_where_the_schedule_was_content_with_them(why, found):
    assert of_triton(*interleaved(why, *[of_two_times(5).samples_us] * 2)) == found


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([500] * 24, [650] * 21 + [2000] * 3),
        ([500, 501, 2500], [600, 601, 602]),
        ([500, 501, 502], [600, 601, 9e99]),
    ],
)
def test_neither_a_tail_of_slow_calls_nor_an_outlier_hides_a_slowdown(before, after):
    runs = [stored(), stored()]
    for each, samples in zip(runs, (before, after), strict=True):
        each.results[0].rounds = [Round(samples)]
    assert of_triton(*runs) == {"slower"}


@pytest.mark.parametrize(("triton", "control"), [(540, 540), (500, 465)])
def test_controls_whose_samples_scatter_still_show_a_large_drift(triton, control):
    disturbed = stored(triton, control)
    for each in disturbed.results:
        each.rounds = [Round([each.time_us * share for share in (0.96, 0.98, 1, 1.02, 1.04)] * 4)]
    assert of_triton(stored(), disturbed) == {"inconclusive"}
