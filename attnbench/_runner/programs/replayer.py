"""Has one side compile, replay or interpret any launch. Each request ends in a value or in `Failed`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from attnbench._model.launch import Launch
from attnbench._model.programs import Deviation, Replayed
from attnbench._model.result import KernelEvidence
from attnbench._model.storage import structure
from attnbench._model.wording import Watched
from attnbench._runner.connections.worker import Worker
from attnbench._runner.programs.watching import INTERPRETER_SHARE
from attnbench._runner.side import Side
from attnbench._suites.selection import DEFAULT_TARGET
from attnbench._triton.fake_cuda.targets import TARGETS

Outputs = Sequence[str]  # as `Launch.outputs`

_BACKEND = "launches"  # for the profile, and for the folder of --keep-ir


class Replayer:
    """To try another config, pass `replace(launch, options=...)`. Outputs are saved in the first of `folders`."""

    def __init__(self, side: Side, folders: Sequence[Path], timeout_s: float) -> None:
        self.side, self._folders, self._interpreter_s = side, folders, timeout_s * INTERPRETER_SHARE
        self._workers: dict[tuple[str, str], Worker] = {}

    def inspect(self, launch: Launch, target: str) -> KernelEvidence:
        """For the device, if there is no target."""
        worker = self._worker("compile" if target else "native", target)
        return structure(worker.ask("inspect", launch=launch), KernelEvidence)

    def run(self, launch: Launch, target: str) -> Replayed:
        """On the device, or in the interpreter if there is a target."""
        if target:
            return self.interpret(launch, target)
        return structure(self._worker("native").ask("replay", launch=launch), Replayed)

    def interpret(self, launch: Launch, target: str = "") -> Replayed:
        """Of a launch that is too large, a sample of its programs."""
        arch = self.side.probe.fingerprint.arch
        worker = self._worker("interpret", target or (arch if arch in TARGETS else DEFAULT_TARGET))
        for sample in (False, True):
            answer = worker.ask("interpret_launch", launch=launch, seconds=self._interpreter_s, sample=sample)
            replayed = structure(answer, Replayed)
            if replayed.fault or replayed.limit:  # Triton may have been left half patched
                worker.stop()
            if replayed.fault or not replayed.limit.made_from(Watched.TOO_SLOW):
                break
        return replayed

    def deviation(
        self,
        launch: Launch,
        expected: Outputs,
        found: Outputs,
        repeats: Sequence[Outputs] = (),
        sampled: tuple[bool, bool] = (False, False),
    ) -> Deviation:
        """`sampled` is `Replayed.sampled` of the first two."""
        if list(expected) == list(found) and not any(sampled):
            return Deviation()
        outputs = {"expected": expected, "found": found, "repeats": repeats}
        return structure(self._worker("native").ask("deviation", launch=launch, sampled=sampled, **outputs), Deviation)

    def close(self) -> None:
        for worker in self._workers.values():
            worker.stop()

    def _worker(self, role: str, target: str = "") -> Worker:
        if (role, target) not in self._workers:
            self._workers[role, target] = self.side.worker(_BACKEND, role, target, folders=self._folders)
        return self._workers[role, target]
