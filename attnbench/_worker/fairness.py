"""Tests the statistics of a dropout mask."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch

from attnbench._backends._masks import visible
from attnbench._worker import stages
from attnbench._worker.dropout import Masks
from attnbench._worker.pieces import Piece
from attnbench._worker.trial import wrong

# A fair mask fails one test with a chance of at most exp(-20), which is 1 in 500 million.
_SURPRISE_ALLOWED = 20
# FlashAttention draws one byte for each weight, and so drops 10.16 % when asked for 10.
_RATE_STEP = 1 / 256
# A large mask would otherwise show flaws of a cheap generator that are too slight to matter.
_CORRELATION_ALLOWED = 0.01
_AXES = ("head", "row", "key")
# A kernel that leaves its tile's place out of the random offset repeats itself after one tile.
_DISTANCES = (1, 2, 4, 8, *range(16, 257, 16))
# cuDNN gives four nearby rows one mask. Each row's own is still fair, so that is noted, and every test allows for it.
_ROWS_THAT_MAY_SHARE = 4
_ONLY_NOTED = tuple(f"between rows that are {distance} apart" for distance in (2, 4, 8))


class _Weights(NamedTuple):
    dropped: torch.Tensor  # (heads, rows, keys)
    seen: torch.Tensor  # (1, rows, keys): those that the attention mask leaves

    def part(self, *index: slice) -> _Weights:
        return _Weights(self.dropped[index], self.seen[(slice(None), *index[1:])])


_Pair = tuple[_Weights, _Weights]


@dataclass
class _Count:
    events: int = 0
    chances: int = 0

    def add(self, dropped: torch.Tensor, seen: torch.Tensor) -> None:
        self.events += int(dropped.count_nonzero())
        self.chances += int(seen.count_nonzero()) * len(dropped)

    @property
    def share(self) -> float:
        return self.events / max(self.chances, 1)

    def outside(self, low: float, high: float, chances_per_draw: int) -> bool:
        """By Chernoff's bound, which holds however few the events are."""
        if not self.chances:
            return False
        nearest = min(max(self.share, low), high)
        outcomes = ((self.share, nearest), (1 - self.share, 1 - nearest))
        divergence = sum(found * math.log(found / expected) for found, expected in outcomes if found)
        return divergence * self.chances / chances_per_draw > _SURPRISE_ALLOWED


def require_fair(masks: Masks, rate: float) -> list[str]:
    """The share dropped must be the rate, and no part of the mask may echo another. Returns notes."""
    stages.enter("testing the dropout mask")
    sequences, singles = _by_sequence(masks), _Count()
    for weights in sequences:
        singles.add(*weights)
    if singles.outside(max(rate - _RATE_STEP, rate / 2), rate + _RATE_STEP, _ROWS_THAT_MAY_SHARE):
        raise wrong(f"dropout drops {singles.share:.1%} of the weights, not {rate:.1%}")
    notes = []
    for where in _echoes(sequences, singles.share):
        notes.append(f"the dropout mask is not independent {where}")
        if where not in _ONLY_NOTED:
            raise wrong(notes[-1])
    return notes[:1]


def _by_sequence(masks: Masks) -> list[_Weights]:
    sequences = []
    for _, group in itertools.groupby(masks, lambda piece: piece.sequence):
        pieces = list(group)
        kept = torch.cat([masks[piece].flatten(0, 1) for piece in pieces])
        seen = _visible(pieces[0], kept.device).expand(1, *kept.shape[1:])
        sequences.append(_Weights(seen & ~kept, seen))
    return [weights for weights in sequences if weights.dropped.numel()]


def _visible(piece: Piece, device: torch.device) -> torch.Tensor:
    query, key = (torch.arange(len(each), device=device) for each in (piece.queries, piece.keys))
    return visible(piece.case, query[:, None] + piece.case.shift(len(query), len(key)), key)


def _echoes(sequences: list[_Weights], share: float) -> list[str]:
    """Where two weights are dropped together more or less often than by chance."""
    doubles: dict[str, _Count] = defaultdict(_Count)
    for where, (first, second) in _pairs(sequences):
        doubles[where].add(first.dropped & second.dropped, first.seen & second.seen)
    both, slack = share**2, _CORRELATION_ALLOWED * share * (1 - share)
    chances_per_draw = 2 * _ROWS_THAT_MAY_SHARE  # a weight is in two pairs
    return [where for where, count in doubles.items() if count.outside(both - slack, both + slack, chances_per_draw)]


def _pairs(sequences: list[_Weights]) -> Iterator[tuple[str, _Pair]]:
    """Parts of equal shape that should be independent, and where they lie."""
    for first, second in itertools.pairwise(sequences):
        shared = [slice(min(sizes)) for sizes in zip(first.dropped.shape, second.dropped.shape, strict=True)]
        yield from _neighbours("sequence", (first.part(*shared), second.part(*shared)), inner_axis=0)
    for weights, (axis, name) in itertools.product(sequences, enumerate(_AXES)):
        for distance, pair in _shifted((weights, weights), axis):
            if distance == 1:
                yield from _neighbours(name, (pair[1], pair[0]), inner_axis=axis + 1)
            else:
                yield f"between {name}s that are {distance} apart", pair


def _neighbours(name: str, pair: _Pair, inner_axis: int) -> Iterator[tuple[str, _Pair]]:
    """With too small a stride in the random offset, each is a shifted copy of the one before."""
    yield f"from one {name} to the next", pair
    if inner_axis < len(_AXES):
        for distance, shifted in _shifted(pair, inner_axis):
            yield f"from one {name} to the next, with the {_AXES[inner_axis]}s shifted by {distance}", shifted


def _shifted(pair: _Pair, axis: int) -> Iterator[tuple[int, _Pair]]:
    """The first without its start, and the second without its end."""
    first, second = pair
    whole = [slice(None)] * axis
    for distance in (each for each in _DISTANCES if each < first.dropped.shape[axis]):
        yield distance, (first.part(*whole, slice(distance, None)), second.part(*whole, slice(-distance)))
