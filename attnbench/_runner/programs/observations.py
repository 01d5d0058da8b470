"""Reads what the processes of one watched program wrote down, and decides what became of each launch and test."""

from __future__ import annotations

import array
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from attnbench._model import programs
from attnbench._model.launch import Launch
from attnbench._model.message import NOTHING, Message
from attnbench._model.programs import MAX_LAUNCHES, Ended, Event, Happened
from attnbench._model.protocol import Failure, decode
from attnbench._model.result import KernelEvidence, Status, located
from attnbench._model.storage import structure
from attnbench._model.wording import Reason, Watched
from attnbench._programs import last_line
from attnbench._worker import causes

Key = tuple[str, str]  # a launch's kernel and case

_TESTS_FAILED = 1  # pytest's exit code
_QUOTED_CHARACTERS = 200


@dataclass
class Seen:
    """All launches of one signature, on one side."""

    launch: Launch
    test: str = ""  # that made the one which is kept
    evidence: KernelEvidence | None = None
    failure: Failure | None = None
    in_interpreter: bool = False  # the failure was found there
    limit: Message = NOTHING  # why it was not interpreted
    notes: list[Message] = field(default_factory=list)
    borrowed: bool = False  # this side's program did not make it


@dataclass
class Outcome:
    """Of a test, or of the program."""

    failure: Failure | None = None
    unchecked: Message = NOTHING  # why its assertions do not count
    notes: list[Message] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return bool(self.failure and self.failure.status.failed)


