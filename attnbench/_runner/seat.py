"""One backend in one environment, with the lanes that its cells need."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from attnbench._records.case import Case
from attnbench._records.messages import Failed, Failure
from attnbench._records.result import Check, Result, Round, Status
from attnbench._records.storage import structure
from attnbench._runner.lane import Lane
from attnbench._runner.side import Side


class Seat:
    def __init__(self, side: Side, backend: str, cases: list[Case], targets: tuple[str, ...]) -> None:
        self.side, self.backend, self.cases, self._targets = side, backend, cases, targets
        self._lanes: dict[tuple[str, str], Lane] = {}

    @property
    def processes(self) -> int:
        return sum(lane.alive for lane in self._lanes.values())

    def label(self, case: Case) -> str:
        return f"{self.side.environment.name}: {self.backend} {case}"

    def check(self, case: Case, memory_share: float) -> list[Result]:
        """One result, or with no GPU one for each target."""
        if cause := self.side.environment.build_failures.get(self.backend):
            return [Result(self.backend, case, Status.ERROR, f"its build failed: {cause}")]
        compiled = [self._without_gpu(case, target) for target in self._targets] if self._needs_gpu() else []
        results = [result for result in compiled if result] or [self._executed(case, memory_share)]
        results += self._generated_by_inductor(case)
        if version := next((lane.version for lane in self._lanes.values() if lane.version), ""):
            self.side.ledger.run.environment.backends[self.backend] = version
        return results

    def warm(self, case: Case, memory_share: float) -> None:
        with contextlib.suppress(Failed):  # a real fault comes back when the cell is timed, and is recorded then
            self._lane().ask("warm", case=case.id, memory_share=memory_share)

    def time(self, result: Result, index: int) -> Result:
        """The result with one more round, or the failure that replaces it."""
        try:
            answer = self._lane().ask("time", case=result.case.id, checked_hash=result.outputs_hash)
        except Failed as error:
            failed = error.failure.result(self.backend, result.case)
            failed.notes.append(f"it passed its checks, and failed in round {index + 1} of timing")
            return failed
        if isinstance(answer, str):
            result.notes.append(f"not timed: {answer}")
            self._lane().stop()
            return result
        result.rounds.append(structure({**answer, "index": index}, Round))
        result.checks = [Check.EXECUTED, Check.TIMED]
        return result

    def close(self) -> None:
        for lane in self._lanes.values():
            lane.stop()

    def _lane(self, role: str = "native", target: str = "") -> Lane:
        if (role, target) not in self._lanes:
            self._lanes[role, target] = self.side.lane(self.backend, role, target)
        return self._lanes[role, target]

    def _needs_gpu(self) -> bool:
        """Whether it is a Triton kernel on a machine that cannot run one."""
        if self.side.gpu:
            return False
        if info := self.side.survey.backends.get(self.backend):
            return info.uses_triton
        if (file := self.side.kernels.get(self.backend)) and file.imports_triton:
            return True
        try:
            return self._lane().load().uses_triton
        except Failed:
            return False

    def _executed(self, case: Case, memory_share: float) -> Result:
        try:
            return structure(self._lane().ask("check", case=case.id, memory_share=memory_share), Result)
        except Failed as error:
            return error.failure.result(self.backend, case)

    def _generated_by_inductor(self, case: Case) -> Iterator[Result]:
        """With no GPU, the Triton kernels that torch would generate: cells of their own, beside the CPU's."""
        info = self.side.survey.backends.get(self.backend)
        # Autograd's engine asks the real driver, so there is no backward pass to compile.
        if self.side.gpu or not info or not info.triton_on_gpu_only or case.backward:
            return
        for target in self._targets:
            result = self._compiled("inductor", case, target)
            if result and result.status is Status.OK and not result.checks:
                yield Result(self.backend, case, Status.UNAVAILABLE, "; ".join(result.notes), target=target)
            elif result:
                yield result

    def _compiled(self, role: str, case: Case, target: str) -> Result | None:
        """None if the call launches no Triton kernel after all."""
        try:
            answer = self._lane(role, target).ask("compile", case=case.id)
        except Failed as error:
            return error.failure.result(self.backend, case, target)
        return None if answer is None else structure({**answer, "target": target}, Result)

    def _without_gpu(self, case: Case, target: str) -> Result | None:
        compiled = self._compiled("compile", case, target)
        if compiled is None or compiled.status is not Status.OK:
            return compiled
        try:
            result = structure(self._lane("interpret", target).ask("interpret", case=case.id), Result)
        except Failed as error:
            return _uninterpreted(compiled, error.failure)
        result.target, result.evidence, result.first_call_s = target, compiled.evidence, compiled.first_call_s
        result.checks, result.notes = compiled.checks + result.checks, compiled.notes + result.notes
        return result


def _uninterpreted(compiled: Result, failure: Failure) -> Result:
    """The interpreter's failure is no verdict on the kernel, unless the kernel touched memory that is not its own."""
    if failure.status is Status.CRASH and "SIGSEGV" in failure.reason:
        compiled.status, compiled.location, compiled.detail = Status.CRASH, failure.location, failure.detail
        compiled.reason = f"in the interpreter: {failure.reason}"
    elif compiled.checks:
        compiled.notes.append(f"numerics unchecked: {failure.reason}")
    else:
        compiled.status, compiled.reason = Status.UNAVAILABLE, f"it needs a real GPU: {failure.reason}"
    return compiled
