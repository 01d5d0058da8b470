"""Finds the copies of its output that a prepared call holds, in any layout or precision."""

from __future__ import annotations

import gc
from collections import deque
from collections.abc import Iterator
from types import ModuleType

import torch

# What a call closes over lies a few references away. Beyond that are the libraries.
_MOST_OBJECTS = 5000


def copies(call: object, out: torch.Tensor) -> list[torch.Tensor]:
    alike = [
        each.data
        for each in _tensors(call)
        if each.layout == torch.strided and not each.is_nested and each.device == out.device
        if each.is_floating_point() and each.element_size() > 1 and each.numel() == out.numel()
    ]
    wanted = _in_any_order(out)
    return [each for each in alike if _in_any_order(each.to(out.dtype)) == wanted]


def _in_any_order(tensor: torch.Tensor) -> tuple[int, int, int]:
    bits = tensor.contiguous().flatten().view(torch.int16 if tensor.element_size() > 1 else torch.int8)
    return int(bits.sum()), int(bits.min()), int(bits.max())


def _tensors(root: object) -> Iterator[torch.Tensor]:
    seen, waiting = {id(root): root}, deque([root])
    while waiting:
        each = waiting.popleft()
        kind = type(each)  # isinstance would wake a lazy proxy
        if issubclass(kind, torch.Tensor):
            yield each
        elif len(seen) < _MOST_OBJECTS and not issubclass(kind, (type, ModuleType)) and not _is_globals(each):
            found = {id(other): other for other in gc.get_referents(each) if id(other) not in seen}
            seen |= found
            waiting += found.values()


def _is_globals(value: object) -> bool:
    return type(value) is dict and "__name__" in value
