"""What one process of a watched program writes down. It is on disk at once, since the process may die at any time."""

from __future__ import annotations

import functools
import json
import mmap
import os
import re
import time
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from attnbench._errors import ExecutionError
from attnbench._model import programs
from attnbench._model.message import Message
from attnbench._model.programs import Event, Happened, Watch
from attnbench._model.protocol import Failure, encode
from attnbench._model.result import Status
from attnbench._model.wording import Watched
from attnbench._triton import limits, sources
from attnbench._worker import base_tree, causes

# A process that a test starts inherits it, and so its launches count for that test.
TEST_VARIABLE = "ATTNBENCH_TEST"
# Whatever numbers a tensor holds, they do not cause these.
_NEVER_FROM_VALUES = (ImportError, AttributeError, NameError, SyntaxError, TypeError)
_LAUNCH_FAILURE = "_attnbench_launch_failure"
_BUSY_EVERY_S = 0.5
_GPU_FAULT = re.compile(r"illegal (memory access|instruction)|misaligned address|device-side assert|unspecified launch")


class Journal:
    def __init__(self, watch: Watch) -> None:
        self.watch, self.folder = watch, Path(watch.folder)
        self.test = os.environ.get(TEST_VARIABLE, "")
        # With no GPU: a launch was not interpreted, in this test or outside any, so tensors may hold anything.
        self.spoilt_in_test = self.spoilt_for_good = False
        self._read_made_up = False  # in this test
        self._said: set[tuple[object, ...]] = set()  # in this test
        self._last_said = 0.0

    def say(self, what: Happened, **details: Any) -> None:
        append(self.folder, Event(what, os.getpid(), self.test, **details))
        self._last_said = time.monotonic()

    def say_once(self, what: Happened, kernel: str = "", case: str = "", **details: Any) -> None:
        """In each test, for each reason."""
        if (said := (what, kernel, case, details.get("reason"))) not in self._said:
            self._said.add(said)
            self.say(what, kernel=kernel, case=case, **details)

    def say_edits(self, loaded: Iterable[object]) -> None:
        for file in base_tree.edited_among(loaded)[:1]:
            self.say(Happened.EDIT_LOADED, files={"": file})

    def busy(self) -> None:
        if time.monotonic() - self._last_said > _BUSY_EVERY_S:
            self.say(Happened.BUSY)

    def enter(self, test: str) -> None:
        self.test = os.environ[TEST_VARIABLE] = test
        self._said.clear()
        self.spoilt_in_test = self._read_made_up = False

    @property
    def spoilt(self) -> bool:
        return self.spoilt_in_test or self.spoilt_for_good

    def spoil(self, kernel: str, case: str, reason: Message) -> None:
        self.spoilt_in_test = True
        self.spoilt_for_good |= not self.test
        self.say_once(Happened.NOT_INTERPRETED, kernel, case, reason=reason)

    def note_made_up(self) -> None:
        self._read_made_up = True

    def new_counts(self) -> Any:
        """Memory that is a file, so that counting costs no system call."""
        with programs.counts_file(self.folder, os.getpid()).open("w+b") as file:
            file.truncate(8 * (programs.MAX_LAUNCHES + 1))
            return memoryview(mmap.mmap(file.fileno(), 0)).cast("Q")

    def of_launch(self, kernel: str, error: Exception, printed: str) -> dict[str, Any]:
        """The details of an event. The error is marked, since it may go on to end a test or the program."""
        details = self.of_error(error, printed)
        failure = details["failure"]
        in_kernel = Watched.IN_KERNEL(kernel=kernel, reason=failure.reason)
        setattr(error, _LAUNCH_FAILURE, (failure.status, in_kernel, failure.location))
        return details

    def of_error(self, error: BaseException, printed: str = "") -> dict[str, Any]:
        """The details of an event."""
        chain = sources.chain(error, handled=True)
        for link in chain:
            if isinstance(link, ExecutionError):
                self.say(Happened.HOOK_FAILED, reason=Message(str(link)))
        failure = causes.failure_of(error, printed)
        marks = [getattr(link, _LAUNCH_FAILURE) for link in chain if hasattr(link, _LAUNCH_FAILURE)]
        if _GPU_FAULT.search(failure.reason.quoted):
            failure.status = Status.CRASH
        if marks:
            failure.status, failure.reason, failure.location = marks[0]
        elif _is_a_check(error):
            failure.status = Status.WRONG
        from_values = not marks and not isinstance(error, _NEVER_FROM_VALUES)
        limit = limits.limit_of(error) if self.watch.target else ""
        if from_values and self._read_made_up:
            limit = limit or Watched.MADE_UP()
        return {"failure": failure, "from_values": from_values, "reason": Message(limit)}


def append(folder: Path, event: Event) -> None:
    """In one write, since all of the program's processes share the file."""
    with programs.events_file(folder).open("ab", buffering=0) as file:
        file.write(encode({"event": event}))


def _is_a_check(error: BaseException) -> bool:
    """An assertion of the program's own, or of a testing library's that it called, as against one deep in torch."""
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
    own = [file for file in files if "/testing/" not in file and "/unittest/" not in file][-1:]
    return isinstance(error, AssertionError) and bool(sources.first_own((file, 0) for file in own))


def skipped(reason: str) -> Failure:
    return Failure(Status.UNSUPPORTED, Message(reason))


@functools.cache
def journal() -> Journal:
    return Journal(Watch(**json.loads(Path(os.environ[programs.WATCH_VARIABLE]).read_bytes())))
