"""Runs batches: their processes check or load their cells side by side, and then time them, one at a time."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from typing import TypeVar

from attnbench._grouping import grouped
from attnbench._model.case import Case
from attnbench._model.result import Result, Status
from attnbench._model.wording import Note
from attnbench._runner.batches import Task
from attnbench._runner.connections.worker import may_be_a_neighbours
from attnbench._runner.durations import Durations
from attnbench._runner.early_findings import ALWAYS_TOLD, EarlyFindings
from attnbench._runner.progress import Progress
from attnbench._runner.rounds import ROUNDS_PER_PROCESS, owes
from attnbench._runner.state import State
from attnbench._runner.time_left import TimeLeft, Timing
from attnbench._runner.workloads import CellRunner, Cells, CompileCost, Workload

_T = TypeVar("_T")

# What workers that run together may take of the device's memory; their contexts need the rest.
_SHARED_MEMORY = 0.8
# For the time left, by whether there is a GPU: a process's start, and a cell's rounds beyond its sure ones.
_START_S, _EXTRA_ROUNDS = {True: 1.5, False: 0.3}, {True: 2.5, False: 1.0}
# What loading the cells on a GPU for later rounds costs, as a share of checking them all.
_RELOAD_SHARE = 0.3
# For each backend and side. A cell that is open after some of them is as likely to need as many more.
_PROCESSES_TO_COME = 6
# A GPU's driver makes and ends contexts one at a time.
_CONTEXT_S = 0.12


def in_parallel(pool: ThreadPoolExecutor, function: Callable[[_T], None], items: Iterable[_T]) -> None:
    for future in as_completed([pool.submit(function, item) for item in items]):
        future.result()


@dataclass
class Batch:
    tasks: list[Task]
    # By task, by process and by side. Later rounds start several processes for a task, where there is room.
    runners: list[list[list[CellRunner]]]
    cases: dict[CellRunner, list[Case]]


class BatchRunner:
    def __init__(
        self,
        state: State,
        workload: Workload,
        pool: ThreadPoolExecutor,
        jobs: int,
        progress: Progress,
        findings: EarlyFindings | None,
    ) -> None:
        self._state, self._workload, self._pool, self._jobs = state, workload, pool, jobs
        self._progress, self._findings = progress, findings
        self._durations = {side: Durations(side, workload) for side in state.sides}
        self._left = TimeLeft(jobs)
        self._stopping: list[Future[None]] = []

    def cost(self, backend: str, cases: Sequence[Case]) -> CompileCost:
        costs = (each.cost(backend, cases) for each in self._durations.values())
        return max(costs, key=lambda cost: cost.binaries * cost.seconds_each)

    def cost_s(self, cells: Cells, backend: str) -> float:
        binaries, seconds_each = self.cost(backend, cells[backend])
        return binaries * seconds_each

    def plan(self, batches: list[list[Task]], processes: int) -> list[Batch]:
        planned = [self._batch(tasks, processes) for tasks in batches]
        steps = {runner: self._steps_s(runner, cases) for each in planned for runner, cases in each.cases.items()}
        timings = {}
        for backend, tasks in grouped(itertools.chain(*batches), lambda task: task.backend).items():
            steps_s = sum(sum(seconds) for runner, seconds in steps.items() if runner.backend == backend)
            timings[backend] = self._timing(backend, [case for task in tasks for case in task.cases], steps_s)
        self._left.expect({runner: (runner.backend, seconds) for runner, seconds in steps.items()}, timings)
        self._progress.forecast(self._left.seconds)
        return planned

    def prepare(self, batch: Batch, *, quickest_first: bool) -> None:
        together = min(len(batch.cases), self._jobs)
        memory = _SHARED_MEMORY / together if together > 1 else 1.0
        again_alone: list[tuple[CellRunner, Case]] = []

        def prepare(runner: CellRunner) -> None:
            for case in batch.cases[runner]:
                with self._left.step(runner):
                    if runner in starts:
                        starts[runner].result()
                    if self._state.holds(runner.side, runner.backend, case):
                        self._warm(runner, case, memory)
                    elif any(map(may_be_a_neighbours, results := self._check(runner, case, memory))) and memory < 1:
                        again_alone.append((runner, case))
                    else:
                        self._record_check(runner, case, results)
                self._left.prepared(runner.backend, to_be_timed=_works_natively(runner, case))
            if not any(_works_natively(runner, case) for case in batch.cases[runner]):  # so there is nothing to time
                runner.close()

        def order(runner: CellRunner) -> tuple[bool, float]:
            seconds = sum(self._steps_s(runner, batch.cases[runner]))
            return not runner.side.is_ready_for(runner.backend), seconds if quickest_first else -seconds

        runners = sorted(batch.cases, key=order)
        with self._started_ahead(runners, batch) as starts:
            in_parallel(self._pool, prepare, runners)
        for runner, case in again_alone:
            check = functools.partial(self._check, runner, case, 1.0)
            self._record_check(runner, case, self._with_room(batch, runner, check))

    def time(self, batch: Batch) -> None:
        self._await_stops()  # the end of a context would disturb the GPU
        runners = {
            (task.backend, case): rows
            for task, rows in zip(batch.tasks, batch.runners, strict=True)
            for case in task.cases
        }
        state, places = self._state, range(max(map(len, batch.runners)))
        # Each process takes two rounds in turn, one in each order of the sides.
        for pair, place, second in itertools.product(range(ROUNDS_PER_PROCESS // 2), places, (False, True)):
            for backend, case in sorted(runners, key=lambda cell: state.urgency(*cell)):
                rows = runners[backend, case]
                row = rows[place] if place < len(rows) and case in batch.cases[rows[place][0]] else []
                if not row or ((pair or second) and not self._shares_rounds(row, case)):
                    continue
                if (index := state.next_round(backend, case)) is None:
                    del runners[backend, case]
                    continue
                results, starts_a_pair = state.native(backend, case), pair and index % 2 == 0
                if not (starts_a_pair and state.schedule.wants_another_process(results, state.timed_cells)):
                    self._take_round(batch, row, case, index)

    def stop(self, batch: Batch) -> None:
        """Beside the start of the next batch."""
        self._await_stops()
        for runner in batch.cases:
            runner.begin_closing()
        self._stopping = [self._pool.submit(_close_all, batch.cases)]

    def close(self) -> None:
        for durations in self._durations.values():
            durations.save()

    @contextlib.contextmanager
    def _started_ahead(self, runners: list[CellRunner], batch: Batch) -> Iterator[dict[CellRunner, Future[None]]]:
        """A later round's process mostly waits for the driver to make its context, for which it needs no job."""
        pool = ThreadPoolExecutor(self._jobs)
        try:
            yield {each: pool.submit(each.start) for each in runners if self._to_warm(each, batch.cases[each][0])}
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # after an error, closing the sides ends the others

    def _await_stops(self) -> None:
        while self._stopping:
            self._stopping.pop().result()

    def _timing(self, backend: str, cases: list[Case], steps_s: float) -> Timing:
        schedule = self._state.schedule
        nexts = [self._state.next_round(backend, case) or 0 for case in cases]
        extra = _EXTRA_ROUNDS[schedule.gpu] if schedule.most > schedule.sure else 0
        rounds = schedule.sides * sum(max(schedule.sure - index, 1) + extra for index in nexts)
        if not schedule.gpu:
            return Timing(rounds)
        if schedule.rounds:
            processes = schedule.most - min(nexts) - 1
            reloads = processes * (1 if min(nexts) else _RELOAD_SHARE)
        else:
            processes, reloads = (_PROCESSES_TO_COME, _RELOAD_SHARE) if extra else (0, 0)
        return Timing(rounds, reloads * steps_s / self._jobs + processes * schedule.sides * _CONTEXT_S)

    def _batch(self, tasks: list[Task], processes: int) -> Batch:
        sides, batch = self._state.sides, Batch(tasks, [], {})
        room = max(processes // (len(tasks) * len(sides)), 1)
        for task in tasks:
            first = [self._workload.runner(side, task.backend) for side in sides]
            wanted = {case: min(self._processes_wanted(first, case), room) for case in task.cases}
            later = (
                [self._workload.runner(side, task.backend) for side in sides] for _ in range(1, max(wanted.values()))
            )
            batch.runners.append([first, *later])
            for place, row in enumerate(batch.runners[-1]):
                batch.cases |= {runner: [case for case in task.cases if place < wanted[case]] for runner in row}
        return batch

    def _processes_wanted(self, row: list[CellRunner], case: Case) -> int:
        """On each side. Starting several at once takes little longer than one, where cores are free."""
        schedule, index = self._state.schedule, self._state.next_round(row[0].backend, case)
        if not index:
            return 1
        if self._shares_rounds(row, case):
            return schedule.later_processes(self._state.native(row[0].backend, case), index)
        return max(min(max(schedule.sure - index, self._jobs // (2 * schedule.sides)), schedule.most - index), 1)

    def _steps_s(self, runner: CellRunner, cases: list[Case]) -> list[float]:
        expected = self._durations[runner.side].expected(runner.backend, cases)
        first, *others = (
            each.compiling + (0 if self._state.holds(runner.side, runner.backend, case) else each.checking)
            for case, each in zip(cases, expected, strict=True)
        )
        return [first + _START_S[runner.side.gpu], *others]

    def _shares_rounds(self, row: list[CellRunner], case: Case) -> bool:
        results = ((runner, runner.side.writer.get(runner.backend, case.id)) for runner in row)
        able = all(runner.shares_rounds(result) for runner, result in results if result)
        return able and self._state.schedule.shares_processes

    def _check(self, runner: CellRunner, case: Case, memory_fraction: float) -> list[Result]:
        before = runner.seconds()
        with self._progress.step(f"checking {_label(runner, case)}"):
            results = runner.check(case, memory_fraction)
        if spent := runner.seconds() - before:
            self._durations[runner.side].learn(runner.backend, case, spent)
        return results

    def _record_check(self, runner: CellRunner, case: Case, results: list[Result]) -> None:
        for result in results:
            self._record(runner, result)
        self._state.note_checked(runner.side, runner.backend, case)
        if self._findings and self._state.is_checked(runner.backend, case):
            self._findings.checked(self._state.results(runner.backend, case))

    def _to_warm(self, runner: CellRunner, case: Case) -> Result | None:
        result, index = runner.side.writer.get(runner.backend, case.id), self._state.next_round(runner.backend, case)
        return result if runner.side.gpu and result and owes(result, index or 0) else None

    def _warm(self, runner: CellRunner, case: Case, memory_fraction: float) -> None:
        if result := self._to_warm(runner, case):
            with self._progress.step(f"loading {_label(runner, case)}"):
                runner.warm(result, memory_fraction)

    def _take_round(self, batch: Batch, row: list[CellRunner], case: Case, index: int) -> None:
        state, backend, shared = self._state, row[0].backend, self._shares_rounds(row, case)
        bursts = state.schedule.bursts(state.native(backend, case), index, shared=shared)
        # The order turns about, so that going first favours neither side.
        for runner in row if (state.positions[backend, case] + index) % 2 == 0 else reversed(row):
            if (result := runner.side.writer.get(backend, case.id)) and owes(result, index):
                self._time(batch, runner, result, index, bursts, shared=shared)
        if self._findings and state.next_round(backend, case) is None:
            self._findings.checked(state.results(backend, case))  # it may have failed in this round
            results = [side.writer.get(backend, case.id) for side in state.sides]
            self._findings.timed(results, state.schedule.judge(state.timed_cells))

    def _time(self, batch: Batch, runner: CellRunner, result: Result, index: int, bursts: int, *, shared: bool) -> None:
        with self._progress.step(f"round {index + 1}: {_label(runner, result.case)}"), self._left.round(runner.backend):
            [timed] = self._with_room(batch, runner, lambda: [runner.time(result, index, bursts, shared=shared)])
            on_gpu = timed.rounds[-1].gpu_processes if timed.rounds else None
            if (on_gpu or 0) > sum(worker.alive for each in batch.cases for worker in each.workers.values()):
                runner.side.writer.note(Note.GPU_SHARED())
            self._record(runner, timed, soon=timed.status is not Status.OK)

    def _with_room(self, batch: Batch, runner: CellRunner, work: Callable[[], list[Result]]) -> list[Result]:
        """Processes that only wait hold memory too. They start again when they are needed."""
        others = [each for each in batch.cases if each is not runner]
        results = work()
        crowded = any(worker.alive for each in others for worker in each.workers.values())
        if (crowded or self._stopping) and any(result.status is Status.OOM for result in results):
            self._await_stops()
            _close_all(others)
            return work()
        return results

    def _record(self, runner: CellRunner, result: Result, *, soon: bool = True) -> None:
        runner.side.update_run()
        runner.side.writer.record(result, soon=soon)
        if result.status in ALWAYS_TOLD:
            self._progress.say(f"{_label(runner, result.case)}: {result.outcome}")


def _works_natively(runner: CellRunner, case: Case) -> bool:
    result = runner.side.writer.get(runner.backend, case.id)
    return bool(result and result.status is Status.OK)


def _close_all(runners: Iterable[CellRunner]) -> None:
    for runner in runners:
        runner.close()


def _label(runner: CellRunner, case: Case) -> str:
    return f"{runner.side.environment.name}: {runner.backend} {case.id}"
