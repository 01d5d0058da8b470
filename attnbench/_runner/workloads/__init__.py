"""A workload gives the scheduler its cells, and checks them. Attention cases on backends are the first kind.

Outside its workload, a cell is a backend's name and a hashable case with an `id` and `flops`, and nothing more.
"""

from __future__ import annotations

import abc
import contextlib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from attnbench._model.case import Case
from attnbench._model.protocol import Failed
from attnbench._model.result import Check, KernelEvidence, Result, Round
from attnbench._model.storage import structure
from attnbench._model.wording import Note
from attnbench._runner.connections.worker import Worker
from attnbench._runner.side import Side

Cells = dict[str, list[Case]]  # by backend


class CompileCost(NamedTuple):
    binaries: int
    seconds_each: float


class Workload(Protocol):
    def cells(self, sides: Sequence[Side]) -> Cells:
        """In the order of the report."""

    def compile_cost(self, side: Side, backend: str, cases: Sequence[Case]) -> CompileCost:
        """A guess, by which slow backends get more processes."""

    def runner(self, side: Side, backend: str) -> CellRunner: ...


class CellRunner(abc.ABC):
    """Runs some cells of one backend in one environment, in worker processes that it starts as they are needed."""

    def __init__(self, side: Side, backend: str) -> None:
        self.side, self.backend = side, backend
        self.workers: dict[tuple[str, str], Worker] = {}
        self._first_rounds: dict[Case, int] = {}

    @abc.abstractmethod
    def check(self, case: Case, memory_fraction: float) -> list[Result]:
        """One result, or with no GPU one for each target."""

    def compile_again(self, result: Result) -> list[KernelEvidence]:
        """The cell's kernels, past every cache, or none if that cannot be done. The runner must be a new one."""
        return []

    def shares_rounds(self, result: Result) -> bool:
        """Whether one process may take several rounds: only if the code is known to make no choice that lasts."""
        return False

    def start(self) -> None:
        """Loads the backend for a later round."""
        with contextlib.suppress(Failed):  # it comes back when a cell is timed
            self.worker().load()

    def warm(self, result: Result, memory_fraction: float) -> None:
        cell = {"case": result.case.id, "checked_hash": result.outputs_hash}
        with contextlib.suppress(Failed):  # a real fault comes back when the cell is timed, and is recorded then
            self.worker().ask("warm", **cell, memory_fraction=memory_fraction)

    def time(self, result: Result, index: int, bursts: int, *, shared: bool) -> Result:
        """The result with one more round, or the failure that replaces it. It is `shared` if its process is."""
        try:
            answer = self.worker().ask("time", case=result.case.id, checked_hash=result.outputs_hash, bursts=bursts)
        except Failed as error:
            failed = error.failure.result(self.backend, result.case)
            failed.notes.append(Note.FAILED_IN_TIMING(round=index + 1))
            return failed
        if isinstance(answer, str):
            result.notes.append(Note.NOT_TIMED(reason=answer))
            self.worker().stop()
            return result
        process = self._first_rounds.setdefault(result.case, index) if shared else None
        result.rounds.append(structure({**answer, "index": index, "process": process}, Round))
        result.checks = [Check.EXECUTED, Check.TIMED]
        return result

    def worker(self, role: str = "native", target: str = "") -> Worker:
        if (role, target) not in self.workers:
            self.workers[role, target] = self.side.worker(self.backend, role, target)
        return self.workers[role, target]

    def seconds(self) -> Counter[str]:
        """That its workers have spent, by phase."""
        return sum((worker.seconds for worker in self.workers.values()), Counter())

    def begin_closing(self) -> None:
        for worker in self.workers.values():
            worker.begin_stopping()

    def close(self) -> None:
        for worker in self.workers.values():
            worker.stop()
