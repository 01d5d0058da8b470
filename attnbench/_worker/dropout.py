"""Recovers the dropout mask that a backend draws, so that the reference can use it too, and tests its statistics."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch

from attnbench._backends._masks import visible
from attnbench._model.message import Message
from attnbench._model.wording import Reason
from attnbench._worker import process
from attnbench._worker.reference import Piece
from attnbench._worker.trial import Trial, wrong

Masks = dict[Piece, torch.Tensor]  # true where a weight is kept

# Two fair masks that should each drop so many weights are as good as never equal.
_FEWEST_DROPS = 30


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
_ROW_DISTANCES_ONLY_NOTED = (2, 4, 8)


def recover(trial: Trial, pieces: list[Piece]) -> Masks:
    """Overwrites the inputs."""
    parts = []
    for first in range(0, trial.case.kv_len, trial.case.v_dim):
        trial.reseed()
        parts.append(_columns_from(first, trial, pieces))
    return {piece: torch.cat([part[piece] for part in parts], -1) for piece in pieces}


def _columns_from(first: int, trial: Trial, pieces: list[Piece]) -> Masks:
    """With Q at zero and rows of V one-hot, an output element is one weight: zero if dropped."""
    process.enter_stage("recovering the dropout mask")
    size, v = trial.case.v_dim, trial.tensors["v"].data
    trial.tensors["q"].data.zero_()
    v.zero_()
    for piece in pieces:
        # As large as the length, so that no weight underflows.
        piece.of("v", v)[:, :, first : first + size].diagonal(dim1=2, dim2=3).fill_(min(len(piece.keys), 1024))
    with _without_slopes(trial):
        out = trial.forward().out
    return {piece: piece.of("out", out)[..., : len(piece.keys[first : first + size])] != 0 for piece in pieces}


@contextlib.contextmanager
def _without_slopes(trial: Trial) -> Iterator[None]:
    """ALiBi makes far weights underflow, and they would pass for dropped."""
    slopes = trial.inputs.of_variants.get("alibi_slopes", torch.empty(0))
    kept = slopes.clone()
    slopes.zero_()
    trial.inputs_changed()
    yield
    slopes.copy_(kept)


def require_fresh(trial: Trial, masks: Masks) -> None:
    """Follows `recover`: with no new seed, the next call must draw another mask."""
    following = _columns_from(0, trial, list(masks))
    if all(torch.equal(kept, masks[piece][..., : kept.shape[-1]]) for piece, kept in following.items()):
        weights = sum(int(kept.count_nonzero()) for kept in following.values())
        if weights * trial.case.dropout >= _FEWEST_DROPS:
            raise wrong(Reason.DROPOUT_REPEATS())


class _Weights(NamedTuple):
    dropped: torch.Tensor  # (heads, rows, keys)
    seen: torch.Tensor  # (1, rows, keys): those that the attention mask leaves

    def part(self, *index: slice) -> _Weights:
        return _Weights(self.dropped[index], self.seen[(slice(None), *index[1:])])


_Pair = tuple[_Weights, _Weights]


class _Place(NamedTuple):
    """Where the two parts of a pair lie."""

    axis: str
    distance: int = 1
    inner_axis: str = ""
    inner_shift: int = 0

    def __str__(self) -> str:
        if self.distance > 1:
            return f"between {self.axis}s that are {self.distance} apart"
        shifted = f", with the {self.inner_axis}s shifted by {self.inner_shift}" if self.inner_shift else ""
        return f"from one {self.axis} to the next{shifted}"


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


def require_random(masks: Masks, rate: float) -> list[Message]:
    """The share dropped must be the rate, and no part of the mask may be correlated with another. Returns notes."""
    process.enter_stage("testing the dropout mask")
    sequences, singles = _by_sequence(masks), _Count()
    for weights in sequences:
        singles.add(*weights)
    if singles.outside(max(rate - _RATE_STEP, rate / 2), rate + _RATE_STEP, _ROWS_THAT_MAY_SHARE):
        raise wrong(Reason.DROPOUT_RATE(share=f"{singles.share:.1%}", rate=f"{rate:.1%}"))
    notes = []
    for place in _correlated(sequences, singles.share):
        notes.append(Reason.DROPOUT_CORRELATED(between=place))
        if place.axis != "row" or place.distance not in _ROW_DISTANCES_ONLY_NOTED:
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


def _correlated(sequences: list[_Weights], share: float) -> list[_Place]:
    """Where two weights are dropped together more or less often than by chance."""
    doubles: dict[_Place, _Count] = defaultdict(_Count)
    for where, (first, second) in _pairs(sequences):
        doubles[where].add(first.dropped & second.dropped, first.seen & second.seen)
    both, slack = share**2, _CORRELATION_ALLOWED * share * (1 - share)
    chances_per_draw = 2 * _ROWS_THAT_MAY_SHARE  # a weight is in two pairs
    return [where for where, count in doubles.items() if count.outside(both - slack, both + slack, chances_per_draw)]


def _pairs(sequences: list[_Weights]) -> Iterator[tuple[_Place, _Pair]]:
    """Parts of equal shape that should be independent, and where they lie."""
    for first, second in itertools.pairwise(sequences):
        shared = [slice(min(sizes)) for sizes in zip(first.dropped.shape, second.dropped.shape, strict=True)]
        yield from _neighbours("sequence", (first.part(*shared), second.part(*shared)), inner_axis=0)
    for weights, (axis, name) in itertools.product(sequences, enumerate(_AXES)):
        for distance, pair in _shifted((weights, weights), axis):
            if distance == 1:
                yield from _neighbours(name, (pair[1], pair[0]), inner_axis=axis + 1)
            else:
                yield _Place(name, distance), pair


def _neighbours(name: str, pair: _Pair, inner_axis: int) -> Iterator[tuple[_Place, _Pair]]:
    """With too small a stride in the random offset, each is a shifted copy of the one before."""
    yield _Place(name), pair
    if inner_axis < len(_AXES):
        for distance, shifted in _shifted(pair, inner_axis):
            yield _Place(name, 1, _AXES[inner_axis], distance), shifted


def _shifted(pair: _Pair, axis: int) -> Iterator[tuple[int, _Pair]]:
    """The first without its start, and the second without its end."""
    first, second = pair
    whole = [slice(None)] * axis
    for distance in (each for each in _DISTANCES if each < first.dropped.shape[axis]):
        yield distance, (first.part(*whole, slice(distance, None)), second.part(*whole, slice(-distance)))
