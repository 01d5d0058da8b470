"""Backends by environments, which shows a break that a later version fixed."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from attnbench._compare.findings import REGRESSIONS, Diff, Kind
from attnbench._compare.gaps import has_numerics
from attnbench._model.result import Result, Status


def matrix(diff: Diff) -> dict[str, list[str]]:
    """For each backend, a word or two for each run."""
    regressions: dict[tuple[str, str], Counter[Kind]] = defaultdict(Counter)
    for finding in diff.findings:
        if finding.kind in REGRESSIONS:
            regressions[finding.environment, finding.backend][finding.kind] += 1
    by_run = [_by_backend(run.results) for run in diff.runs]
    return {
        backend: [
            _summary(results.get(backend, []), regressions[label, backend])
            for results, label in zip(by_run, diff.labels, strict=True)
        ]
        for backend in dict.fromkeys(backend for results in by_run for backend in results)
    }


def _by_backend(results: Sequence[Result]) -> dict[str, list[Result]]:
    grouped = defaultdict(list)
    for result in results:
        grouped[result.backend].append(result)
    return grouped


def _summary(results: Sequence[Result], regressions: Counter[Kind]) -> str:
    ran = [result for result in results if not result.status.skipped]
    if not ran:
        return results[0].status.value if results else "-"
    troubles = [
        (status.value, count) for status, count in Counter(each.status for each in ran).most_common() if status.failed
    ]
    troubles += [(kind.value, regressions[kind]) for kind in Kind if regressions[kind]]
    if not troubles:
        unchecked = sum(not has_numerics(each) for each in ran)
        share = f"{unchecked}/{len(ran)} " if unchecked < len(ran) else ""
        return f"{Status.OK.value} ({share}only compiled)" if unchecked else Status.OK.value
    word, count = troubles[0]
    return word if count == len(ran) else f"{word} {count}/{len(ran)}"
