"""Checks one case in Triton's interpreter, with each autotune config, and finds what is to blame for a failure."""

from __future__ import annotations

import itertools
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace

from attnbench._backends._base import Backend, Unavailable, Unsupported
from attnbench._model.case import Case
from attnbench._model.message import Message
from attnbench._model.protocol import Depth, Failure, Interpreted
from attnbench._model.result import Check, Result, Status
from attnbench._model.wording import Fault, Note, Reason
from attnbench._triton import configs, limits, modes
from attnbench._triton.fake_cuda import autotuner
from attnbench._worker import causes, checks, process
from attnbench._worker.device import Cpu
from attnbench._worker.trial import Trial

_SIGN_OF_LIFE_S = 0.5
# A kernel that is wrong with so many more configs is simply wrong.
_MOST_CONFIGS_TO_BLAME = 8


@dataclass(frozen=True)
class Request:
    name: str
    backend: Backend
    case: Case
    idle: bool  # no launch succeeds, as none did in compiling
    depth: Depth
    unfit: list[str]  # autotune configs


def interpreted(request: Request, *, patient: bool) -> Interpreted:
    """Raises `Unavailable` at a limit of the interpreter. If `patient`, the timeout is for one program."""
    if reason := modes.numpy_refusal():
        raise Unavailable(reason)
    limits.state.on_program = _SignOfLife() if patient else None
    attempt = _with_every_config(request)
    if request.depth is Depth.SAMPLE:
        from attnbench._triton.fake_cuda import sparse  # which needs NumPy

        attempt.spoils_worker = sparse.any_is_kept()
    return attempt


def _with_every_config(request: Request) -> Interpreted:
    first = _attempt(request, trials=request.depth is Depth.EVERY_CHECK)
    plan = autotuner.plan
    if first.result.status is not Status.OK:
        return _explained(request, first, plan)
    if request.depth is Depth.EVERY_CHECK:
        autotuner.settled.update(plan.tried)
        # One that a whole backward case leaves out is probably never used, and must not cost every case a call.
        autotuner.untried -= set(autotuner.untried) if request.case.backward else plan.tried
    quick = replace(request, depth=Depth.ONE_CALL) if request.depth is Depth.EVERY_CHECK else request
    for picks in plan.others():
        if (other := _with_configs(quick, picks, first)) and _is_fault(other):
            return _on_configs(quick, other, picks)
    return first


class _SignOfLife:
    def __init__(self) -> None:
        self._last = 0.0

    def __call__(self) -> None:
        if time.monotonic() > self._last + _SIGN_OF_LIFE_S:
            self._last = time.monotonic()
            process.enter_stage("one program in the interpreter")


def _is_fault(attempt: Interpreted) -> bool:
    return attempt.result.status is Status.WRONG or attempt.out_of_bounds


def _with_configs(request: Request, picks: configs.Picks, first: Interpreted) -> Interpreted | None:
    """A GPU may pick any config. What is no fault goes into the first attempt's notes."""
    named, notes = configs.named(picks), first.result.notes
    try:
        other = _attempt(request, wanted=picks)
    except (Unavailable, Unsupported) as error:
        notes.append(Note.CONFIG_UNCHECKED(configs=named, reason=causes.reason_of(error)))
        return None
    if missed := dict(picks.items() - autotuner.plan.used.items()) if other.result.status is Status.OK else {}:
        note = Note.CONFIG_UNCHECKED(configs=", ".join(sorted(missed)), reason=Reason.NOT_LAUNCHED_AGAIN())
        notes += [note] if note not in notes else []
    elif other.result.status is not Status.OK and not _is_fault(other):
        notes.append(Note.CONFIG_UNCHECKED(configs=named, reason=other.result.cause))
    notes += [note for note in other.result.notes if note not in notes]
    first.wants_length |= other.wants_length
    first.wants_heads |= other.wants_heads
    if (hint := other.false_hint) and not first.false_hint:
        first.false_hint = replace(hint, reason=Reason.ON_OTHER_CONFIG(configs=named, reason=hint.reason))
    return other


def _on_configs(request: Request, failed: Interpreted, picks: configs.Picks) -> Interpreted:
    """Names one kernel's config, if that is enough."""
    failed = _blamed_on_hazard(request, failed, picks)
    alone = ({kernel: config} for kernel, config in picks.items() if len(picks) > 1)
    picks = next((each for each in alone if _is_fault(_attempt(request, wanted=each))), picks)
    failed.result.reason = Reason.ON_OTHER_CONFIG(configs=configs.named(picks), reason=failed.result.reason)
    return failed


