"""The launches of one cell on both sides, and the means to compile, check and time any launch."""

from __future__ import annotations

import contextlib
import functools
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from attnbench._bisect.steps import StepRunner
from attnbench._compare.findings import Change, Kind
from attnbench._compare.speed import Judge
from attnbench._model import programs, recording
from attnbench._model.case import Case
from attnbench._model.launch import Launch, data_folder, digest
from attnbench._model.message import Message
from attnbench._model.programs import Deviation, Watch
from attnbench._model.protocol import Compiled, Failed, plain
from attnbench._model.recording import Recorded
from attnbench._model.result import Check, Result, Round, Status
from attnbench._model.storage import structure
from attnbench._model.wording import Explaining
from attnbench._runner import scheduler
from attnbench._runner.batches import default_jobs
from attnbench._runner.programs import matching, watching
from attnbench._runner.programs.observations import Seen
from attnbench._runner.programs.replayer import Replayer
from attnbench._runner.side import Side
from attnbench._runner.workloads.without_gpu import TargetCheck
from attnbench._suites.programs import DEFAULT_MAX_BYTES, scratch

GOOD, BAD = 0, 1
SIDES = ("good", "bad")
_BACKEND = "launches"
_MOST_BYTES = 4 * DEFAULT_MAX_BYTES  # of one side's tensors, of which a launch may take a quarter
# A change is confirmed by two processes. Further ones are for a change that is still open.
_FEWEST_PROCESSES, _MOST_PROCESSES, _ROUNDS_EACH = 2, 4, 4
# Each costs a start, which is about two compilations.
_MOST_COMPILERS, _LAUNCHES_PER_COMPILER = 4, 3

_T = TypeVar("_T")
Placed = tuple[int, Launch]  # a side, and what it is to launch


@dataclass(frozen=True)
class Pair:
    """One launch, as each side made it. One of the two may be None."""

    good: Recorded | None
    bad: Recorded | None

    @property
    def kernel(self) -> str:
        return next(filter(None, (self.bad, self.good))).launch.kernel


@dataclass(frozen=True)
class Outputs:
    agree: bool | None  # None if that cannot be told
    deviation: Deviation | None = None  # unless they agree, or the launch failed


