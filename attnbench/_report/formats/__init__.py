"""The output formats by name. Each view is imported only when it is asked for."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from attnbench._compare.expectations import Expectation
    from attnbench._compare.findings import Diff
    from attnbench._model.run import Run
    from attnbench._report.reports import Report

FORMATS = ("table", "json", "markdown", "csv", "junit", "html")
_BY_SUFFIX = {
    ".json": "json",
    ".md": "markdown",
    ".markdown": "markdown",
    ".csv": "csv",
    ".xml": "junit",
    ".html": "html",
    ".htm": "html",
}


def chosen(form: str | None, out: Path | None) -> str:
    """The format that was asked for, or else the one that the file's name tells."""
    return form or _BY_SUFFIX.get(out.suffix.lower() if out else "", "table")


def render_diff(diff: Diff, form: str, *, colour: bool = False) -> str:
    from attnbench._report import reports

    return render(reports.of_diff(diff), form, colour=colour)


def render_run(run: Run, form: str, known: Sequence[Expectation] = (), *, colour: bool = False) -> str:
    from attnbench._report import reports

    return render(reports.of_run(run, known), form, colour=colour)


def render(report: Report, form: str, *, colour: bool = False) -> str:
    if form == "json":
        from attnbench._report.formats.json import json_text

        return json_text(report)
    if form == "markdown":
        from attnbench._report.formats.markdown import markdown_text

        return markdown_text(report)
    if form == "csv":
        from attnbench._report.formats.csv import csv_text

        return csv_text(report)
    if form == "junit":
        from attnbench._report.formats.junit import junit_text

        return junit_text(report)
    if form == "html":
        from attnbench._report.formats.html import html_text

        return html_text(report)
    from attnbench._report.formats.table import terminal_text

    return terminal_text(report, colour=colour)
