"""Confirms that a kernel takes longer to compile.

Its two times are single ones, and may come from the caches of different days. A busy host doubles even processor time.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from attnbench._compare import cells
from attnbench._model.result import KernelEvidence, Result
from attnbench._model.wording import Note
from attnbench._runner.progress import Progress
from attnbench._runner.side import Side
from attnbench._runner.state import State
from attnbench._runner.workloads import Cells, Workload

_MOST_COMPILATIONS = 2


class _Binary(NamedTuple):
    side: Side
    name: str
    code_hash: str


def _binary(side: Side, kernel: KernelEvidence) -> _Binary:
    return _Binary(side, kernel.name, kernel.code_hash)


def _growths(pair: list[tuple[Side, Result]]) -> Iterator[tuple[KernelEvidence, KernelEvidence]]:
    return cells.compile_growths(*(result for _, result in pair))


class CompileTimes:
    def __init__(self, state: State, workload: Workload, progress: Progress) -> None:
        self._state, self._workload, self._progress = state, workload, progress
        self._seconds: dict[_Binary, list[float]] = {}  # many cells share a binary
        self._tries: Counter[_Binary] = Counter()  # one may fail, or an autotuner may pick another config

    def confirm(self, planned: Cells) -> None:
        """Where a time has grown, both sides compile again in turn, and each keeps the least of its new times."""
        tried = None
        while tried != self._tries.total():  # the baseline's new time may show a growth on an earlier side
            tried = self._tries.total()
            for pair in self._pairs(planned):
                self._confirm_pair(pair)
        for side, backend, old, new in self._unconfirmed(planned):
            if old.compile_s and new.compile_s:
                was, now = f"{old.compile_s:.1f} s", f"{new.compile_s:.1f} s"
                side.writer.note(Note.COMPILE_TIME_OPEN(backend=backend, kernel=new.name, was=was, now=now))

    def _confirm_pair(self, pair: list[tuple[Side, Result]]) -> None:
        for count in range(1, _MOST_COMPILATIONS + 1):
            if not (grown := list(_growths(pair))):
                return
            for index, (side, result) in enumerate(pair):
                if any(self._tries[_binary(side, kernels[index])] < count for kernels in grown):
                    self._compile(side, result)
                self._record(side, result)

    def any_is_open(self, planned: Cells) -> bool:
        """Whether a growth is not confirmed."""
        return any(self._unconfirmed(planned))

    def _unconfirmed(self, planned: Cells) -> Iterator[tuple[Side, str, KernelEvidence, KernelEvidence]]:
        for pair in self._pairs(planned):
            side, result = pair[1]
            for old, new in _growths(pair):
                if not (old.compiled_again and new.compiled_again):
                    yield side, result.backend, old, new

    def _pairs(self, planned: Cells) -> Iterator[list[tuple[Side, Result]]]:
        first, *others = self._state.sides
        for backend, case in ((backend, case) for backend, cases in planned.items() for case in cases):
            befores, *afters = self._state.results(backend, case)
            for side, results in zip(others, afters, strict=True):
                for before, after in itertools.product(befores, results):
                    yield [(first, before), (side, after)]

    def _times_of(self, side: Side, kernel: KernelEvidence) -> list[float]:
        return self._seconds.setdefault(_binary(side, kernel), [])

    def _compile(self, side: Side, result: Result) -> None:
        self._tries.update({_binary(side, kernel) for kernel in result.evidence})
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
