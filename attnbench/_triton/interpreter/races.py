"""Finds races between the programs of an interpreted launch. Imports Triton and NumPy.

The interpreter runs programs in turn, which hides every race. So each element remembers who stored it last, and who
first read it since. An access is ordered after another program's if that program then changed the value at some
address, and this one made an atomic access to it, or read it as volatile, before its own. Locks, counters and flags
all come to that. Any such chain counts, whatever its memory semantics.
"""

from __future__ import annotations

import mmap
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from triton.runtime import interpreter

from attnbench._model.message import Message
from attnbench._model.wording import Fault
from attnbench._triton import limits, sources
from attnbench._triton.fake_cuda.valueless import sparse_memory
from attnbench._triton.interpreter import floats
from attnbench._triton.interpreter.memory import Access, Storage, element_bytes

# Most tensors are only read. Until one is written, its reads are merely kept, up to so many elements.
_KEPT_READS = 1 << 20
# An atomic on more addresses than this is taken to order the program with every atomic.
_MOST_FLAGS = 64
_ANY_FLAG = 0
# Two programs may sum the same terms in another order. By the size of a float, this share of a block's largest value.
_ROUNDING = {1: 0.0, 2: 2.0**-7, 4: 2.0**-16, 8: 2.0**-40}


class _Event(NamedTuple):
    program: int
    interval: int  # the stretch of the program between two atomics, numbered through the launch
    place: str
    kind: str  # "load", "store", "add", or "idle" for a store of what was there already


class Load(NamedTuple):
    """All the loads that one line makes of one storage."""

    storage: Storage
    dtype: str
    place: str

    @classmethod
    def running(cls, storage: Storage, dtype: Any) -> Load:
        return cls(storage, dtype.name, sources.running_place())


@dataclass
class _Shadow:
    """For each element of a storage, the index of an event, or 0."""

    writers: Any = None
    readers: Any = None
    # Atomic sums do not race with each other, so the last must not hide what came before it.
    other_adders: Any = None  # the last sum by another program than the last writer
    under_sums: Any = None  # the store that the sums began from
    early_reads: list[tuple[Any, int]] = field(default_factory=list)
    early_elements: int = 0


