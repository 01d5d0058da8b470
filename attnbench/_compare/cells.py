"""Pairs the results of two runs, and compares the two of one cell."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from attnbench._compare import codegen
from attnbench._compare.findings import Change, Finding, Kind
from attnbench._compare.gaps import has_numerics
from attnbench._compare.speed import Judge
from attnbench._grouping import side_by_side
from attnbench._model.message import Message
from attnbench._model.result import Accuracy, Check, KernelEvidence, Result, Status
from attnbench._model.run import Run
from attnbench._model.wording import Cause, Note, Reason, Watched
from attnbench._text import microseconds, size

# Truncating the output instead of rounding it raises a fused kernel's error 1.6 times; a new tiling, 1.1 at most.
_ERROR_GROWTH = 1.35
# Errors are correlated along a row, so their mean is uncertain by about this over the root of the rows.
_ERROR_SPREAD = 3.0
# Below this share of its bound, an error is float32 noise, which any reordering doubles.
_NEGLIGIBLE_ERROR = 0.01
# About the usual bound in fp16. A kernel's own TOLERANCE says what is wrong, and not what is noise.
_FP16_BOUND = 0.002
_MEMORY_GROWTH = 1.1
_MEMORY_GROWTH_BYTES = 1 << 20
# From Triton 3.6 to 3.9, kernels take 1.4 to 2.7 times as long to compile. One time from a busy host made that 4.1.
_COMPILE_GROWTH = 3.0
_UNCONFIRMED_COMPILE_GROWTH = 6.0
_COMPILE_GROWTH_S = 1.0

Pair = tuple[Result, Result]


def findings(before: Result, after: Result, judge: Judge | None, *, same_platform: bool = True) -> Iterator[Finding]:
    """`judge` is None where the two sides' times cannot be compared."""

    def finding(kind: Kind, causes: list[Message], change: Change | None = None) -> Finding:
        cell = (after.backend, after.case, "; ".join(causes), after.target or before.target)
        return Finding(kind, *cell, before=before.status, after=after.status, change=change, causes=causes)

    if before.status is Status.OK and after.status is Status.OK:
        for kind, causes, change in _changes(before, after, judge, same_platform):
            explained = finding(kind, causes, change)
            explained.evidence = _evidence(before, after, kind) if kind is not Kind.INCONCLUSIVE else []
            yield explained
    elif broke(before, after):
        broken = finding(Kind.BROKE, [after.outcome])
        broken.detail = after.detail
        broken.evidence = [*([] if before.status is Status.OK else [Cause.WAS(reason=before.outcome)]), *after.notes]
        yield broken
    elif after.status is Status.OK and _shows_fix(before, after):
        yield finding(Kind.FIXED, [Cause.FIXED(reason=before.outcome)])


def broke(before: Result, after: Result) -> bool:
    """A silent wrong answer is worse than a refusal or an error."""
    is_new = before.reason.made_from(Watched.NEW_TEST, Reason.NOT_SELECTED)
    worse = before.status is Status.OK or after.status is Status.WRONG or is_new
    return worse and after.status is not before.status


def _shows_fix(before: Result, after: Result) -> bool:
    """A wrong result is not fixed by no longer being looked at."""
    return before.status is not Status.WRONG or has_numerics(after)


def _changes(
    before: Result, after: Result, judge: Judge | None, same_platform: bool
) -> Iterator[tuple[Kind, list[Message], Change | None]]:
    if has_numerics(before) and after.unchecked:
        yield Kind.INCONCLUSIVE, [Cause.NO_LONGER_CHECKED(reason=after.unchecked)], None
    if losses := _accuracy_losses(before, after):
        yield Kind.LESS_ACCURATE, losses, None
    old, new = before.peak_memory_bytes, after.peak_memory_bytes
    if old is not None and new is not None and new > max(old * _MEMORY_GROWTH, old + _MEMORY_GROWTH_BYTES):
        yield Kind.MORE_MEMORY, [Cause.MEMORY_GREW(was=size(old), now=size(new))], None
    if judge and before.time_us and after.time_us:
        # Where there is a measured time, it decides, and the compiled code only explains it.
        kind, change = judge.weigh(before, after)
        if kind:
            was, now = microseconds(change.before_us), microseconds(change.after_us)
            yield kind, [Cause.TIME_MOVED(was=was, now=now, change=change)], change
    elif lost := ", ".join(_lost_kernels(before, after, same_platform)):
        why = Cause.FELL_BACK(kernel=lost, reason=after.fallback) if after.fallback else Cause.NOT_LAUNCHED(kernel=lost)
        yield Kind.CODEGEN, [why], None
    elif before.target == after.target and (losses := codegen.regressions(before.evidence, after.evidence)):
        yield Kind.CODEGEN, losses, None


def slower_compile(before: Result, after: Result, *, one_comparison: bool) -> Iterator[Finding]:
    """For two results from one machine. Times that two comparisons confirmed say nothing of each other."""
    causes = []
    for old, new in compile_growths(before, after):
        confirmed = one_comparison and old.compiled_again and new.compiled_again
        if _compile_grew(old, new, _COMPILE_GROWTH if confirmed else _UNCONFIRMED_COMPILE_GROWTH):
            was, now = f"{old.compile_s:.1f} s", f"{new.compile_s:.1f} s"
            causes.append(Cause.COMPILE_TIME_GREW(kernel=new.name, was=was, now=now))
    if causes:
        yield Finding(Kind.SLOWER_COMPILE, after.backend, after.case, "; ".join(causes), after.target, causes=causes)


