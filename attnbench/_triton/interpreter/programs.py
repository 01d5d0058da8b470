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


_turn = _Turn((1, 1, 1), (), Races())


def install() -> None:
    wrap_internal(interpreter.InterpreterBuilder, "set_grid_idx", _begin_program)


def launch(grid: Grid, arguments: dict[str, Any], run: Callable[[int], None]) -> None:
    """`run` has the interpreter go through so many programs."""
    races = Races()

    def run_programs(programs: Sequence[int]) -> None:
        global _turn
        _turn = _Turn(grid, programs, races)
        races.forget_program()
        run(len(programs))
        races.end_program()

    grid = tuple(max(size, 0) for size in grid)
    if limits.state.sample_work:
        sample = Sample(limits.state.sample_work)
        memory.begin_launch(arguments, [sample, races])
        with torch._C._DisableTorchDispatch():  # the interpreter's own use of torch is no host code
            sample.run(grid, lambda program: run_programs([program]))
    else:
        memory.begin_launch(arguments, [races])
        run_programs(range(math.prod(grid)))
    races.end_launch()


def _begin_program(original: Any, builder: Any, count: int, *others: int) -> None:
    if limits.state.on_program:
        limits.state.on_program()
    _turn.races.begin_program()
    rest, z = divmod(_turn.programs[count], _turn.grid[2])
    builder.set_grid_dim(*_turn.grid)
    original(builder, *divmod(rest, _turn.grid[1]), z)
