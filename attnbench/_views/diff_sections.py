"""What a report says about one comparison."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from attnbench._diff.findings import REGRESSIONS, Comparison, Finding, Kind, Mean
from attnbench._records.result import Status
from attnbench._views import phrases
from attnbench._views.blocks import Group, Groups, Mark, Member, Notes, Row, Section, Table, Tone
from attnbench._views.text import figure

_TONES: dict[str, Tone] = {
    **{status.value: "dim" if status.skipped else "bad" for status in Status},
    **{kind.value: "bad" if kind in REGRESSIONS else "good" for kind in Kind},
    Kind.INCONCLUSIVE.value: "warn",
    Status.OK.value: "good",
}


def section(comparison: Comparison, setting: str) -> Section:
    names = [comparison.baseline, comparison.environment]
    differences = [Row([each.part, each.before or "-", each.after or "-"]) for each in comparison.differences]
    blocks: list[Table | Notes | Groups] = [
        Table(["differs", *names], differences, left=3),
        Notes(comparison.notes),
        Groups([group(findings) for findings in comparison.groups]),
        _means(comparison.means),
    ]
    return Section(" -> ".join(names), setting, blocks, phrases.coverage(comparison), comparison.environment)


def group(findings: Sequence[Finding]) -> Group:
    first = findings[0]
    return Group(
        first.kind.value,
        "warn" if first.expected else _TONES[first.kind.value],
        phrases.headline(findings),
        [_member(finding) for finding in findings],
        cause=first.cause if first.kind in (Kind.BROKE, Kind.FIXED) else "",
        known=first.expected,
        detail=first.detail,
        listed=first.kind is not Kind.INCONCLUSIVE,
    )


def _member(finding: Finding) -> Member:
    evidence = [line for line in finding.evidence if line not in finding.cause]
    return Member(finding.backend, phrases.cell(finding), finding.cause, evidence, finding.suspect, finding.command)


def _means(means: Sequence[Mean]) -> Table:
    relative = any(mean.relative for mean in means)
    headers = ["geometric mean", "cells", "TFLOP/s before", "after", "time", *(["against baseline"] * relative)]
    rows = []
    for mean in means:
        speeds = [figure(mean.before_tflops), figure(mean.after_tflops), f"{mean.ratio - 1:+.1%}"]
        against = [f"{mean.relative - 1:+.1%}" if mean.relative else "-"] * relative
        rows.append(Row([mean.backend, str(mean.cells), *speeds, *against], mean.backend))
    return Table(headers, rows)


def matrix_table(by_backend: Mapping[str, Sequence[str]], labels: Sequence[str]) -> Table:
    """The longer of the two lists runs down the page."""
    marks = {name: [Mark(text, _TONES.get(text.split()[0], "")) for text in row] for name, row in by_backend.items()}
    if len(labels) >= len(marks):
        rows = [Row(entries) for entries in zip(labels, *marks.values(), strict=True)]
        return Table(["environment", *marks], rows, left=len(marks) + 1)
    rows = [Row([backend, *entries], backend) for backend, entries in marks.items()]
    return Table(["backend", *labels], rows, left=len(labels) + 1)