class Observations:
    """It takes in one run after another, since a pytest that dies is started again for the tests that are left."""

    def __init__(self, folder: Path) -> None:
        self.launches: dict[Key, Seen] = {}  # in the order in which they were first made
        self.tests: dict[str, Outcome] = {}
        self.program = Outcome()
        self.notes: list[Message] = []
        self.imported: list[dict[str, str]] = []
        self.hook_failure = ""
        self.edits_loaded: list[str] = []  # by the baseline of --base
        self.interrupted = False  # the last run of pytest ended in the middle of its tests
        self._folder, self._read_bytes = folder, 0
        self._collected: dict[str, None] = {}
        self._uncollected: dict[str, Outcome] = {}  # by the node id of a file, a folder or a class
        self._failed_earlier: dict[str, Outcome] = {}  # of tests that the program runs more than once
        self._slots: dict[tuple[int, int], Key] = {}  # by process and slot
        self._unfinished: dict[tuple[int, Key], str] = {}  # by process and launch: the test
        self._running: dict[str, int] = {}  # by test: the process
        self._errors: list[Event] = []  # of launches
        self._raised: list[Event] = []
        self._a_test_failed = False  # in pytest's eyes
        # By test, with "" for all that lies outside any.
        self._spoilt: dict[str, Message] = {}
        self._faults: dict[str, Failure] = {}

    @property
    def tests_left(self) -> list[str]:
        return [test for test in self._collected if test not in self.tests]

    def take(self, ended: Ended, timeout_s: float) -> None:
        self.interrupted, self._a_test_failed, self._raised = False, False, []
        for event in self._events():
            self._of_launch(event)
            self._of_test(event)
            self._of_process(event)
        in_test = bool(self._running)
        self._end_what_was_cut_short(ended, timeout_s)
        by_tests = in_test or (ended.code == _TESTS_FAILED and self._a_test_failed and not self._raised)
        if not self.program.failed:
            self.program = self._of_program(ended, timeout_s, by_tests=by_tests)

    def finish(self) -> None:
        self.tests |= self._failed_earlier
        for event in self._errors:
            self._blame(event)
        for process in {process for process, _ in self._slots}:
            counts = array.array("Q", programs.counts_file(self._folder, process).read_bytes())
            for slot, count in enumerate(counts):
                if count and (seen := self.launches.get(self._slots.get((process, slot), ("", "")))):
                    seen.launch.count += count

    def account_for(self, tests: Sequence[str]) -> None:
        """They are known from elsewhere. Those in a file that pytest could not collect here share its outcome."""
        for node, outcome in self._uncollected.items():
            within = [test for test in tests if test.startswith((f"{node}::", f"{node}/"))]
            if outcome.failure:  # a failure that no test shows is the program's
                self.tests = dict.fromkeys(within or ([] if outcome.failed else [node]), outcome) | self.tests

    def outcome_of(self, test: str) -> Outcome:
        return self.tests.get(test, self.program)

    def _events(self) -> Iterator[Event]:
        with programs.events_file(self._folder).open("rb") as file:
            file.seek(self._read_bytes)
            for line in file:
                self._read_bytes += len(line)
                with contextlib.suppress(ValueError):  # its process was killed as it wrote
                    if record := decode(line):
                        yield structure(record["event"], Event)

    def _of_launch(self, event: Event) -> None:
        key, what = (event.kernel, event.case), event.what
        if what is Happened.NOT_INTERPRETED:
            without_values = Watched.WITHOUT_VALUES(kernel=event.kernel or "a kernel", reason=event.reason)
            self._spoilt.setdefault(event.test, without_values)
        if what is Happened.FAULT_FOUND and event.failure:
            self._faults.setdefault(event.test, _in_kernel(event.kernel, event.failure))
        if what is Happened.LAUNCHING:
            self.launches.setdefault(key, Seen(Launch(*key, unreplayable="it did not come to its end"), event.test))
            self._slots[event.process, event.slot], self._unfinished[event.process, key] = key, event.test
        if not (seen := self.launches.get(key)):
            return
        if what is Happened.NOT_LAUNCHED:
            self._forget(event.process, key)
        elif what is Happened.LAUNCHED and event.launch:
            self._unfinished.pop((event.process, key), None)
            is_first_to_write = any(event.launch.outputs) and not any(seen.launch.outputs)
            if is_first_to_write or (not seen.launch.ran and (event.evidence or not seen.evidence)):
                seen.launch, seen.evidence, seen.test = event.launch, event.evidence, event.test
        elif what is Happened.LAUNCH_FAILED:
            self._errors.append(event)
        else:
            _add_interpreters_word(seen, event)

    def _forget(self, process: int, key: Key) -> None:
        self._unfinished.pop((process, key), None)
        if (seen := self.launches.get(key)) and not (seen.evidence or seen.launch.functions or seen.failure):
            del self.launches[key]

    def _of_test(self, event: Event) -> None:
        if event.what is Happened.COLLECTED:
            self._collected |= dict.fromkeys(event.tests)
            self.interrupted = True
        elif event.what is Happened.TESTS_ENDED:
            self.interrupted = False
        elif event.what is Happened.NOT_COLLECTED:
            self._uncollected[event.tests[0]] = self._outcome("", event)
        elif event.what is Happened.TEST_STARTED:
            if (earlier := self.tests.get(event.test)) and earlier.failed:
                self._failed_earlier.setdefault(event.test, earlier)
            self._running[event.test] = event.process
        elif event.what is Happened.TEST_ENDED:
            self._running.pop(event.test, None)
            self._a_test_failed |= Outcome(event.failure).failed
            self.tests[event.test] = self._outcome(event.test, event)

    def _of_process(self, event: Event) -> None:
        notes = {
            Happened.TOO_MANY: Watched.TOO_MANY(count=MAX_LAUNCHES),
            Happened.RAN_EAGERLY: Watched.RAN_EAGERLY(),
            Happened.SELF_INTERPRETED: Watched.SELF_INTERPRETED(),
        }
        if event.what in notes and notes[event.what] not in self.notes:
            self.notes.append(notes[event.what])
        elif event.what is Happened.IMPORTED:
            self.imported.append(event.files)
        elif event.what is Happened.EDIT_LOADED:
            self.edits_loaded += event.files.values()
        elif event.what is Happened.RAISED and not event.test:
            self._raised.append(event)
        elif event.what is Happened.HOOK_FAILED:
            self.hook_failure = self.hook_failure or event.reason

    def _outcome(self, test: str, end: Event) -> Outcome:
        """An assertion counts only if every launch before it was really made."""
        failure, spoilt = end.failure, self._spoilt.get(test) or self._spoilt.get("", NOTHING)
        if test in self._faults:
            return Outcome(self._faults[test])
        if not failure:
            return Outcome(unchecked=spoilt)
        cause = located(failure.reason, failure.location)
        if end.reason:
            return Outcome(unchecked=Reason.NEEDS_GPU(reason=end.reason), notes=[Watched.ENDED_EARLY(reason=cause)])
        if spoilt and end.from_values:
            return Outcome(unchecked=spoilt, notes=[Watched.ENDED_EARLY(reason=cause)])
        return Outcome(failure)

    def _end_what_was_cut_short(self, ended: Ended, timeout_s: float) -> None:
        culprits: dict[str, Failure] = {}
        for (process, key), test in list(self._unfinished.items()):
            if not (test in self._running or self.outcome_of(test).failed or (ended.code and not test)):
                self._forget(process, key)  # a process that the program left behind, or whose end it expected
                continue
            failure = self.launches[key].failure = self._death(ended, timeout_s, process)
            culprits.setdefault(test, _in_kernel(key[0], failure))
        for test, process in self._running.items():
            self.tests[test] = Outcome(culprits.get(test) or self._death(ended, timeout_s, process))
        if "" in culprits:
            self._faults[""] = culprits[""]
        self._unfinished, self._running = {}, {}

    def _of_program(self, ended: Ended, timeout_s: float, *, by_tests: bool) -> Outcome:
        """What a test's own cell says, this one does not say again."""
        end = Event(Happened.RAISED)
        if ended.timed_out or ended.code < 0:
            end.failure = None if by_tests else self._death(ended, timeout_s, 0)
        elif ended.code and self._raised:
            end = self._raised[0]
        elif ended.code and not by_tests:
            said = last_line(ended.last_output)[:_QUOTED_CHARACTERS]
            reason = Watched.SAID(how=ended.how, reason=said) if said else Reason.DIED(how=ended.how)
            end.failure, end.from_values = Failure(Status.ERROR, reason, detail=ended.last_output), True
        return self._outcome("", end)

    def _death(self, ended: Ended, timeout_s: float, process: int) -> Failure:
        printed = programs.stderr_file(self._folder, process)
        log = ended.last_output + (printed.read_text(errors="replace") if printed.exists() else "")
        cause = causes.cause_of_death(ended.how if ended.code < 0 or self.interrupted else Watched.PROCESS_LOST(), log)
        if ended.timed_out:
            return Failure(Status.TIMEOUT, Watched.NO_PROGRESS(seconds=f"{timeout_s:g}"), cause.location, log)
        if ended.how == "SIGKILL":
            return Failure(Status.OOM, Reason.KILLED(), detail=log)
        return Failure(Status.CRASH, cause.message, cause.location, log)

    def _blame(self, error: Event) -> None:
        """A program may expect a launch to fail: in `pytest.raises`, or to fall back on something else."""
        seen, failure = self.launches.get((error.kernel, error.case)), error.failure
        if not (seen and failure) or (seen.failure and seen.failure.status.failed):
            return
        if error.reason:
            seen.failure = Failure(Status.UNAVAILABLE, Reason.NEEDS_GPU(reason=error.reason))
        elif self.outcome_of(error.test).failed:
            seen.failure = failure
        elif not seen.evidence:
            seen.failure = replace(failure, status=Status.UNSUPPORTED, reason=Reason.CAUGHT(reason=failure.reason))


def _add_interpreters_word(seen: Seen, event: Event) -> None:
    if event.what is Happened.FAULT_FOUND and not seen.failure:
        seen.failure, seen.in_interpreter = event.failure, True
    elif event.what is Happened.NOT_INTERPRETED:
        # Such a launch is sampled, even if an earlier test could not give it true inputs.
        seen.limit = event.reason if event.reason.made_from(Watched.TOO_SLOW) else seen.limit or event.reason
    elif event.what is Happened.NOTED and event.reason not in seen.notes:
        seen.notes.append(event.reason)


def _in_kernel(kernel: str, failure: Failure) -> Failure:
    return replace(failure, reason=Watched.IN_KERNEL(kernel=kernel, reason=failure.reason))
