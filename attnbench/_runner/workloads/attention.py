"""Attention cases on backends: on the device, or with no GPU on the CPU, in the compiler and in the interpreter."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from attnbench._errors import ExecutionError
from attnbench._model.case import Case
from attnbench._model.message import Message, from_record
from attnbench._model.protocol import Compiled, Failed
from attnbench._model.result import KernelEvidence, Result, Status
from attnbench._model.storage import structure
from attnbench._model.wording import Note, Reason
from attnbench._runner.reuse import Reuse
from attnbench._runner.side import Side
from attnbench._runner.workloads import CellRunner, Cells, CompileCost
from attnbench._runner.workloads.without_gpu import TargetCheck, wants_a_gpu
from attnbench._suites.selection import Selection

_USER_COMPILE_SECONDS = 1.0


class Attention:
    def __init__(self, selection: Selection) -> None:
        self._selection = selection

    def cells(self, sides: Sequence[Side]) -> Cells:
        selection = self._selection
        if selection.sanitize and (
            other := next((each for each in sides if each.probe.fingerprint.platform != "cuda"), None)
        ):
            raise ExecutionError(
                f"--sanitize needs an NVIDIA GPU, and {other.environment.name} runs on {other.probe.device}."
            )
        named = [*selection.backends, *(kernel.name for kernel in selection.kernels)]
        defaults = (
            name for side in sides for name, info in side.probe.backends.items() if info.default and side.declares(name)
        )
        planned = selection.planned_cases(gpu=sides[0].gpu)
        return {name: list(dict.fromkeys(planned + selection.added_cases(name))) for name in named or defaults}

    def compile_cost(self, side: Side, backend: str, cases: Sequence[Case]) -> CompileCost:
        info = side.probe.backends.get(backend)
        if info and info.uses_triton:  # sizes are run-time arguments, so a sweep over them compiles once
            variants = {(each.dtype, each.head_dim, each.mode, each.features) for each in cases}
            return CompileCost(len(variants), info.compile_seconds)
        return CompileCost(len(cases), info.compile_seconds if info else _USER_COMPILE_SECONDS)

    def runner(self, side: Side, backend: str) -> CellRunner:
        return _Runner(side, backend, self._selection)


class _Runner(CellRunner):
    def __init__(self, side: Side, backend: str, selection: Selection) -> None:
        super().__init__(side, backend)
        self._selection, self._added = selection, set(selection.added_cases(backend))
        self._reuses = {full: Reuse(side, backend, replace(selection, full_shape=full)) for full in (False, True)}
        self._targets = [TargetCheck(backend, target, self.worker) for target in selection.planned_targets]

    def shares_rounds(self, result: Result) -> bool:
        selection, ours = self._selection, self.backend not in self.side.kernels
        tuned = selection.method.autotune or any(kernel.autotuned for kernel in result.evidence)
        return ours and not tuned and not selection.method.sustained

    def check(self, case: Case, memory_fraction: float) -> list[Result]:
        if cause := self.side.environment.build_failures.get(self.backend):
            return [Result(self.backend, case, Status.ERROR, Reason.BUILD_FAILED(reason=cause))]
        results = self._results(case, memory_fraction)
        if case in self._added:
            results = [self._as_refusal(each, memory_fraction) for each in results]
        return [self._sanitized(each) for each in results] if self._selection.sanitize else results

    def compile_again(self, result: Result) -> list[KernelEvidence]:
        self._reuses[self._in_full(result.case)].forget(result.case)  # or the next run would recall the old time
        info = self.side.probe.backends.get(self.backend)
        role = "native" if not result.target else "inductor" if info and info.triton_on_gpu_only else "compile"
        try:
            answer = self.worker(role, result.target).ask("compile_again", case=result.case.id)
        except Failed:
            return []
        return [structure(each, KernelEvidence) for each in answer]

    def _results(self, case: Case, memory_fraction: float) -> list[Result]:
        info, reuse = self.side.probe.backends.get(self.backend), self._reuses[self._in_full(case)]
        by_inductor, kept = bool(info and info.triton_on_gpu_only), reuse.recall(case)
        if kept and not by_inductor:
            return kept
        results = [self._on_gpu(case, memory_fraction)] if self.side.gpu else self._without_gpu(case, memory_fraction)
        for_targets = results if all(result.target for result in results) else []
        if by_inductor:
            for_targets = kept or list(self._generated_by_inductor(case))
            results += for_targets
        self._note_what_was_loaded()
        if not kept:
            reuse.keep(case, for_targets)
        return results

    def _note_what_was_loaded(self) -> None:
        for worker in self.workers.values():
            if worker.alive:
                self.side.note_modules(self.backend, worker)
        if version := next((worker.version for worker in self.workers.values() if worker.version), ""):
            self.side.writer.run.environment.backends[self.backend] = version

    def _as_refusal(self, result: Result, memory_fraction: float) -> Result:
        """Nobody asked for an added case, so a kernel may turn it down in any way that its user would notice."""
        aborted = result.status is Status.CRASH and result.reason.value("how") == "SIGABRT"
        if not aborted and result.status is not Status.ERROR:
            return result
        # A kernel that fails so on an ordinary case too is broken, and refuses nothing.
        usual = self._selection.planned_cases(gpu=self.side.gpu)[0]
        target = next((each for each in self._targets if each.target == result.target), None)
        seen = target.compile(usual).result if target else self._executed(usual, memory_fraction)
        return result if seen.cause == result.cause else replace(result, status=Status.UNSUPPORTED)

    def _in_full(self, case: Case) -> bool:
        """An added case is small, and is there for a size that a reduction would lose."""
        return self._selection.full_shape or case in self._added

    def _finish(self, target: TargetCheck, compiled: Compiled) -> Result:
        return target.finish(compiled, full_shape=self._in_full(compiled.result.case))

    def _sanitized(self, result: Result) -> Result:
        """Also one that is wrong or crashes, since a sanitizer may name the line."""
        if result.status not in (Status.OK, Status.WRONG, Status.CRASH):
            return result
        try:
            result.notes += map(from_record, self.worker().ask("sanitize", case=result.case.id))
        except Failed as error:
            found = error.failure.result(self.backend, result.case)
            if found.reason.made_from(Reason.SANITIZER_REPORTS):
                found.notes += [] if result.status is Status.OK else [Note.WITHOUT_SANITIZER(reason=result.outcome)]
                return found
            result.notes.append(Note.NOT_SANITIZED(sanitizer="the sanitizers", reason=found.cause))
        return result

    def _needs_gpu(self) -> bool:
        """Whether it is a Triton kernel on a machine that cannot run one."""
        if info := self.side.probe.backends.get(self.backend):
            return info.uses_triton
        if (file := self.side.kernels.get(self.backend)) and file.imports_triton:
            return True
        try:
            return self.worker().load().uses_triton
        except Failed:
            return False

    def _on_gpu(self, case: Case, memory_fraction: float) -> Result:
        if not self.workers:
            self.workers["native", ""] = self.side.worker(self.backend, proved_apart=True)
            if result := self.side.proofs.beside(self.backend, lambda: self._executed(case, memory_fraction)):
                return result
            self.workers.pop(("native", "")).stop()  # the next one tries the proof itself, and says why it fails
        return self._executed(case, memory_fraction)

    def _executed(self, case: Case, memory_fraction: float) -> Result:
        if not self.worker().alive:  # the call may be the end of the process
            self.side.note_modules(self.backend, self.worker())
        try:
            return structure(self.worker().ask("check", case=case.id, memory_fraction=memory_fraction), Result)
        except Failed as error:
            return error.failure.result(self.backend, case)

    def _generated_by_inductor(self, case: Case) -> Iterator[Result]:
        """With no GPU, the Triton kernels that torch would generate: cells of their own, beside the CPU's."""
        if self.side.gpu:
            return
        for target in self._targets:
            compiled = target.compile(case, "inductor")
            result = compiled.result
            if compiled.idle:
                continue
            if result.status is Status.OK and not result.checks:
                reason = Message("; ".join(result.notes))
                yield Result(self.backend, case, Status.UNAVAILABLE, reason, target=result.target)
            else:
                yield result

    def _without_gpu(self, case: Case, memory_fraction: float) -> list[Result]:
        if not self._needs_gpu():
            return self._native_first(case, memory_fraction)
        compiled = [target.compile(case) for target in self._targets]
        if all(each.idle for each in compiled):
            native = self._executed(case, memory_fraction)
            if not wants_a_gpu(native):
                native.fallback = compiled[0].result.fallback
                native.notes += compiled[0].result.notes
                return [native]
        return [self._finish(target, each) for target, each in zip(self._targets, compiled, strict=True)]

    def _native_first(self, case: Case, memory_fraction: float) -> list[Result]:
        """A user's kernel may show only by failing that it was written for a GPU."""
        native = self._executed(case, memory_fraction)
        if not (self.side.is_users(self.backend) and wants_a_gpu(native)):
            return [native]
        results = [self._finish(target, target.compile(case)) for target in self._targets]
        return [native] if all(result.cause == native.cause for result in results) else results
