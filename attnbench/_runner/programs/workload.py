"""The cells of a program or a capture. They are checked on all sides together, and the scheduler then times them."""

from __future__ import annotations

import contextlib
import json
import math
import queue
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from attnbench._errors import InputError
from attnbench._model import programs
from attnbench._model.case import Case
from attnbench._model.launch import data_folder
from attnbench._model.program_case import PROGRAM, TESTS, as_case
from attnbench._model.protocol import plain
from attnbench._model.result import Check, Result, Status
from attnbench._model.wording import Watched
from attnbench._runner.batch_runner import in_parallel
from attnbench._runner.batches import default_jobs
from attnbench._runner.connections.worker import Worker
from attnbench._runner.programs import judging, matching, watching
from attnbench._runner.programs.matching import Row
from attnbench._runner.programs.observations import Key, Observations, Outcome, Seen
from attnbench._runner.programs.replayer import Replayer
from attnbench._runner.progress import Progress
from attnbench._runner.side import Side
from attnbench._runner.workloads import CellRunner, Cells, CompileCost
from attnbench._suites.selection import Selection

# A further set of workers costs seconds to start, which fewer launches do not earn.
_LAUNCHES_PER_JOB = 8
_RELOAD_SECONDS = 0.1  # for a launch that is in the compile cache


