"""Checks one launch on all sides: makes it on the same inputs, and decides what a difference in its outputs means."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from attnbench._model.launch import Launch, digest
from attnbench._model.message import Message
from attnbench._model.program_case import as_case
from attnbench._model.programs import Deviation
from attnbench._model.protocol import Failed, Failure
from attnbench._model.result import Check, Result, Status
from attnbench._model.wording import Note, Watched
from attnbench._runner.programs.matching import (
    Row,
    Transplant,
    on_inputs_of,
    other_scalars,
    with_scalars_of,
    with_seeds_of,
)
from attnbench._runner.programs.observations import Key, Seen
from attnbench._runner.programs.replayer import Outputs, Replayer

# Further launches, from which a kernel's own nondeterminism is known.
_REPEATS = 3


@dataclass
class Attempt:
    """One side's part in a cell."""

    replayer: Replayer
    seen: Seen
    result: Result
    moved: Transplant | None = None  # what it made on the common inputs
    launch: Launch | None = None  # what it made, with the outputs that it got. This is what is timed
    picks: list[Launch] = field(default_factory=list)  # the same with the configs that other sides' autotuners picked
    sampled: bool = False  # its outputs are those of a few programs
    # Its launch in the program had another seed, or came from another test, as under xdist or after one is added.
    other_call: bool = False

    def fail(self, failure: Failure, *, compiled: bool = False) -> None:
        result, self.launch = self.result, None
        result.status, result.reason, result.location = failure.status, failure.reason, failure.location
        result.detail, result.notes, result.unchecked = failure.detail, [*failure.notes, *result.notes], ""
        result.checks = result.checks if compiled else []

    def doubt(self, why: Message) -> None:
        self.result.unchecked = self.result.unchecked or why


@dataclass(frozen=True)
class Setting:
    target: str  # empty on a GPU
    captured: bool  # the launches come from a capture, whose outputs are the reference
    edited: bool  # the sides ran different versions of the user's code
    keep_ir: bool


def judge(key: Key, row: Row, replayers: Sequence[Replayer], setting: Setting) -> list[Attempt | None]:
    sides = zip(row, replayers, strict=True)
    attempts = [_begin(key, seen, replayer, setting) if seen else None for seen, replayer in sides]
    working = [each for each in attempts if each and each.result.status is Status.OK and not each.result.unchecked]
    for attempt in working:
        _make(attempt, working[0].seen, setting, trusted=bool(working[0].launch))
    made = [each for each in working if each.launch and not each.result.unchecked]
    without_reference = made
    if made and setting.captured and made[0].seen.launch.ran:
        without_reference = []
        for attempt in made:
            _Comparison(attempt, None, attempt.seen.launch.outputs, setting).decide()
    elif made and made[0] is working[0]:
        without_reference = made[:1] if made[0] is not attempts[0] or len(row) == 1 else []
        _compare_with_first(made, setting)
    for attempt in without_reference:
        attempt.doubt(Watched.NO_REFERENCE())
    for attempt in working:
        _doubt_outputs_that_show_nothing(attempt)
        if not setting.target:
            _try_other_picks(attempt, working)
        elif attempt.sampled and attempt.result.status is Status.OK:
            attempt.result.checks, attempt.result.unchecked = [Check.COMPILED], ""
            _give_up(attempt, Watched.SAMPLED())
    return attempts


def _doubt_outputs_that_show_nothing(attempt: Attempt) -> None:
    if attempt.launch and not any(attempt.launch.outputs):
        attempt.doubt(Watched.NO_OUTPUTS())
    for note in attempt.result.notes if attempt.launch else ():
        if note.made_from(Note.HAZARD_IN_OUTPUT):  # its NaN is the same on every side
            attempt.doubt(note)


def _try_other_picks(attempt: Attempt, sides: Sequence[Attempt]) -> None:
    """Between close configs an autotuner picks by chance. So each side is timed at the best of all picks."""
    own = attempt.launch
    for other in (each.launch for each in sides):
        if not (own and other and own.autotuned and (own.code, own.inputs) == (other.code, other.inputs)):
            continue
        if own.case == other.case and other.config not in [each.config for each in (own, *attempt.picks)]:
            with contextlib.suppress(Failed):  # it may be for this that its autotuner chose another
                attempt.replayer.run(pick := replace(other, functions=own.functions), "")
                attempt.picks.append(pick)


