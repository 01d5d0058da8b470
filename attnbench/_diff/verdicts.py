"""The last line and the exit code. Green means checked: where nothing was, the code is 3."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

from attnbench._diff import expectations
from attnbench._diff.findings import REGRESSIONS, Comparison, Kind, Verdict
from attnbench._records.result import Result, Status
from attnbench._records.run import Run


def of_diff(runs: Sequence[Run], comparisons: Sequence[Comparison], fail_on: Collection[Kind]) -> Verdict:
    findings = [finding for comparison in comparisons for finding in comparison.findings]
    kinds = Counter(finding.kind for finding in findings if not finding.expected)
    counts = [f"{kinds[kind]} {kind.value}" for kind in Kind if kinds[kind]]
    known = len(findings) - kinds.total()
    summary = ", ".join([*counts, *([f"{known} known"] if known else [])])
    regressed = any(kind in REGRESSIONS for kind in kinds)
    if failing := tuple(kind for kind in kinds if kind in fail_on):
        return Verdict(1, f"{'Regression' if regressed else 'Failed as --fail-on asks'}: {summary}.", failing)
    if empty := [comparison.environment for comparison in comparisons if not comparison.coverage.compared]:
        return Verdict(3, f"No verdict: no cell that both runs hold works in the baseline or in {', '.join(empty)}.")
    if not all(run.complete for run in runs):
        return Verdict(3, "No verdict: a run is incomplete, and its finished cells show nothing that fails.")
    opening = "Regression, which --fail-on lets pass" if regressed else f"No {'new ' * bool(known)}regression"
    return Verdict(0, f"{opening}: {summary}." if summary else f"{opening}.")


def known_reason(result: Result, run: Run, known: Sequence[expectations.Expectation]) -> str:
    cause = f"{result.status.value}: {result.cause}"
    return expectations.excuse(known, Kind.BROKE, cause, result, run.environment) if result.status.failed else ""


def of_run(run: Run, known: Sequence[expectations.Expectation] = ()) -> Verdict:
    statuses = Counter(result.status for result in run.results)
    excused = sum(bool(known_reason(result, run, known)) for result in run.results)
    summary = ", ".join(f"{statuses[status]} {status.value}" for status in Status if statuses[status])
    summary += f" ({excused} known)" if excused else ""
    if sum(count for status, count in statuses.items() if status.failed) > excused:
        return Verdict(1, f"Failed: {summary}.")
    if not statuses[Status.OK] and not excused:
        return Verdict(3, f"No verdict: no cell could be run ({summary or 'there are none'}).")
    return (
        Verdict(0, f"Passed: {summary}.")
        if run.complete
        else Verdict(3, f"No verdict: the run is incomplete ({summary}).")
    )
