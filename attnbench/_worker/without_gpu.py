"""Checks a Triton kernel with no GPU: compiles one case, or interprets one."""

from __future__ import annotations

import contextlib
import functools
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from attnbench._backends._base import Backend, Unavailable, Unsupported
from attnbench._model.case import Case
from attnbench._model.protocol import Assignment, Compiled, Interpreted
from attnbench._model.result import Check, Result, Status, located
from attnbench._model.toolchain import Platform
from attnbench._model.wording import Note, Reason
from attnbench._triton import limits, modes
from attnbench._triton.fake_cuda import autotuner
from attnbench._triton.inspection import recorder
from attnbench._worker import causes, checks, process
from attnbench._worker.device import Cpu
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
    trial = Trial(backend, case, device, fill_variants=False)
    result = Result(assignment.backend, case, Status.OK)
    started = time.perf_counter()
    try:
        with recorder.recording(ir_folder) as recording:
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
    return Compiled(result, recording.names)


def interpreted(name: str, backend: Backend, case: Case, *, idle: bool) -> Interpreted:
    """Raises `Unavailable` at a limit of the interpreter. With `idle`, no launch succeeds, as none did in compiling."""
    if reason := modes.numpy_refusal():
        raise Unavailable(reason)
    examine = functools.partial(_attempt, name, backend, case, idle)
    plan = autotuner.begin(trials=True)
    first = examine()
    if first.result.status is not Status.OK:
        autotuner.begin()
        if plan.tried and examine().result.status is Status.OK:
            first.result.reason = Reason.AFTER_TRIAL_LAUNCH(reason=first.result.reason)
        return first
    autotuner.settled.update(plan.tried)
    # One that a whole backward case leaves out is probably never used, and must not cost every case a call.
    autotuner.untried -= set(autotuner.untried) if case.backward else plan.tried
    return (_with_other_configs(examine) if plan.others else None) or first


def _with_other_configs(examine: Callable[[], Interpreted]) -> Interpreted | None:
    """A GPU may pick any config. An exception proves nothing here, since this one may not even fit the target."""
    plan = autotuner.begin(last=True)
    with contextlib.suppress(Unavailable, Unsupported):
        attempt = examine()
        if attempt.result.status is Status.WRONG or attempt.out_of_bounds:
            configs = "; ".join(f"{kernel} at {values}" for kernel, values in plan.others.items())
            attempt.result.reason = Reason.ON_OTHER_CONFIG(configs=configs, reason=attempt.result.reason)
            return attempt
    return None


def _attempt(name: str, backend: Backend, case: Case, idle: bool) -> Interpreted:
    limits.begin_case(idle=idle)
    state, attempt = limits.state, Interpreted(Result(name, case, Status.OK, checks=[Check.INTERPRETED]))
    try:
        _examine(backend, attempt.result)
    except (Unsupported, MemoryError):
        raise
    except Exception as error:
        if not (state.stray_access or state.race) and (limit := limits.limit_of(error)):
            raise Unavailable(limit) from error
        attempt.result = _failed(attempt.result, Status.ERROR, error)
        attempt.in_triton = limits.passes_through_triton(error)
        attempt.asserted = bool(state.interpreted) and limits.is_host_check(error)
    if state.stray_access:  # even if the host code caught it, which it could not on a GPU
        attempt.result, attempt.out_of_bounds = _failed(attempt.result, Status.CRASH, state.stray_access), True
    if state.race:
        attempt.result = _failed(attempt.result, Status.WRONG, state.race)
        attempt.result.checks = [Check.INTERPRETED]
    if state.cut_short and attempt.result.status is Status.OK:
        attempt.result.unchecked = f"the host code went on without a launch: {state.cut_short}"
    if state.overshot:
        attempt.result.notes.append(Note.OVERREAD())
    if state.made_up:
        attempt.result.notes.append(Note.MADE_UP_VALUES(what=limits.made_up_figures()))
    attempt.kernels = sorted(state.interpreted)
    return attempt


def _examine(backend: Backend, result: Result) -> None:
    device = Cpu()
    examination = checks.Examination(Trial(backend, result.case, device.torch), device, result)
    with checks.recorded_in(result):
        if result.case.backward and autotuner.plan.trials and autotuner.untried:
            examination.tuning_call()
        examination.first_call()
        examination.second_call()
        examination.judge(thorough=False)


def _failed(result: Result, status: Status, error: BaseException) -> Result:
    cause, detail = causes.cause_of_exception(error, ""), "".join(traceback.format_exception(error))
    return Result(result.backend, result.case, status, cause.message, cause.location, detail)
