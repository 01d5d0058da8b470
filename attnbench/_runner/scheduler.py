"""Runs a workload in one or more environments: plans batches until every cell has the rounds that it needs."""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from attnbench._compare import speed
from attnbench._compare.rules import Rules
from attnbench._envs.environment import Environment
from attnbench._errors import ExecutionError
from attnbench._model.profile import Profile
from attnbench._model.run import Run
from attnbench._model.wording import Note
from attnbench._runner import profiling, resuming
from attnbench._runner.batch_runner import BatchRunner, in_parallel
from attnbench._runner.batches import batches, default_jobs, most_processes
from attnbench._runner.compile_times import CompileTimes
from attnbench._runner.connections.fork_server import Closed
from attnbench._runner.early_findings import EarlyFindings
from attnbench._runner.guards.overlay_use import require_all_used
from attnbench._runner.programs.workload import Programs
from attnbench._runner.progress import Progress
from attnbench._runner.rounds import Schedule
from attnbench._runner.side import Side
from attnbench._runner.state import State
from attnbench._runner.workloads import Cells, Workload
from attnbench._runner.workloads.attention import Attention
from attnbench._suites.programs import scratch
from attnbench._suites.selection import Selection
from attnbench._text import counted

# Of a budget, for stopping the workers and writing the report.
_ENDING_S = 1.0
_LATER_PROCESSES = 3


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
    rules: Rules | None = None,
) -> list[Run]:
    """Each run is saved to its path as it grows, and continues its `earlier` one. No worker outlives the call.

    With `every_overlay`, some cell must load each layer of an ENV: the selection is all that the user asked for.
    With `rules`, findings are told as they settle.
    """
    started = time.monotonic()
    with (
        scratch() if selection.program else contextlib.nullcontext() as folder,
        opened(environments, selection) as (sides, pool),
    ):
        workload = Programs(selection, folder, progress, paths) if folder else workload
        scheduler = Scheduler(sides, selection, progress, pool, threshold, workload)
        runs = scheduler.new_runs(comparison_id(len(sides), earlier), earlier)
        for old, run in zip(earlier, runs, strict=False):
            resuming.require_same(old, run)
            resuming.require_planned(old, scheduler.cells, selection.planned_targets)
            resuming.continue_from(old, run)
            run.results = old.results
        scheduler.begin(runs, paths, rules)
        deadline = started + selection.budget_s - _ENDING_S if selection.budget_s else None
        runs = scheduler.run(scheduler.cells, every_overlay=every_overlay, deadline=deadline)
        _record_profile(sides, progress.take_spans(), started)
        return runs


