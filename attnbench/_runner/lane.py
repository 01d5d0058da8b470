"""The controller's end of one lane. Whatever happens to its process, a request ends in a value or in `Failed`."""

from __future__ import annotations

import contextlib
import queue
from typing import Any

from attnbench._errors import ExecutionError
from attnbench._records.messages import Assignment, Failed, Failure, Loaded
from attnbench._records.result import Result, Status
from attnbench._records.storage import structure
from attnbench._runner.worker import LOST_SUPERVISOR, Inbox, Worker
from attnbench._worker import causes

# Imports are not the case's work, so a short --timeout does not apply to them.
_SHORTEST_LOAD_TIMEOUT_S = 20.0
# The driver can take this long to tear down a context with a hung kernel.
_DEATH_WAIT_S = 60.0
_LEAVES_PROCESS_SOUND = (Status.WRONG, Status.ERROR, Status.UNSUPPORTED, Status.UNAVAILABLE)


class Lane:
    def __init__(self, worker: Worker, assignment: Assignment, timeout_s: float) -> None:
        self._worker, self._assignment, self._timeout_s = worker, assignment, timeout_s
        self._process: tuple[int, Inbox] | None = None
        self._loaded: Loaded | None = None
        self._load_failure: Failure | None = None
        self.version = ""

    @property
    def alive(self) -> bool:
        return self._process is not None

    def load(self) -> Loaded:
        """A backend that cannot be loaded fails every cell for that reason, without being tried again."""
        if self._load_failure:
            raise Failed(self._load_failure)
        if self._process and self._worker.has_lost(self._process[0]):  # while idle, so through no fault of its own
            self._process = self._loaded = None
        if self._loaded is None:
            try:
                answer = self.request("load", max(self._timeout_s, _SHORTEST_LOAD_TIMEOUT_S))
            except Failed as error:
                self._load_failure = None if may_be_a_neighbours(error.failure) else error.failure
                self.stop()
                raise
            self._loaded = structure(answer, Loaded)
            self.version = self._loaded.version
        return self._loaded

    def ask(self, op: str, **arguments: Any) -> Any:
        self.load()
        return self.request(op, self._timeout_s, **arguments)

    def request(self, op: str, timeout_s: float, **arguments: Any) -> Any:
        self.send(op, **arguments)
        return self.answer(timeout_s)

    def send(self, op: str, **arguments: Any) -> None:
        number, _ = self._process = self._process or self._worker.start_lane(self._assignment)
        self._worker.send(op=op, lane=number, arguments=arguments)

    def answer(self, timeout_s: float) -> Any:
        assert self._process
        _, inbox = self._process
        stage = "preparing the inputs"
        while True:
            try:
                message = inbox.get(timeout=timeout_s)
            except queue.Empty:
                raise Failed(self._timed_out(stage, timeout_s)) from None
            if "stage" not in message:
                return self._value(message)
            stage = message["stage"]

    def stop(self) -> None:
        if self._process:
            self._end("stop")

    def _value(self, message: dict[str, Any]) -> Any:
        self._worker.raise_if_closed()
        if "value" in message:
            return message["value"]
        if "fatal" in message:
            raise ExecutionError(message["fatal"])
        if "died" in message:
            self._process = self._loaded = None
            raise Failed(_death(message["died"], message["log"]))
        failure = structure(message["failure"], Failure)
        if failure.status not in _LEAVES_PROCESS_SOUND:
            self.stop()
        raise Failed(failure)

    def _timed_out(self, stage: str, timeout_s: float) -> Failure:
        log = self._end("abort")
        reason = f"no answer for {timeout_s:g} s during {stage}; if it is only slow, raise --timeout"
        return Failure(Status.TIMEOUT, reason, causes.cause_of_death("SIGKILL", log).location, log)

    def _end(self, how: str) -> str:
        """Waits for the process to be gone, and returns its log."""
        assert self._process
        number, inbox = self._process
        self._process = self._loaded = None
        self._worker.send(op=how, lane=number)
        with contextlib.suppress(queue.Empty):
            while "died" not in (message := inbox.get(timeout=_DEATH_WAIT_S)):
                pass
            return str(message["log"])
        return ""


def may_be_a_neighbours(fault: Failure | Result) -> bool:
    """Lanes share their memory and their supervisor."""
    return fault.status is Status.OOM or LOST_SUPERVISOR in fault.reason


def _death(how: str, log: str) -> Failure:
    if how == "SIGKILL":
        return Failure(Status.OOM, "killed by SIGKILL, which the system sends when it runs out of memory", detail=log)
    cause = causes.cause_of_death(how, log)
    return Failure(Status.OOM if "std::bad_alloc" in log else Status.CRASH, cause.message, cause.location, log)
