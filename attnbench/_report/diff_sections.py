"""What a report says about one comparison."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from attnbench._compare.findings import (
    FAILING,
    REGRESSIONS,
    Comparison,
    Difference,
    Failing,
    Finding,
    Kind,
    Mean,
    Verdict,
)
from attnbench._grouping import grouped
from attnbench._model.message import Message
from attnbench._model.result import Status
from attnbench._model.run import Run
from attnbench._model.wording import Cause
from attnbench._report import extent, phrases
from attnbench._report.blocks import Group, Groups, Mark, Member, Notes, Row, Section, Table, Tone
from attnbench._text import figure

DIFFERS = "differs"
_EXPLAIN = "`attnbench explain` takes the arguments of a finding's command, and says why, where and what to do."
TONES: dict[str, Tone] = {
    **{status.value: "dim" if status.skipped else "bad" for status in Status},
    **{kind.value: "bad" if kind in REGRESSIONS else "good" for kind in Kind},
    Kind.SLOWER_COMPILE.value: "warn",
    Kind.INCONCLUSIVE.value: "warn",
    Status.OK.value: "good",
}


def section(comparison: Comparison, run: Run, verdict: Verdict, *, hint: bool = True) -> Section:
    """`run` is the one that is compared with the baseline."""
    names, gpu = [comparison.baseline, comparison.environment], run.environment.platform != "cpu"
    blocks: list[Table | Notes | Groups] = [
        differences_table(comparison.differences, names),
        Notes(comparison.notes),
        Groups(groups(comparison, verdict, gpu=gpu)),
        Notes([_EXPLAIN] if hint and any(map(_is_explicable, comparison.findings)) else []),
        extent.code_table(comparison.code),
        extent.checked_table([] if gpu else comparison.checked),
        _means(comparison.means if gpu or _has_cpu_times_to_show(comparison) else []),
    ]
    return Section(" -> ".join(names), phrases.setting(run), blocks, phrases.coverage(comparison), names[1])


def _is_explicable(finding: Finding) -> bool:
    return finding.kind in REGRESSIONS and not finding.expected and "--base" not in finding.command.split()


def differences_table(differences: Sequence[Difference], names: Sequence[str]) -> Table:
    rows = [Row([each.part, each.before or "-", each.after or "-"]) for each in differences]
    return Table([DIFFERS, *names], rows, left=3)


def _has_cpu_times_to_show(comparison: Comparison) -> bool:
    """The means of times that are not settled are noise."""
    moved = any(finding.kind in (Kind.SLOWER, Kind.FASTER) for finding in comparison.findings)
    return moved or any(mean.relative for mean in comparison.means)


def groups(comparison: Comparison, verdict: Verdict, *, gpu: bool) -> list[Group]:
    """Regressions, cells that fail anyway, the other findings, and what was not checked."""
    found = [group(findings, gpu=gpu) for findings in comparison.groups]
    failing = grouped(comparison.failing, lambda cell: (cell.cause.gist, cell.before, cell.after, cell.expected))
    return [
        *(each for each in found if each.tone == "bad"),
        *map(_failing_group, failing.values()),
        *(each for each in found if each.tone != "bad"),
        *extent.gap_groups(comparison.unchecked, verdict.required),
    ]


def group(findings: Sequence[Finding], *, gpu: bool = True) -> Group:
    first = findings[0]
    unsettled = [each.change for each in findings if each.change and each.kind is Kind.INCONCLUSIVE]
    return Group(
        first.kind.value,
        "warn" if first.expected else TONES[first.kind.value],
        phrases.unsettled(findings, unsettled, gpu=gpu) if unsettled else phrases.headline(findings),
        [_member(finding) for finding in findings],
        cause=first.cause if first.kind in (Kind.BROKE, Kind.FIXED) else "",
        known=first.expected,
        detail=first.detail,
        listed=not unsettled,
    )


def _failing_group(cells: Sequence[Failing]) -> Group:
    first = cells[0]
    members = [
        Member(each.backend, phrases.cell(each), each.cause, failing_evidence(each), command=each.command)
        for each in cells
    ]
    headline = f"{phrases.headline(cells)}, {history(first)}"
    return Group(
        FAILING, "warn" if first.expected else "bad", headline, members, first.cause, first.expected, first.detail
    )


def history(cell: Failing) -> str:
    if cell.before is None:
        return "not in the baseline"
    if cell.before.failed and cell.after.failed:
        return "on both sides"
    return f"{cell.before.value} before and {'unchecked' if cell.after is Status.OK else cell.after.value} now"


def failing_evidence(cell: Failing) -> list[Message]:
    otherwise = cell.before and cell.before.failed and cell.cause_before.gist != cell.cause.gist
    return [Cause.WAS(reason=cell.cause_before), *cell.evidence] if otherwise else cell.evidence


def _member(finding: Finding) -> Member:
    evidence = [line for line in finding.evidence if line not in finding.causes]
    return Member(finding.backend, phrases.cell(finding), finding.cause, evidence, finding.suspect, finding.command)


def _means(means: Sequence[Mean]) -> Table:
    headers = ["geometric mean", "cells", "TFLOP/s before", "after", "time", "against baseline"]
    rows = []
    for mean in means:
        speeds = [figure(each) if each else "-" for each in (mean.before_tflops, mean.after_tflops)]
        against = f"{mean.relative - 1:+.1%}" if mean.relative else "-"
        rows.append(Row([mean.backend, str(mean.cells), *speeds, f"{mean.ratio - 1:+.1%}", against], mean.backend))
    return Table(headers, rows).without_empty_columns()


def arrivals_table(comparisons: Sequence[Comparison]) -> Table:
    """Each finding once, at the first run that has it."""
    rows = []
    for comparison in comparisons:
        new = [each for each in comparison.findings if each.came_between and each.came_between[1] == each.environment]
        alike = grouped(new, lambda each: (each.came_between, each.kind, each.backend, each.shared_cause))
        for first, *others in alike.values():
            step, kind = " -> ".join(first.came_between or ()), Mark(first.kind.value, TONES[first.kind.value])
            rows.append(Row([step, kind, phrases.headline([first, *others]), first.cause], first.backend))
    return Table(["step", "finding", "in", "cause"], rows, left=4)


def matrix_table(by_backend: Mapping[str, Sequence[Mark]], labels: Sequence[str]) -> Table:
    """The longer of the two lists runs down the page."""
    if len(labels) < len(by_backend):
        return backends_down(by_backend, labels)
    rows = [Row([label, *marks]) for label, *marks in zip(labels, *by_backend.values(), strict=True)]
    return Table(["environment", *by_backend], rows, left=len(by_backend) + 1)


def backends_down(by_backend: Mapping[str, Sequence[Mark]], labels: Sequence[str]) -> Table:
    rows = [Row([backend, *marks], backend) for backend, marks in by_backend.items()]
    return Table(["backend", *labels], rows, left=len(labels) + 1)
