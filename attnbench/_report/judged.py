"""Each cell with what was found of it, for the views that list every cell."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from attnbench._compare.findings import Comparison, Failing, Finding
from attnbench._compare.gaps import Gap, Why
from attnbench._report.sheets import Reading, Sheet

MISSING = "missing"  # the status of a cell that only the baseline holds


@dataclass
class Judged:
    reading: Reading
    findings: list[Finding] = field(default_factory=list)
    failing: list[Failing] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)


def judged_cells(sheet: Sheet, comparison: Comparison | None) -> list[Judged]:
    cells: dict[tuple[str, str], dict[str, Judged]] = defaultdict(dict)
    for reading in sheet.readings:
        cells[reading.backend, reading.case][reading.target] = Judged(reading)
    ordered = [cells[reading.backend, reading.case][reading.target] for reading in sheet.readings]

    def of(item: Finding | Failing | Gap) -> Judged:
        by_target = cells[item.backend, item.case.id]
        absent = isinstance(item, Gap) and item.why is Why.MISSING
        # A result without a target may be paired with one of the baseline's, and its findings bear that one.
        if found := by_target.get(item.target) or (None if absent else by_target.get("")):
            return found
        by_target[item.target] = Judged(Reading(item.backend, item.case.id, item.case, MISSING, item.target))
        ordered.append(by_target[item.target])
        return ordered[-1]

    for finding in comparison.findings if comparison else ():
        of(finding).findings.append(finding)
    for cell in comparison.failing if comparison else ():
        of(cell).failing.append(cell)
    for gap in comparison.unchecked if comparison else sheet.unchecked:
        of(gap).gaps.append(gap)
    return ordered
