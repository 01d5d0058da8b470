"""Runs a selection in one or more environments: checks side by side, then times one cell at a time, interleaved."""

from __future__ import annotations

import contextlib
import functools
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import TypeVar

from attnbench._diff import speed
from attnbench._envs.environment import Environment
from attnbench._errors import ExecutionError
from attnbench._plan.selection import DEFAULT_TARGET, Selection
from attnbench._records.case import Case
from attnbench._records.result import Check, Result, Status
from attnbench._records.run import Run
from attnbench._runner.progress import Progress
from attnbench._runner.seat import Seat
from attnbench._runner.side import Side
from attnbench._runner.waves import Batch, default_jobs, waves

_T = TypeVar("_T")

_FIRST_ROUNDS = 3
_MOST_ROUNDS = {True: 10, False: 5}  # by whether there is a GPU: on a CPU, more rounds settle little
# What lanes that run together may take of the device's memory; their contexts need the rest.
_SHARED_MEMORY = 0.8
# For the estimate of the time left, in checks.
_ROUND_WORK = 0.2
_USER_COMPILE_SECONDS = 1.0


def execute(
    environments: Sequence[Environment],
    selection: Selection,
    paths: Sequence[Path | None],
    progress: Progress,
    threshold: float = speed.DEFAULT_THRESHOLD,
) -> list[Run]:
    """Each run is saved to its path as it grows. No worker outlives the call."""
    with opened(environments, selection) as (sides, pool):
        return _Campaign(sides, selection, progress, pool, threshold).run(paths)


@contextlib.contextmanager
def opened(
    environments: Sequence[Environment], selection: Selection
) -> Iterator[tuple[list[Side], ThreadPoolExecutor]]:
    sides = [Side(index, environment, selection) for index, environment in enumerate(environments)]
    with contextlib.ExitStack() as cleanup:

        def new_pool(jobs: int) -> ThreadPoolExecutor:
            pool = ThreadPoolExecutor(jobs)
            cleanup.callback(pool.shutdown, cancel_futures=True)
            for side in sides:  # closed first, which wakes the pool's threads
                cleanup.callback(side.worker.close)
            return pool

        _each(new_pool(default_jobs(1 << 60)), Side.open, sides)
        yield sides, new_pool(selection.jobs or default_jobs(min(side.survey.memory_bytes for side in sides)))


def _each(pool: ThreadPoolExecutor, function: Callable[[_T], None], items: Iterable[_T]) -> None:
    for future in as_completed([pool.submit(function, item) for item in items]):
        future.result()