def at_once(jobs: int, function: Callable[..., _T], *items: Iterable[Any]) -> list[_T]:
    """An interruption waits for none of the calls: closing the sides ends them."""
    pool = ThreadPoolExecutor(jobs)
    try:
        return list(pool.map(function, *items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextlib.contextmanager
def opened(runner: StepRunner, threshold: float, notes: list[Message]) -> Iterator[Launches]:
    """Whatever cannot be done is added to `notes`."""
    environments = [runner.good.environment, runner.bad.environment]
    with scratch() as folder, scheduler.opened(environments, runner.selection) as (sides, _):
        yield Launches(runner, sides, folder, threshold, notes)  # closing the sides ends every worker


class Launches:
    def __init__(
        self, runner: StepRunner, sides: Sequence[Side], folder: Path, threshold: float, notes: list[Message]
    ) -> None:
        self.regression, self.sides, self.folder = runner.regression, sides, folder
        self.target, self._selection = runner.regression.finding.target, runner.selection
        self.ends, self.notes = (runner.good, runner.bad), notes
        self.timeout_s = self._selection.timeout_s
        self._judge = Judge(threshold, cells=1, gpu=sides[BAD].gpu, interleaved=True)
        capture = self._selection.program and self._selection.program.capture
        self.folders = [self._new_folder(), *([capture.folder] if capture else [])]
        self._replayers = list(map(self._replayer, (GOOD, BAD)))

    @property
    def of_program(self) -> bool:
        return bool(self._selection.program)

    @property
    def arch(self) -> str:
        return self.target or self.sides[BAD].probe.fingerprint.arch

    def record(self, case: Case) -> list[Pair]:
        folders = [self._new_folder(), self._new_folder()]
        # A program may want its files to itself, and an autotuner needs the GPU so.
        tunes = not self.target and any(each.autotuned for each in self.regression.good.evidence)
        sides = at_once(1 if self.of_program or tunes else 2, self._record, self.sides, [case, case], folders)
        self.folders += folders
        self._replayers = self._renewed()
        by_launch = {id(each.launch): each for side in sides for each in side}
        rows = matching.matched([{(x.launch.kernel, x.launch.case): Seen(x.launch) for x in side} for side in sides])
        if self.of_program:
            rows = {key: row for key, row in rows.items() if key == (self.regression.finding.backend, case.id)}
        return [Pair(*(by_launch[id(seen.launch)] if seen else None for seen in row)) for row in rows.values()]

    def compiled(self, side: int, launches: Sequence[Launch]) -> list[Result]:
        """Each result has its launch's evidence, or why it failed."""
        jobs = self._selection.jobs or default_jobs(self.sides[side].probe.memory_bytes)
        jobs = max(min(jobs, _MOST_COMPILERS, len(launches) // _LAUNCHES_PER_COMPILER), 1)
        replayers = [self._replayers[side], *(self._replayer(side) for _ in range(1, jobs))]
        shares = at_once(jobs, lambda at: [self._compile(replayers[at], x) for x in launches[at::jobs]], range(jobs))
        for replayer in replayers[1:]:
            replayer.close()
        return [shares[index % jobs][index // jobs] for index in range(len(launches))]

    def replayed(self, side: int, launch: Launch) -> Outputs:
        """How a side's outputs stand to those that the launch holds."""
        if not launch.ran or launch.unreplayable:
            return Outputs(None)
        replayer = self._replayers[side]
        try:
            replayed = replayer.run(launch, self.target)
        except Failed:
            return Outputs(False)
        if replayed.limit or replayed.fault:
            return Outputs(False if replayed.fault else None)
        try:
            deviation = replayer.deviation(launch, launch.outputs, replayed.written, sampled=(False, replayed.sampled))
        except Failed:
            return Outputs(None)
        if deviation.excess <= 1:
            return Outputs(True if any(launch.outputs) else None)
        return Outputs(None) if launch.unordered or deviation.few_integers else Outputs(False, deviation)

    def is_steady(self, side: int, launch: Launch) -> bool:
        """Whether a side gives again what it gave when the launch was recorded. If not, a note says so."""
        if not (steady := self.replayed(side, launch).agree is not False):
            self.note(Explaining.UNSTEADY(kernel=launch.kernel, side=SIDES[side]))
        return steady

    def is_right_on_good_side(self, case: Case) -> bool:
        worker = self.sides[GOOD].worker(self.regression.finding.backend)
        try:
            return structure(worker.ask("check", case=case.id, memory_fraction=1.0), Result).status is Status.OK
        except Failed:
            return False
        finally:
            worker.stop()

    def note(self, message: Message) -> None:
        if message not in self.notes:
            self.notes.append(message)

    def interpreted(self) -> Result:
        """An attention cell on the bad side, as if it had compiled: the interpreter ignores a launch's options."""
        finding, side = self.regression.finding, self.sides[BAD]
        worker = functools.cache(functools.partial(side.worker, finding.backend))
        built = Result(finding.backend, finding.case, Status.OK, target=self.target, checks=[Check.COMPILED])
        return TargetCheck(finding.backend, self.target, worker).finish(Compiled(built), full_shape=False)

    def dumped(self, side: int, launch: Launch) -> Path | None:
        """A folder with the files that `recording` names."""
        folder = self._new_folder()
        worker = self.sides[side].worker(_BACKEND, self._role, self.target, folders=self.folders)
        try:
            worker.ask("dump", launch=launch, folder=str(folder))
        except Failed as error:
            self.note(Explaining.NOT_DUMPED(kernel=launch.kernel, side=SIDES[side], reason=error.failure.reason))
            return None
        finally:
            worker.stop()
        return folder

    def times(self, placed: Sequence[Placed], compared: Sequence[tuple[int, int]] = ()) -> list[Result]:
        """Interleaved, until each of `compared` has a verdict. With none of those, one round. A failure has no time."""
        finding, names = self.regression.finding, [digest(plain(launch)) for _, launch in placed]
        results = [Result(finding.backend, finding.case, Status.OK) for _ in placed]
        for name, (_, launch) in zip(names, placed, strict=True):
            programs.timed_file(self.folders[0], _BACKEND, name).write_text(json.dumps(plain([launch])))
        rounds = _ROUNDS_EACH if compared else 1
        for process in range(_MOST_PROCESSES):
            workers = [side.worker(_BACKEND, folders=self.folders) for side in self.sides]
            for index in range(process * rounds, (process + 1) * rounds):
                for place in range(len(placed))[:: -1 if index % 2 else 1]:
                    side, launch = placed[place]
                    if results[place].status is not Status.OK:  # a hang would cost --timeout in every round
                        continue
                    try:
                        answer = workers[side].ask("time", case=names[place], checked_hash="", bursts=1)
                    except Failed as error:
                        results[place].status, reason = error.failure.status, error.failure.reason
                        self.note(Explaining.NOT_TIMED(kernel=launch.kernel, side=SIDES[side], reason=reason))
                        continue
                    taken = structure({**answer, "index": index, "process": process * rounds}, Round)
                    results[place].rounds.append(taken)
            for worker in workers:
                worker.stop()
            unsettled = any(self.weigh(results[a], results[b])[0] is Kind.INCONCLUSIVE for a, b in compared)
            if not compared or (process + 1 >= _FEWEST_PROCESSES and not unsettled):
                break
        return results

    def weigh(self, before: Result, after: Result) -> tuple[Kind | None, Change | None]:
        return self._judge.weigh(before, after) if before.time_us and after.time_us else (None, None)

    @property
    def _role(self) -> str:
        return "compile" if self.target else "native"

    def _record(self, side: Side, case: Case, folder: Path) -> list[Recorded]:
        program, backend = self._selection.program, self.regression.finding.backend
        if program and program.capture:
            return [Recorded(replace(each)) for each in program.capture.launches]
        if program:
            seen = watching.watch(side, self._selection, self.target, folder).launches.values()
            return [Recorded(each.launch, each.evidence) for each in seen]
        info = side.probe.backends.get(backend)
        role = "inductor" if self.target and info and info.triton_on_gpu_only else self._role
        worker, file = side.worker(backend, role, self.target), folder / recording.LAUNCHES_FILE
        try:
            worker.ask("record", case=case.id, watch=Watch(str(folder), self.target, _MOST_BYTES))
        except Failed as error:  # the file has all up to the launch that failed
            if side.is_baseline or self.regression.bad.status is Status.OK:
                self.note(Explaining.NOT_RECORDED(side=side.environment.name, reason=error.failure.reason))
        worker.stop()
        return [structure(each, Recorded) for each in json.loads(file.read_bytes())] if file.exists() else []

    def _compile(self, replayer: Replayer, launch: Launch) -> Result:
        finding = self.regression.finding
        try:
            return Result(finding.backend, finding.case, Status.OK, evidence=[replayer.inspect(launch, self.target)])
        except Failed as error:
            return error.failure.result(finding.backend, finding.case)

    def _replayer(self, side: int) -> Replayer:
        return Replayer(self.sides[side], list(self.folders), self._selection.timeout_s)

    def _renewed(self) -> list[Replayer]:
        """A worker knows only the folders that there were at its start."""
        for replayer in self._replayers:
            replayer.close()
        return list(map(self._replayer, (GOOD, BAD)))

    def _new_folder(self) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        data_folder(folder).mkdir()
        return folder
