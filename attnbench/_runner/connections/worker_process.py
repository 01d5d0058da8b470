"""The controller's end of one worker process. Whatever happens to that, a request ends in an `Outcome`."""

from __future__ import annotations

import contextlib
import queue
import time
from dataclasses import dataclass, field
from typing import Any

from attnbench._model.message import from_record
from attnbench._model.profile import Phase
from attnbench._model.protocol import Assignment, Ending, Failure, Usage
from attnbench._model.result import Status
from attnbench._model.storage import structure
from attnbench._model.wording import Reason
from attnbench._runner.connections.fork_server import ForkServer, awaited
from attnbench._worker import causes

# The driver can take this long to tear down a context with a hung kernel.
_DEATH_WAIT_S = 60.0
# A process that stays stopped for this long, beyond its timeout, is replaced.
_STOPPED_S = 120.0


@dataclass
class Outcome:
    value: Any = None
    failure: Failure | None = None
    fatal: str = ""  # ends the run
    ending: str = ""  # how the process ended, if it did: a signal, an exit code or an `Ending`
    trace: str = ""  # all that an exception or a death left to read
    usage: Usage = field(default_factory=Usage)
    seconds: dict[str, float] = field(default_factory=dict)  # by phase

    @property
    def result(self) -> dict[str, Any]:
        """The cell's result, if the value is or holds one."""
        record = self.value.get("result", self.value) if isinstance(self.value, dict) else None
        return record if isinstance(record, dict) and "status" in record and "case" in record else {}

    @property
    def symptom(self) -> tuple[object, ...]:
        """What went amiss, in a form that repeats. Empty if nothing did."""
        if self.fatal or self.failure:
            return (self.failure.status, self.failure.reason) if self.failure else (self.fatal,)
        result = self.result
        if not result or (
            result["status"] in (Status.OK, Status.WRONG) and result["checks"] and not result["fallback"]
        ):
            return ()
        return (Status(result["status"]), from_record(result["reason"]), from_record(result["fallback"]))

    @property
    def words(self) -> str:
        """In which a fault of the machine may show, also one that the kernel's host code caught."""
        result = self.result if self.symptom else {}
        parts = [self.trace, self.fatal, self.ending, self.failure.reason.quoted if self.failure else ""]
        parts.append(result.get("detail", ""))
        messages = map(from_record, [*result.get("notes", ()), result.get("reason", ""), result.get("fallback", "")])
        return "\n".join([*(each.quoted for each in messages), *parts])


class WorkerProcess:
    def __init__(self, fork_server: ForkServer, assignment: Assignment) -> None:
        self._fork_server = fork_server
        self._number, self._inbox = fork_server.start_worker(assignment)
        self._timeout_s = self._sent = 0.0
        self._gone = False

    @property
    def lost(self) -> bool:
        """Whether the fork server that made it has died."""
        return self._fork_server.has_lost(self._number)

    def request(self, op: str, timeout_s: float, arguments: dict[str, Any]) -> Outcome:
        self.send(op, timeout_s, arguments)
        return self.outcome()

    def send(self, op: str, timeout_s: float, arguments: dict[str, Any]) -> None:
        """The fork server keeps the time, since only it sees whether the process is running."""
        self._timeout_s, self._sent = timeout_s, time.monotonic()
        self._fork_server.send(op=op, worker=self._number, timeout_s=timeout_s, arguments=arguments)

    def outcome(self) -> Outcome:
        stage = "preparing the inputs"
        while True:
            try:
                message = awaited(self._inbox, self._timeout_s + _STOPPED_S)
            except queue.Empty:
                self.stop()
                if not self._gone:  # so it is the fork server that was stopped
                    self._gone = True
                    self._fork_server.abandon(self._number)
                message = {"died": Ending.STOPPED.value, "log": ""}
            if "hung" in message:  # its death follows, though a driver that is stuck can hold that up for good
                message = self._last_message() or {"died": Ending.TIMED_OUT.value, "log": ""}
            if "stage" not in message:
                break
            stage = message["stage"]
        self._fork_server.raise_if_closed()
        if "died" in message:
            self._gone = True
            ending, log = message["died"], message["log"]
            seconds = {Phase.CHECKING.value: time.monotonic() - self._sent}
            return Outcome(failure=self._death(ending, log, stage), ending=ending, trace=log, seconds=seconds)
        return structure({name: part for name, part in message.items() if name != "worker"}, Outcome)

    def begin_stopping(self) -> None:
        if not self._gone:
            self._fork_server.send(op="stop", worker=self._number)

    def stop(self) -> None:
        """Waits for the process to be gone."""
        self.begin_stopping()
        self._gone = self._gone or bool(self._last_message())

    def _last_message(self) -> dict[str, Any]:
        with contextlib.suppress(queue.Empty):
            while "died" not in (message := awaited(self._inbox, _DEATH_WAIT_S)):
                pass
            return message
        return {}

    def _death(self, how: str, log: str, stage: str) -> Failure:
        if how == Ending.TIMED_OUT:
            reason = Reason.TIMED_OUT(seconds=f"{self._timeout_s:g}", stage=stage)
            return Failure(Status.TIMEOUT, reason, causes.cause_of_death("SIGKILL", log).location, log)
        if how == "SIGKILL":
            return Failure(Status.OOM, Reason.KILLED(), detail=log)
        if how == Ending.FORK_SERVER_LOST:
            return Failure(Status.CRASH, Reason.FORK_SERVER_LOST())
        cause = causes.cause_of_death(how, log)
        return Failure(Status.OOM if "std::bad_alloc" in log else Status.CRASH, cause.message, cause.location, log)