def _record_profile(sides: list[Side], before: list[profiling.Span], started: float) -> None:
    spans = [*before, *(span for side in sides for span in side.spans)]
    wall_s = profiling.wall_seconds(spans, min([started, *(span.start for span in before)]), time.monotonic())
    for side in sides:
        side.writer.run.profile = Profile(wall_s, profiling.worker_seconds(side.spans))
        side.writer.save()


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
                cleanup.callback(side.stop_workers)
            return pool

        in_parallel(new_pool(default_jobs(1 << 60)), Side.open, sides)
        yield sides, new_pool(selection.jobs or default_jobs(min(side.probe.memory_bytes for side in sides)))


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
        self._sides, self._selection, self._progress, self._pool = sides, selection, progress, pool
        memory_bytes = min(side.probe.memory_bytes for side in sides)
        self._jobs = selection.jobs or default_jobs(memory_bytes)
        self._processes = most_processes(self._jobs, memory_bytes)
        self._gpu = _require_one_kind_of_device(sides, selection)
        self._workload = workload or Attention(selection)
        self._findings: EarlyFindings | None = None
        self.cells = self._workload.cells(sides)
        self.schedule = Schedule(len(sides), selection.rounds, self._gpu, threshold)

    def new_runs(self, comparison: str, earlier: Sequence[Run]) -> list[Run]:
        olds: Sequence[Run | None] = earlier or [None] * len(self._sides)
        return [side.new_run(list(self.cells), comparison, old) for side, old in zip(self._sides, olds, strict=True)]

    def begin(self, runs: Sequence[Run], paths: Sequence[Path | None], rules: Rules | None = None) -> None:
        for side, run, path in zip(self._sides, runs, paths, strict=True):
            side.begin(run, path)
        self._findings = EarlyFindings(runs, rules, self._progress.say) if rules else None

    def run(
        self, cells: Cells, cells_in_diff: int = 0, *, every_overlay: bool = False, deadline: float | None = None
    ) -> list[Run]:
        """Does what `cells` still lack. `cells_in_diff` is given where they are only a shard of the diff."""
        state = State(self._sides, cells, self._selection.planned_targets, self.schedule, cells_in_diff)
        runner = BatchRunner(state, self._workload, self._pool, self._jobs, self._progress, self._findings)
        compile_times = CompileTimes(state, self._workload, self._progress)
        with contextlib.ExitStack() as cleanup:
            for side in self._sides:
                cleanup.callback(side.writer.flush)
            cleanup.callback(runner.close)
            if deadline is not None:
                cleanup.enter_context(self._until(deadline, state, lambda: compile_times.any_is_open(cells)))
            while due := state.due():
                self._run_due(due, runner, state, hurried=deadline is not None)
            compile_times.confirm(cells)
        runs = [side.writer.run for side in self._sides]
        if state.falls_short():
            return runs
        if every_overlay:
            require_all_used([side.environment for side in self._sides], runs)
        for side in self._sides:
            side.writer.finish(self.cells)
        return runs

    def _run_due(self, due: Cells, runner: BatchRunner, state: State, *, hurried: bool) -> None:
        """When `hurried`, no cell is timed while another waits for its check, and the quickest checks come first."""
        unchecked = state.unchecked()
        if hurried and unchecked:
            cost = functools.partial(runner.cost_s, unchecked)
            due = {backend: unchecked[backend] for backend in sorted(unchecked, key=cost)}
        elif hurried:
            due = state.by_urgency(due)
        width, jobs = (max(count // len(self._sides), 1) for count in (self._processes, self._jobs))
        if not unchecked:  # each task may then get several processes
            jobs = max(jobs // _LATER_PROCESSES, 1)
        planned = runner.plan(list(batches(due, runner.cost, width, jobs, gpu=self._gpu)), self._processes)
        for batch in planned:
            runner.prepare(batch, quickest_first=hurried)
            if not (hurried and unchecked and len(planned) > 1):
                runner.time(batch)
            runner.stop(batch)

    @contextlib.contextmanager
    def _until(self, deadline: float, state: State, compile_time_is_open: Callable[[], bool]) -> Iterator[None]:
        """Stops the work at the deadline, wherever it is, and notes what stayed open."""

        def stop() -> None:
            for side in self._sides:
                side.stop_workers()

        timer = threading.Timer(deadline - time.monotonic(), stop)
        timer.daemon = True
        self._progress.deadline = deadline
        timer.start()
        try:
            yield
        except Closed:
            timer.join()
            self._pool.shutdown(cancel_futures=True)
            state.drop_unpaired_rounds()
            unchecked, due = (sum(map(len, cells.values())) for cells in (state.unchecked(), state.due()))
            counts = {"unchecked": counted(unchecked, "cell"), "unsettled": counted(due - unchecked, "cell")}
            note = Note.BUDGET_SPENT_CHECKING if unchecked else Note.BUDGET_SPENT_TIMING
            seconds = f"{self._selection.budget_s:g}"
            notes = [note(seconds=seconds, **counts)] if due else []
            notes += [Note.BUDGET_SPENT_COMPILING(seconds=seconds)] if compile_time_is_open() else []
            for side, each in itertools.product(self._sides, notes):
                side.writer.note(each)
        finally:
            timer.cancel()


def _require_one_kind_of_device(sides: list[Side], selection: Selection) -> bool:
    gpu = any(side.gpu for side in sides)
    for side in sides:
        if side.gpu != gpu:
            raise ExecutionError(f"{side.environment.name} cannot use the GPU. Pass --device cpu to do without it.")
    if not gpu and selection.method.timer in ("profiler", "graph"):
        raise ExecutionError(f"--timer {selection.method.timer} needs a GPU. Leave it out to time on the CPU.")
    return gpu