class Programs:
    def __init__(
        self, selection: Selection, folder: Path, progress: Progress, run_files: Sequence[Path | None]
    ) -> None:
        """Each side's log is kept beside its run file."""
        assert selection.program
        self._selection, self._program, self._folder = selection, selection.program, folder
        self._progress, self._run_files = progress, run_files
        self._sides: list[Side] = []
        self._data: list[Path] = [self._program.capture.folder] if self._program.capture else []
        self._results: dict[tuple[Side, str, str], list[Result]] = {}
        self._cells: dict[Key, None] = {}

    def cells(self, sides: Sequence[Side]) -> Cells:
        self._sides = list(sides)
        for side in sides:
            data_folder(self.folders_of(side)[0]).mkdir(parents=True)
        for target in [""] if sides[0].gpu else self._selection.planned_targets:
            if self._program.capture:
                launches = self._program.capture.launches
                rows: dict[Key, Row] = {
                    (each.kernel, each.case): [Seen(each, borrowed=True) for _ in sides] for each in launches
                }
                self._check_launches(rows, target)
            else:
                self._check_program(target)
        if not self._cells:
            raise InputError("No launch or test has that --case or --backend. Give them as a report prints them.")
        cells: Cells = {}
        for backend, case in self._cells:
            cells.setdefault(backend, []).append(as_case(case))
        return cells

    def compile_cost(self, side: Side, backend: str, cases: Sequence[Case]) -> CompileCost:
        return CompileCost(len(cases), _RELOAD_SECONDS if side.gpu else 0.0)

    def runner(self, side: Side, backend: str) -> CellRunner:
        return _Runner(side, backend, self)

    def results_of(self, side: Side, backend: str, case: Case) -> list[Result]:
        return self._results.get((side, backend, case.id), [])

    def folders_of(self, side: Side) -> list[Path]:
        own = [self._folder / f"replays-{index}" for index in range(len(self._sides))]
        return [own[self._sides.index(side)], *own, *self._data]

    def _check_program(self, target: str) -> None:
        # One side after the other, since a program may want the whole GPU, a port, or its output files to itself.
        seen = [self._watch(side, target) for side in self._sides]
        tests = [*self._program.tests, *(test for each in seen for test in each.tests)]
        for each in seen:
            each.account_for(tests)
        rows = matching.matched([each.launches for each in seen])
        for row in rows.values() if not self._selection.base else ():
            _lend_what_was_not_reached(row, seen)
        self._check_launches(rows, target)
        for side, each in zip(self._sides, seen, strict=True):
            for test, outcome in each.tests.items():
                if self._program.selects(TESTS, test):
                    self._add(side, _result(TESTS, test, outcome, target))
        # It says why a cell that was asked for is not there.
        if self._program.selects(PROGRAM, self._program.id) or (
            not self._cells and any(x.program.failure for x in seen)
        ):
            for side, each in zip(self._sides, seen, strict=True):
                self._add(side, _result(PROGRAM, self._program.id, each.program, target))

    def _watch(self, side: Side, target: str) -> Observations:
        index = self._sides.index(side)
        folder = self._folder / f"program-{index}-{target}"
        self._data.append(folder)
        self._progress.start(0)  # nothing says how long it will take
        with self._progress.step(f"{side.environment.name}: running {self._program.id}"):
            try:
                seen = watching.watch(side, self._selection, target, folder)
            finally:
                self._keep_log(programs.log_file(folder), self._run_files[index], target)
        side.notes += [*seen.notes, *([] if seen.launches else [Watched.NO_LAUNCH()])]
        for launch in (each.launch for each in seen.launches.values()):
            if launch.functions and not launch.generated:
                side.sources.setdefault(launch.kernel, launch.code)
        return seen

    def _keep_log(self, log: Path, run_file: Path | None, target: str) -> None:
        if run_file and log.exists() and (run_file.is_file() or not run_file.exists()):
            several = len(self._selection.planned_targets) > 1
            kept = run_file.with_name(".".join([run_file.stem, *([target] if several else []), watching.LOG_ENDING]))
            watching.keep_log(log, kept)
            self._progress.say(f"The program's output is in {kept}")

    def _check_launches(self, rows: dict[Key, Row], target: str) -> None:
        selection, waiting = self._selection, queue.SimpleQueue[Key]()
        setting = judging.Setting(target, bool(self._program.capture), bool(selection.base), bool(selection.keep_ir))
        attempts: dict[Key, list[judging.Attempt | None]] = {key: [] for key in rows if self._program.selects(*key)}
        for key in attempts:
            waiting.put(key)

        def work(_: int) -> None:
            replayers = [Replayer(side, self.folders_of(side), selection.timeout_s) for side in self._sides]
            with contextlib.suppress(queue.Empty):
                while True:
                    key = waiting.get_nowait()
                    with self._progress.step(f"checking {' '.join(key)}", work=1):
                        attempts[key] = judging.judge(key, rows[key], replayers, setting)
            for replayer in replayers:
                replayer.close()

        jobs = selection.jobs or default_jobs(min(side.probe.memory_bytes for side in self._sides))
        jobs = max(min(jobs // len(self._sides), math.ceil(len(attempts) / _LAUNCHES_PER_JOB)), 1)
        self._progress.start(len(attempts))
        pool = ThreadPoolExecutor(jobs)
        try:
            in_parallel(pool, work, range(jobs))
        finally:
            pool.shutdown(wait=False)  # after an error, closing the sides ends the others
        for side, attempt in (pair for row in attempts.values() for pair in zip(self._sides, row, strict=True)):
            if attempt:
                self._add(side, attempt.result)
            if attempt and attempt.launch and side.gpu:
                file = programs.timed_file(self.folders_of(side)[0], attempt.result.backend, attempt.result.case.id)
                file.write_text(json.dumps(plain([attempt.launch, *attempt.picks])))

    def _add(self, side: Side, result: Result) -> None:
        self._cells[result.backend, result.case.id] = None
        self._results.setdefault((side, result.backend, result.case.id), []).append(result)


def _lend_what_was_not_reached(row: Row, sides: Sequence[Observations]) -> None:
    """A program stops at its first broken kernel, and its user wants to know of them all."""
    if not (first := row[0]) or first.failure or first.launch.generated or not first.launch.functions:
        return
    for index, seen in enumerate(sides):
        if not row[index] and seen.outcome_of(first.test).failed and not sides[0].outcome_of(first.test).failed:
            row[index] = replace(first, evidence=None, notes=[Watched.NOT_REACHED()], borrowed=True)


def _result(backend: str, name: str, outcome: Outcome, target: str) -> Result:
    if outcome.failure:
        return outcome.failure.result(backend, as_case(name), target)
    result = Result(backend, as_case(name), Status.OK, target=target, checks=[Check.RAN], notes=outcome.notes)
    result.unchecked = outcome.unchecked
    return result


class _Runner(CellRunner):
    def __init__(self, side: Side, backend: str, workload: Programs) -> None:
        super().__init__(side, backend)
        self._workload = workload

    def check(self, case: Case, memory_fraction: float) -> list[Result]:
        results = self._workload.results_of(self.side, self.backend, case)
        executed = (each for each in results if each.status is Status.OK and Check.EXECUTED in each.checks)
        if result := next(executed, None):
            self.warm(result, memory_fraction)
        return results

    def shares_rounds(self, result: Result) -> bool:
        return True  # a launch has its config, so no process chooses anything

    def time(self, result: Result, index: int, bursts: int, *, shared: bool) -> Result:
        timed = super().time(result, index, bursts, shared=shared)
        timed.launches, timed.test = result.launches, result.test  # a failure is a new result
        return timed

    def worker(self, role: str = "native", target: str = "") -> Worker:
        if (role, target) not in self.workers:
            self.workers[role, target] = self.side.worker(self.backend, folders=self._workload.folders_of(self.side))
        return self.workers[role, target]
