"""Recovers the dropout mask that a backend draws, so that the reference can use it too, and tests its statistics."""

from __future__ import annotations

import math

import torch

from attnbench._backends._masks import visible
from attnbench._worker import stages
from attnbench._worker.pieces import Piece
from attnbench._worker.trial import Trial, wrong

# A fair mask strays this far once in 500 million tests.
_SIGMAS_ALLOWED = 6
# Below this many expected events, the normal approximation fails.
_FEWEST_EVENTS = 30
_AXES = {"head": 0, "row": 1, "key": 2}


def recover(trial: Trial, pieces: list[Piece]) -> dict[Piece, torch.Tensor]:
    """With Q at zero and rows of V one-hot, an output element is one weight: zero if dropped. Overwrites the inputs."""
    size, q, v = trial.case.head_dim, trial.tensors["q"].data, trial.tensors["v"].data
    columns: dict[Piece, list[torch.Tensor]] = {piece: [] for piece in pieces}
    q.zero_()
    for first in range(0, trial.case.kv_len, size):
        stages.enter("recovering the dropout mask")
        v.zero_()
        for piece in pieces:
            # As large as the length, so that no weight underflows.
            piece.of("v", v)[:, :, first : first + size].diagonal(dim1=2, dim2=3).fill_(min(len(piece.keys), 1024))
        trial.reseed()
        out = trial.forward().out
        for piece in pieces:
            columns[piece].append(piece.of("out", out) != 0)
    return {piece: torch.cat(parts, -1)[..., : len(piece.keys)] for piece, parts in columns.items()}


def check_fairness(masks: dict[Piece, torch.Tensor], rate: float) -> None:
    """The share dropped must be the rate, and neighbours along each axis must be dropped independently."""
    counts = {name: [0, 0] for name in ("", *_AXES)}
    for piece, kept in masks.items():
        seen = _visible(piece, kept.device).expand_as(kept).flatten(0, 1)
        dropped = seen & ~kept.flatten(0, 1)
        pairs = {"": (dropped, seen)}
        pairs |= {name: (_both(dropped, axis), _both(seen, axis)) for name, axis in _AXES.items()}
        for name, (events, chances) in pairs.items():
            counts[name][0] += int(events.sum())
            counts[name][1] += int(chances.sum())
    for name, (events, chances) in counts.items():
        chance = rate**2 if name else rate
        variance = chances * chance * (1 - chance)
        if variance < _FEWEST_EVENTS or abs(events - chances * chance) <= _SIGMAS_ALLOWED * math.sqrt(variance):
            continue
        if name:
            raise wrong(f"the dropout mask is not independent from one {name} to the next")
        raise wrong(f"dropout drops {events / chances:.1%} of the weights, not {rate:.1%}")


def _visible(piece: Piece, device: torch.device) -> torch.Tensor:
    query, key = (torch.arange(len(each), device=device) for each in (piece.queries, piece.keys))
    return visible(piece.case, query[:, None] + piece.case.shift(len(query), len(key)), key)


def _both(flags: torch.Tensor, axis: int) -> torch.Tensor:
    """Disjoint pairs of neighbours, so that the pairs are independent of each other."""
    moved = flags.movedim(axis, 0)
    return moved[: len(moved) // 2 * 2 : 2] & moved[1::2]
