"""Runs a few programs of a launch at its true size, and keeps track of which results are then known.

An element is known if a program stored it that ran to its end, read nothing unknown and had skipped no tile.
Imports Triton, torch and NumPy.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from attnbench._triton import limits
from attnbench._triton.fake_cuda import sparse
from attnbench._triton.interpreter import memory
from attnbench._triton.interpreter.memory import Access, Storage

_FEWEST_PROGRAMS, _MOST_PROGRAMS = 4, 12
# The second tile shows what a program wrongly keeps from the first.
_EXACT_TILES, _MOST_TILES = 2, 32
# Work is counted in accesses to memory, so that every machine picks the same programs.
_ENOUGH_WORK = 400
# Its multiples spread evenly, and fall in step with no number of heads or blocks.
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2

_Stores = dict[tuple[Storage, int], list[Any]]  # places, by storage and element size


class _Abandoned(BaseException):
    """Ends one program. The interpreter and the kernel's helpers catch every Exception."""


def chosen(grid: Sequence[int]) -> list[int]:
    """The last program, the first, and then by turns one from the middle and a corner of the grid."""
    count = math.prod(grid)
    if count <= _FEWEST_PROGRAMS:
        return list(range(count))
    corners = [int(np.ravel_multi_index(each, grid)) for each in itertools.product(*((size - 1, 0) for size in grid))]
    others = [each for each in dict.fromkeys(corners) if 0 < each < count - 1]
    inner = [int(count * (step * _GOLDEN_RATIO % 1)) for step in range(1, _MOST_PROGRAMS)]
    by_turns = (each for pair in itertools.zip_longest(inner, others) for each in pair if each is not None)
    return list(dict.fromkeys([count - 1, 0, *by_turns]))[:_MOST_PROGRAMS]


class Sample:
    """Runs and watches one launch."""

    def __init__(self, most_work: int) -> None:
        self._most_work = most_work  # of one program, which may be persistent, or wait for one that never runs
        self._work = self._work_before = 0
        self._touched: set[Storage] = set()
        self._summed: set[Storage] = set()
        self._right: _Stores = defaultdict(list)
        self._doubtful: _Stores = defaultdict(list)
        self._synchronised = self._untraced = False
        self._whole = True
        self.abandoned = False  # a program did not get to its end
        self.striding: set[str] = set()  # the lines of loops over tiles
        # Of the running program.
        self._stores: _Stores = defaultdict(list)
        self._read_unknown = False
        self._loaded: set[Storage | None] = set()
        self._before_leap: dict[tuple[Storage, int], int] = {}  # how many of its stores

    def run(self, grid: Sequence[int], run_program: Callable[[int], None]) -> None:
        count, done = math.prod(grid), set[int]()
        for program in chosen(grid):
            if len(done) >= _FEWEST_PROGRAMS and self._work >= _ENOUGH_WORK:
                break
            done.add(program)
            if not self._run_one(program, run_program):
                break
        else:  # a cheap launch is run whole, since the next may need all that it writes
            if max(self._work / max(len(done), 1), 4) * (count - len(done)) <= _ENOUGH_WORK:
                rest = [program for program in range(count) if program not in done]
                done.update(itertools.takewhile(lambda program: self._run_one(program, run_program), rest))
        self._whole &= len(done) == count

    def _run_one(self, program: int, run_program: Callable[[int], None]) -> bool:
        """False if it was too much work, as the others then are too."""
        self._stores, self._read_unknown, self._work_before = defaultdict(list), False, self._work
        self._loaded, self._before_leap = set(), {}
        try:
            run_program(program)
        except _Abandoned:
            self._read_unknown, self._before_leap, self.abandoned = True, {}, True
        self._whole &= not self._read_unknown
        for key, places in self._stores.items():
            # A tile that was left out may update what the program reads back.
            before_leap = 0 if key[0] in self._loaded else self._before_leap.get(key, 0)
            right = before_leap if self._read_unknown else len(places)
            self._right[key] += places[:right]
            self._doubtful[key] += places[right:]
        too_long = self._work - self._work_before > self._most_work
        limits.state.cut_off |= too_long
        return not too_long

    def shortened(self, tiles: range) -> Iterator[int]:
        """A persistent program's loop. After a leap, what it carries from tile to tile is off: only addresses count."""
        work_before = self._work
        yield from tiles[:_EXACT_TILES]
        rest = tiles[_EXACT_TILES:]
        expected = self._work - self._work_before + (self._work - work_before) / _EXACT_TILES * len(rest)
        if len(rest) <= _EXACT_TILES or (len(tiles) <= _MOST_TILES and expected <= self._most_work):
            yield from rest
            return
        if not self._read_unknown:
            self._before_leap = {key: len(places) for key, places in self._stores.items()}
        self._read_unknown = limits.state.leapt = True
        yield from (rest[int(len(rest) * _GOLDEN_RATIO)], rest[-1])

    def settle(self) -> None:
        """After `run`, tells each storage which of its elements are known."""
        if memory.launch.unbounded and not self._whole:
            raise limits.NeedsGpu("it makes pointers from integers, so a few programs do not show what it writes")
        written = {storage for storage, _ in (*self._right, *self._doubtful)} | self._summed
        before = {storage: sparse.known_of(storage.owner) for storage in memory.launch.storages}
        # What no program of the sample touched, another may write.
        for storage in before if not self._whole else ():
            if storage in written or storage not in self._touched or self._untraced:
                sparse.set_known(storage.owner, sparse.NOTHING)
        if not self._whole and (self._synchronised or self._untraced):
            return
        for (storage, size), stores in self._right.items():
            known = sparse.known_of(storage.owner)
            if known and stores and storage not in self._summed:
                places = np.unique(np.concatenate([*stores, *([known.places] if known.element_bytes == size else [])]))
                doubtful = np.concatenate([sparse.NOTHING.places, *self._doubtful.get((storage, size), ())])
                sparse.set_known(storage.owner, sparse.Known(size, places[~np.isin(places, doubtful)]))

    def _count(self, access: Access) -> None:
        self._work += 1
        if access.storage:
            self._touched.add(access.storage)
        if self._work - self._work_before > self._most_work:
            raise _Abandoned

    def _is_known(self, access: Access) -> bool:
        storage, dtype, places = access
        if not storage:
            return not memory.launch.unbounded and not any(
                sparse.known_of(each.owner) for each in memory.launch.storages
            )
        if not (known := sparse.known_of(storage.owner)):
            return True
        size = memory.element_bytes(dtype)
        if known.element_bytes == size and known.places.size:
            nearest = known.places[np.searchsorted(known.places, places).clip(max=known.places.size - 1)]
            places = places[nearest != places]
        own = self._stores.get((storage, size))
        return not places.size or bool(own and np.isin(places, np.concatenate(own)).all())

    def load(self, access: Access) -> None:
        """After an unknown float the program goes on, for its addresses. An integer may be where it looks next."""
        self._count(access)
        self._loaded.add(access.storage)
        if not (self._read_unknown and access.dtype.is_floating()) and not self._is_known(access):
            self._read_unknown = True
            if not access.dtype.is_floating():
                raise _Abandoned

    def store(self, access: Access, values: Any) -> None:
        self._count(access)
        if access.storage:
            self._stores[access.storage, memory.element_bytes(access.dtype)].append(access.places)
        else:
            self._untraced = True

    def add(self, access: Access) -> None:
        self.load(access)
        if access.storage:
            self._summed.add(access.storage)
        else:
            self._untraced = True

    def synchronise(self, access: Access) -> None:
        self._synchronised = True
        self.add(access)

    def signal(self, access: Access) -> None:
        pass
