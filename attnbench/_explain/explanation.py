"""A whole explanation, from two names to each group's component, kernel, remedies and reproducer."""

from __future__ import annotations

from collections.abc import Sequence

from attnbench._bisect import ends, wording
from attnbench._bisect.records import Component
from attnbench._bisect.regression import alike
from attnbench._bisect.steps import EndRuns, KernelEditedError, StepRunner
from attnbench._cache import Report
from attnbench._compare.findings import Finding, Kind
from attnbench._compare.rules import Rules
from attnbench._errors import ExecutionError
from attnbench._explain import code, faults, launches, remedies, reproducing
from attnbench._explain.launches import Launches, Pair
from attnbench._explain.proof import Swaps
from attnbench._explain.records import Explained, Explanation, Proof
from attnbench._model.message import Message
from attnbench._model.program_case import PROGRAM, TESTS
from attnbench._model.result import Status
from attnbench._model.wording import Explaining
from attnbench._privacy import shareable
from attnbench._runner.guards.edits import EditedError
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
    explained, steps = Explained(end_runs.diff, [], []), list[str]()

    def say(step: str) -> None:
        steps.append(step)
        progress.say(step)

    try:
        for group in groups[:_MOST_GROUPS]:
            say(f"Explaining {wording.followed(group[0])}")
            runner = StepRunner(end_runs, group[0])
            found = Explanation(group, Proof(steps=runner.steps, stopped=True), notes=list(runner.notes))
            explained.explanations.append(found)
            found.proof = (swaps := Swaps(runner, progress.say)).prove()
            _after_the_proof(found, runner, swaps, rules, say, reproduce=reproduce)
            end_runs.require_unedited_kernels()
    except (KernelEditedError, EditedError):  # what was established is of two kernels
        raise
    except (KeyboardInterrupt, Exception) as error:  # noqa: BLE001 (the caller raises it, after minutes of work are shown)
        explained.stopped_by = error
        for found in explained.explanations[-1:]:
            found.notes.append(Explaining.STOPPED(step=steps[-1]))
    finally:
        end_runs.journal.close()
    for first, *_ in groups[len(explained.explanations) :]:
        flags = wording.selecting(first, selection)
        explained.notes.append(Explaining.LEFT_OUT(finding=wording.followed(first), flags=flags))
    return explained


def _without_echoes(findings: Sequence[Finding]) -> list[Finding]:
    """A test or a program that fails with a launch's error is explained by that launch."""
    errors = {cause.quoted for each in findings if each.backend not in (PROGRAM, TESTS) for cause in each.causes}
    return [
        each
        for each in findings
        if each.backend not in (PROGRAM, TESTS) or not any(cause.quoted in errors for cause in each.causes)
    ]


def _after_the_proof(
    found: Explanation, runner: StepRunner, swaps: Swaps, rules: Rules, say: Report, *, reproduce: bool
) -> None:
    """Each part goes into `found` as soon as it is established."""
    regression, kind = runner.regression, runner.regression.finding.kind
    found.advice = replacements.advice(regression.uncaught.reason.quoted)
    if not regression.good.evidence:
        found.notes.append(Explaining.NO_LAUNCH())
    elif kind not in (Kind.BROKE, Kind.CODEGEN, Kind.SLOWER):
        found.notes.append(Explaining.NOT_BY_LAUNCH(kind=kind.value))
    elif runner.needs_interpreter and regression.bad.status is Status.WRONG:
        found.notes.append(Explaining.IN_THE_INTERPRETER())
    else:
        try:
            say("Recording its launches on both sides")
            with launches.opened(runner, rules.threshold, found.notes) as opened:
                _by_launch(found, opened, say, reproduce=reproduce)
        except MachineError:
            raise
        except ExecutionError as error:  # the verdict, and all that was found so far, still stand
            found.notes.append(Explaining.CUT_SHORT(reason=shareable(str(error))))
    setting, remedy = swaps.other_ptxas(found.proof, say)
    found.tried += [setting] if setting else []
    found.remedies += [remedy] if remedy else []


def _by_launch(found: Explanation, opened: Launches, say: Report, *, reproduce: bool) -> None:
    earlier = len(found.notes)
    pairs = opened.record(found.findings[0].case)
    found.notes += _not_examined(pairs, timed=opened.regression.timed)
    say("Replaying them one by one")
    at_fault, found.times = faults.find(opened, pairs)
    if not at_fault:
        counted = sum(bool(each.bad and each.bad.launch.count) for each in pairs)
        all_seen = not found.notes[earlier:] and len(found.times) == counted > 0
        found.notes.append(Explaining.NO_KERNEL_SLOWER() if all_seen else Explaining.NO_LAUNCH_SHOWS())
        return
    worst, found.kernel = at_fault[0], at_fault[0].bad.kernel
    for fault in (each for each in at_fault[:_MOST_KERNELS] if each.before and each.after):
        say(f"Comparing the code of {fault.bad.kernel}")
        found.code.append(code.compare(opened, fault))
    say(f"Trying remedies for {found.kernel}")
    found.tried, found.remedies = remedies.search(opened, worst)
    if reproduce and found.proof.component is Component.KERNEL:
        found.notes.append(Explaining.NO_REPRODUCER(reason=Explaining.OTHER_SOURCE()))
    elif reproduce:
        say("Running a reproducer on both sides")
        try:
            found.reproducer = reproducing.reproduce(opened, worst)
        except reproducing.NotReproduced as error:
            found.notes.append(Explaining.NO_REPRODUCER(reason=error.args[0]))


def _not_examined(pairs: Sequence[Pair], *, timed: bool) -> list[Message]:
    notes = []
    for pair in pairs:
        made = [each.launch for each in (pair.good, pair.bad) if each]
        if timed and not any(each.count for each in made):  # such as the forward kernel of a backward cell
            continue
        if why := next((x.unreplayable for x in made if x.unreplayable and (timed or not x.functions)), ""):
            notes.append(Explaining.NOT_REPLAYED(kernel=pair.kernel, reason=why))
        elif len(made) == 1 and (timed or pair.bad):
            notes.append(Explaining.ON_ONE_SIDE(kernel=pair.kernel, side="bad" if pair.bad else "good"))
    return list(dict.fromkeys(notes))