class _Campaign:
    def __init__(
        self, sides: list[Side], selection: Selection, progress: Progress, pool: ThreadPoolExecutor, threshold: float
    ) -> None:
        self._sides, self._selection, self._progress = sides, selection, progress
        self._pool, self._threshold = pool, threshold
        self._jobs = selection.jobs or default_jobs(min(side.survey.memory_bytes for side in sides))
        self._gpu = _require_one_kind_of_device(sides, selection)
        self._backends = _chosen_backends(sides, selection)
        self._cases = selection.planned_cases(gpu=self._gpu)
        self._sure_rounds = selection.rounds or (_FIRST_ROUNDS if len(sides) > 1 else 1)

    def run(self, paths: Sequence[Path | None]) -> list[Run]:
        comparison = uuid.uuid4().hex[:12] if len(self._sides) > 1 else ""
        for side, path in zip(self._sides, paths, strict=True):
            side.preload(triton=self._gpu)
            side.begin(self._backends, path, comparison)
        cells = dict.fromkeys(self._backends, self._cases)
        planned = len(self._backends) * len(self._cases) * len(self._sides)
        self._progress.start(planned * (1 + self._sure_rounds * _ROUND_WORK))
        adaptive = len(self._sides) > 1 and not self._selection.rounds
        for index in range(_MOST_ROUNDS[self._gpu] if adaptive else self._sure_rounds):
            if index:
                cells = self._cells_for_round(index)
            for wave in waves(cells, self._compile_seconds(), max(self._jobs // len(self._sides), 1)):
                self._run_wave(wave, index)
        for side in self._sides:
            side.ledger.finish(self._backends, [case.id for case in self._cases])
        return [side.ledger.run for side in self._sides]

    def _compile_seconds(self) -> dict[str, float]:
        known = self._sides[0].survey.backends
        return {
            name: known[name].compile_seconds if name in known else _USER_COMPILE_SECONDS for name in self._backends
        }

    def _cells_for_round(self, index: int) -> dict[str, list[Case]]:
        timed = {
            (backend, case): results
            for backend in self._backends
            for case in self._cases
            if len(results := self._timed_results(backend, case)) >= min(len(self._sides), 2)
        }
        judge = speed.Judge(self._threshold, len(timed) * (len(self._sides) - 1), gpu=self._gpu, interleaved=True)
        cells: dict[str, list[Case]] = {}
        for (backend, case), (first, *others) in timed.items():
            if index < self._sure_rounds or any(judge.is_open(first, other) for other in others):
                cells.setdefault(backend, []).append(case)
        rounds_left = max(self._sure_rounds - index, 1)
        self._progress.expect(sum(map(len, cells.values())) * len(self._sides) * rounds_left * _ROUND_WORK)
        return cells

    def _timed_results(self, backend: str, case: Case) -> list[Result]:
        results = (side.ledger.get(backend, case.id) for side in self._sides)
        return [result for result in results if result and result.time_us]

    def _run_wave(self, wave: list[Batch], index: int) -> None:
        targets = self._selection.targets or (DEFAULT_TARGET,)
        rows = [[Seat(side, batch.backend, batch.cases, targets) for side in self._sides] for batch in wave]
        seats = [seat for row in rows for seat in row]
        together = min(len(seats), self._jobs)
        share = _SHARED_MEMORY / together if together > 1 else 1.0
        starved: list[tuple[Seat, Case]] = []
        prepare = self._warm if index else functools.partial(self._check_seat, starved=starved)
        _each(self._pool, functools.partial(prepare, share=share), seats)
        for seat, case in starved:
            self._check(seat, case, 1.0)
        for batch, row in zip(wave, rows, strict=True):
            for position, case in enumerate(batch.cases):
                # The order turns about, so that going first favours neither side.
                for seat in row if (position + index) % 2 == 0 else reversed(row):
                    self._time(seat, case, index, seats)
        _each(self._pool, Seat.close, seats)

    def _check_seat(self, seat: Seat, share: float, starved: list[tuple[Seat, Case]]) -> None:
        starved += [(seat, case) for case in seat.cases if not self._check(seat, case, share)]

    def _check(self, seat: Seat, case: Case, share: float) -> bool:
        """False if it ran out of memory that it had to share, and so is to be tried again alone."""
        with self._progress.step(f"checking {seat.label(case)}", 1):
            results = seat.check(case, share)
        if share < 1 and any(result.status is Status.OOM for result in results):
            return False
        for result in results:
            self._record(seat, result)
        return True

    def _warm(self, seat: Seat, share: float) -> None:
        for case in seat.cases if self._gpu else ():
            result = seat.side.ledger.get(seat.backend, case.id)
            if result and result.time_us:
                with self._progress.step(f"loading {seat.label(case)}", 0):
                    seat.warm(case, share)

    def _time(self, seat: Seat, case: Case, index: int, seats: list[Seat]) -> None:
        result = seat.side.ledger.get(seat.backend, case.id)
        with self._progress.step(f"round {index + 1}: {seat.label(case)}", _ROUND_WORK):
            wanted = Check.TIMED if index else Check.EXECUTED
            if not result or result.status is not Status.OK or wanted not in result.checks:
                return
            result = seat.time(result, index)
        on_card = result.rounds[-1].gpu_processes if result.rounds else None
        if (on_card or 0) > sum(each.processes for each in seats):
            seat.side.ledger.note("Another process was using the GPU, so the times may be disturbed.")
        self._record(seat, result)

    def _record(self, seat: Seat, result: Result) -> None:
        seat.side.ledger.record(result)
        if result.status in (Status.TIMEOUT, Status.CRASH):
            self._progress.say(f"{seat.label(result.case)}: {result.status.value}: {result.cause}")


def _require_one_kind_of_device(sides: list[Side], selection: Selection) -> bool:
    gpu = any(side.gpu for side in sides)
    for side in sides:
        if side.gpu != gpu:
            raise ExecutionError(f"{side.environment.name} cannot use the GPU. Pass --device cpu to do without it.")
    if not gpu and selection.method.timer in ("profiler", "graph"):
        raise ExecutionError(f"--timer {selection.method.timer} needs a GPU. Leave it out to time on the CPU.")
    return gpu


def _chosen_backends(sides: list[Side], selection: Selection) -> list[str]:
    named = [*selection.backends, *(kernel.name for kernel in selection.kernels)]
    defaults = (
        name for side in sides for name, info in side.survey.backends.items() if info.default and side.declares(name)
    )
    return list(dict.fromkeys(named or defaults))
