"""A report for scripts."""

from __future__ import annotations

import json
from typing import Any

from attnbench._diff.findings import Diff
from attnbench._diff.matrix import matrix
from attnbench._records import storage
from attnbench._records.messages import plain
from attnbench._records.run import Run
from attnbench._views.csv_view import cell_record
from attnbench._views.reports import Report


def json_text(report: Report) -> str:
    if report.diff:
        return diff_json(report.diff)
    first, *others = report.sources.values()
    if isinstance(first, Run) and not others:
        return storage.run_text(first)
    body = _trends(report) if report.trends else _files(report)
    return json.dumps(plain({"verdict": report.verdict.text, **body}), indent=1) + "\n"


def _trends(report: Report) -> dict[str, Any]:
    trends = [
        {"runs": each.labels, "levels": each.levels, "steps": each.steps, "overall": each.overall}
        for each in report.trends
    ]
    return {"trends": trends, "findings": [finding for each in report.comparisons for finding in each.findings]}


def _files(report: Report) -> dict[str, Any]:
    files = [
        {
            "name": label,
            "environment": sheet.run and sheet.run.environment,
            "coverage": sheet.coverage,
            "notes": sheet.notes,
            "results": [cell_record(reading) for reading in sheet.readings],
        }
        for label, sheet in report.sheets.items()
    ]
    return {"files": files}


def diff_json(diff: Diff) -> str:
    comparisons = [
        {name: getattr(each, name) for name in each.__dataclass_fields__ if name != "findings"}
        for each in diff.comparisons
    ]
    head: dict[str, Any] = {
        "verdict": diff.verdict.text,
        "exit_code": diff.verdict.exit_code,
        "environments": [run.environment for run in diff.runs],
        "comparisons": comparisons,
        "matrix": matrix(diff),
    }
    findings = ",\n".join(json.dumps(plain(finding)) for finding in diff.findings)
    return json.dumps(plain(head), indent=1).removesuffix("\n}") + f',\n "findings": [\n{findings}\n]}}\n'
