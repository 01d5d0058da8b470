"""A whole bisection, from two names to a verdict."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from attnbench._bisect import ends, wording
from attnbench._bisect.culprit import CulpritSearch
from attnbench._bisect.records import Bisection, Component, Mark, Outcome
from attnbench._bisect.regression import alike
from attnbench._bisect.releases import Releases
from attnbench._bisect.search import Blame, NoCulprit, blame
from attnbench._bisect.steps import EndRuns, StepRunner
from attnbench._compare import summaries, toolchains
from attnbench._compare.comparison import Rules
from attnbench._compare.findings import REGRESSIONS, Difference, Finding
from attnbench._envs import inventory
from attnbench._model.result import Status
from attnbench._model.wording import Part, Watched
from attnbench._privacy import shareable
from attnbench._runner.progress import Progress
from attnbench._suites.selection import Selection

_NOTES_ON_OTHERS = 5


def bisect(
    good: str,
    bad: str,
    selection: Selection,
    rules: Rules,
    progress: Progress,
    *,
    fresh: bool,
    folder: Path | None = None,
) -> Bisection:
    """With a `folder`, Triton's versions are taken from there, and not from the index."""
    releases = Releases(folder)
    end_runs = EndRuns(ends.prepared([good, bad], progress.say, selection.needs), selection, rules, progress, fresh)
    bisection = of_ends(end_runs)
    if bisection.finding:
        progress.say(f"Following {wording.followed(bisection.finding)}")
        runner = StepRunner(end_runs, bisection.finding)
        recipe = ends.triton_recipe(bad) or ends.triton_recipe(good)
        culprit_search = CulpritSearch(runner, recipe, progress.say, releases)
        bisection.notes += [*runner.notes, *_unfollowed(end_runs.regressions, selection)]
        _find_culprit(bisection, culprit_search, runner)
        if folder and bisection.component and bisection.component.package in ("triton", "ptxas"):
            bisection.verdict += f" Only the Tritons in {shareable(str(folder))} were searched."
    end_runs.journal.close()
    return bisection


def of_ends(end_runs: EndRuns) -> Bisection:
    """All that the ends alone can tell. It has a finding if there is one to follow."""
    [comparison] = end_runs.diff.comparisons
    known = Bisection(end_runs.diff, Outcome.NOTHING, "", list(comparison.differences))
    if end_runs.regressions:
        return replace(known, finding=replace(end_runs.regressions[0], suspect=""))  # a guess, which the swaps replace
    known.notes = [*comparison.notes, *_failing_at_both_ends(end_runs)]
    if end_runs.diff.verdict.exit_code == Outcome.UNCHECKED.exit_code:
        return replace(
            known, outcome=Outcome.UNCHECKED, verdict=f"The ends cannot be checked. {end_runs.diff.verdict.text}"
        )
    good, bad = end_runs.environments
    identical = not comparison.differences and (good.python, good.overlays) == (bad.python, bad.overlays)
    passed_over = sum(finding.kind in REGRESSIONS for finding in comparison.findings)
    nothing = wording.nothing(comparison, identical=identical, passed_over=passed_over)
    return replace(known, verdict=" ".join([nothing, *summaries.of_diff([comparison])]))


def _find_culprit(bisection: Bisection, culprit_search: CulpritSearch, runner: StepRunner) -> None:
    differing = culprit_search.differing()
    proof = blame(differing, lambda component, into: culprit_search.swap(component, into).mark)
    if isinstance(proof, NoCulprit):
        bisection.outcome, bisection.verdict = Outcome.UNEXPLAINED, wording.unexplained(differing, proof)
        bisection.differences += _other_differences(runner, {each.part for each in bisection.differences})
        bisection.notes.append("Look at what else differs. A kernel that fails or slows at random also ends here.")
    elif not culprit_search.stands(proof):
        bisection.outcome, bisection.verdict = Outcome.UNEXPLAINED, f"No culprit: {wording.unsteady(proof.host)}"
    else:
        span = culprit_search.search(proof)
        bisection.outcome = Outcome.RANGE if span.undecided or span.unsearched else Outcome.FOUND
        bisection.component, bisection.verdict = proof.component, wording.culprit(proof.component, span)
        bisection.last_good, bisection.first_bad, bisection.undecided = span.last_good, span.first_bad, span.undecided
        bisection.notes += filter(None, [span.unsearched, *_remarks(proof, runner)])
    bisection.steps = runner.steps


def _remarks(proof: Blame, runner: StepRunner) -> list[str]:
    remarks = {
        f"The good end does not run with the bad end's {proof.component.value}, so the proof is the other way round: "
        f"the bad end is fixed by the good end's. The change is needed for it, but may not be enough.": (
            proof.host is Mark.BAD
        ),
        "Neither Triton nor ptxas explains it alone, so each Triton was tested with the ptxas that it bundles.": (
            proof.component is Component.TRITON_WHEEL
        ),
        "To search the kernel's commits, use `git bisect run attnbench bisect --predicate kernel`.": (
            proof.component is Component.KERNEL
        ),
        "A version counts as bad from half of the slowdown on, so a smaller part of it may have another cause.": (
            runner.regression.timed
        ),
    }
    return [text for text, holds in remarks.items() if holds]


def _unfollowed(regressions: list[Finding], selection: Selection) -> list[str]:
    """They may have other culprits."""
    first, *others = (group[0] for group in alike(regressions))
    others = [each for each in others if not each.causes[0].made_from(Watched.IN_KERNEL)]  # that launch has a finding
    notes = [f"Of this finding's losses, only the first was followed: {first.causes[0]}"] if first.causes[1:] else []
    for finding in others[:_NOTES_ON_OTHERS]:
        flags = wording.selecting(finding, selection)
        notes.append(f"Not followed: {finding.backend}, {finding.cause}. Select it with {flags}")
    if (more := len(others) - _NOTES_ON_OTHERS) > 0:
        notes.append(f"Not followed: {more} more, which `attnbench compare` lists.")
    return notes


def _failing_at_both_ends(end_runs: EndRuns) -> list[str]:
    results = [
        (run, each, (each.backend, each.case.id, each.target)) for run in end_runs.diff.runs for each in run.results
    ]
    working = {cell for _, result, cell in results if result.status is Status.OK}
    causes = {
        f"In {run.name}, {result.backend} is {result.outcome}": None
        for run, result, cell in results
        if cell not in working and (result.status.failed or not working)
    }
    return list(causes)[:_NOTES_ON_OTHERS]


def _other_differences(runner: StepRunner, named: set[str]) -> list[Difference]:
    """The packages and overlays that no fingerprint covers."""
    environments = (runner.good.environment, runner.bad.environment)
    old, new = (inventory.take(each).by_slot for each in environments)
    found = [each for each in toolchains.with_absent(Part.TOOL, old, new) if each.part not in named]
    overlays = (", ".join(site.name for site in each.overlays) for each in environments)
    found.append(Difference(Part.TOOL(name="overlays"), *overlays))
    return [each for each in found if each.before != each.after]
