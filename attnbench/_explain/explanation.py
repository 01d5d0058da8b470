"""A whole explanation, from two names to each group's component, kernel, remedies and reproducer."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from attnbench._bisect import ends, wording
from attnbench._bisect.regression import alike
from attnbench._bisect.steps import EndRuns, StepRunner
from attnbench._cache import Report
from attnbench._compare.findings import Finding, Kind
from attnbench._compare.rules import Rules
from attnbench._errors import ExecutionError
from attnbench._explain import code, faults, launches, remedies, reproducing
from attnbench._explain.launches import Launches, Pair
from attnbench._explain.proof import Swaps
from attnbench._explain.records import Explained, Explanation
from attnbench._model.message import Message
from attnbench._model.program_case import PROGRAM, TESTS
from attnbench._model.wording import Explaining
from attnbench._privacy import shareable
from attnbench._runner.guards.faults import MachineError
from attnbench._runner.progress import Progress
from attnbench._suites.selection import Selection
from attnbench._triton import replacements

# Each takes a minute or so.
_MOST_GROUPS = 5
_MOST_KERNELS = 3


def explain(
    good: str, bad: str, selection: Selection, rules: Rules, progress: Progress, *, reproduce: bool
) -> Explained:
    # A journal's swaps hold no more than bisect needs, and all else would be made anew anyway.
    end_runs = EndRuns(ends.prepared([good, bad], progress.say, selection.needs), selection, rules, progress, True)
    groups = alike(_without_echoes(end_runs.regressions))
    explained = Explained(end_runs.diff, [], [_left_out(each[0]) for each in groups[_MOST_GROUPS:]])
    try:
        for group in groups[:_MOST_GROUPS]:
            progress.say(f"Explaining {wording.followed(group[0])}")
            runner = StepRunner(end_runs, group[0])
            explained.explanations.append(_of_group(group, runner, rules, progress.say, reproduce=reproduce))
            end_runs.require_unedited_kernels()
    finally:
        end_runs.journal.close()
    return explained


def _without_echoes(findings: Sequence[Finding]) -> list[Finding]:
    """A test or a program that fails with a launch's error is explained by that launch."""
    errors = {cause.quoted for each in findings if each.backend not in (PROGRAM, TESTS) for cause in each.causes}
    return [
        each
        for each in findings
        if each.backend not in (PROGRAM, TESTS) or not any(cause.quoted in errors for cause in each.causes)
    ]


def _left_out(finding: Finding) -> Message:
    flags = ["--case", finding.case.id, "--fail-on", finding.kind.value]
    return Explaining.LEFT_OUT(finding=wording.followed(finding), flags=shlex.join(flags))


def _of_group(group: list[Finding], runner: StepRunner, rules: Rules, say: Report, *, reproduce: bool) -> Explanation:
    swaps, regression = Swaps(runner, say), runner.regression
    found = Explanation(group, swaps.prove(), advice=replacements.advice(regression.bad.reason.quoted))
    if not regression.good.evidence:
        found.notes.append(Explaining.NO_LAUNCH())
    elif group[0].kind not in (Kind.BROKE, Kind.CODEGEN, Kind.SLOWER):
        found.notes.append(Explaining.NOT_BY_LAUNCH(kind=group[0].kind.value))
    else:
        try:
            with launches.opened(runner, rules.threshold) as opened:
                _by_launch(found, opened, say, reproduce=reproduce)
        except MachineError:
            raise
        except ExecutionError as error:  # the verdict, and all that was found so far, still stand
            found.notes.append(Explaining.CUT_SHORT(reason=shareable(str(error))))
    setting, remedy = swaps.other_ptxas(found.proof)
    found.tried += [setting] if setting else []
    found.remedies += [remedy] if remedy else []
    return found


def _by_launch(found: Explanation, opened: Launches, say: Report, *, reproduce: bool) -> None:
    say("Recording its launches on both sides")
    pairs = opened.record(found.findings[0].case)
    at_fault, found.times = faults.find(opened, pairs)
    found.notes += [*opened.notes, *_not_examined(pairs, timed=opened.regression.timed)]
    if not at_fault:
        all_seen = not found.notes and len(found.times) == sum(bool(x.bad and x.bad.launch.count) for x in pairs) > 0
        found.notes.append(Explaining.NO_KERNEL_SLOWER() if all_seen else Explaining.NO_LAUNCH_SHOWS())
        return
    worst, found.kernel = at_fault[0], at_fault[0].bad.kernel
    found.code += filter(None, (code.compare(opened, each) for each in at_fault[:_MOST_KERNELS]))
    say(f"Trying remedies for {found.kernel}")
    found.tried, found.remedies = remedies.search(opened, worst)
    if reproduce:
        say("Running a reproducer on both sides")
        try:
            found.reproducer = reproducing.reproduce(opened, worst)
        except reproducing.NotReproduced as error:
            found.notes.append(Explaining.NO_REPRODUCER(reason=error.args[0]))


def _not_examined(pairs: Sequence[Pair], *, timed: bool) -> list[Message]:
    notes = []
    for pair in pairs:
        made = [each.launch for each in (pair.good, pair.bad) if each]
        if why := next((x.unreplayable for x in made if x.unreplayable and (timed or not x.functions)), ""):
            notes.append(Explaining.NOT_REPLAYED(kernel=pair.kernel, reason=why))
        elif len(made) == 1 and (timed or pair.bad):
            notes.append(Explaining.ON_ONE_SIDE(kernel=pair.kernel, side="bad" if pair.bad else "good"))
    return list(dict.fromkeys(notes))