def _compare_with_first(made: list[Attempt], setting: Setting) -> None:
    first, *others = made
    assert first.launch
    if not (setting.target or first.seen.borrowed or _is_faithful(first)):
        for attempt in made:
            attempt.doubt(Watched.OTHER_REPLAY())
        return
    for attempt in others:
        _Comparison(attempt, first, first.launch.outputs, setting).decide()


def _begin(key: Key, seen: Seen, replayer: Replayer, setting: Setting) -> Attempt:
    """All that needs none of the launch's values."""
    launch, target = seen.launch, setting.target
    result = Result(key[0], as_case(key[1]), Status.OK, target=target, checks=[Check.COMPILED], notes=[*seen.notes])
    result.launches, result.test, result.evidence = max(launch.count, 1), seen.test, [*filter(None, [seen.evidence])]
    attempt = Attempt(replayer, seen, result)
    if (launch.kernel, launch.case) != key and not seen.borrowed:
        result.notes.append(Watched.MATCHED(kernel=launch.kernel, case=launch.case))
    if seen.failure:
        attempt.fail(seen.failure, compiled=seen.in_interpreter)
        return attempt
    if seen.borrowed and not (launch.functions and launch.grid):
        attempt.fail(Failure(Status.UNAVAILABLE, Watched.NOT_REPLAYABLE(reason=launch.unreplayable)))
    elif launch.functions and (seen.borrowed or setting.keep_ir) and (target or launch.unreplayable):
        try:
            result.evidence = [replayer.inspect(launch, target)]
        except Failed as error:
            if seen.borrowed:
                attempt.fail(error.failure)
    if result.status is Status.OK and launch.unreplayable:
        _give_up(attempt, Watched.NOT_REPLAYABLE(reason=launch.unreplayable))
    elif result.status is Status.OK and not (launch.ran or seen.borrowed or seen.limit.made_from(Watched.TOO_SLOW)):
        _give_up(attempt, seen.limit or Watched.NO_REFERENCE())
    return attempt


def _give_up(attempt: Attempt, why: Message) -> None:
    attempt.doubt(why)
    attempt.result.notes.append((Note.NUMERICS_UNCHECKED if attempt.result.target else Note.NOT_TIMED)(reason=why))


def _make(attempt: Attempt, reference: Seen, setting: Setting, *, trusted: bool) -> None:
    """With `trusted`, another side has replayed these inputs."""
    source, own, result = reference.launch, attempt.seen.launch, attempt.result
    other_test = attempt.seen.test != reference.test
    alike = with_scalars_of(source, own) if other_test else with_seeds_of(source, own)
    attempt.other_call = other_test or alike is not own
    attempt.moved = on_inputs_of(source, alike, edited=setting.edited) if alike else None
    launch, outputs = attempt.moved.launch if attempt.moved else own, own.outputs
    as_in_program = launch.inputs == own.inputs and _what_ran(launch) == _what_ran(own) and not attempt.seen.borrowed
    if not (setting.target and as_in_program and own.ran):  # or else the program's own run has interpreted it
        try:
            replayed = attempt.replayer.run(launch, setting.target)
        except Failed as error:
            hard = error.failure.status in (Status.CRASH, Status.TIMEOUT) and trusted and own.code == source.code
            if not setting.target and (attempt.seen.borrowed or hard):
                return attempt.fail(error.failure)
            return _give_up(attempt, Watched.NOT_REPLAYABLE(reason=error.failure.reason))
        result.notes += [note for note in replayed.notes if note not in result.notes]
        fault = replayed.fault if attempt.seen.borrowed or as_in_program or own.code == source.code else None
        if not fault and not as_in_program and (setting.edited or own.code != source.code):
            fault = _fault_on_own_inputs(attempt, setting)
        if fault:
            return attempt.fail(fault, compiled=True)
        if replayed.fault or replayed.limit:
            return _give_up(attempt, replayed.limit or Watched.OTHER_TENSORS())
        attempt.sampled = replayed.sampled
        outputs, result.evidence = replayed.written, result.evidence or [*filter(None, [replayed.evidence])]
    memory = [replace(each, after=name) for each, name in zip(launch.memory, outputs, strict=True)]
    attempt.launch = replace(launch, memory=memory)
    result.checks = [Check.COMPILED, Check.INTERPRETED] if setting.target else [Check.EXECUTED]
    result.inputs_hash, result.outputs_hash = digest(launch.inputs), digest(outputs)
    return None if attempt.moved else attempt.doubt(Watched.OTHER_TENSORS())