class Races:
    """Watches one launch."""

    def __init__(self, ignored: Collection[Load] = ()) -> None:
        self._ignored = ignored
        self._events, self._indices = [_Event(-1, 0, "", "idle")], dict[_Event, int]()
        self._shadows: dict[tuple[Storage, int], _Shadow] = {}
        self._program = self._interval = self._first_event = 0
        # Sets of intervals, as bits: other programs' that come before this access, and before each flag's last atomic.
        self._before, self._flags = 0, dict[int, int]()
        self._first_interval, self._histories = 0, [(0, 0)]  # by interval: `_before`, and its program's first interval
        # Reads of what another program stored. They are excused if this one goes on to store the same.
        self._doubtful: list[tuple[Access, _Shadow, Any, int]] = []
        self._found: tuple[Message, str] | None = None
        self.racing_load: Load | None = None  # if what was found is a load of floats, which may yet be discarded

    def end_launch(self) -> None:
        """Not sooner: a store with no mask runs into other programs' rows first, and out of bounds in the end."""
        if self._found:
            raise limits.race(*self._found)

    def begin_program(self) -> None:
        self.end_program()
        self._program, self._before, self._first_event = self._program + 1, 0, len(self._events)
        self._first_interval = self._interval + 1
        self._next_interval()

    def forget_program(self) -> None:
        """One that did not get to its end."""
        self._doubtful = []

    def end_program(self) -> None:
        doubtful, self._doubtful = self._doubtful, []
        for access, shadow, writers, reader in doubtful:
            if other := self._unordered(writers[shadow.writers[access.places] == writers], None):
                self._race(access, self._events[reader], other)

    def _next_interval(self) -> None:
        self._interval += 1
        self._histories.append((self._before, self._first_interval))

    def _up_to(self, interval: int) -> int:
        """The interval, and all that come before it."""
        before, first = self._histories[interval]
        return before | (1 << interval + 1) - (1 << first)

    def _event(self, kind: str) -> int:
        event = _Event(self._program, self._interval, sources.running_place(), kind)
        if event not in self._indices:
            self._indices[event] = len(self._events)
            self._events.append(event)
        return self._indices[event]

    def _shadow(self, access: Access, *, writing: bool = False) -> _Shadow:
        if not access.storage:
            return _Shadow()
        key = access.storage, element_bytes(access.dtype)
        shadow = self._shadows.get(key) or self._shadows.setdefault(key, _Shadow())
        if writing and shadow.writers is None:
            count = (key[0].stop - key[0].first) // key[1] + 1
            shadow.writers, shadow.readers = _no_events(count), _no_events(count)
            while shadow.early_reads:
                places, event = shadow.early_reads.pop()
                shadow.readers[places] = event
        return shadow

    def _unordered(self, indices: Any, before: int | None, ignoring: tuple[str, ...] = ()) -> _Event | None:
        """An event of another program that `before` does not hold."""
        events = (self._events[index] for index in _distinct(indices))
        others = (each for each in events if each.program != self._program and each.kind not in ignoring)
        return next((each for each in others if not (before or 0) >> each.interval & 1), None)

    def load(self, access: Access) -> None:
        if self._ignored and access.storage and Load.running(access.storage, access.dtype) in self._ignored:
            return
        shadow, places = self._shadow(access), access.places
        if shadow.writers is None:
            if access.storage and shadow.early_elements < _KEPT_READS:
                shadow.early_reads.append((places, self._event("load")))
                shadow.early_elements += places.size
            return
        event, writers = self._event("load"), shadow.writers[places]
        self._check_other_adders(access, shadow, event)
        racing = [each for each in _distinct(writers) if self._unordered(np.array([each]), self._before, ("idle",))]
        if racing:
            self._doubtful.append((access, shadow, np.where(np.isin(writers, racing), writers, 0), event))
        shadow.readers[places[shadow.readers[places] == 0]] = event

    def store(self, access: Access, values: Any) -> None:
        storage, dtype, places = access
        if not storage or values.itemsize != element_bytes(dtype):
            return
        shadow, event = self._shadow(access, writing=True), self._event("store")
        self._check_other_adders(access, shadow, event)
        if shadow.other_adders is not None:
            shadow.other_adders[places] = 0
        old = storage.array(values.dtype)[places]
        changed, writers, readers = _changed(old, values), shadow.writers[places], shadow.readers[places]
        if writers.any() or readers.any():
            # Rounding excuses two results of one sum. It does not excuse a small change to what another has read.
            clearly = _clearly_changed(old, values, dtype, changed)
            other = self._unordered(readers[np.where(writers, clearly, changed)], self._before)
            other = other or self._unordered(writers[clearly], self._before)
            if other := other or self._unordered(writers, self._before, ("store", "idle")):
                self.end_program()  # if it has read that value too, the read says more
                self._race(access, self._events[event], other)
            # One that stored this very value still counts on it, as a reader would.
            agreed = np.where((writers > 0) & (writers < self._first_event), writers, readers)
            shadow.readers[places] = np.where(changed, 0, agreed)
        if changed.all():
            shadow.writers[places] = event
        else:
            idle = [each for each in _distinct(writers) if self._events[each].kind == "idle"]
            untouched = ~changed & np.isin(writers, [0, *idle])
            shadow.writers[places] = np.where(untouched, self._event("idle"), event)

    def add(self, access: Access) -> None:
        if not access.storage:
            return
        shadow, event = self._shadow(access, writing=True), self._event("add")
        if shadow.other_adders is None:
            shadow.other_adders, shadow.under_sums = _no_events(shadow.writers.size), _no_events(shadow.writers.size)
        places, writers = access.places, shadow.writers[access.places]
        summed = np.isin(writers, [each for each in _distinct(writers) if self._events[each].kind == "add"])
        shadow.under_sums[places[~summed]] = writers[~summed]
        by_others = summed & (writers < self._first_event)
        shadow.other_adders[places[by_others]] = writers[by_others]
        other = self._unordered(shadow.under_sums[places], self._before)
        if other := other or self._unordered(shadow.readers[places], self._before):
            self._race(access, self._events[event], other)
        shadow.writers[places] = event

    def _check_other_adders(self, access: Access, shadow: _Shadow, event: int) -> None:
        if shadow.other_adders is None:
            return
        if other := self._unordered(shadow.other_adders[access.places], self._before):
            self._race(access, self._events[event], other)

    def synchronise(self, access: Access) -> None:
        flags = _flags_of(access)
        for flag in list(self._flags) if flags == [_ANY_FLAG] else [*flags, _ANY_FLAG]:
            self._before |= self._flags.get(flag, 0)
        if (writers := self._shadow(access).writers) is not None:  # a plain store may set a flag, or free a lock
            for event in (self._events[index] for index in _distinct(writers[access.places])):
                self._before |= 0 if event.kind == "idle" else self._up_to(event.interval)
        self._next_interval()

    def signal(self, access: Access) -> None:
        self._flags.update(dict.fromkeys(_flags_of(access), self._before | self._up_to(self._interval - 1)))

    def _race(self, access: Access, ours: _Event, theirs: _Event) -> None:
        if self._found or not access.storage:
            return
        first, second = sorted((ours, theirs), key=lambda event: event.kind != "load")
        if first.kind == "load":
            fault = Fault.READ_RACE
            if access.dtype.is_floating():
                self.racing_load = Load(access.storage, access.dtype.name, first.place)
        elif "add" in (first.kind, second.kind):
            fault, (first, second) = Fault.ADD_RACE, sorted((ours, theirs), key=lambda event: event.kind != "add")
        else:
            fault = Fault.STORE_RACE
        self._found = fault(tensor=access.storage.name, first=first.place, second=second.place), second.place


def _flags_of(access: Access) -> list[int]:
    storage, dtype, places = access
    addresses = storage.first + places * element_bytes(dtype) if storage else places
    return addresses.tolist() if places.size <= _MOST_FLAGS else [_ANY_FLAG]


def _no_events(count: int) -> Any:
    make = sparse_memory if 4 * count > 64 * mmap.PAGESIZE else bytearray
    return np.frombuffer(make(4 * count), np.int32)


def _distinct(indices: Any) -> list[int]:
    """But for 0. Neighbours are mostly alike, and sorting them all would be slow."""
    starts = indices[np.flatnonzero(indices[1:] != indices[:-1]) + 1]
    return sorted({*indices[:1].tolist(), *starts.tolist()} - {0})


def _changed(old: Any, new: Any) -> Any:
    bits = f"u{old.itemsize}"
    return old.view(bits) != new.view(bits)


def _clearly_changed(old: Any, new: Any, dtype: Any, changed: Any) -> Any:
    if not dtype.is_floating():
        return changed
    old, new = (floats.widen(interpreter.TensorHandle(each, dtype)).data.astype(np.float64) for each in (old, new))
    rounding = _ROUNDING[element_bytes(dtype)] * np.abs(new).max(where=np.isfinite(new), initial=0)
    return changed & ~np.isclose(old, new, rtol=0, atol=rounding, equal_nan=True)
