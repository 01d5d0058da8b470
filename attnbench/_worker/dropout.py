"""Recovers the dropout mask that a backend draws, so that the reference can use it too, and tests its statistics."""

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
from attnbench._worker.pieces import Piece
from attnbench._worker.trial import Trial, wrong

Masks = dict[Piece, torch.Tensor]  # true where a weight is kept
Step = tuple[str, int]  # an axis, and a distance along it

# A fair mask strays this far once in 500 million tests.
_SIGMAS_ALLOWED = 6
# Below this many expected events, the normal approximation fails.
_FEWEST_EVENTS = 30
# FlashAttention draws one byte for each weight, and so drops 10.16 % when asked for 10.
_RATE_STEP = 1 / 256
# A large mask would otherwise show flaws of a cheap generator that are too slight to matter.
_CORRELATION_ALLOWED = 0.01
# A kernel that leaves its tile's place out of the random offset repeats itself after one tile.
_DISTANCES = (1, 2, 4, 8, *range(16, 257, 16))
# cuDNN gives four nearby rows one mask. Each row's own is still fair, so that is noted, and every margin allows for it.
_ROWS_THAT_MAY_SHARE = 4
_NOTED_ROW_DISTANCES = (2, 4, 8)


def recover(trial: Trial, pieces: list[Piece]) -> Masks:
    """Overwrites the inputs."""
    parts = []
    for first in range(0, trial.case.kv_len, trial.case.head_dim):
        trial.reseed()
        parts.append(_columns_from(first, trial, pieces))
    return {piece: torch.cat([part[piece] for part in parts], -1) for piece in pieces}


def _columns_from(first: int, trial: Trial, pieces: list[Piece]) -> Masks:
    """With Q at zero and rows of V one-hot, an output element is one weight: zero if dropped."""
    stages.enter("recovering the dropout mask")
    size, v = trial.case.head_dim, trial.tensors["v"].data
    trial.tensors["q"].data.zero_()
    v.zero_()
    for piece in pieces:
        # As large as the length, so that no weight underflows.
        piece.of("v", v)[:, :, first : first + size].diagonal(dim1=2, dim2=3).fill_(min(len(piece.keys), 1024))
    out = trial.forward().out
    return {piece: piece.of("out", out)[..., : len(piece.keys[first : first + size])] != 0 for piece in pieces}


def require_fresh(trial: Trial, masks: Masks) -> None:
    """Follows `recover`: with no new seed, the next call must draw another mask."""
    following = _columns_from(0, trial, list(masks))
    if all(torch.equal(kept, masks[piece][..., : kept.shape[-1]]) for piece, kept in following.items()):
        weights = sum(int(kept.count_nonzero()) for kept in following.values())
        if weights * trial.case.dropout >= _FEWEST_EVENTS:
            raise wrong("the dropout mask is the same in every call: it must draw on torch's generator")


class _Weights(NamedTuple):
    dropped: torch.Tensor  # (heads, rows, keys)
    seen: torch.Tensor  # (1, rows, keys): those that the attention mask leaves

    def part(self, *index: slice) -> _Weights:
        return _Weights(self.dropped[index], self.seen[(slice(None), *index[1:])])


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

    def outside(self, low: float, high: float, variance_of_each: float) -> bool:
        draws = self.chances / _ROWS_THAT_MAY_SHARE
        if draws * variance_of_each < _FEWEST_EVENTS:
            return False
        margin = _SIGMAS_ALLOWED * math.sqrt(variance_of_each / draws)
        return not low - margin <= self.share <= high + margin


def require_fair(masks: Masks, rate: float) -> list[str]:
    """The share dropped must be the rate, and no part of the mask may echo another. Returns notes."""
    sequences, singles = _by_sequence(masks), _Count()
    for weights in sequences:
        singles.add(*weights)
    share = singles.share
    low, high = max(rate - _RATE_STEP, rate / 2), rate + _RATE_STEP
    if singles.outside(low, high, max(rate * (1 - rate), share * (1 - share))):
        raise wrong(f"dropout drops {share:.1%} of the weights, not {rate:.1%}")
    notes = []
    for axis, distance in _echoes(sequences, share):
        where = f"from one {axis} to the next" if distance == 1 else f"between {axis}s that are {distance} apart"
        notes.append(f"the dropout mask is not independent {where}")
        if axis != "row" or distance not in _NOTED_ROW_DISTANCES:
            raise wrong(notes[-1])
    return notes[:1]


def _echoes(sequences: list[_Weights], share: float) -> list[Step]:
    """The steps at which two weights are dropped together more or less often than by chance."""
    doubles: dict[Step, _Count] = defaultdict(_Count)
    for step, first, second in _pairs(sequences):
        doubles[step].add(first.dropped & second.dropped, first.seen & second.seen)
    both, slack = share**2, _CORRELATION_ALLOWED * share * (1 - share)
    variance = both * (1 - both) + 2 * both * share * (1 - share)  # the second term, since a weight is in two pairs
    return [step for step, count in doubles.items() if count.outside(both - slack, both + slack, variance)]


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


def _pairs(sequences: list[_Weights]) -> Iterator[tuple[Step, _Weights, _Weights]]:
    """Parts of equal shape that should be independent."""
    for first, second in itertools.pairwise(sequences):
        shared = [slice(min(sizes)) for sizes in zip(first.dropped.shape, second.dropped.shape, strict=True)]
        yield ("sequence", 1), first.part(*shared), second.part(*shared)
    for weights, (axis, name) in itertools.product(sequences, enumerate(("head", "row", "key"))):
        whole = [slice(None)] * axis
        for distance in (each for each in _DISTANCES if each < weights.dropped.shape[axis]):
            yield (name, distance), weights.part(*whole, slice(-distance)), weights.part(*whole, slice(distance, None))
