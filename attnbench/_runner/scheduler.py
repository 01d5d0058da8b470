"""Runs a workload in one or more environments: checks side by side, then times one cell at a time, interleaved."""

from __future__ import annotations

import contextlib
import functools
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import TypeVar

from attnbench._compare import speed
from attnbench._envs.environment import Environment
from attnbench._errors import ExecutionError
from attnbench._model.case import Case
from attnbench._model.result import Result, Status
from attnbench._model.run import Run
from attnbench._model.wording import Note
from attnbench._runner import resuming
from attnbench._runner.batches import Task, batches, default_jobs
from attnbench._runner.connections.worker import may_be_a_neighbours
from attnbench._runner.guards.overlay_use import require_all_used
from attnbench._runner.progress import Progress
from attnbench._runner.rounds import Schedule, owes
from attnbench._runner.side import Side
from attnbench._runner.workloads import CellRunner, Cells, Workload
from attnbench._runner.workloads.attention import Attention
from attnbench._suites.selection import Selection

_T = TypeVar("_T")

# What workers that run together may take of the device's memory; their contexts need the rest.
_SHARED_MEMORY = 0.8
# For the estimate of the time left, in checks.
ROUND_WORK = 0.2


def execute(
    environments: Sequence[Environment],
    selection: Selection,
    paths: Sequence[Path | None],
    progress: Progress,
    threshold: float = speed.DEFAULT_THRESHOLD,
    earlier: Sequence[Run] = (),
    *,
    every_overlay: bool = False,
    workload: Workload | None = None,
) -> list[Run]:
    """Each run is saved to its path as it grows, and continues its `earlier` one. No worker outlives the call.

    With `every_overlay`, some cell must load each layer of an ENV: the selection is all that the user asked for.
    """
    with opened(environments, selection) as (sides, pool):
        scheduler = Scheduler(sides, selection, progress, pool, threshold, workload)
        runs = scheduler.new_runs(comparison_id(len(sides), earlier), earlier)
        for old, run in zip(earlier, runs, strict=False):
            resuming.require_same(old, run)
            resuming.require_planned(old, scheduler.cells, selection.planned_targets)
            resuming.continue_from(old, run)
            run.results = old.results
        scheduler.begin(runs, paths)
        return scheduler.run(scheduler.cells, every_overlay=every_overlay)


def comparison_id(sides: int, earlier: Sequence[Run]) -> str:
    if earlier:
        return earlier[0].comparison
    return uuid.uuid4().hex[:12] if sides > 1 else ""


@contextlib.contextmanager
def opened(
    environments: Sequence[Environment], selection: Selection
) -> Iterator[tuple[list[Side], ThreadPoolExecutor]]:
    sides = [Side(index, environment, selection) for index, environment in enumerate(environments)]
    with contextlib.ExitStack() as cleanup:
        for side in sides:
            cleanup.callback(side.close)

        def new_pool(jobs: int) -> ThreadPoolExecutor:
            pool = ThreadPoolExecutor(jobs)
            cleanup.callback(pool.shutdown, cancel_futures=True)
            for side in sides:  # closed first, which wakes the pool's threads
                cleanup.callback(side.fork_server.close)
            return pool

        _each(new_pool(default_jobs(1 << 60)), Side.open, sides)
        yield sides, new_pool(selection.jobs or default_jobs(min(side.probe.memory_bytes for side in sides)))


def _each(pool: ThreadPoolExecutor, function: Callable[[_T], None], items: Iterable[_T]) -> None:
    for future in as_completed([pool.submit(function, item) for item in items]):
        future.result()


