"""The tensors that a kernel's host code has put on the CPU, which must not pass for CUDA ones. Imports torch.

Only the very tensor that was made on the CPU, or moved to it, is known. A view of it, or a result computed from it,
passes for a CUDA one: to follow those would take a mode, and a wrong guess here would blame a right kernel.
"""

from __future__ import annotations

from typing import Any

import torch

_MARK = "_attnbench_host"


def holds(tensor: Any) -> bool:
    return _place(tensor) is not None


def is_out_of_reach(argument: Any) -> bool:
    """A GPU can read pinned memory, and Triton takes an empty tensor for a null pointer."""
    return _place(argument) == "pageable" and argument.numel() > 0


def mark(tensor: Any, *, pinned: bool = False) -> Any:
    # With the address, since `tensor.data = ...` moves a tensor in place.
    setattr(tensor, _MARK, (tensor.data_ptr(), "pinned" if pinned else "pageable"))
    return tensor


def _place(tensor: Any) -> str | None:
    address, place = getattr(tensor, _MARK, (0, None)) if isinstance(tensor, torch.Tensor) else (0, None)
    return place if place and address == tensor.data_ptr() else None
