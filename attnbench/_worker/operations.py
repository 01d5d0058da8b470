"""The requests that a worker answers: one public method each."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from pathlib import Path
from typing import Any

from attnbench._backends._base import Backend, Unsupported
from attnbench._backends._user import UserKernel
from attnbench._errors import ExecutionError
from attnbench._model.case import Case, parse_case
from attnbench._model.message import Message
from attnbench._model.profile import Phase
from attnbench._model.programs import Watch
from attnbench._model.protocol import Assignment, Compiled, Depth, Interpreted, Loaded, Probe
from attnbench._model.result import Check, KernelEvidence, Result, Round, Status
from attnbench._model.run import Method
from attnbench._model.wording import Note
from attnbench._triton import configs, hooks, modes
from attnbench._triton.inspection import durations, recorder
from attnbench._worker import (
    catalog,
    checks,
    interpreting,
    lengths,
    probe,
    process,
    proving,
    sanitizers,
    timers,
    without_gpu,
)
from attnbench._worker.device import Cpu, Gpu, open_device
from attnbench._worker.making import GuardingMaker, TensorMaker
from attnbench._worker.trial import Raw, Trial


class Operations:
    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._method = Method(**assignment.method)
        self._device = Cpu()
        self._backend: Backend

    def probe(self, modules: list[str]) -> Probe:
        process.enter_stage("looking at the environment")
        return probe.probe(self._assignment.device, self._assignment.target, modules)

    def try_inductor(self) -> None:
        """Fails if importing it in the fork server went wrong."""
        importlib.import_module("torch._inductor.compile_fx")
        open_device(self._assignment.device)

    @hooks.surfacing()
    def prove(self) -> dict[str, dict[str, str]]:
        """In a process that has loaded nothing."""
        return proving.prove_all(self._assignment.device, self._assignment.target)

    @hooks.surfacing()
    def require_proofs(self) -> None:
        with process.phase(Phase.PROVING):
            proving.require(self._assignment)

    @hooks.surfacing()
    def load(self) -> Loaded:
        """Comes before every other request about a backend."""
        if not self._assignment.proved_apart:
            self.require_proofs()
        process.enter_stage("loading the backend")
        role, target = self._assignment.role, self._assignment.target
        if not self._assignment.file:
            # Our backends use one stream, and a context with one work queue is made in less than half the time.
            os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "1")
        self._device = open_device(self._assignment.device)
        self._device.start()
        self._platform = self._device.platform if role == "native" else modes.platform_of(target)
        self._backend = catalog.find(self._assignment, self._platform)
        if role == "native":
            version = self._backend.load(self._platform)
        else:
            without_gpu.start(role, target)
            version = without_gpu.load(self._backend, self._platform)
        if self._assignment.file and self._may_launch_triton and (target or isinstance(self._device, Gpu)):
            from attnbench._triton import cache_keys  # only now is it settled how Triton is imported

            cache_keys.install()
        return Loaded(version, self._backend.uses_triton)

    @hooks.surfacing()
    def check(self, case: str, memory_fraction: float) -> Result:
        self._device.limit_memory(memory_fraction)
        claimed, place = self._claimed(case), self._device.torch
        trial = Trial(self._backend, claimed, place, maker=GuardingMaker(claimed, place))
        result = Result(self._assignment.backend, trial.case, Status.OK, checks=[Check.EXECUTED])
        examination = checks.Examination(trial, self._device, result)
        with process.phase(Phase.COMPILING):
            with contextlib.ExitStack() as watches:
                if recording := watches.enter_context(self._recording(case)):
                    keys = watches.enter_context(lengths.watching(self._assignment))
                    examination.configs = watches.enter_context(configs.choosing({}))
                examination.first_call()
            result.evidence = recording.evidence() if recording else []
        examination.second_call()
        result.kernel = self._backend.kernel_name(trial.case)
        result.peak_memory_bytes = self._device.peak_memory(trial.timed_call())
        if result.evidence and claimed.mode == "bwd":
            _mark_untimed(result.evidence, trial)
        if "torch._inductor.compile_fx" in sys.modules and not isinstance(self._device, Gpu):
            result.notes.append(Note.COMPILED_TO_CPP())
        with checks.recorded_in(result):
            examination.judge(thorough=True)
        if recording and result.status is Status.OK:
            del trial, examination
            result.notes += lengths.notes(claimed, keys, lambda longer: Trial(self._backend, longer, place))
        return result

    def sanitize(self, case: str) -> list[Message]:
        self._device.release_memory()
        return sanitizers.sanitize(self._assignment, parse_case(case), uses_triton=self._may_launch_triton)

    @hooks.surfacing()
    def compile(self, case: str) -> Compiled:
        return without_gpu.compiled(self._assignment, self._backend, self._claimed(case), self._ir_folder(case))

    @hooks.surfacing()
    def compile_again(self, case: str) -> list[KernelEvidence]:
        """In a process that has compiled nothing yet."""
        durations.ignore_caches()
        if self._assignment.target:
            return without_gpu.compiled(self._assignment, self._backend, self._claimed(case), None).result.evidence
        with process.phase(Phase.COMPILING), recorder.recording() as recording:
            self._filled(case).timed_call()()
        return recording.evidence()

    @hooks.surfacing()
    def interpret(self, case: str, idle: bool, depth: str, unfit: list[str], patient: bool) -> Interpreted:
        request = interpreting.Request(
            self._assignment.backend, self._backend, self._claimed(case), idle, Depth(depth), unfit
        )
        return interpreting.interpreted(request, patient=patient)

    @hooks.surfacing()
    def record(self, case: str, watch: dict[str, Any]) -> None:
        from attnbench._worker import explaining  # only now is it settled how Triton is imported

        devices = {"compile": modes.COMPILE_DEVICE, "inductor": modes.INDUCTOR_DEVICE}
        device = devices.get(self._assignment.role, self._device.torch)
        maker = TensorMaker(claimed := self._claimed(case), device, with_values=not self._assignment.target)
        explaining.record(Trial(self._backend, claimed, device, maker=maker), Watch(**watch))

    def modules(self) -> dict[str, str]:
        """A hash of each that the user's kernel has loaded so far."""
        return self._backend.module_hashes() if isinstance(self._backend, UserKernel) else {}

    def modules_tried(self) -> dict[str, str]:
        """In place of `load`, where that is known to fail: an edit to one of these may be why."""
        try:
            self.load()
        except ExecutionError:
            raise
        except Exception:  # noqa: BLE001 (the cells have reported it)
            pass
        return self.modules()

    def warm(self, case: str, checked_hash: str, memory_fraction: float) -> None:
        """Does the slow part of a later round, which can be done beside other workers.

        That includes the check after it: a process takes a second to load the kernels of its first reference.
        """
        self._device.limit_memory(memory_fraction)
        trial = self._filled(case)
        trial.reseed()
        results = trial.evaluate()
        self._device.synchronize()
        with process.phase(Phase.CHECKING):
            checks.recheck(trial, results, self._device, checked_hash)

    def time(self, case: str, checked_hash: str, bursts: int) -> Round | str:
        """One round, or why this timer cannot take one."""
        device = self._device
        device.limit_memory(1.0)
        trial = self._filled(case)
        try:
            if isinstance(device, Gpu) and self._method.timer == "graph":
                call = timers.captured(trial.timed_call, device)
            else:
                call = trial.timed_call()
        except timers.NotTimeable as error:
            return str(error)
        last: list[Raw] = []

        def remembered() -> None:
            last.clear()  # first, so that the call finds the same free memory each time
            last.append(call())

        taken = timers.take_round(remembered, device, self._method, bursts)
        process.enter_stage("checking the timed call")
        if trial.case.dropout:  # only the mask that follows a new seed can be recovered, and never a graph's
            trial.reseed()
            last[:] = [(trial.timed_call() if self._method.timer == "graph" else call)()]
        with process.phase(Phase.CHECKING):
            checks.recheck(trial, trial.results(last.pop()), device, checked_hash)
        return taken

    def device_fault(self) -> bool:
        try:
            self._device.synchronize()
        except RuntimeError:
            return True
        return False

    def release_memory(self) -> None:
        with contextlib.suppress(RuntimeError):  # after a fault, which has been reported
            self._device.release_memory()

    def _claimed(self, text: str) -> Case:
        case = parse_case(text)
        if reason := self._backend.refusal(case, self._platform):
            raise Unsupported(reason)
        return case

    def _filled(self, case: str) -> Trial:
        process.enter_stage("the first call")
        trial = Trial(self._backend, parse_case(case), self._device.torch)
        trial.fill(checks.SEED)
        return trial

    def _ir_folder(self, case: str) -> Path | None:
        root = self._assignment.keep_ir
        return Path(root, case[:200], self._assignment.target) if root else None

    @property
    def _may_launch_triton(self) -> bool:
        may_launch = self._backend.uses_triton or self._backend.triton_on_gpu_only or self._assignment.file
        return bool(may_launch and catalog.installed("triton"))

    def _recording(self, case: str) -> contextlib.AbstractContextManager[recorder.Recording | None]:
        if self._may_launch_triton and isinstance(self._device, Gpu):
            return recorder.recording(self._ir_folder(case))
        return contextlib.nullcontext()


def _mark_untimed(evidence: list[KernelEvidence], trial: Trial) -> None:
    call = trial.timed_call()
    with recorder.recording() as recording:
        call()
    # None is seen where the call replays a CUDA graph, which says nothing of what it launches.
    if timed := {(each.name, each.code_hash) for each in recording.evidence()}:
        for each in evidence:
            each.untimed = (each.name, each.code_hash) not in timed