def _explained(request: Request, failed: Interpreted, plan: autotuner.Plan) -> Interpreted:
    hazards = limits.state.hazards
    if plan.tried and _passes(request):
        failed.result.reason = Reason.AFTER_TRIAL_LAUNCH(reason=failed.result.reason)
        return failed
    limits.state.hazards = hazards
    failed = _blamed_on_hazard(request, failed, {})
    # A config is to blame only if another is right.
    others = itertools.islice(plan.others(), _MOST_CONFIGS_TO_BLAME) if _is_fault(failed) else ()
    if picks := next((each for each in others if _passes(request, wanted=each)), None):
        alone = ({kernel: config} for kernel, config in picks.items() if len(picks) > 1)
        picks = next((each for each in alone if _passes(request, wanted=each)), picks)
        named = configs.named({kernel: plan.used[kernel] for kernel in picks})
        failed.result.reason = Reason.ON_CONFIG(configs=named, reason=failed.result.reason)
    return failed


def _passes(request: Request, wanted: configs.Picks | None = None) -> bool:
    try:
        return _attempt(request, wanted=wanted).result.status is Status.OK
    except (Unavailable, Unsupported):
        return False


def _blamed_on_hazard(request: Request, failed: Interpreted, picks: configs.Picks) -> Interpreted:
    """The last attempt's hazards did their worst. Finds the one that is enough, if it passes without them."""
    if not limits.state.hazards:
        return failed
    harmless = _attempt(request, wanted=picks, feared=lambda _: False)
    if harmless.result.status is not Status.OK or not (hazards := limits.state.hazards):
        return harmless if harmless.result.status is not Status.OK else failed

    def is_enough(hazard: limits.Hazard) -> bool:
        """One that is new follows from it."""
        attempt = _attempt(request, wanted=picks, feared=lambda met: met == hazard or met not in hazards)
        return attempt.result.status is not Status.OK

    hazard, result = next(filter(is_enough, hazards[:-1]), hazards[-1]), failed.result
    result.reason = Fault.REACHES_RESULT(reason=hazard.reason, outcome=result.reason)
    result.status, result.location, result.checks = Status.WRONG, hazard.place, [Check.INTERPRETED]
    result.notes = [note for note in result.notes if not note.made_from(Note.HAZARD)]
    return Interpreted(result, failed.kernels, false_hint=failed.false_hint)


def _attempt(
    request: Request,
    *,
    trials: bool = False,
    wanted: configs.Picks | None = None,
    feared: Callable[[limits.Hazard], bool] | None = None,
) -> Interpreted:
    autotuner.begin(trials=trials, wanted=wanted, unfit=request.unfit)
    limits.begin_case(idle=request.idle, feared=feared)
    state, attempt = (
        limits.state,
        Interpreted(Result(request.name, request.case, Status.OK, checks=[Check.INTERPRETED])),
    )
    try:
        with checks.recorded_in(attempt.result):
            _examine(request, attempt)
    except (Unsupported, MemoryError):
        raise
    except Exception as error:
        if not (state.stray_access or state.race) and (limit := limits.limit_of(error)):
            raise Unavailable(limit) from error
        attempt.result = _failure(Status.ERROR, error).result(request.name, request.case)
        attempt.in_triton = limits.passes_through_triton(error)
        attempt.asserted = bool(state.interpreted) and limits.is_host_check(error)
    if state.stray_access:  # even if the host code caught it, which it could not on a GPU
        attempt.result = _failure(Status.CRASH, state.stray_access).result(request.name, request.case)
        attempt.out_of_bounds = True
    if state.race:
        attempt.result = _failure(Status.WRONG, state.race).result(request.name, request.case)
        attempt.result.checks = [Check.INTERPRETED]
    if state.false_hint:
        attempt.false_hint = _failure(Status.WRONG, state.false_hint)
    if state.cut_short and attempt.result.status is Status.OK:
        attempt.result.unchecked = f"the host code went on without a launch: {state.cut_short}"
    attempt.result.notes += limits.hazard_notes()
    if state.made_up:
        attempt.result.notes.append(Note.MADE_UP_VALUES(what=limits.made_up_figures()))
    attempt.kernels = sorted(state.interpreted)
    return attempt


def _examine(request: Request, attempt: Interpreted) -> None:
    if request.depth is Depth.SAMPLE:
        from attnbench._worker import true_shape  # which needs NumPy

        true_shape.examine(request.backend, attempt)
        return
    device, result = Cpu(), attempt.result
    examination = checks.Examination(Trial(request.backend, result.case, device.torch), device, result)
    if request.depth is Depth.ONE_CALL:
        examination.judge_one_call()
        return
    if result.case.backward and autotuner.plan.trials and autotuner.untried:
        examination.tuning_call()
    examination.first_call()
    examination.second_call()
    examination.judge(thorough=False)


def _failure(status: Status, error: BaseException) -> Failure:
    cause = causes.cause_of_exception(error, "")
    return Failure(status, Message(cause.message), cause.location, "".join(traceback.format_exception(error)))
