"""What a report says about one comparison."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from attnbench._diff.findings import REGRESSIONS, Comparison, Finding, Kind, Mean
from attnbench._records.result import Status
from attnbench._views import phrases
from attnbench._views.blocks import Group, Groups, Mark, Member, Notes, Row, Section, Table, Tone
from attnbench._views.text import figure

DIFFERS = "differs"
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
        Table([DIFFERS, *names], differences, left=3),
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
        listed=first.kind is not Kind.INCONCLUSIVE or not first.change,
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
    if len(labels) < len(by_backend):
        return backends_down(by_backend, labels)
    rows = [Row([label, *map(_mark, words)]) for label, *words in zip(labels, *by_backend.values(), strict=True)]
    return Table(["environment", *by_backend], rows, left=len(by_backend) + 1)


def backends_down(by_backend: Mapping[str, Sequence[str]], labels: Sequence[str]) -> Table:
    rows = [Row([backend, *map(_mark, words)], backend) for backend, words in by_backend.items()]
    return Table(["backend", *labels], rows, left=len(labels) + 1)


def _mark(words: str) -> Mark:
    return Mark(words, _TONES.get(words.split()[0], ""))
