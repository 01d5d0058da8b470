"""Recovers the dropout mask that a backend draws, so that the reference can use it too."""

from __future__ import annotations

import torch

from attnbench._worker import stages
from attnbench._worker.pieces import Piece
from attnbench._worker.trial import Trial, wrong

Masks = dict[Piece, torch.Tensor]  # true where a weight is kept

# Two fair masks that should each drop so many weights are as good as never equal.
_FEWEST_DROPS = 30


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
        if weights * trial.case.dropout >= _FEWEST_DROPS:
            raise wrong("the dropout mask is the same in every call: it must draw on torch's generator")
