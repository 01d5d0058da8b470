"""The controller's end of one environment's fork server."""

from __future__ import annotations

import contextlib
import itertools
import math
import queue
import shlex
import threading
from collections.abc import Callable
from typing import Any

from attnbench._envs.environment import Environment
from attnbench._errors import ExecutionError
from attnbench._model.protocol import Assignment, Ending, decode, encode
from attnbench._runner.guards import faults
from attnbench._runner.transports.hosts import Connection

Inbox = queue.SimpleQueue[dict[str, Any]]

# Importing torch from a cold network drive can take minutes.
_START_TIMEOUT_S = 600
_WAIT_STEP_S = 1.0


class Closed(Exception):
    """The run is being stopped."""


class ForkServer:
    """Starts on first use, and again if it dies."""

    def __init__(self, environment: Environment, connect: Callable[[], Connection]) -> None:
        self._environment, self._connect = environment, connect
        self._connection: Connection | None = None
        self._alive = self._closed = False
        self._inboxes: dict[int, Inbox] = {}
        self._numbers = itertools.count()
        self._first_worker = 0  # of the present fork server
        self._starting, self._sending = threading.RLock(), threading.Lock()

    def start(self) -> None:
        with self._starting:
            if not self._alive:
                self._start()

    def start_worker(self, assignment: Assignment) -> tuple[int, Inbox]:
        with self._starting:
            self.start()
            number, inbox = next(self._numbers), Inbox()
            self._inboxes[number] = inbox
        self.send(op="start", worker=number, assignment=assignment)
        return number, inbox

    def has_lost(self, worker: int) -> bool:
        """Whether the fork server that forked this worker has died."""
        return not self._alive or worker < self._first_worker

    def send(self, **message: Any) -> None:
        self.raise_if_closed()
        # A worker learns of a dead fork server from its inbox.
        with self._sending, contextlib.suppress(OSError):
            assert self._connection
            self._connection.send(encode(message))

    def abandon(self, worker: int) -> None:
        """Ends the fork server that made this worker process, so that the next one gets another."""
        with self._starting:
            if not self.has_lost(worker):
                self._alive = False
                self._disconnect()

    def raise_if_closed(self) -> None:
        if self._closed:
            raise Closed

    def close(self) -> None:
        self._closed = True
        self._disconnect()

    def _disconnect(self) -> None:
        with self._sending:
            if self._connection:
                self._connection.close()

    def _start(self) -> None:
        self.raise_if_closed()
        self._disconnect()
        self._first_worker = next(self._numbers)
        connection = self._connection = self._connect()
        if self._closed:  # while it was starting
            self._disconnect()
        greeting = Inbox()
        self._inboxes = {-1: greeting}
        threading.Thread(target=self._dispatch, args=(connection, self._inboxes), daemon=True).start()
        with contextlib.suppress(queue.Empty):
            self._alive = "ready" in awaited(greeting, _START_TIMEOUT_S)
        self.raise_if_closed()
        if not self._alive:
            faults.require_no_sign(connection.log())
            raise ExecutionError(_start_failure(self._environment, connection.log()))

    def _dispatch(self, connection: Connection, inboxes: dict[int, Inbox]) -> None:
        try:
            for message in filter(None, map(decode, connection.lines())):
                worker = message.get("worker", -1)
                if inbox := inboxes.pop(worker, None) if "died" in message else inboxes.get(worker):
                    inbox.put(message)
        finally:
            if inboxes is self._inboxes:
                self._alive = False
            for inbox in list(inboxes.values()):
                inbox.put({"died": Ending.FORK_SERVER_LOST.value, "log": ""})


def awaited(inbox: Inbox, timeout_s: float) -> dict[str, Any]:
    """Raises `queue.Empty`. It waits in steps, so that an hour under Ctrl-Z counts as one step."""
    for _ in range(math.ceil(timeout_s / _WAIT_STEP_S)):
        with contextlib.suppress(queue.Empty):
            return inbox.get(timeout=_WAIT_STEP_S)
    raise queue.Empty


def how_to_add(module: str, environment: Environment) -> str:
    if environment.image:
        return f"Install the package that provides {module} in the image"
    return f"Add the package that provides {module}, as in {shlex.quote(f'{environment.name}+{module}')}"


def _start_failure(environment: Environment, log: str) -> str:
    name = environment.name
    last = next((line for line in reversed(log.splitlines()) if line.strip()), "")
    if not last:
        return f"The worker of {name} ended without a word as it imported torch. If it was killed, try again."
    if "No module named 'torch'" in last:
        return f"The environment {name} has no torch. {how_to_add('torch', environment)}, or use `pytorch`."
    return f"The environment {name} cannot import torch: {last.strip()[:400]}"
