"""Hashes of tensors, taken on their device."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

import torch

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_CHUNK = 1 << 22
_PRIME = 2**31 - 1


def bits(tensor: torch.Tensor) -> torch.Tensor:
    """Integers compare as the floats do not: NaN equals itself."""
    return tensor.detach().view(_INTEGERS[tensor.element_size()])


def same_bits(first: torch.Tensor, second: torch.Tensor) -> bool:
    return bool(first.dtype == second.dtype and torch.equal(bits(first), bits(second)))


def digest(tensors: Iterable[torch.Tensor]) -> str:
    """Sums with a weight for each position: copying gigabytes to the host would cost more than the benchmark."""
    sums = []
    for tensor in tensors:
        flat = bits(tensor).reshape(-1)
        position = torch.arange(1, min(flat.numel(), _CHUNK) + 1, device=flat.device)
        weights = (position * position % _PRIME * position % _PRIME) * 2 + 1
        sums += torch.stack([(part * weights[: len(part)]).sum() for part in flat.split(_CHUNK)]).tolist()
    return hashlib.sha256(repr(sums).encode()).hexdigest()[:16]
