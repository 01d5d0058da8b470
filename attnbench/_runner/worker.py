"""The controller's end of one environment's supervisor."""

from __future__ import annotations

import contextlib
import itertools
import queue
import threading
from collections.abc import Callable
from typing import Any

from attnbench._errors import ExecutionError
from attnbench._records.messages import Assignment, decode, encode
from attnbench._runner.hosts import Connection

Inbox = queue.SimpleQueue[dict[str, Any]]

LOST_SUPERVISOR = "the loss of its parent process"
# Importing torch from a cold network drive can take minutes.
_START_TIMEOUT_S = 600


class Closed(Exception):
    """The run is being stopped."""


class Worker:
    """Starts on first use, and again if its supervisor dies."""

    def __init__(self, name: str, connect: Callable[[], Connection]) -> None:
        self._name, self._connect = name, connect
        self._connection: Connection | None = None
        self._alive = self._closed = False
        self._inboxes: dict[int, Inbox] = {}
        self._numbers = itertools.count()
        self._first_lane = 0  # of the present supervisor
        self._starting, self._sending = threading.Lock(), threading.Lock()

    def start_lane(self, assignment: Assignment) -> tuple[int, Inbox]:
        with self._starting:
            if not self._alive:
                self._start()
            number, inbox = next(self._numbers), Inbox()
            self._inboxes[number] = inbox
        self.send(op="start", lane=number, assignment=assignment)
        return number, inbox

    def has_lost(self, lane: int) -> bool:
        """Whether the supervisor that forked this lane has died."""
        return not self._alive or lane < self._first_lane

    def send(self, **message: Any) -> None:
        self.raise_if_closed()
        # A lane learns of a dead supervisor from its inbox.
        with self._sending, contextlib.suppress(OSError):
            assert self._connection
            self._connection.send(encode(message))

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
        self._first_lane = next(self._numbers)
        connection = self._connection = self._connect()
        if self._closed:  # while it was starting
            self._disconnect()
        greeting = Inbox()
        self._inboxes = {-1: greeting}
        threading.Thread(target=self._dispatch, args=(connection, self._inboxes), daemon=True).start()
        with contextlib.suppress(queue.Empty):
            self._alive = "ready" in greeting.get(timeout=_START_TIMEOUT_S)
        self.raise_if_closed()
        if not self._alive:
            raise ExecutionError(_start_failure(self._name, connection.log()))

    def _dispatch(self, connection: Connection, inboxes: dict[int, Inbox]) -> None:
        try:
            for message in filter(None, map(decode, connection.lines())):
                lane = message.get("lane", -1)
                if inbox := inboxes.pop(lane, None) if "died" in message else inboxes.get(lane):
                    inbox.put(message)
        finally:
            self._alive = False
            for inbox in list(inboxes.values()):
                inbox.put({"died": LOST_SUPERVISOR, "log": ""})


def _start_failure(name: str, log: str) -> str:
    last = next((line for line in reversed(log.splitlines()) if line.strip()), "it ended without a word")
    if "No module named 'torch'" in last:
        return f"The environment {name} has no torch. Install it there, or name another one, such as `pytorch`."
    return f"The environment {name} cannot import torch: {last.strip()[:400]}"
