"""Each cell with its findings, for the views that list every cell."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from attnbench._diff.findings import Comparison, Finding
from attnbench._views.sheets import Reading, Sheet


def with_findings(sheet: Sheet, comparison: Comparison | None) -> Iterator[tuple[Reading, list[Finding]]]:
    by_cell = defaultdict(list)
    for finding in comparison.findings if comparison else ():
        by_cell[finding.backend, finding.case.id].append(finding)
    own = targets(sheet)
    for reading in sheet.readings:
        cell = reading.backend, reading.case
        # A result without a target may be paired with one of the baseline's, and its findings bear that one.
        found = [each for each in by_cell[cell] if reading.target == (each.target if each.target in own[cell] else "")]
        yield reading, found


def targets(sheet: Sheet) -> dict[tuple[str, str], set[str]]:
    """By backend and case."""
    found = defaultdict(set)
    for reading in sheet.readings:
        found[reading.backend, reading.case].add(reading.target)
    return found
