"""Runs the programs of an interpreted launch. Imports Triton, torch and NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from triton.runtime import interpreter

from attnbench._triton import limits, sources
from attnbench._triton.hooks import wrap_internal
from attnbench._triton.interpreter import discards, memory
from attnbench._triton.interpreter.races import Races
from attnbench._triton.interpreter.sampling import Sample
from attnbench._triton.interpreter.waits import Stuck, Waits

Grid = tuple[int, ...]


@dataclass
class _Turn:
    """The interpreter counts along one axis, and each count stands for one of these programs."""

    grid: Grid
    programs: Sequence[int]  # numbered with the last axis fastest
    races: Races
    sample: Sample | None = None
    waits: Waits | None = None


_turn = _Turn((1, 1, 1), (), Races())


def install() -> None:
    wrap_internal(interpreter.InterpreterBuilder, "set_grid_idx", _begin_program)


def launch(grid: Grid, arguments: dict[str, Any], run: Callable[[int], None]) -> None:
    """`run` has the interpreter go through so many programs."""
    grid = tuple(max(size, 0) for size in grid)
    races = (_run_sample if limits.state.sample_work else _run_all)(grid, arguments, run)
    _forget()
    races.end_launch()


def _run_sample(grid: Grid, arguments: dict[str, Any], run: Callable[[int], None]) -> Races:
    def take_sample(races: Races, journal: memory.Watcher) -> Sample:
        sample = Sample(limits.state.sample_work)
        memory.launch.watchers = [sample, journal, races]
        sample.run(grid, lambda program: _take(_Turn(grid, [program], races, sample), run))
        return sample

    races, journal = Races(), discards.Journal()
    memory.begin_launch(arguments, [])
    with torch._C._DisableTorchDispatch():  # the interpreter's own use of torch is no host code
        sample = take_sample(races, journal)
        if not sample.abandoned:  # which may have been about to use what it read
            races = discards.without_harmless(races, journal.undo, take_sample)
        sample.settle()
    return races


def _run_all(grid: Grid, arguments: dict[str, Any], run: Callable[[int], None]) -> Races:
    """In stream-K, a tile's owner may wait for the programs after it. They are then run from the last to the first."""

    def repeat(races: Races, journal: memory.Watcher) -> None:
        memory.launch.watchers = [journal, races]
        _take(_Turn(grid, programs, races), run)

    every = range(math.prod(grid))
    for programs in (every, every[::-1]):
        races, waits = Races(), Waits()
        memory.begin_launch(arguments, [waits, races])
        try:
            _take(_Turn(grid, programs, races, waits=waits), run)
        except Stuck as stuck:
            place = stuck.place
        else:
            return discards.without_harmless(races, waits.undo, repeat)
        if not waits.undo():
            break
    raise limits.NeedsGpu(f"a program waits for another at {place}, and the interpreter runs one at a time")


def _take(turn: _Turn, run: Callable[[int], None]) -> None:
    global _turn
    _turn = turn
    turn.races.forget_program()
    run(len(turn.programs))
    turn.races.end_program()


def end_early() -> None:
    """For a launch that was cut off: raises its race so far, unless that is a load which may yet be discarded."""
    if not _turn.races.racing_load:
        _turn.races.end_launch()


def turns_of(loop: range) -> Iterable[int]:
    """All of them, but in a sample for a loop that strides through the tiles by the size of the grid."""
    if _turn.sample and loop.step == _turn.grid[0] and loop.start == interpreter.interpreter_builder.grid_idx[0]:
        place, striding = sources.running_place(), _turn.sample.striding
        # In the first program a loop over keys looks the same, if its block has the grid's size. The last runs before.
        if loop.start or place in striding:
            striding.add(place)
            return _turn.sample.shortened(loop)
    return loop


def _forget() -> None:
    """So that the launch's tensors can be freed."""
    _turn.races, _turn.sample, _turn.waits = Races(), None, None
    memory.begin_launch({}, [])


def _begin_program(original: Any, builder: Any, count: int, *others: int) -> None:
    if limits.state.on_program:
        limits.state.on_program()
    _turn.races.begin_program()
    if _turn.waits:
        _turn.waits.begin_program()
    rest, z = divmod(_turn.programs[count], _turn.grid[2])
    builder.set_grid_dim(*_turn.grid)
    original(builder, *divmod(rest, _turn.grid[1]), z)
