"""What was not checked in a cell, and why. A verdict names every gap, and `--require` refuses some."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from attnbench._model.case import Case
from attnbench._model.program_case import ProgramCase
from attnbench._model.result import Check, Result, Status
from attnbench._model.run import Run


class Requirement(str, enum.Enum):
    NUMERICS = "numerics"
    TIMING = "timing"
    ALL_CELLS = "all-cells"


class Why(str, enum.Enum):
    """Worst first."""

    MISSING = "missing"  # one run does not hold the cell, or its environment never declared the backend
    UNAVAILABLE = "unavailable"
    NO_NUMERICS = "no_numerics"
    NO_REFERENCE = "no_reference"  # a launch's outputs were not compared with any
    NO_OUTCOME = "no_outcome"  # a test or a program ran without the values of a launch
    SMALLER_SHAPE = "smaller_shape"
    FALLBACK = "fallback"  # the host code did without a Triton kernel
    OTHER_DEVICE = "other_device"
    OTHER_TIMER = "other_timer"
    NOT_TIMED = "not_timed"
    NO_GPU = "no_gpu"
    UNSUPPORTED = "unsupported"

    @property
    def requirement(self) -> Requirement | None:
        """The one that such a cell falls short of."""
        return _REQUIREMENTS.get(self)


_REQUIREMENTS = {
    **dict.fromkeys((Why.MISSING, Why.UNAVAILABLE), Requirement.ALL_CELLS),
    **dict.fromkeys(
        (Why.NO_NUMERICS, Why.NO_REFERENCE, Why.NO_OUTCOME, Why.SMALLER_SHAPE, Why.FALLBACK), Requirement.NUMERICS
    ),
    **dict.fromkeys((Why.OTHER_DEVICE, Why.OTHER_TIMER, Why.NOT_TIMED, Why.NO_GPU), Requirement.TIMING),
}


@dataclass(frozen=True)
class Gap:
    why: Why
    backend: str
    case: Case
    target: str
    side: str = ""  # the one environment of a comparison that has the gap; empty if all do
    detail: str = ""  # the smaller case, or the reason that the result gives


def has_numerics(result: Result) -> bool:
    return _gave_values(result) and not result.unchecked


def _gave_values(result: Result) -> bool:
    return any(check in result.checks for check in (Check.EXECUTED, Check.INTERPRETED, Check.RAN))


def is_outcome(result: Result) -> bool:
    """Of a test or a program, which has no time and no reference of ours."""
    return isinstance(result.case, ProgramCase) and not result.launches


def of_run(run: Run) -> list[Gap]:
    gaps: list[Gap] = []
    for result in run.results:
        if result.status is Status.OK:
            gaps += in_numerics({"": result})
            gaps += in_timing({"": result})
        elif result.status.skipped:
            gaps.append(skipped({"": result}))
    return gaps


def in_numerics(sides: Mapping[str, Result]) -> Iterator[Gap]:
    """`sides` holds one cell's working results, by their environment's label."""
    if unchecked := {label: each.unchecked for label, each in sides.items() if not has_numerics(each)}:
        last = sides[list(unchecked)[-1]]
        why = Why.NO_OUTCOME if is_outcome(last) else Why.NO_REFERENCE if _gave_values(last) else Why.NO_NUMERICS
        yield _gap(why, sides, unchecked)
    elif smaller := {label: each.checked_case.id for label, each in sides.items() if each.checked_case}:
        yield _gap(Why.SMALLER_SHAPE, sides, smaller)
    if fallbacks := {label: each.fallback for label, each in sides.items() if each.fallback}:
        yield _gap(Why.FALLBACK, sides, fallbacks)


def in_timing(sides: Mapping[str, Result], incomparable: Why | None = None) -> Iterator[Gap]:
    """`incomparable` says why the sides' times give no verdict, even where they have some."""
    if any(map(is_outcome, sides.values())):
        return
    if compiled := {label: "" for label, each in sides.items() if each.target and not each.time_us}:
        yield _gap(Why.NO_GPU, sides, compiled)
    elif untimed := {label: "; ".join(each.notes) for label, each in sides.items() if not each.time_us}:
        yield _gap(Why.NOT_TIMED, sides, untimed)
    elif incomparable:
        yield _gap(incomparable, sides, dict.fromkeys(sides, ""))


def skipped(sides: Mapping[str, Result]) -> Gap:
    """For a cell that no side ran."""
    absent = {label: each.cause for label, each in sides.items() if each.status is Status.UNAVAILABLE}
    if absent:
        return _gap(Why.UNAVAILABLE, sides, absent)
    return _gap(Why.UNSUPPORTED, sides, {label: each.cause for label, each in sides.items()})


def missing(result: Result, side: str, detail: str) -> Gap:
    """`result` is the other side's."""
    return Gap(Why.MISSING, result.backend, result.case, result.target, side, detail)


def _gap(why: Why, sides: Mapping[str, Result], details: Mapping[str, str]) -> Gap:
    *_, result = sides.values()
    *_, label = details
    side = label if len(details) < len(sides) else ""
    return Gap(why, result.backend, result.case, result.target, side, details[label])