class Scheduler:
    def __init__(
        self,
        sides: list[Side],
        selection: Selection,
        progress: Progress,
        pool: ThreadPoolExecutor,
        threshold: float,
        workload: Workload | None = None,
    ) -> None:
        self._sides, self._progress = sides, progress
        self._pool, self._targets = pool, selection.planned_targets
        self._jobs = selection.jobs or default_jobs(min(side.probe.memory_bytes for side in sides))
        self._gpu = _require_one_kind_of_device(sides, selection)
        self._workload = workload or Attention(selection)
        self.cells = self._workload.cells(sides)
        self.schedule = Schedule(len(sides), selection.rounds, self._gpu, threshold)

    def new_runs(self, comparison: str, earlier: Sequence[Run]) -> list[Run]:
        olds: Sequence[Run | None] = earlier or [None] * len(self._sides)
        return [side.new_run(list(self.cells), comparison, old) for side, old in zip(self._sides, olds, strict=True)]

    def begin(self, runs: Sequence[Run], paths: Sequence[Path | None]) -> None:
        for side, run, path in zip(self._sides, runs, paths, strict=True):
            side.begin(run, path)

    def run(self, cells: Cells, cells_in_diff: int = 0, *, every_overlay: bool = False) -> list[Run]:
        """Does what `cells` still lack. `cells_in_diff` is given where they are only a shard of the diff."""
        cost = functools.partial(self._workload.compile_cost, self._sides[0])
        width = max(self._jobs // len(self._sides), 1)
        with contextlib.ExitStack() as cleanup:
            for side in self._sides:
                cleanup.callback(side.writer.flush)
            for index in range(self.schedule.most):
                due = self._cells_for_round(cells, index, cells_in_diff)
                for batch in batches(due, cost, width, gpu=self._gpu, compiled=index > 0):
                    self._run_batch(batch, index)
        if every_overlay:
            require_all_used([side.environment for side in self._sides], [side.writer.run for side in self._sides])
        for side in self._sides:
            side.writer.finish(self.cells)
        return [side.writer.run for side in self._sides]

    def _cells_for_round(self, cells: Cells, index: int, cells_in_diff: int) -> Cells:
        results = {(backend, case): self._results(backend, case) for backend in cells for case in cells[backend]}
        timed_cells = cells_in_diff or sum(map(self.schedule.comparable, results.values()))
        due: Cells = {}
        for (backend, case), found in results.items():
            checked = all(side.writer.holds(backend, case.id, self._targets) for side in self._sides)
            if self.schedule.wants(found, index, timed_cells) or not (index or checked):
                due.setdefault(backend, []).append(case)
        count = sum(map(len, due.values())) * len(self._sides)
        timing = count * max(self.schedule.sure - index, 1) * ROUND_WORK
        if index:
            self._progress.expect(timing)
        else:
            self._progress.start(count + timing)
        return due

    def _results(self, backend: str, case: Case) -> list[Result]:
        return list(filter(None, (side.writer.get(backend, case.id) for side in self._sides)))

    def _run_batch(self, batch: list[Task], index: int) -> None:
        rows = [[self._workload.runner(side, task.backend) for side in self._sides] for task in batch]
        cases = {runner: task.cases for task, row in zip(batch, rows, strict=True) for runner in row}
        together = min(len(cases), self._jobs)
        memory = _SHARED_MEMORY / together if together > 1 else 1.0
        again_alone: list[tuple[CellRunner, Case]] = []

        def prepare(runner: CellRunner) -> None:
            for case in cases[runner]:
                if index or runner.side.writer.holds(runner.backend, case.id, self._targets):
                    self._warm(runner, case, index, memory)
                elif not self._check(runner, case, memory):
                    again_alone.append((runner, case))

        _each(self._pool, prepare, cases)
        for runner, case in again_alone:
            self._check(runner, case, 1.0)
        for task, row in zip(batch, rows, strict=True):
            for position, case in enumerate(task.cases):
                # The order turns about, so that going first favours neither side.
                for runner in row if (position + index) % 2 == 0 else reversed(row):
                    self._time(runner, case, index, cases)
        _each(self._pool, CellRunner.close, cases)

    def _check(self, runner: CellRunner, case: Case, memory_fraction: float) -> bool:
        """False if a neighbour may be why it failed, and so it is to be tried again alone."""
        with self._progress.step(f"checking {_label(runner, case)}", 1):
            results = runner.check(case, memory_fraction)
        if memory_fraction < 1 and any(map(may_be_a_neighbours, results)):
            return False
        for result in results:
            self._record(runner, result)
        return True

    def _warm(self, runner: CellRunner, case: Case, index: int, memory_fraction: float) -> None:
        result = runner.side.writer.get(runner.backend, case.id)
        if self._gpu and result and owes(result, index):
            with self._progress.step(f"loading {_label(runner, case)}", 0):
                runner.warm(case, memory_fraction)

    def _time(self, runner: CellRunner, case: Case, index: int, neighbours: Iterable[CellRunner]) -> None:
        result = runner.side.writer.get(runner.backend, case.id)
        with self._progress.step(f"round {index + 1}: {_label(runner, case)}", ROUND_WORK):
            if not result or not owes(result, index):
                return
            result = runner.time(result, index)
        on_gpu = result.rounds[-1].gpu_processes if result.rounds else None
        if (on_gpu or 0) > sum(worker.alive for each in neighbours for worker in each.workers.values()):
            runner.side.writer.note(Note.GPU_SHARED())
        self._record(runner, result)

    def _record(self, runner: CellRunner, result: Result) -> None:
        runner.side.update_run()
        runner.side.writer.record(result)
        if result.status in (Status.TIMEOUT, Status.CRASH):
            self._progress.say(f"{_label(runner, result.case)}: {result.outcome}")


def _label(runner: CellRunner, case: Case) -> str:
    return f"{runner.side.environment.name}: {runner.backend} {case.id}"


def _require_one_kind_of_device(sides: list[Side], selection: Selection) -> bool:
    gpu = any(side.gpu for side in sides)
    for side in sides:
        if side.gpu != gpu:
            raise ExecutionError(f"{side.environment.name} cannot use the GPU. Pass --device cpu to do without it.")
    if not gpu and selection.method.timer in ("profiler", "graph"):
        raise ExecutionError(f"--timer {selection.method.timer} needs a GPU. Leave it out to time on the CPU.")
    return gpu
