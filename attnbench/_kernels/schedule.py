"""Deals the tiles of a persistent kernel to its programs, so that all finish together. It needs only the case."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from attnbench._model.case import Case

# How much of the tensors that a kernel loops over may be in use at once: under half of a recent GPU's L2 cache.
COHORT_BYTES = 20 << 20
# What it costs to begin and end a tile, in steps.
_FORWARD_OVERHEAD, _BACKWARD_OVERHEAD = 0.4, 1.5
# The last tiles go longest first, whatever their heads: so many for each program are enough to level the ends.
_LEVELLING_TILES = 3


class Tile(NamedTuple):
    """A block of rows, and the blocks of columns that it steps through. In the backward pass the rows are keys."""

    batch: Any
    head: Any  # the first query head
    heads: Any  # how many of them it goes through
    target: Any  # the head of the result
    first: Any  # row
    start: Any  # column
    steps: Any  # for each head, and at least one


def _span(first: int, rows: int, low: int, high: int, length: int, block: int) -> tuple[int, int]:
    """`start` and `steps`, where row r sees the columns from r + low to r + high."""
    start = min(max(first + low, 0), length - 1) // block * block
    return start, max(-(-(min(first + rows + high, length) - start) // block), 1)


def reach(case: Case) -> tuple[int, int]:
    """How many keys a query sees to the left of its own position, and to the right."""
    longest = max(case.seq_len, case.kv_len)
    left = min(case.window - 1, longest) if case.window else longest
    return left, 0 if case.causal else left


def band(case: Case) -> tuple[int, int]:
    """Query i sees the keys from i + low to i + high."""
    left, right = reach(case)
    shift = case.shift(case.seq_len, case.kv_len)
    return shift - left, shift + right


def forward(case: Case, queries: int, keys: int, programs: int, unit: int) -> list[list[Tile]]:
    """Tiles end on the last `unit` of queries, so the one that sticks out is the first: under a causal mask the
    cheapest. Its `first` is then negative."""
    end = -(-case.seq_len // unit) * unit
    firsts = range(end - queries, -queries, -queries)
    blocks = [(first, *_span(first, queries, *band(case), case.kv_len, keys)) for first in firsts]
    heads = [
        [Tile(batch, head, 1, head, *block) for block in blocks]
        for batch in range(case.batch)
        for head in range(case.heads)
    ]
    cohort = max(COHORT_BYTES // (4 * case.kv_len * case.head_dim), 1) * (case.heads // case.kv_heads)
    return _deal(heads, cohort, programs, _FORWARD_OVERHEAD)


def backward(case: Case, queries: int, keys: int, programs: int, splits: int) -> list[list[Tile]]:
    """Each group of query heads is cut into `splits` parts, and each part has its own head in the result."""
    low, high = band(case)
    blocks = [(first, *_span(first, keys, -high, -low, case.seq_len, queries)) for first in range(0, case.kv_len, keys)]
    parts = case.kv_heads * splits
    bounds = [part * case.heads // parts for part in range(parts + 1)]
    heads = [
        [Tile(batch, bounds[part], bounds[part + 1] - bounds[part], part, *block) for block in blocks]
        for batch in range(case.batch)
        for part in range(parts)
    ]
    # Q, dO and the fp32 sum of dQ
    return _deal(heads, max(COHORT_BYTES // (8 * case.seq_len * case.head_dim), 1), programs, _BACKWARD_OVERHEAD)


def _cohorts(heads: Sequence[list[Tile]], cohort: int, programs: int) -> Iterator[list[Tile]]:
    last = max(len(heads) - max(-(-_LEVELLING_TILES * programs // len(heads[0])), cohort), 0)
    for leader in range(0, last, cohort):
        yield [tile for head in heads[leader : min(leader + cohort, last)] for tile in head]
    yield [tile for head in heads[last:] for tile in head]


def _deal(heads: Sequence[list[Tile]], cohort: int, programs: int, overhead: float) -> list[list[Tile]]:
    """A cohort is as many heads as fit the L2 cache. Its tiles go longest first, each to the program that is free."""
    hands: list[list[Tile]] = [[] for _ in range(programs)]
    loads = [(0.0, program) for program in range(programs)]
    for tiles in _cohorts(heads, cohort, programs):
        for tile in sorted(tiles, key=lambda tile: -tile.heads * tile.steps):
            load, program = loads[0]
            hands[program].append(tile)
            heapq.heapreplace(loads, (load + tile.heads * tile.steps + overhead, program))
    return [hand for hand in hands if hand]