def _fault_on_own_inputs(attempt: Attempt, setting: Setting) -> Failure | None:
    """Of a launch that was too large to interpret in its program. Another side's inputs may not suit its code."""
    if setting.target and not (attempt.seen.launch.ran or attempt.seen.borrowed):
        with contextlib.suppress(Failed):
            return attempt.replayer.run(attempt.seen.launch, setting.target).fault
    return None


def _repeats(attempt: Attempt) -> list[Outputs]:
    assert attempt.launch
    repeats = [attempt.replayer.run(attempt.launch, "").written for _ in range(_REPEATS)]
    attempt.result.deterministic = all(each == attempt.launch.outputs for each in repeats)
    return [each for each in repeats if each != attempt.launch.outputs]


def _is_faithful(attempt: Attempt) -> bool:
    """Whether the replay does what the program's launch did. It may have read beyond what was saved."""
    assert attempt.launch
    outputs = (attempt.launch, attempt.launch.outputs, attempt.seen.launch.outputs)
    try:
        agrees = attempt.replayer.deviation(*outputs).excess <= 1
        return agrees or attempt.launch.unordered or attempt.replayer.deviation(*outputs, _repeats(attempt)).excess <= 1
    except Failed:
        return False


class _Comparison:
    """Of one side's outputs with the reference's, which is a capture if there is no `baseline`."""

    def __init__(self, attempt: Attempt, baseline: Attempt | None, expected: Outputs, setting: Setting) -> None:
        assert attempt.launch
        assert attempt.moved
        self._attempt, self._baseline, self._setting = attempt, baseline, setting
        self._launch, self._moved = attempt.launch, attempt.moved
        self._outputs = expected  # in the order of the reference's storages
        self._reference = Watched.BASELINE() if baseline else Watched.CAPTURED()
        self._sampled, self._elements = (bool(baseline and baseline.sampled), attempt.sampled), 0
        self._expected, self._found = attempt.moved.translated(expected, attempt.launch.outputs), attempt.launch.outputs

    def decide(self) -> None:
        try:
            deviation, in_program = self._unexplained(), self._in_program()
            storages = zip(self._attempt.seen.launch.inputs, self._launch.inputs, self._expected, strict=True)
            reads_other_values = any(own != common and not written for own, common, written in storages)
            # An edit may have moved a step between the host code and the kernel, or have changed only the host code.
            if deviation and not (reads_other_values and in_program and in_program.excess <= 1):
                self._blame(deviation)
            elif in_program and in_program.excess > 1:
                self._attempt.doubt(Watched.OTHER_INPUTS(reason=_differs(in_program, self._reference)))
            elif any(self._sampled) and self._elements:
                note = Watched.SAMPLE_AGREES(count=f"{self._elements:,}", reference=self._reference)
                self._attempt.result.notes.append(note)
        except Failed as error:
            self._attempt.doubt(Watched.NOT_REPLAYABLE(reason=error.failure.reason))

    def _deviation(self, expected: Outputs, found: Outputs, repeats: Sequence[Outputs] = ()) -> Deviation | None:
        deviation = self._attempt.replayer.deviation(self._launch, expected, found, repeats, self._sampled)
        self._elements = deviation.elements
        return deviation if deviation.excess > 1 else None

    def _unexplained(self) -> Deviation | None:
        deviation = self._deviation(self._expected, self._found)
        if deviation and not self._setting.target and self._baseline:
            repeats = [self._moved.translated(each, self._found) for each in _repeats(self._baseline)]
            deviation = self._deviation(self._expected, self._found, repeats)
        elif deviation and not self._setting.target and self._scatters_as_much():
            # That is no excuse, since a compiler that drops a barrier brings such a scatter about.
            self._attempt.doubt(Watched.SCATTERS(reason=_differs(deviation, self._reference)))
            return None
        return deviation

    def _scatters_as_much(self) -> bool:
        return not self._deviation(self._found, self._expected, _repeats(self._attempt))

    def _in_program(self) -> Deviation | None:
        """Of the outputs that the edited program got on its own inputs, if those are not the baseline's."""
        own = self._attempt.seen.launch
        if self._attempt.other_call or not (self._setting.edited and own.ran and own.inputs != self._launch.inputs):
            return None
        got = [after or before for after, before in zip(own.outputs, own.inputs, strict=True)]
        # Only where the baseline wrote: the rest may be memory that neither side initialised.
        expected = self._moved.translated(self._outputs, [""] * len(got))
        return self._attempt.replayer.deviation(self._launch, expected, got, sampled=(True, False))

    def _blame(self, deviation: Deviation) -> None:
        attempt, baseline, launch = self._attempt, self._baseline, self._launch
        differs = _differs(deviation, self._reference)
        if launch.unordered or deviation.few_integers:
            return attempt.doubt((Watched.UNORDERED if launch.unordered else Watched.FEW_INTEGERS)(reason=differs))
        if baseline and baseline.launch and _what_ran(baseline.launch) != _what_ran(launch):
            # The compiler is not to blame if the baseline's makes the same of this very launch.
            same: list[str] = []
            with contextlib.suppress(Failed):  # it may use what the baseline's Triton lacks
                same = baseline.replayer.run(launch, self._setting.target).written
            if not same or not self._deviation(same, self._found):
                return self._blame_the_launch(differs)
            self._expected = same
        return self._wrong(differs) if self._setting.target else self._ask_interpreter(differs)

    def _blame_the_launch(self, differs: Message) -> None:
        """Another config or generated code may rightly leave something else in a buffer. An edit has to be meant."""
        assert self._baseline
        old, new = self._baseline.seen.launch, self._launch
        if new.generated and not self._setting.edited:
            self._attempt.doubt(Watched.OTHER_GENERATED_CODE(reason=differs))
        elif new.autotuned and (old.case, old.code) == (new.case, new.code) and old.config != new.config:
            self._attempt.doubt(Watched.OTHER_CONFIG(reason=differs))
        else:
            for name, (was, now) in other_scalars(old, new).items():
                self._attempt.result.notes.append(Watched.OTHER_SCALAR(name=name, was=was, now=now))
            self._wrong(differs)

    def _ask_interpreter(self, differs: Message) -> None:
        """It knows nothing of the compiler, so the side that disagrees with it was miscompiled."""
        attempt, baseline, why = self._attempt, self._baseline, Message()
        for replayer in (each.replayer for each in (attempt, baseline) if each):
            with contextlib.suppress(Failed):
                truth = replayer.interpret(self._launch)
                why = (
                    truth.fault.reason if truth.fault else truth.limit or (Watched.SAMPLED() if truth.sampled else why)
                )
                if truth.fault or not any(truth.written):
                    continue
                old, new = (
                    attempt.replayer.deviation(self._launch, truth.written, outputs, sampled=(truth.sampled, False))
                    for outputs in (self._expected, self._found)
                )
                if old.excess <= 1 < new.excess:
                    return self._wrong(Watched.MISCOMPILED(reason=_differs(new, Watched.INTERPRETED())))
                if new.excess <= 1 < old.excess and not truth.sampled:
                    return self._blame_the_reference(old)
                why = Watched.AGREES_WITH_NEITHER() if new.excess > 1 else why or Watched.AGREES_WITH_BOTH()
                break
        attempt.result.notes.append(Watched.UNDECIDED(reason=why or Watched.INTERPRETER_DIED()))
        return self._wrong(differs)

    def _blame_the_reference(self, deviation: Deviation) -> None:
        if self._baseline:
            reason = Watched.MISCOMPILED(reason=_differs(deviation, Watched.INTERPRETED()))
            self._baseline.result.status, self._baseline.result.reason = Status.WRONG, reason
        else:
            self._attempt.result.notes.append(Watched.CAPTURE_WRONG())

    def _wrong(self, reason: Message) -> None:
        function = self._launch.functions[0]
        location = "" if self._launch.generated else f"{function.file}:{function.line}"
        self._attempt.fail(Failure(Status.WRONG, reason, location), compiled=True)


def _what_ran(launch: Launch) -> tuple[object, ...]:
    return launch.code, launch.config, launch.arguments, launch.grid


def _differs(deviation: Deviation, reference: Message) -> Message:
    share = f"{deviation.differing:,} of {deviation.elements:,}"
    figures = {"share": share, "was": deviation.expected, "now": deviation.found, "where": deviation.where}
    return Watched.DIFFERS(tensor=deviation.tensor, reference=reference, **figures)