def compile_growths(before: Result, after: Result) -> Iterator[tuple[KernelEvidence, KernelEvidence]]:
    """Confirmed or not, and those that one side's lack of a time may hide."""
    if before.status is after.status is Status.OK and before.target == after.target:
        for old, new in _same_kernels(before, after):
            if _compile_grew(old, new, _COMPILE_GROWTH) or (old.compile_s is None) != (new.compile_s is None):
                yield old, new


def _compile_grew(old: KernelEvidence, new: KernelEvidence, factor: float) -> bool:
    was, now = old.compile_s, new.compile_s
    return bool(was and now and now > max(was * factor, was + _COMPILE_GROWTH_S))


def _same_kernels(before: Result, after: Result) -> Iterator[tuple[KernelEvidence, KernelEvidence]]:
    """An autotuner's picks are compared only where they agree."""
    for olds, news in side_by_side([before.evidence, after.evidence], lambda kernel: kernel.name).values():
        yield from (
            pair for pair in zip(olds, news, strict=False) if not pair[1].autotuned or pair[0].config == pair[1].config
        )


def _lost_kernels(before: Result, after: Result, same_platform: bool) -> list[str]:
    """Those whose work something else now does. A kernel that was merely renamed, or fused with another, is none."""
    ran_without_triton = same_platform and Check.EXECUTED in after.checks and not after.evidence
    if not ran_without_triton and (not after.fallback or (after.evidence and before.fallback)):
        return []
    return sorted({kernel.name for kernel in before.evidence} - {kernel.name for kernel in after.evidence})


def _accuracy_losses(before: Result, after: Result) -> list[Message]:
    if before.checked_case != after.checked_case:
        return []
    return [
        Cause.ERROR_GREW(tensor=name, was=f"{old.overall:.2g}", now=f"{new.overall:.2g}")
        for name, old in before.accuracy.items()
        if (new := after.accuracy.get(name)) and _clearly_worse(old, new, name, after)
    ]


def _clearly_worse(old: Accuracy, new: Accuracy, name: str, after: Result) -> bool:
    row_length = 1 if name == "lse" else after.case.v_dim if name in ("out", "dv") else after.case.head_dim
    tolerated = any(note.made_from(Note.OWN_TOLERANCE) for note in after.notes)
    bound = min(new.overall_bound, _FP16_BOUND) if tolerated else new.overall_bound
    growth = max(_ERROR_GROWTH, 1 + _ERROR_SPREAD / math.sqrt(max(new.elements / row_length, 1)))
    return new.overall > max(old.overall * growth, bound * _NEGLIGIBLE_ERROR)


def cited(before: Result, after: Result, kind: Kind) -> tuple[list[KernelEvidence], list[KernelEvidence]]:
    """Each side's kernels that can bear on a finding: for a change in time, those that were timed."""
    sides = before.evidence, after.evidence
    old, new = ([each for each in side if not each.untimed] for side in sides)
    # A side that marks none may be an older run file, whose forward kernel would seem to be launched no more.
    marked = 0 < len(old) < len(before.evidence) and 0 < len(new) < len(after.evidence)
    return (old, new) if marked and kind in (Kind.SLOWER, Kind.FASTER) else sides


def _evidence(before: Result, after: Result, kind: Kind) -> list[Message]:
    old, new = cited(before, after, kind)
    lines = codegen.changes(old, new, slower=kind is Kind.SLOWER)
    if stage := codegen.first_differing_stage(old, new):
        lines.append(Cause.FIRST_DIFFERS(stage=stage))
    if before.kernel != after.kernel:
        lines.append(Cause.OTHER_KERNEL(was=before.kernel or "unnamed", now=after.kernel or "unnamed"))
    for side, result in (("before", before), ("after", after)):
        if throttles := sorted({reason for each in result.rounds for reason in each.throttle}):
            lines.append(Cause.THROTTLED(side=side, reasons=", ".join(throttles)))
    return lines


@dataclass(frozen=True)
class Match:
    pairs: list[Pair]
    only_old: list[Result]
    only_new: list[Result]


def match(old: Run, new: Run) -> Match:
    """Targets must agree only where a side has several."""
    sides = side_by_side([old.results, new.results], lambda result: (result.backend, result.case.id))
    pairs = [pair for befores, afters in sides.values() for pair in _partners(befores, afters)]
    paired = [{id(pair[side]) for pair in pairs} for side in (0, 1)]
    only_old, only_new = (
        [each for each in run.results if id(each) not in ids] for run, ids in zip((old, new), paired, strict=True)
    )
    return Match(pairs, only_old, only_new)


def _partners(befores: list[Result], afters: list[Result]) -> list[Pair]:
    every = [(before, after) for before in befores for after in afters]
    same_target = [(before, after) for before, after in every if before.target == after.target]
    return same_target or [pair for pair in every if len(every) == 1 or not (pair[0].target and pair[1].target)]
