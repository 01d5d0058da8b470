"""Tells a racing load whose values are discarded from one whose values count. Imports Triton and NumPy.

The launch is undone and repeated, with other values in what that load reads of other programs' elements. The load
is harmless if the launch writes the same bits each time.
"""

from __future__ import annotations

import functools
import hashlib
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from triton.runtime import interpreter

from attnbench._errors import ExecutionError
from attnbench._model.wording import Note
from attnbench._triton import limits
from attnbench._triton.interpreter import floats, memory
from attnbench._triton.interpreter.memory import Access, Storage, Watcher
from attnbench._triton.interpreter.races import Load, Races
from attnbench._triton.interpreter.waits import Stuck

Repeat = Callable[[Races, Watcher], object]  # runs the same programs again, under these watchers
_Key = tuple[Storage, int]  # with the size of an element
_SEVERAL = -1


class _Written(NamedTuple):
    """The elements of one storage that a launch wrote."""

    places: Any  # sorted
    before: Any
    after: Any
    programs: Any


# What a GPU could read there, and then what shows in any sum, product, maximum, minimum or ordering.
_STAND_INS: tuple[Callable[[_Written, Any, Any], Any], ...] = (
    lambda written, rows, dtype: written.after[rows],
    lambda written, rows, dtype: written.before[rows],
    lambda written, rows, dtype: floats.bits_of(np.inf, dtype),
    lambda written, rows, dtype: floats.bits_of(-np.inf, dtype),
)


class Journal:
    """Watches one launch, and keeps what it overwrites."""

    def __init__(self, most_accesses: float = np.inf) -> None:
        self._entries: list[tuple[_Key, Any, Any, int]] = []
        self._most_accesses, self.accesses = most_accesses, 0
        self._untraced = False

    def undo(self) -> bool:
        """Whether it could undo all."""
        for key, places, old, _ in reversed(self._entries):
            _bits(key)[places] = old
        return not self._untraced

    def digest(self) -> bytes:
        """Of all that was written, even if it was then overwritten."""
        digest = hashlib.sha256()
        for key, places, old, _ in self._entries:
            digest.update(
                b"".join((b"%d" % key[0].first, places.tobytes(), old.tobytes(), _bits(key)[places].tobytes()))
            )
        return digest.digest()

    def written(self) -> dict[_Key, _Written]:
        parts: dict[_Key, list[tuple[Any, Any, Any]]] = defaultdict(list)
        for key, places, old, program in self._entries:
            parts[key].append((places, old, np.full(places.size, program)))
        written = {}
        for key, each in parts.items():
            every, old, programs = map(np.concatenate, zip(*each, strict=True))
            places, first, rows = np.unique(every, return_index=True, return_inverse=True)
            owners = programs[first]
            owners[rows[programs != owners[rows]]] = _SEVERAL
            written[key] = _Written(places, old[first], _bits(key)[places], owners)
        return written

    def load(self, access: Access) -> None:
        self.accesses += 1
        if self.accesses > self._most_accesses:  # a stand-in may keep a loop from ending
            raise Stuck("")

    def store(self, access: Access, values: Any) -> None:
        self.add(access)

    def add(self, access: Access) -> None:
        self.load(access)
        if access.storage:
            key = access.storage, memory.element_bytes(access.dtype)
            self._entries.append((key, access.places, _bits(key)[access.places], _running_program()))
        else:
            self._untraced = True

    def synchronise(self, access: Access) -> None:
        self.add(access)

    def signal(self, access: Access) -> None:
        pass


def without_harmless(races: Races, undo: Callable[[], bool], repeat: Repeat) -> Races:
    """The launch's races, less those of loads whose values it discards. `undo` takes the launch back."""
    loads: set[Load] = set()
    while (load := races.racing_load) and load not in loads and undo():
        loads.add(load)
        others, journal = Races(ignored=loads), Journal()
        if not _is_discarded(loads, others, journal, repeat):
            break
        note = Note.DISCARDED_LOAD(tensor=load.storage.name, place=load.place)
        limits.state.discarded += [note] if note not in limits.state.discarded else []
        races, undo = others, journal.undo
    return races


def _is_discarded(loads: set[Load], races: Races, journal: Journal, repeat: Repeat) -> bool:
    if not _completes(repeat, races, journal):
        return False
    written, digest = journal.written(), journal.digest()
    journal.undo()
    try:
        for stand_in in _STAND_INS:
            trial = Journal(journal.accesses)
            memory.launch.replace = functools.partial(_replace, loads, written, stand_in)
            same = _completes(repeat, Races(ignored=loads), trial) and trial.digest() == digest
            if not (trial.undo() and same):
                return False
        return True
    finally:
        memory.launch.replace = None
        for key, each in written.items():  # host code may keep a workspace for later calls
            _bits(key)[each.places] = each.after


def _completes(repeat: Repeat, races: Races, journal: Journal) -> bool:
    """What goes wrong with a stand-in is not the kernel's doing, so the state keeps none of it."""
    kept = vars(limits.state) | {"hazards": list(limits.state.hazards)}
    try:
        repeat(races, journal)
    except (ExecutionError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException:  # noqa: BLE001 (the race stands, even if it is only time that ran out)
        return False
    finally:
        vars(limits.state).update(kept)
    return True


def _replace(
    loads: set[Load], written: dict[_Key, _Written], stand_in: Callable[..., Any], access: Access, values: Any
) -> None:
    storage, dtype, places = access
    if storage and (theirs := written.get((storage, values.itemsize))) and Load.running(storage, dtype) in loads:
        rows = np.searchsorted(theirs.places, places).clip(max=theirs.places.size - 1)
        foreign = (theirs.places[rows] == places) & (theirs.programs[rows] != _running_program())
        values.view(theirs.after.dtype)[foreign] = stand_in(theirs, rows[foreign], dtype)


def _bits(key: _Key) -> Any:
    return key[0].array(f"u{key[1]}")


def _running_program() -> int:
    builder = interpreter.interpreter_builder
    return int(np.ravel_multi_index(builder.grid_idx, builder.grid_dim))
