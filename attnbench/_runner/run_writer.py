"""A run in the making, saved after every result."""

from __future__ import annotations

import os
import tempfile
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from attnbench._errors import ExecutionError
from attnbench._files import write_whole
from attnbench._model import storage
from attnbench._model.case import Case
from attnbench._model.message import Message
from attnbench._model.result import Result
from attnbench._model.run import Run
from attnbench._privacy import shareable

_DETAIL_CHARACTERS = 3000
_REASON_CHARACTERS = 500
# A file of thousands of cells is saved less often, so that saving takes about a twentieth of the time at most.
_LARGE_BYTES = 4 << 20
_REST_FACTOR = 20
_LAZY_S = 0.5

Cell = tuple[str, str, str]  # backend, case id, target


class RunWriter:
    def __init__(self, run: Run, path: Path | None) -> None:
        self.run, self.path = run, path
        self._entries = _entries(run.results)
        self._lock = threading.RLock()
        self._rest_until, self._unsaved = 0.0, False

    def get(self, backend: str, case_id: str, target: str = "") -> Result | None:
        entry = self._entries.get((backend, case_id, target))
        return entry[0] if entry else None

    def holds(self, backend: str, case_id: str, targets: Iterable[str]) -> bool:
        """Whether the cell has been checked."""
        return (backend, case_id, "") in self._entries or all(
            (backend, case_id, target) in self._entries for target in targets
        )

    def record(self, result: Result, *, soon: bool = True) -> None:
        """Adds a result, or saves a change to one. What is quickly done again need not be saved `soon`."""
        result.reason = result.reason.edited(lambda text: " ".join(shareable(text).split())[:_REASON_CHARACTERS])
        result.detail = shareable(result.detail)[-_DETAIL_CHARACTERS:]
        result.location, result.notes = shareable(result.location), [note.edited(shareable) for note in result.notes]
        result.unchecked, result.fallback = shareable(result.unchecked), result.fallback.edited(shareable)
        with self._lock:
            self._entries[result.backend, result.case.id, result.target] = (result, storage.result_line(result))
            self._unsaved = True
            if time.monotonic() >= self._rest_until + (0 if soon else _LAZY_S):
                self.save()

    def replace(self, results: Iterable[Result]) -> None:
        with self._lock:
            self._entries = _entries(results)
            self.save()

    def text(self) -> str:
        with self._lock:
            return storage.run_text(self.run, (line for _, line in self._entries.values()))

    def note(self, note: Message) -> None:
        if (note := note.edited(shareable)) not in self.run.notes:
            self.run.notes.append(note)

    def save(self) -> None:
        with self._lock:
            self.run.results = [result for result, _ in self._entries.values()]
            if self.path is None:
                return
            started, text = time.thread_time(), self.text()
            try:
                write_whole(self.path, text)
            except OSError as error:
                path, self.path = self.path, None
                raise ExecutionError(f"Cannot write {path}: {error.strerror}. {_rescue(text)}") from None
            rest = (time.thread_time() - started) * _REST_FACTOR if len(text) > _LARGE_BYTES else 0.0
            self._rest_until, self._unsaved = time.monotonic() + rest, False

    def flush(self) -> None:
        if self._unsaved:
            self.save()

    def finish(self, cells: Mapping[str, Sequence[Case]]) -> None:
        """Results arrive in any order, and are put in the planned one."""
        ranks = planned_order(cells)
        order = sorted(self._entries, key=lambda cell: (ranks[cell[:2]], cell[2]))
        self._entries = {cell: self._entries[cell] for cell in order}
        self.run.complete = True
        self.save()


def planned_order(cells: Mapping[str, Sequence[Case]]) -> dict[tuple[str, str], int]:
    keys = ((backend, case.id) for backend, cases in cells.items() for case in cases)
    return {key: rank for rank, key in enumerate(keys)}


def _entries(results: Iterable[Result]) -> dict[Cell, tuple[Result, str]]:
    return {(each.backend, each.case.id, each.target): (each, storage.result_line(each)) for each in results}


def _rescue(text: str) -> str:
    for folder in (tempfile.gettempdir(), "/dev/shm"):
        path = Path(folder, f"attnbench-rescued-{os.urandom(4).hex()}.json")
        try:
            write_whole(path, text)
        except OSError:
            continue
        return f"The results so far are in {path}."
    return "It holds all but the last result."
