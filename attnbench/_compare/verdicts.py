"""The exit code and the last line. Green means checked: the line says what was not, and nothing checked gives 3."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from attnbench._compare import expectations, gaps, programs, summaries
from attnbench._compare.findings import REGRESSIONS, Comparison, Kind, Verdict
from attnbench._compare.gaps import Gap, Requirement
from attnbench._compare.rules import Rules
from attnbench._grouping import grouped
from attnbench._model.message import Message
from attnbench._model.result import Result, Status
from attnbench._model.run import Run
from attnbench._model.wording import Note


def of_diff(runs: Sequence[Run], comparisons: Sequence[Comparison], rules: Rules) -> Verdict:
    kinds = Counter(finding.kind for each in comparisons for finding in each.findings if not finding.expected)
    fatal = tuple(kind for kind in kinds if kind in rules.fail_on)
    failing = [cell for each in comparisons for cell in each.failing if not cell.expected]
    regressed = any(kind in REGRESSIONS for kind in kinds)
    counts = summaries.findings(comparisons)

    if fatal:
        code, opening = 1, "Regression" if regressed else "Failed as --fail-on asks"
    elif failing and rules.fail_on_failing:
        code, opening = 1, "Failed as --fail-on asks"
    elif obstacle := _obstacle_to_diff(runs, comparisons, rules):
        code, opening, counts = 3, "No verdict", "; ".join(filter(None, [obstacle, counts]))
    elif regressed:
        code, opening = 0, "Regression, which --fail-on lets pass"
    elif failing:
        code, opening = 0, "Not all cells work, though none broke"
    else:
        code, opening = 0, "No new regression" if any(map(_has_known, comparisons)) else "No regression"
    headline = f"{opening}: {counts}." if counts else f"{opening}."
    return Verdict(
        code, " ".join([headline, *summaries.of_diff(comparisons), *_left_open(runs)]), fatal, rules.require, headline
    )


def of_run(run: Run, known: Sequence[expectations.Expectation] = (), require: Collection[Requirement] = ()) -> Verdict:
    failed = [result for result in run.results if result.status.failed]
    excused = sum(bool(known_reason(result, run, known)) for result in failed)
    unchecked, counts = gaps.of_run(run), summaries.statuses(run, excused)

    if len(failed) > excused:
        code, opening = 1, "Failed"
    elif obstacle := _obstacle_to_run(run, known, unchecked, require):
        code, opening, counts = 3, "No verdict", f"{obstacle} ({counts or 'there are none'})"
    elif excused:
        code, opening = 0, "No new failure"
    elif any(gap.why.requirement in (Requirement.NUMERICS, Requirement.ALL_CELLS) for gap in unchecked):
        code, opening = 0, "No failure in what was checked"
    else:
        code, opening = 0, "Passed"
    headline = f"{opening}: {counts}."
    return Verdict(
        code, " ".join([headline, *summaries.of_run(run, unchecked), *_left_open([run])]), (), tuple(require), headline
    )


def _left_open(runs: Sequence[Run]) -> list[str]:
    budget = dict.fromkeys(note for run in runs for note in run.budget_notes)
    return [*summaries.declined_features(runs), *summaries.own_terms(runs), *budget, *programs.left_open(runs)]


def known_reason(result: Result, run: Run, known: Sequence[expectations.Expectation]) -> str:
    return (_listed(result, run, known) or expectations.shipped_excuse(result)) if result.status.failed else ""


def _listed(result: Result, run: Run, known: Sequence[expectations.Expectation]) -> str:
    return expectations.excuse(known, Kind.BROKE, [result.outcome], result, run.environment)


def _has_known(comparison: Comparison) -> bool:
    return any(each.expected for each in comparison.findings) or any(each.expected for each in comparison.failing)


def _obstacle_to_diff(runs: Sequence[Run], comparisons: Sequence[Comparison], rules: Rules) -> str:
    if idle := _kernels_without_a_working_cell(runs, rules.known):
        return f"no cell of {summaries.some(idle)} works in any environment"
    if unused := programs.obstacle(runs, functools.partial(_listed, known=rules.known)) or _unused_overlay(runs):
        return unused
    if empty := [each.environment for each in comparisons if not _has_basis(each)]:
        return f"no cell that both runs hold works in the baseline or in {', '.join(empty)}"
    if not all(run.complete for run in runs):
        return "a run is incomplete, and its finished cells show no regression that fails"
    short = _shortfalls((gap for each in comparisons for gap in each.unchecked), rules.require)
    if Requirement.ALL_CELLS in rules.require:
        short[Requirement.ALL_CELLS] += [cell for each in comparisons for cell in each.failing if not cell.expected]
    return summaries.shortfalls(short)


def _has_basis(comparison: Comparison) -> bool:
    """Whether a cell was compared, or else all that fail are known to."""
    all_known = _has_known(comparison) and all(cell.expected for cell in comparison.failing)
    return bool(comparison.coverage.compared) or all_known


def _obstacle_to_run(
    run: Run, known: Sequence[expectations.Expectation], unchecked: Sequence[Gap], require: Collection[Requirement]
) -> str:
    if all(result.status.skipped for result in run.results):
        return "no cell could be run"
    if idle := _kernels_without_a_working_cell([run], known):
        return f"no cell of {summaries.some(idle)} could be run"
    if without_launch := programs.obstacle([run], functools.partial(_listed, known=known)):
        return without_launch
    if not run.complete:
        return "the run is incomplete"
    return _unused_overlay([run]) or summaries.shortfalls(_shortfalls(unchecked, require))


def _unused_overlay(runs: Sequence[Run]) -> str:
    return next((note for run in runs for note in map(Message, run.notes) if note.template is Note.OVERLAY_UNUSED), "")


def _kernels_without_a_working_cell(runs: Sequence[Run], known: Sequence[expectations.Expectation]) -> list[str]:
    """The user's own kernel is what the run is about, so other backends that work must not make it green."""
    idle = []
    for name in dict.fromkeys(name for run in runs for name in run.kernel_arguments):
        cells = [(result, run) for run in runs for result in run.results if result.backend == name]
        if not cells or any(result.status is Status.OK for result, _ in cells):
            continue
        latest = [cell for cell in cells if cell[1] is runs[-1]] or cells
        culprits = [cell for cell in latest if cell[0].status.failed] or latest
        if not all(_listed(*cell, known) for cell in culprits):
            idle.append(name)
    return idle


def _shortfalls(unchecked: Iterable[Gap], require: Collection[Requirement]) -> dict[Requirement, list[summaries.Cell]]:
    short = grouped(unchecked, lambda gap: gap.why.requirement)
    return {each: list(short.get(each, ())) for each in Requirement if each in require}
