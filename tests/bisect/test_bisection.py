from dataclasses import replace

import pytest

from attnbench._bisect.records import Component, Mark, Outcome
from attnbench._compare.comparison import Rules
from attnbench._compare.findings import Kind
from attnbench._envs import pins
from attnbench._errors import ExecutionError
from attnbench._suites.kernel_files import read_kernel
from tests.bisect.world import BUNDLES, CASE, failing, on_a_gpu, timed, working
from tests.builds.standin import make_standin


def breaking(when):
    return lambda loaded: failing() if when(loaded) else working()


def answer(bisection):
    return bisection.outcome, bisection.component, bisection.last_good, bisection.first_bad


@pytest.mark.parametrize("place", range(1, len(BUNDLES)))
def test_every_release_can_be_named_in_either_direction(world, place):
    before, release = list(BUNDLES)[place - 1 : place + 1]
    turn = tuple(map(int, release.split(".")))
    world.behave = breaking(lambda loaded: loaded.triton >= turn)
    assert answer(world.bisect("3.2.0", "3.9.0")) == (Outcome.FOUND, Component.TRITON, before, release)
    world.behave = breaking(lambda loaded: loaded.triton < turn)
    assert answer(world.bisect("3.9.0", "3.2.0")) == (Outcome.FOUND, Component.TRITON, release, before)


def test_after_the_ends_one_cell_runs_with_ptxas_held(world):
    world.behave = breaking(lambda loaded: loaded.triton >= (3, 5))
    world.bisect("3.2.0", "3.9.0", cases=(CASE, replace(CASE, causal=True)))
    assert {selection.cases for selection in world.selections[1:]} == {(CASE,)}
    assert {loaded.ptxas for [loaded] in world.executions[1:]} == {(12, 4, 99)}


def test_on_a_gpu_the_good_end_must_pass_again(world):
    world.platform = "cuda"
    world.behave = lambda loaded: on_a_gpu(failing() if loaded.triton >= (3, 5) else working())
    bisection = world.bisect("3.4.0", "3.5.1")
    assert answer(bisection) == (Outcome.FOUND, Component.TRITON, "3.4.0", "3.5.0")
    assert [step.mark for step in bisection.steps if step.stage == "control"] == [Mark.GOOD]


def test_a_failure_that_every_later_run_has_is_laid_on_no_component(world):
    world.platform = "cuda"
    world.behave = lambda x: on_a_gpu(failing() if x.triton >= (3, 5) or len(world.executions) > 1 else working())
    assert answer(world.bisect("3.4.0", "3.5.1")) == (Outcome.UNEXPLAINED, None, None, None)


def test_ptxas_is_searched_among_those_that_the_releases_bundle(world):
    world.behave = breaking(lambda loaded: loaded.ptxas >= (12, 9))
    assert answer(world.bisect("3.2.0", "3.9.0")) == (Outcome.FOUND, Component.PTXAS, "12.8.93", "12.9.86")


def test_torch_is_told_from_the_triton_that_came_with_it(world):
    world.behave = breaking(lambda loaded: loaded.torch >= (2, 9, 1))
    assert answer(world.bisect("3.4.0,2.8.0", "3.6.0,2.11.0")) == (Outcome.FOUND, Component.TORCH, "2.9.0", "2.9.1")


def test_a_nightly_torch_is_a_bound_and_no_proven_culprit(world):
    world.behave = breaking(lambda loaded: loaded.torch >= (2, 12))
    bisection = world.bisect("3.4.0,2.8.0", "3.4.0,2.12.0.dev20260101")
    assert answer(bisection) == (Outcome.RANGE, Component.TORCH, "2.11.0", "2.12.0.dev20260101")


