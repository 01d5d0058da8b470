"""One backend's worker process, replaced as often as need be. A request ends in a value or in `Failed`.

An outcome that is owed to the machine is never passed on: the request is made again, or the run ends.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from attnbench._errors import ExecutionError
from attnbench._model.protocol import Assignment, Failed, Failure, Loaded
from attnbench._model.result import Result, Status
from attnbench._model.storage import structure
from attnbench._model.wording import Reason
from attnbench._runner.connections.fork_server import ForkServer
from attnbench._runner.connections.worker_process import Outcome, WorkerProcess
from attnbench._runner.guards.faults import MachineError
from attnbench._runner.guards.machine import Machine
from attnbench._runner.guards.scratch import Folders

# Imports are not the case's work, so a short --timeout does not apply to them.
_SHORTEST_LOAD_TIMEOUT_S = 20.0
_LEAVES_PROCESS_SOUND = (Status.WRONG, Status.ERROR, Status.UNSUPPORTED, Status.UNAVAILABLE)
# Enough for the cache and TMPDIR to fail in turn, and for a stray signal besides.
_MOST_TRIES = 4


class Worker:
    def __init__(
        self,
        fork_server: ForkServer,
        assignment: Assignment,
        timeout_s: float,
        machine: Machine,
        observe: Callable[[Outcome], None],
    ) -> None:
        """`observe` sees each outcome first, and may end the run."""
        self._fork_server, self._assignment, self._timeout_s = fork_server, assignment, timeout_s
        self._machine, self._observe = machine, observe
        self._load_timeout_s = max(timeout_s, _SHORTEST_LOAD_TIMEOUT_S)
        self._process: WorkerProcess | None = None
        self._folders = machine.scratch.current  # of that process
        self._loaded: Loaded | None = None
        self._load_failure: Failure | None = None
        self.version = ""
        self.seconds: Counter[str] = Counter()  # by phase

    @property
    def alive(self) -> bool:
        return self._process is not None

    def load(self) -> Loaded:
        """A backend that cannot be loaded fails every cell for that reason, without being tried again."""
        if self._load_failure:
            raise Failed(self._load_failure)
        if self._process and self._process.lost:  # while idle, so through no fault of its own
            self._process = self._loaded = None
        if self._loaded is None:
            try:
                answer = self.request("load", self._load_timeout_s)
            except Failed as error:
                self._load_failure = None if may_be_a_neighbours(error.failure) else error.failure
                self.stop()
                raise
            self._loaded = structure(answer, Loaded)
            self.version = self._loaded.version
        return self._loaded

    def ask(self, op: str, **arguments: Any) -> Any:
        return self._settled(op, self._timeout_s, arguments, loaded=True)

    def request(self, op: str, timeout_s: float, **arguments: Any) -> Any:
        """Without loading the backend first."""
        return self._settled(op, timeout_s, arguments, loaded=False)

    def begin_stopping(self) -> None:
        if self._process:
            self._process.begin_stopping()

    def stop(self) -> None:
        process, self._process, self._loaded = self._process, None, None
        if process:
            process.stop()

    def _settled(self, op: str, timeout_s: float, arguments: dict[str, Any], *, loaded: bool) -> Any:
        machine, met = self._machine, set()
        again = functools.partial(self._in_new_process, op, timeout_s, arguments, loaded)
        suspects_cache = self._assignment.role != "interpret"  # which compiles nothing
        for _ in range(_MOST_TRIES):
            uses_triton = loaded and self.load().uses_triton
            if not self._process:
                self._folders = machine.scratch.current
                self._process = self._start(self._folders)
            outcome = self._process.request(op, timeout_s, arguments)
            self.seconds.update(outcome.seconds)
            self._observe(outcome)
            if outcome.ending or (outcome.failure and outcome.failure.status not in _LEAVES_PROCESS_SOUND):
                self.stop()
            repeated = outcome.symptom in met
            met.add(outcome.symptom)
            cause = machine.disturbance(outcome, self._folders, repeated=repeated, uses_triton=uses_triton)
            work = (self._assignment.backend, self._assignment.role, self._assignment.target, op)
            if not cause and suspects_cache and machine.discarded_cache(outcome, self._folders, work, again):
                cause, suspects_cache = "the compile cache is damaged", False
            if not cause:
                return value_of(outcome)
            self.stop()
        raise MachineError(cause, "Put an end to that, and continue with --resume.")

    def _start(self, folders: Folders) -> WorkerProcess:
        variables = self._assignment.variables | folders.variables
        return WorkerProcess(self._fork_server, replace(self._assignment, variables=variables))

    def _in_new_process(
        self, op: str, timeout_s: float, arguments: dict[str, Any], loaded: bool, folders: Folders
    ) -> Outcome:
        process = self._start(folders)
        try:
            loading = process.request("load", self._load_timeout_s, {}) if loaded else Outcome()
            return loading if loading.symptom else process.request(op, timeout_s, arguments)
        finally:
            process.stop()


def value_of(outcome: Outcome) -> Any:
    if outcome.fatal:
        raise ExecutionError(outcome.fatal)
    if outcome.failure:
        raise Failed(outcome.failure)
    return outcome.value


def may_be_a_neighbours(fault: Failure | Result) -> bool:
    """Workers share their memory and their fork server."""
    return fault.status is Status.OOM or fault.reason.made_from(Reason.FORK_SERVER_LOST)
