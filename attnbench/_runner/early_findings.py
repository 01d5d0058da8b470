"""Tells of findings as they settle. The report at the end has the last word."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from attnbench._compare import cells, expectations, verdicts
from attnbench._compare.comparison import diff_runs
from attnbench._compare.findings import REGRESSIONS, Kind
from attnbench._compare.rules import Rules
from attnbench._compare.speed import Judge
from attnbench._model.result import Result, Status
from attnbench._model.run import Run
from attnbench._text import numbered

# Of one kind in one backend. A kernel that fails everywhere must not bury the others.
_MOST_LINES = 3
# These are told of in any case, since they are why a run is slow.
ALWAYS_TOLD = (Status.TIMEOUT, Status.CRASH)


class EarlyFindings:
    def __init__(self, runs: Sequence[Run], rules: Rules, say: Callable[[str], None]) -> None:
        self._runs, self._rules, self._say = runs, replace(rules, baseline_backend=""), say
        self._names = numbered([run.name for run in runs])
        self._told: set[tuple[str, ...]] = set()
        self._lines: Counter[tuple[str, ...]] = Counter()
        self._lock = threading.Lock()

    def checked(self, sides: Sequence[Sequence[Result]]) -> None:
        """`sides` has one cell's results from every side."""
        runs = [replace(run, results=[*results]) for run, results in zip(self._runs, sides, strict=True)]
        for result in sides[0] if len(runs) == 1 else ():
            told = result.status in ALWAYS_TOLD
            if result.status.failed and not told and not verdicts.known_reason(result, runs[0], self._rules.known):
                self._tell(result.status.value, self._names[0], result.backend, result.case.id, result.cause)
        pairs = (pair for run in runs[1:] for pair in cells.match(runs[0], run).pairs)
        # A whole diff knows what is undeclared or known, and is too slow for every cell.
        if any(finding for pair in pairs for finding in cells.findings(*pair, None, same_platform=True)):
            for each in diff_runs(runs, self._rules, self._names).findings:
                if each.kind in REGRESSIONS and each.kind is not Kind.SLOWER and not each.expected:
                    self._tell(each.kind.value, each.environment, each.backend, each.case.id, each.cause)

    def timed(self, sides: Sequence[Result | None], judge: Judge) -> None:
        """For a cell that needs no more rounds."""
        before = sides[0]
        for run, name, after in zip(self._runs[1:], self._names[1:], sides[1:], strict=True):
            if before and after and before.time_us and after.time_us:
                for each in cells.findings(before, after, judge, same_platform=True):
                    known = expectations.excuse(self._rules.known, each.kind, each.causes, after, run.environment)
                    if each.kind is Kind.SLOWER and not known:
                        self._tell(each.kind.value, name, each.backend, each.case.id, each.cause)

    def _tell(self, kind: str, environment: str, backend: str, case: str, cause: str) -> None:
        group = (kind, environment, backend)
        with self._lock:
            if (*group, case) in self._told:
                return
            self._told.add((*group, case))
            self._lines[group] += 1
            if self._lines[group] <= _MOST_LINES:
                self._say(f"{kind} in {environment}: {backend} {case}: {cause}")