def test_a_kernel_that_differs_between_the_ends_can_be_the_culprit(world, write):
    write("old.py", "attention = 'old'"), write("new.py", "attention = 'new'")
    world.behave = breaking(lambda loaded: "new" in loaded.kernel)
    bisection = world.bisect("3.2.0", "3.9.0", kernels=(read_kernel("mine=old.py,new.py"),))
    assert answer(bisection) == (Outcome.FOUND, Component.KERNEL, "old.py", "new.py")


def test_when_an_old_ptxas_refuses_newer_ptx_the_swap_goes_the_other_way(world):
    def behave(loaded):
        if loaded.triton >= (3, 6) and loaded.ptxas < (12, 9):
            return failing("ptxas: Unsupported .version")
        return failing() if loaded.triton >= (3, 7) else working()

    world.behave = behave
    bisection = world.bisect("3.2.0", "3.9.0")
    assert answer(bisection) == (Outcome.FOUND, Component.TRITON, "3.6.0", "3.7.0")
    assert [step.mark for step in bisection.steps[:3]] == [Mark.SKIP, Mark.GOOD, Mark.GOOD]
    assert "the other way round" in bisection.notes[0]


def test_a_release_that_refuses_the_held_ptxas_is_tried_with_its_own(world):
    def behave(loaded):
        if loaded.triton == (3, 6, 0) and loaded.ptxas < (12, 9):
            return failing("ptxas: Unsupported .version")
        return failing() if loaded.triton >= (3, 6) else working()

    world.behave = behave
    assert answer(world.bisect("3.2.0", "3.9.0")) == (Outcome.FOUND, Component.TRITON, "3.5.1", "3.6.0")


def test_when_it_takes_triton_and_ptxas_together_the_wheels_are_searched(world):
    world.behave = breaking(lambda loaded: loaded.triton >= (3, 4) and loaded.ptxas >= (12, 9))
    bisection = world.bisect("3.2.0", "3.9.0")
    assert answer(bisection) == (Outcome.FOUND, Component.TRITON_WHEEL, "3.5.1", "3.6.0")
    assert "Neither Triton nor ptxas explains it alone" in bisection.notes[0]


def test_no_component_is_blamed_for_what_takes_two(world):
    world.behave = breaking(lambda loaded: loaded.triton >= (3, 4) and loaded.torch >= (2, 10))
    bisection = world.bisect("3.2.0,2.8.0", "3.9.0,2.11.0")
    assert answer(bisection) == (Outcome.UNEXPLAINED, None, None, None)
    assert "explains it alone" in bisection.verdict
    assert bisection.verdict.endswith("Triton, torch.")


def test_a_failure_that_does_not_come_again_has_no_culprit(world):
    world.behave = breaking(lambda loaded: len(world.executions) == 1 and loaded.triton >= (3, 3))
    assert world.bisect("3.2.0", "3.3.1").outcome is Outcome.UNEXPLAINED


def test_an_unrelated_failure_leaves_a_range(world):
    def behave(loaded):
        if loaded.triton[:2] == (3, 5):
            return failing("another fault")
        return failing() if loaded.triton >= (3, 5) else working()

    world.behave = behave
    bisection = world.bisect("3.2.0", "3.9.0")
    assert answer(bisection) == (Outcome.RANGE, Component.TRITON, "3.4.0", "3.6.0")
    assert bisection.undecided == ["3.5.0", "3.5.1"]
    assert "3.5.0, 3.5.1" in bisection.verdict


def test_without_an_index_the_component_is_still_named(world, monkeypatch):
    def unreachable(package, python):
        raise ExecutionError("Check the network.")

    monkeypatch.setattr(pins, "releases", unreachable)
    world.behave = breaking(lambda loaded: loaded.triton >= (3, 5))
    bisection = world.bisect("3.2.0", "3.9.0")
    assert answer(bisection) == (Outcome.RANGE, Component.TRITON, "3.2.0", "3.9.0")
    assert "Check the network." in bisection.notes[0]


