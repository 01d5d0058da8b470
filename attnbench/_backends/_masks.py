"""A case's mask, on tensors of positions."""

from __future__ import annotations

import math

import torch

from attnbench._model.case import Case


def visible(case: Case, diagonal: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
    """Whether queries see keys, broadcast. `diagonal` is the query's position plus the case's shift."""
    seen = key <= diagonal if case.causal else (key >= 0) & (diagonal == diagonal)
    for variant in case.variants.values():
        low, high = variant.band(case)
        seen = seen & (key - diagonal >= low) if low > -math.inf else seen
        seen = seen & (key - diagonal <= high) if high < math.inf else seen
        seen = variant.mask(case, seen, diagonal, key)
    return seen


def packed_positions(case: Case, device: torch.device) -> tuple[torch.Tensor, ...]:
    """For every packed query its sequence and diagonal, then for every key its sequence and position."""
    lengths = list(zip(case.q_lens, case.kv_lens, strict=True))
    queries = [(index, row + case.shift(*pair)) for index, pair in enumerate(lengths) for row in range(pair[0])]
    keys = [(index, row) for index, pair in enumerate(lengths) for row in range(pair[1])]
    return (*torch.tensor(queries, device=device).T, *torch.tensor(keys, device=device).T)


def dense_positions(case: Case, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """The diagonal of every query, and the position of every key. They broadcast to (B, H, queries, keys)."""
    if case.varlen:
        _, diagonal, _, key = packed_positions(case, device)
        return diagonal[:, None], key
    row, key = torch.arange(case.seq_len, device=device)[:, None], torch.arange(case.kv_len, device=device)
    if not case.kv_lens:
        return row + case.shift(case.seq_len, case.kv_len), key
    shifts = torch.tensor([case.shift(*lengths) for lengths in case.lengths], device=device)
    return row + shifts[:, None, None, None], key


def dense_mask(case: Case, device: torch.device) -> torch.Tensor | None:
    """All queries against all keys, or None where every key is seen."""
    if case.varlen:
        q_sequence, diagonal, k_sequence, key = packed_positions(case, device)
        return visible(case, diagonal[:, None], key) & (q_sequence[:, None] == k_sequence)
    if not case.masked and not case.kv_lens:
        return None
    diagonal, key = dense_positions(case, device)
    seen = visible(case, diagonal, key)
    return seen & (key < torch.tensor(case.kv_lens, device=device)[:, None, None, None]) if case.kv_lens else seen
