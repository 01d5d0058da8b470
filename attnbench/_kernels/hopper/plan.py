"""A schedule as a table on the device, and how a program reads its part."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.language import tensor

from attnbench._kernels.problem import Problem
from attnbench._kernels.schedule import Tile

# A row of the table is a tile, then how many tiles its program has.
_WIDTH = gl.constexpr(len(Tile._fields) + 1)


class Hand(NamedTuple):
    """The tiles of one program."""

    rows: Any
    size: Any


@functools.lru_cache(maxsize=16)
def table(schedule: Callable[..., list[list[Tile]]], problem: Problem, queries: int, keys: int, extra: int) -> Any:
    """Of shape (most tiles, programs, width). It depends on no input's values, so it is made once for each problem."""
    hands = schedule(problem.case, queries, keys, problem.processors, extra)
    turns = range(max(map(len, hands)))
    rows = [[(*hand[min(turn, len(hand) - 1)], len(hand)) for hand in hands] for turn in turns]
    return torch.tensor(rows, dtype=torch.int32).to(problem.device)


@gluon.jit
def own_hand(Plan: tensor) -> Hand:
    rows = Plan + gl.program_id(0) * _WIDTH
    return Hand(rows, gl.load(rows + _WIDTH - 1))


@gluon.jit
def read(hand: Hand, index: tensor) -> Tile:
    row = hand.rows + index * gl.num_programs(0) * _WIDTH
    return Tile(
        gl.load(row), gl.load(row + 1), gl.load(row + 2), gl.load(row + 3),
        gl.load(row + 4), gl.load(row + 5), gl.load(row + 6),
    )  # fmt: skip
