"""In a series of runs, each compared with the first: the step at which each finding came."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from attnbench._compare import gaps
from attnbench._compare.cells import Match
from attnbench._compare.findings import TIMING_KINDS, Comparison, Finding, Kind
from attnbench._model.result import Check, Result, Status


def mark(comparisons: Sequence[Comparison], matches: Sequence[Match]) -> None:
    """A run that could not have shown a finding is passed over, so a step may span it."""
    found = [{_key(each, each.kind): each for each in comparison.findings} for comparison in comparisons]
    cells = [{_key(after): after for _, after in matched.pairs} for matched in matches]
    for index, comparison in enumerate(comparisons):
        for finding in (each for each in comparison.findings if each.kind is not Kind.INCONCLUSIVE):
            finding.came_between = comparison.baseline, comparison.environment
            for earlier in reversed(range(index)):
                if same := found[earlier].get(_key(finding, finding.kind)):
                    finding.came_between = same.came_between
                    break
                unsettled = finding.kind in TIMING_KINDS and _key(finding, Kind.INCONCLUSIVE) in found[earlier]
                result = cells[earlier].get(_key(finding))
                if result and not unsettled and _would_show(finding, cells[index].get(_key(finding)), result):
                    finding.came_between = comparisons[earlier].environment, comparison.environment
                    break


def _key(cell: Finding | Result, kind: Kind | None = None) -> Hashable:
    return cell.backend, cell.case.id, cell.target, kind


def _would_show(finding: Finding, with_it: Result | None, result: Result) -> bool:
    if finding.kind is Kind.FIXED:
        return result.status.failed
    if result.status is not Status.OK:
        return False
    if finding.kind in TIMING_KINDS:
        return bool(result.time_us)
    if finding.kind is Kind.CODEGEN:
        return bool(result.evidence)
    compiled = not with_it or with_it.status is Status.WRONG or Check.COMPILED in with_it.checks
    return gaps.has_numerics(result) or (finding.kind is Kind.BROKE and not compiled)
