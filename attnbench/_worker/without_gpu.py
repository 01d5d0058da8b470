"""Checks a Triton kernel with no GPU: sets up either check, and compiles one case."""

from __future__ import annotations

import time
from pathlib import Path

from attnbench._backends._base import Backend, Unavailable
from attnbench._model.case import Case
from attnbench._model.protocol import Assignment, Compiled
from attnbench._model.result import Check, Result, Status, located
from attnbench._model.toolchain import Platform
from attnbench._model.wording import Note, Reason
from attnbench._triton import limits, modes
from attnbench._triton.fake_cuda import autotuner
from attnbench._triton.inspection import recorder
from attnbench._worker import causes, lengths, process
from attnbench._worker.making import TensorMaker
from attnbench._worker.trial import Trial


def start(role: str, target: str) -> None:
    if role == "interpret":
        modes.start_interpreter(target)
    elif reason := modes.target_refusal(target):
        raise Unavailable(reason)
    elif role == "inductor":
        modes.start_inductor(target)
    else:
        modes.start_compiler(target)


def load(backend: Backend, platform: Platform) -> str:
    """A file may ask about the GPU as it is imported."""
    try:
        return backend.load(platform)
    except Exception as error:
        if limit := limits.limit_of(error):
            raise Unavailable(Reason.NEEDS_GPU(reason=limit)) from error
        raise


def compiled(assignment: Assignment, backend: Backend, case: Case, ir_folder: Path | None) -> Compiled:
    process.enter_stage(f"compiling for {assignment.target}")
    device = modes.INDUCTOR_DEVICE if assignment.role == "inductor" else modes.COMPILE_DEVICE

    def make_trial(case: Case) -> Trial:
        return Trial(backend, case, device, maker=TensorMaker(case, device, with_values=False))

    trial = make_trial(case)
    result = Result(assignment.backend, case, Status.OK)
    autotuner.skipped.clear()
    started = time.perf_counter()
    try:
        with recorder.recording(ir_folder) as recording, lengths.watching(assignment) as keys:
            trial.timed_call()()
    except Exception as error:
        if limit := limits.limit_of(error):
            result.notes.append(Note.NOT_COMPILED(reason=limit))
            return Compiled(result, recording.names)
        raise
    if recording.failures:
        cause = causes.cause_of_exception(recording.failures[0], "")
        result.fallback = Reason.CAUGHT(reason=located(cause.message, cause.location))
        result.notes.append(Note.LAUNCH_FAILED(reason=result.fallback))
    if recording.launches == len(recording.failures):
        result.fallback = result.fallback or Reason.OTHER_PATH()
        return Compiled(result, idle=True)
    result.checks, result.evidence = [Check.COMPILED], recording.evidence()
    result.first_call_s = round(time.perf_counter() - started, 3)
    unfit = sorted(set(autotuner.skipped))
    result.notes += lengths.notes(case, keys, make_trial)
    return Compiled(result, recording.names, unfit=unfit)
