"""Where: the launches of a cell that show its finding."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from attnbench._bisect.regression import same_cause
from attnbench._compare import codegen
from attnbench._compare.findings import Change, Kind
from attnbench._explain.launches import BAD, GOOD, Launches, Pair
from attnbench._explain.records import KernelTime
from attnbench._model.launch import Launch
from attnbench._model.message import Message
from attnbench._model.programs import Deviation
from attnbench._model.recording import Recorded
from attnbench._model.result import KernelEvidence, Status


class Symptom(enum.Enum):
    NOT_COMPILED = enum.auto()
    NOT_RUN = enum.auto()  # to the good side's outputs
    WORSE_CODE = enum.auto()
    SLOWER = enum.auto()


@dataclass(frozen=True)
class Fault:
    symptom: Symptom
    good: Launch
    bad: Launch  # the good side's, where the bad side did not get as far as to make its own
    before: KernelEvidence | None
    after: KernelEvidence | None
    others: list[Launch] = field(default_factory=list)  # the bad side's autotuner tried these
    losses: list[Message] = field(default_factory=list)
    change: Change | None = None
    deviation: Deviation | None = None  # of a launch that runs to its end


def find(launches: Launches, pairs: Sequence[Pair]) -> tuple[list[Fault], list[KernelTime]]:
    """The worst first. With them, for a slowdown, the time of every kernel."""
    kind = Kind.BROKE if launches.regression.caught else launches.regression.finding.kind
    whole = list(_comparable(launches, pairs))
    if kind is Kind.SLOWER:
        return _slower(launches, [each for each in whole if each.bad.count and each.good.ran and each.bad.ran])
    if kind is Kind.CODEGEN:
        lossy = (replace(each, losses=_losses(each.before, each.after)) for each in whole)
        return [each for each in lossy if each.losses], []
    return list(_broken(launches, whole))[:1] if kind is Kind.BROKE else [], []


def _comparable(launches: Launches, pairs: Sequence[Pair]) -> Iterator[Fault]:
    for pair in pairs:
        if pair.good and pair.good.launch.functions:
            bad = (
                pair.bad
                if pair.bad and pair.bad.launch.functions and pair.bad.launch.grid
                else Recorded(pair.good.launch)
            )
            before, after = _evidence(launches, GOOD, pair.good), _evidence(launches, BAD, bad)
            yield Fault(Symptom.WORSE_CODE, pair.good.launch, bad.launch, before, after, bad.others)


def _evidence(launches: Launches, side: int, recorded: Recorded) -> KernelEvidence | None:
    return recorded.evidence or next(iter(launches.compiled(side, [recorded.launch])[0].evidence), None)


def _losses(before: KernelEvidence | None, after: KernelEvidence | None) -> list[Message]:
    return codegen.regressions([before], [after]) if before and after else []


def _broken(launches: Launches, candidates: Sequence[Fault]) -> Iterator[Fault]:
    seen = launches.regression.uncaught
    for each in candidates:
        if not each.after:
            [result] = launches.compiled(BAD, [each.bad])
            if result.status is not Status.OK and same_cause(seen, result):
                yield replace(each, symptom=Symptom.NOT_COMPILED)
                return
        elif not launches.target:
            outputs = launches.replayed(BAD, on_inputs_of(each.good, each.bad))
            if outputs.agree is False and launches.is_steady(GOOD, each.good):
                yield replace(each, symptom=Symptom.NOT_RUN, deviation=outputs.deviation)
                return


def on_inputs_of(reference: Launch, launch: Launch) -> Launch:
    """With the reference's tensors and outputs, if they are laid out alike, and else with none."""
    if list(reference.tensors()) != list(launch.tensors()) or _sizes(reference) != _sizes(launch):
        return replace(launch, ran=False)
    held = {name: getattr(reference, name) for name in ("memory", "ran", "rounding", "unordered", "unreplayable")}
    return replace(launch, **held)


def _sizes(launch: Launch) -> list[int]:
    return [each.size for each in launch.memory]


def _slower(launches: Launches, candidates: Sequence[Fault]) -> tuple[list[Fault], list[KernelTime]]:
    if not candidates:
        return [], []
    placed = [each for fault in candidates for each in ((GOOD, fault.good), (BAD, fault.bad))]
    results = launches.times(placed, [(at, at + 1) for at in range(0, len(placed), 2)])
    whole, timed = launches.regression.finding.change, []
    assert whole
    for fault, good, bad in zip(candidates, results[::2], results[1::2], strict=True):
        verdict, change = launches.weigh(good, bad)
        if change:
            count = 1 if launches.of_program else fault.bad.count  # a program's cell is one launch
            share = count * (change.after_us - change.before_us) / (whole.after_us - whole.before_us)
            time = KernelTime(fault.bad.kernel, count, change, verdict is Kind.SLOWER, share)
            timed.append((replace(fault, symptom=Symptom.SLOWER, change=change), time))
    timed.sort(key=lambda each: -each[1].share)
    return [fault for fault, time in timed if time.slower], [time for _, time in timed]
