"""Writes a report, so that a log always ends with its verdict."""

from __future__ import annotations

import sys
from pathlib import Path

from attnbench._cli import stages
from attnbench._report import formats
from attnbench._report.reports import Report
from attnbench._text import one_line


def show(report: Report, form: str | None, out: Path | None) -> int:
    """Returns the exit code."""
    stages.emit(lambda colour: formats.render(report, formats.chosen(form, out), colour=colour), out)
    if out:
        print(one_line(report.verdict.text), file=sys.stderr)
    return report.verdict.exit_code
