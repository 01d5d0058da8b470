"""Shards a selection's cases over jobs, gathers what they report, and starts again those that are lost."""

from __future__ import annotations

import contextlib
import json
import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from attnbench._envs.environment import Environment
from attnbench._errors import ExecutionError
from attnbench._model import storage
from attnbench._model.run import Run
from attnbench._runner import scheduler
from attnbench._runner.guards.overlay_use import require_all_used
from attnbench._runner.progress import Progress
from attnbench._runner.rounds import Schedule
from attnbench._runner.shards.merger import Merger
from attnbench._runner.shards.shard import Order, Report, dealt, size
from attnbench._suites.selection import Selection

# A node may fail twice by chance. A third loss has a cause that another try would meet again.
MOST_ATTEMPTS = 3
# For the estimate of the time left, in checks.
_ROUND_WORK = 0.2
_POLL_S = 0.5


class Launcher(Protocol):
    """Where jobs run."""

    remote: bool  # on other hosts, which share only some folders with this one

    def prepare(self, environments: Sequence[Environment], selection: Selection) -> int:
        """Returns how many jobs there may be."""

    def start(self, order: Order) -> str:
        """Returns the job's name, for people."""

    def endings(self) -> dict[str, str]:
        """The jobs that are over, and how each ended."""

    def close(self, *, finished: bool) -> None:
        """Ends the jobs that are not. If `finished`, they are about to end by themselves."""


@dataclass
class _Shard:
    order: Order
    job: str = ""
    attempts: int = 0
    last_read: bytes = b""
    report: Report = field(default_factory=Report)
    loss: str = ""  # set once it is given up

    @property
    def active(self) -> bool:
        return not (self.report.finished or self.loss)


def execute(
    environments: Sequence[Environment],
    selection: Selection,
    paths: Sequence[Path],
    progress: Progress,
    threshold: float,
    earlier: Sequence[Run],
    launcher: Launcher,
) -> list[Run]:
    """As `scheduler.execute`. The runs are incomplete if a job was given up. No job outlives the call."""
    most_cases = max(len(selection.planned_cases(gpu=gpu)) for gpu in (True, False))
    count = min(launcher.prepare(environments, selection), most_cases)
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=".attnbench-jobs-", dir=paths[0].parent if launcher.remote else None))
    comparison = scheduler.comparison_id(len(environments), earlier)
    order = Order(environments, selection, threshold, comparison, 0, count, (), folder.absolute() / "report")
    dispatch = _Dispatch(order, launcher, Merger(selection, paths, earlier), progress)
    runs: list[Run] = []
    try:
        runs = dispatch.run()
        return runs
    except KeyboardInterrupt:
        dispatch.gather()
        raise
    finally:
        launcher.close(finished=bool(runs))
        if dispatch.losses:
            progress.say(f"The jobs' logs are in {folder}")
        else:
            shutil.rmtree(folder, ignore_errors=True)


class _Dispatch:
    def __init__(self, order: Order, launcher: Launcher, merger: Merger, progress: Progress) -> None:
        self._order, self._launcher, self._merger, self._progress = order, launcher, merger, progress
        self._shards = [_Shard(replace(order, index=index)) for index in range(order.count)]
        self._counted_work: float | None = None
        self.losses = 0

    def run(self) -> list[Run]:
        earlier = self._merger.salvaged()
        for shard in self._shards:
            self._start(shard, earlier)
        self._progress.say(f"Started {', '.join(shard.job for shard in self._shards)}.")
        while active := [shard for shard in self._shards if shard.active]:
            self._wait(active)
            # Asked first, so that the last report of a job that has ended is there to be read.
            endings = self._launcher.endings()
            for shard in active:
                self._read(shard)
                if shard.job in endings and not shard.report.finished:
                    self._lose(shard, shard.report.error or endings[shard.job])
        return self._conclude([shard for shard in self._shards if shard.loss])

    def gather(self) -> None:
        """Takes in what the jobs have reported since the last look, before their folder is deleted."""
        for shard in self._shards:
            if shard.job and shard.active:
                with contextlib.suppress(ExecutionError):
                    self._read(shard)

    def _start(self, shard: _Shard, earlier: Sequence[Run]) -> None:
        shard.attempts += 1
        path = self._order.report.with_name(f"shard-{shard.order.index + 1}-try-{shard.attempts}.json")
        shard.order, shard.report, shard.last_read = replace(shard.order, report=path), Report(), b""
        shard.job = self._launcher.start(replace(shard.order, earlier=earlier))

    def _read(self, shard: _Shard) -> None:
        try:
            data = shard.order.report.read_bytes()
        except OSError:  # it has not started yet, or a network disk is catching up with its rename
            return
        if data != shard.last_read:
            record = json.loads(data)
            report = storage.structure(record | {"runs": []}, Report)
            report.runs = list(map(storage.run_from, record.get("runs", ())))
            if report.runs:
                self._merger.absorb(report, shard.order.index)
            shard.last_read, shard.report = data, report  # last, so that an interrupted read is made again

    def _lose(self, shard: _Shard, how: str) -> None:
        self.losses += 1
        why = f"{shard.job} was lost ({how.rstrip('.')})"
        if shard.attempts < MOST_ATTEMPTS:
            try:
                self._start(shard, self._merger.salvaged())
            except ExecutionError as error:
                why += f", and could not be started again ({error})"
            else:
                self._progress.say(f"{why}. Trying again, as {shard.job}.")
                return
        shard.loss = f"{why} on try {shard.attempts} of {MOST_ATTEMPTS}"
        self._progress.say(f"{shard.loss}. Giving up its cells.")

    def _conclude(self, lost: list[_Shard]) -> list[Run]:
        if not self._merger.planned:
            raise ExecutionError(f"No job could begin its work: {lost[0].loss}.")
        for shard in lost:
            self._merger.give_up(dealt(self._merger.planned, shard.order.index, shard.order.count), shard.loss)
        if lost:
            return self._merger.runs
        require_all_used(self._order.environments, self._merger.runs)
        return self._merger.finish()

    def _wait(self, active: list[_Shard]) -> None:
        working = sum(bool(shard.report.runs) for shard in active)
        with self._progress.step(f"{working} job(s) at work, {len(active) - working} waiting", self._new_work()):
            time.sleep(_POLL_S)

    def _new_work(self) -> float:
        if not self._merger.planned:
            return 0.0
        runs = self._merger.runs
        done = sum(1 + len(result.rounds) * _ROUND_WORK for run in runs for result in run.results)
        if self._counted_work is None:
            rounds = Schedule(len(runs), self._order.selection.rounds, False, self._order.threshold).sure
            cells = len(runs) * size(self._merger.planned)
            self._progress.start(max(cells * (1 + rounds * _ROUND_WORK) - done, 0))
            self._counted_work = done
        new = max(done - self._counted_work, 0)
        self._counted_work += new
        return new
