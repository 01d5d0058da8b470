"""Cuts a case into pieces small enough for the reference: some heads of one sequence."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import torch

from attnbench._model.case import Case

KEY_SIDE = ("k", "v", "dk", "dv")


@dataclass(frozen=True)
class Piece:
    case: Case
    sequence: int
    kv_heads: range
    queries: range  # positions along the tensor, which in a packed case holds all sequences
    keys: range

    @property
    def _group(self) -> int:
        return self.case.heads // self.case.kv_heads

    def heads(self, name: str) -> range:
        group = 1 if name in KEY_SIDE else self._group
        return range(self.kv_heads.start * group, self.kv_heads.stop * group)

    def of(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        """A view shaped (KV heads, query heads for each, length, size)."""
        heads, rows = self.heads(name), self.keys if name in KEY_SIDE else self.queries
        batch = 0 if self.case.varlen else self.sequence
        view = tensor.detach()[batch, heads.start : heads.stop, rows.start : rows.stop]
        return (view[..., None] if name == "lse" else view).unflatten(0, (len(self.kv_heads), -1))

    def place(self, name: str, flat_row: int) -> str:
        head, row = divmod(flat_row, len(self.keys if name in KEY_SIDE else self.queries))
        return f"batch {self.sequence}, head {self.heads(name)[head]}, row {row}"


def all_pieces(case: Case, chunk_elements: int) -> list[Piece]:
    pieces = []
    for sequence, (queries, keys) in enumerate(_sequences(case)):
        per_head = max(len(queries) * len(keys), (len(queries) + len(keys)) * case.head_dim * 4, 1)
        step = max(chunk_elements // (per_head * (case.heads // case.kv_heads)), 1)
        for first in range(0, case.kv_heads, step):
            pieces.append(Piece(case, sequence, range(first, min(first + step, case.kv_heads)), queries, keys))
    return pieces


def end_pieces(case: Case) -> list[Piece]:
    """The first and the last head, where indexing goes wrong first."""
    used = [(index, *ranges) for index, ranges in enumerate(_sequences(case)) if all(ranges)]
    ends = zip(used[:1] + used[-1:], (0, case.kv_heads - 1), strict=False)
    pieces = (Piece(case, index, range(head, head + 1), queries, keys) for (index, queries, keys), head in ends)
    return list(dict.fromkeys(pieces))


def corner_pieces(case: Case) -> list[Piece]:
    """The first and the last head of both the first and the last sequence."""
    heads = (range(head, head + 1) for head in (0, case.kv_heads - 1))
    corners = itertools.product(end_pieces(case), heads)
    return list(dict.fromkeys(replace(piece, kv_heads=head) for piece, head in corners))


def _sequences(case: Case) -> list[tuple[range, range]]:
    if not case.varlen:
        return [(range(case.seq_len), range(case.kv_len))] * case.batch
    queries, keys = (
        list(itertools.starmap(range, itertools.pairwise([0, *itertools.accumulate(lengths)])))
        for lengths in (case.q_lens, case.kv_lens)
    )
    return list(zip(queries, keys, strict=True))
