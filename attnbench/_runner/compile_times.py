"""Confirms that a kernel takes longer to compile.

Its two times are single ones, and may come from the caches of different days. A busy host doubles even processor time.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from attnbench._compare import cells
from attnbench._model.result import KernelEvidence, Result
from attnbench._runner.progress import Progress
from attnbench._runner.side import Side
from attnbench._runner.state import State
from attnbench._runner.workloads import Cells, Workload

_MOST_COMPILATIONS = 2


class _Binary(NamedTuple):
    side: Side
    name: str
    code_hash: str


class CompileTimes:
    def __init__(self, state: State, workload: Workload, progress: Progress) -> None:
        self._state, self._workload, self._progress = state, workload, progress
        self._seconds: dict[_Binary, list[float]] = {}  # many cells share a binary

    def confirm(self, planned: Cells) -> None:
        """Where a time has grown, both sides compile again in turn, and each keeps the least of its new times."""
        for pair in self._pairs(planned):
            for count in range(1, _MOST_COMPILATIONS + 1):
                grown = list(cells.compile_growths(*(result for _, result in pair)))
                for (side, result), kernels in zip(pair, zip(*grown, strict=True), strict=False):
                    if any(len(self._times_of(side, kernel)) < count for kernel in kernels):
                        self._compile(side, result)
                    self._record(side, result)

    def _pairs(self, planned: Cells) -> Iterator[list[tuple[Side, Result]]]:
        first, *others = self._state.sides
        for backend, case in ((backend, case) for backend, cases in planned.items() for case in cases):
            befores, *afters = self._state.results(backend, case)
            for side, results in zip(others, afters, strict=True):
                for before, after in itertools.product(befores, results):
                    yield [(first, before), (side, after)]

    def _times_of(self, side: Side, kernel: KernelEvidence) -> list[float]:
        return self._seconds.setdefault(_Binary(side, kernel.name, kernel.code_hash), [])

    def _compile(self, side: Side, result: Result) -> None:
        runner = self._workload.runner(side, result.backend)
        with self._progress.step(f"compiling again: {side.environment.name}: {result.backend} {result.case.id}"):
            for kernel in runner.compile_again(result):
                self._times_of(side, kernel).extend(filter(None, [kernel.compile_s]))
            runner.close()

    def _record(self, side: Side, result: Result) -> None:
        for kernel in result.evidence:
            if times := self._times_of(side, kernel):
                kernel.compile_s, kernel.compiled_again = min(times), True
        side.writer.record(result, soon=False)
