"""Runs the programs of an interpreted launch. Imports Triton, torch and NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from triton.runtime import interpreter

from attnbench._triton import limits
from attnbench._triton.hooks import wrap_internal
from attnbench._triton.interpreter import memory
from attnbench._triton.interpreter.races import Races
from attnbench._triton.interpreter.sampling import Sample

Grid = tuple[int, ...]


@dataclass
class _Turn:
    """The interpreter counts along one axis, and each count stands for one of these programs."""

    grid: Grid
    programs: Sequence[int]  # numbered with the last axis fastest
    races: Races
    sample: Sample | None = None


_turn = _Turn((1, 1, 1), (), Races())


def install() -> None:
    wrap_internal(interpreter.InterpreterBuilder, "set_grid_idx", _begin_program)


def launch(grid: Grid, arguments: dict[str, Any], run: Callable[[int], None]) -> None:
    """`run` has the interpreter go through so many programs."""
    races, sample = Races(), Sample(limits.state.sample_work) if limits.state.sample_work else None

    def run_programs(programs: Sequence[int]) -> None:
        global _turn
        _turn = _Turn(grid, programs, races, sample)
        races.forget_program()
        run(len(programs))
        races.end_program()

    grid = tuple(max(size, 0) for size in grid)
    if sample:
        memory.begin_launch(arguments, [sample, races])
        with torch._C._DisableTorchDispatch():  # the interpreter's own use of torch is no host code
            sample.run(grid, lambda program: run_programs([program]))
    else:
        memory.begin_launch(arguments, [races])
        run_programs(range(math.prod(grid)))
    _forget()
    races.end_launch()


def turns_of(loop: range) -> Sequence[int]:
    """All of them, but in a sample for a loop that strides through the tiles by the size of the grid."""
    if _turn.sample and loop.step == _turn.grid[0] and loop.start == interpreter.interpreter_builder.grid_idx[0]:
        return _turn.sample.shortened(loop)
    return loop


def _forget() -> None:
    """So that the launch's tensors can be freed."""
    _turn.races, _turn.sample = Races(), None
    memory.begin_launch({}, [])


def _begin_program(original: Any, builder: Any, count: int, *others: int) -> None:
    if limits.state.on_program:
        limits.state.on_program()
    _turn.races.begin_program()
    rest, z = divmod(_turn.programs[count], _turn.grid[2])
    builder.set_grid_dim(*_turn.grid)
    original(builder, *divmod(rest, _turn.grid[1]), z)
