"""One backend in one environment, with the workers that its cells need."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from attnbench._model.case import Case
from attnbench._model.message import Message
from attnbench._model.protocol import Failed
from attnbench._model.result import Check, Result, Round, Status
from attnbench._model.storage import structure
from attnbench._model.wording import Note, Reason
from attnbench._runner.connections.worker import Worker
from attnbench._runner.side import Side
from attnbench._runner.workloads.without_gpu import Offline, wants_a_gpu


class Seat:
    def __init__(self, side: Side, backend: str, cases: list[Case], targets: tuple[str, ...]) -> None:
        self.side, self.backend, self.cases = side, backend, cases
        self._workers: dict[tuple[str, str], Worker] = {}
        self._offline = [Offline(backend, target, self._worker) for target in targets]

    @property
    def processes(self) -> int:
        return sum(worker.alive for worker in self._workers.values())

    def label(self, case: Case) -> str:
        return f"{self.side.environment.name}: {self.backend} {case}"

    def check(self, case: Case, memory_fraction: float) -> list[Result]:
        """One result, or with no GPU one for each target."""
        if cause := self.side.environment.build_failures.get(self.backend):
            return [Result(self.backend, case, Status.ERROR, Reason.BUILD_FAILED(reason=cause))]
        results = [self._executed(case, memory_fraction)] if self.side.gpu else self._without_gpu(case, memory_fraction)
        results += self._generated_by_inductor(case)
        for worker in self._workers.values():
            if worker.alive:
                self.side.note_modules(self.backend, worker)
        if version := next((worker.version for worker in self._workers.values() if worker.version), ""):
            self.side.writer.run.environment.backends[self.backend] = version
        return results

    def warm(self, case: Case, memory_fraction: float) -> None:
        with contextlib.suppress(Failed):  # a real fault comes back when the cell is timed, and is recorded then
            self._worker().ask("warm", case=case.id, memory_fraction=memory_fraction)

    def time(self, result: Result, index: int) -> Result:
        """The result with one more round, or the failure that replaces it."""
        try:
            answer = self._worker().ask("time", case=result.case.id, checked_hash=result.outputs_hash)
        except Failed as error:
            failed = error.failure.result(self.backend, result.case)
            failed.notes.append(Note.FAILED_IN_TIMING(round=index + 1))
            return failed
        if isinstance(answer, str):
            result.notes.append(Note.NOT_TIMED(reason=answer))
            self._worker().stop()
            return result
        result.rounds.append(structure({**answer, "index": index}, Round))
        result.checks = [Check.EXECUTED, Check.TIMED]
        return result

    def close(self) -> None:
        for worker in self._workers.values():
            worker.stop()

    def _worker(self, role: str = "native", target: str = "") -> Worker:
        if (role, target) not in self._workers:
            self._workers[role, target] = self.side.worker(self.backend, role, target)
        return self._workers[role, target]

    def _needs_gpu(self) -> bool:
        """Whether it is a Triton kernel on a machine that cannot run one."""
        if info := self.side.probe.backends.get(self.backend):
            return info.uses_triton
        if (file := self.side.kernels.get(self.backend)) and file.imports_triton:
            return True
        try:
            return self._worker().load().uses_triton
        except Failed:
            return False

    def _executed(self, case: Case, memory_fraction: float) -> Result:
        if not self._worker().alive:  # the call may be the end of the process
            self.side.note_modules(self.backend, self._worker())
        try:
            return structure(self._worker().ask("check", case=case.id, memory_fraction=memory_fraction), Result)
        except Failed as error:
            return error.failure.result(self.backend, case)

    def _generated_by_inductor(self, case: Case) -> Iterator[Result]:
        """With no GPU, the Triton kernels that torch would generate: cells of their own, beside the CPU's."""
        info = self.side.probe.backends.get(self.backend)
        # Autograd's engine asks the real driver, so there is no backward pass to compile.
        if self.side.gpu or not info or not info.triton_on_gpu_only or case.backward:
            return
        for offline in self._offline:
            compiled = offline.compile(case, "inductor")
            result = compiled.result
            if compiled.idle:
                continue
            if result.status is Status.OK and not result.checks:
                yield Result(
                    self.backend, case, Status.UNAVAILABLE, Message("; ".join(result.notes)), target=result.target
                )
            else:
                yield result

    def _without_gpu(self, case: Case, memory_fraction: float) -> list[Result]:
        if not self._needs_gpu():
            return self._native_first(case, memory_fraction)
        compiled = [offline.compile(case) for offline in self._offline]
        if all(each.idle for each in compiled):
            native = self._executed(case, memory_fraction)
            if not wants_a_gpu(native):
                native.fallback = compiled[0].result.fallback
                native.notes += compiled[0].result.notes
                return [native]
        return [offline.finish(each) for offline, each in zip(self._offline, compiled, strict=True)]

    def _native_first(self, case: Case, memory_fraction: float) -> list[Result]:
        """A user's kernel may show only by failing that it was written for a GPU."""
        native = self._executed(case, memory_fraction)
        if not (self.side.is_users(self.backend) and wants_a_gpu(native)):
            return [native]
        results = [offline.finish(offline.compile(case)) for offline in self._offline]
        return [native] if all(result.cause == native.cause for result in results) else results
