"""A report for scripts."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any

from attnbench._compare import gaps
from attnbench._compare.findings import Comparison, Diff, Finding, Verdict
from attnbench._model import storage
from attnbench._model.protocol import plain
from attnbench._model.run import Run
from attnbench._report.formats.csv import cell_record
from attnbench._report.overviews import matrix
from attnbench._report.reports import Report


def render(report: Report, *, colour: bool = False) -> str:
    if report.diff:
        return ending_in(report.verdict, _diff(report.diff))
    first, *others = report.sources.values()
    if isinstance(first, Run) and not others:  # it stays a run file
        body = storage.run_text(first).removeprefix("{\n").removesuffix("}\n")
        return ending_in(report.verdict, [body, _listed("unchecked", gaps.of_run(first))])
    return ending_in(report.verdict, _trends(report) if report.trends else [members(_files(report))])


def ending_in(verdict: Verdict, parts: Iterable[str]) -> str:
    """The last line is read alone."""
    last = f' "exit_code": {verdict.exit_code}, "verdict": {json.dumps(verdict.text)}'
    return "{\n" + ",\n".join([*parts, last]) + "}\n"


def members(record: dict[str, Any]) -> str:
    return json.dumps(plain(record), indent=1).removeprefix("{\n").removesuffix("\n}")


def _listed(name: str, records: Iterable[object]) -> str:
    """One to a line."""
    return f' "{name}": [\n' + ",\n".join(json.dumps(plain(each)) for each in records) + "\n]"


def _cells(comparisons: Sequence[Comparison]) -> list[str]:
    unchecked = ({**plain(gap), "environment": each.environment} for each in comparisons for gap in each.unchecked)
    return [
        _listed("findings", (_without(finding, "causes") for each in comparisons for finding in each.findings)),
        _listed("failing", (cell for each in comparisons for cell in each.failing)),
        _listed("unchecked", unchecked),
    ]


def _without(record: Finding | Comparison, *names: str) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if name not in names}


def _trends(report: Report) -> list[str]:
    trends = [
        {"runs": each.labels, "levels": each.levels, "steps": each.steps, "overall": each.overall}
        for each in report.trends
    ]
    return [members({"trends": trends}), *_cells(report.comparisons)]


def _files(report: Report) -> dict[str, Any]:
    files = [
        {
            "name": label,
            "environment": sheet.run and sheet.run.environment,
            "coverage": sheet.coverage,
            "notes": sheet.notes,
            "results": [cell_record(reading) for reading in sheet.readings],
            "unchecked": sheet.unchecked,
        }
        for label, sheet in report.sheets.items()
    ]
    return {"files": files}


def _diff(diff: Diff) -> list[str]:
    comparisons = [_without(each, "findings", "failing", "unchecked") for each in diff.comparisons]
    words = {backend: list(map(str, marks)) for backend, marks in matrix(diff).items()}
    head = {"environments": [run.environment for run in diff.runs], "comparisons": comparisons, "matrix": words}
    return [members(head), *_cells(diff.comparisons)]
