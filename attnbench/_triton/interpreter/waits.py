"""Ends a launch in which a program waits for one that has not run, and takes it back. Imports NumPy."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from attnbench._triton import sources
from attnbench._triton.interpreter.memory import Access, Storage

# Programs run in turn, so nothing changes a flag while one polls it.
_MOST_POLLS = 256


class Stuck(BaseException):
    """The interpreter and the kernel's helpers catch every Exception."""

    def __init__(self, place: str) -> None:
        self.place = place


class Waits:
    """Watches one launch."""

    def __init__(self) -> None:
        self._polls = Counter[tuple[Storage | None, int]]()  # since the program did anything else
        self._before: dict[Storage, Any] = {}
        self._untraced = False

    def begin_program(self) -> None:
        self._polls.clear()

    def undo(self) -> bool:
        """Whether it could undo all."""
        for storage, content in self._before.items():
            storage.array(np.uint8)[:] = content
        return not self._untraced

    def _keep(self, storage: Storage | None) -> None:
        if not storage:
            self._untraced = True
        elif storage not in self._before:
            self._before[storage] = storage.array(np.uint8).copy()

    def load(self, access: Access) -> None:
        self._polls.clear()

    def store(self, access: Access, values: Any) -> None:
        self.add(access)

    def add(self, access: Access) -> None:
        self._keep(access.storage)
        self._polls.clear()

    def synchronise(self, access: Access) -> None:
        self._keep(access.storage)
        flag = access.storage, int(access.places[0])
        self._polls[flag] += 1
        if self._polls[flag] > _MOST_POLLS:
            raise Stuck(sources.running_place())

    def signal(self, access: Access) -> None:
        self._polls.clear()