def test_every_timed_step_runs_beside_the_good_end_and_noise_is_no_evidence(world):
    def behave(loaded):
        if loaded.triton == (3, 6, 0):
            return timed(70, 300, 130)
        return timed(180, 181, 180) if loaded.triton > (3, 6, 0) else timed(100, 100, 101)

    world.behave, world.platform = behave, "cuda"
    bisection = world.bisect("3.2.0", "3.9.0")
    assert bisection.finding.kind is Kind.SLOWER
    assert answer(bisection) == (Outcome.RANGE, Component.TRITON, "3.5.1", "3.7.0")
    assert {(len(sides), sides[0].triton) for sides in world.executions} == {(2, (3, 2, 0))}


@pytest.mark.parametrize(
    ("bad", "behave", "outcome", "words"),
    [
        ("3.9.0", lambda _: working(), Outcome.NOTHING, "agree"),
        ("3.2.0", lambda _: working(), Outcome.NOTHING, "identical"),
        ("3.9.0", breaking(lambda loaded: loaded.triton < (3, 5)), Outcome.NOTHING, "swap --good and --bad"),
        ("3.9.0", lambda _: failing(), Outcome.UNCHECKED, "cannot be checked"),
    ],
)
def test_ends_that_leave_nothing_to_follow(world, bad, behave, outcome, words):
    world.behave = behave
    bisection = world.bisect("3.2.0", bad)
    assert answer(bisection) == (outcome, None, None, None)
    assert words in bisection.verdict
    assert len(world.executions) == 1


def test_a_regression_that_is_left_out_is_not_called_agreement(world):
    world.behave = breaking(lambda loaded: loaded.triton >= (3, 5))
    assert "leaves out" in world.bisect("3.2.0", "3.9.0", rules=Rules(fail_on=frozenset({Kind.SLOWER}))).verdict


@pytest.fixture
def commits(world, tmp_path, monkeypatch):
    history = ["3.2.0", "3.3.1", "3.3.1", "broken", "3.4.0", "3.4.0", "3.6.0", "3.9.0"]
    made = make_standin(tmp_path / "triton", history)
    world.commits = dict(zip(made, history, strict=True))
    monkeypatch.setenv("ATTNBENCH_SOURCE_TRITON", str(tmp_path / "triton"))
    return made


def test_commits_are_searched_between_source_builds_in_either_direction(world, commits):
    first, last = f"triton-main@{commits[0]}", f"triton-main@{commits[-1]}"
    world.behave = breaking(lambda loaded: loaded.triton >= (3, 6))
    assert answer(world.bisect(first, last)) == (Outcome.FOUND, Component.TRITON, commits[5], commits[6])
    world.behave = breaking(lambda loaded: loaded.triton < (3, 6))
    assert answer(world.bisect(last, first)) == (Outcome.FOUND, Component.TRITON, commits[6], commits[5])


def test_an_unbuildable_commit_is_skipped(world, commits):
    world.behave = breaking(lambda loaded: loaded.triton >= (3, 4))
    bisection = world.bisect(f"triton-main@{commits[0]}", f"triton-main@{commits[-1]}")
    assert answer(bisection) == (Outcome.RANGE, Component.TRITON, commits[2], commits[4])
    assert bisection.undecided == [commits[3]]
    assert world.builds.count(commits[3]) == 1


def test_from_a_release_to_a_source_build_it_goes_on_from_the_tag(world, commits):
    world.behave = breaking(lambda loaded: loaded.triton >= (3, 6))
    bisection = world.bisect("3.4.0", f"triton-main@{commits[6]}")
    # The stand-in has no tag for 3.5.1, which is the last good release.
    assert answer(bisection) == (Outcome.RANGE, Component.TRITON, "3.5.1", commits[6])
    world.behave = breaking(lambda loaded: loaded.triton >= (3, 4))
    assert answer(world.bisect("3.2.0", f"triton-main@{commits[5]}"))[2:] == (commits[2], commits[4])
