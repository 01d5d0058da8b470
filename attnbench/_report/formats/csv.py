"""Tidy rows: one for each cell of each run, and one more for each further finding of that cell."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence

from attnbench._compare.findings import FAILING, Failing, Finding
from attnbench._model.case import Case
from attnbench._report import extent, phrases
from attnbench._report.reports import Report
from attnbench._report.sheets import UNKNOWN, Reading, judged_cells
from attnbench._text import one_line

Record = dict[str, str | int | float | None]

_SIZES = ("batch", "heads", "seq_len", "kv_len", "head_dim")
COLUMNS = (
    *("environment", "created", "backend", "case", *_SIZES, "dtype", "mode", "causal", "target", "status", "checked"),
    *("time_us", "time_low_us", "time_high_us", "tflops", "peak_memory_bytes", "error", "error_of_bound"),
    *("baseline", "kind", "cause", "group", "known", "ratio", "ratio_low", "ratio_high", "suspect", "command"),
    *("verdict", "coverage", "notes", "unchecked", "gbps", "share_of_peak", "speedup"),
)
# Where a spreadsheet would see a formula begin. In much of Europe it starts a new field at each semicolon.
_FORMULA = re.compile(r'(^|;)(?=[\s"]*[=+\-@])')


def render(report: Report, *, colour: bool = False) -> str:
    return document(COLUMNS, _rows(report))


def document(header: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *rows])
    return text.getvalue()


def safe_field(value: str | int | float | None) -> str:
    if isinstance(value, str):
        return _FORMULA.sub(r"\1'", one_line(value))
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def _rows(report: Report) -> Iterator[list[str]]:
    comparisons = {each.environment: each for each in report.comparisons}
    for label, sheet in report.sheets.items():
        comparison = comparisons.get(label)
        groups = comparison.groups if comparison else []
        numbers = {id(finding): number for number, group in enumerate(groups, 1) for finding in group}
        fixed: Record = {
            "environment": label,
            "created": sheet.run.created if sheet.run else UNKNOWN,
            "baseline": comparison.baseline if comparison else "",
            "verdict": report.verdict.text,
            "coverage": phrases.coverage(comparison) if comparison else sheet.coverage,
            "notes": " ".join(comparison.notes if comparison else sheet.notes),
        }
        shared = {name: safe_field(value) for name, value in fixed.items()}
        for each in judged_cells(sheet, comparison):
            cell = cell_record(each.reading) | {"unchecked": "; ".join(map(extent.gap_text, each.gaps))}
            found = [
                *(_finding(finding, numbers[id(finding)]) for finding in each.findings),
                *map(_failing, each.failing),
            ]
            for row in [cell | record for record in found] or [cell]:
                yield [shared.get(name) or safe_field(row.get(name)) for name in COLUMNS]


def cell_record(reading: Reading) -> Record:
    problem, (low, high) = reading.problem, reading.span_us or (None, None)
    return {
        "backend": reading.backend,
        "case": reading.case,
        **{name: getattr(problem, name, None) for name in _SIZES},
        "dtype": reading.dtype,
        "mode": getattr(problem, "mode", "") or UNKNOWN,
        "causal": str(problem.causal).lower() if isinstance(problem, Case) else UNKNOWN,
        "target": reading.target,
        "status": reading.status,
        "checked": reading.depth,
        "time_us": reading.time_us,
        "time_low_us": low,
        "time_high_us": high,
        "tflops": reading.tflops,
        "gbps": reading.gbps,
        "share_of_peak": reading.share_of_peak,
        "speedup": reading.speedup,
        "peak_memory_bytes": reading.memory_bytes,
        "error": reading.error,
        "error_of_bound": reading.share_of_bound,
        "cause": reading.cause,
        "known": reading.known,
    }


def _failing(cell: Failing) -> Record:
    return {"kind": FAILING, "cause": cell.cause, "known": cell.expected, "command": cell.command}


def _finding(finding: Finding, group: int) -> Record:
    record: Record = {"kind": finding.kind.value, "cause": finding.cause, "group": group, "known": finding.expected}
    if change := finding.change:
        record |= {"ratio": change.ratio, "ratio_low": change.low, "ratio_high": change.high}
    return record | {"suspect": finding.suspect, "command": finding.command}
