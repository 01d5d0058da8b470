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
    for reading in sheet.readings:
        # A cell that got as far as no target is paired with the baseline's, and its findings bear that one.
        candidates = by_cell.get((reading.backend, reading.case), [])
        yield reading, [finding for finding in candidates if reading.target in ("", finding.target)]
