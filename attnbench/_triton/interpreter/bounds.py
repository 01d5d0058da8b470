"""Keeps interpreted loads and stores within the launch's tensors. Imports Triton and NumPy.

The interpreter follows raw addresses, so a stray access would otherwise do whatever the heap's layout decides.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from attnbench._triton import limits
from attnbench._triton.patches import wrap_internal

# A GPU maps memory in pages of this size, so a load that overshoots by less usually goes unpunished.
_NEAR_BYTES = 2 << 20
_ALL_MEMORY = (0, 1 << 63)

# The first address of each storage in the present launch, and the one past its end.
_spans: list[tuple[int, int]] = []


def install() -> None:
    builder = interpreter.InterpreterBuilder
    wrap_internal(builder, "create_masked_load", _load)
    wrap_internal(builder, "create_masked_store", _store)
    wrap_internal(builder, "create_atomic_rmw", _update)
    wrap_internal(builder, "create_int_to_ptr", _make_pointer)


def begin_launch() -> None:
    _spans.clear()


def admit(argument: Any) -> None:
    """A tensor's whole storage counts, since a kernel may be given one view and rightly reach another."""
    if hasattr(argument, "untyped_storage"):
        storage = argument.untyped_storage()
        _spans.append((storage.data_ptr(), storage.data_ptr() + storage.nbytes()))
    elif isinstance(argument, tuple):
        for each in argument:
            admit(each)
    elif hasattr(argument, "base"):  # a descriptor, or a reinterpreted tensor
        admit(argument.base)
    elif hasattr(argument, "data_ptr"):
        _spans.append(_ALL_MEMORY)


def storage_at(address: int) -> tuple[int, int]:
    return next(((first, stop) for first, stop in _spans if first <= address < stop), (0, 0))


def _make_pointer(original: Any, *args: Any, **kwargs: Any) -> Any:
    """A table of addresses may lead to any tensor."""
    _spans.append(_ALL_MEMORY)
    return original(*args, **kwargs)


def _load(original: Any, builder: Any, pointers: Any, mask: Any, *args: Any, **kwargs: Any) -> Any:
    if (stray := _outside(pointers, mask)) is not None:
        if _outside(pointers, mask, _NEAR_BYTES) is not None:
            raise limits.out_of_bounds("a load far outside the launch's tensors")
        limits.state.overshot = True
        mask = interpreter.TensorHandle(np.asarray(mask.data, bool) & ~stray, tl.int1)
    return original(builder, pointers, mask, *args, **kwargs)


def _store(original: Any, builder: Any, pointers: Any, value: Any, mask: Any, *args: Any, **kwargs: Any) -> Any:
    _require_inside(pointers, mask)
    return original(builder, pointers, value, mask, *args, **kwargs)


def _update(original: Any, builder: Any, op: Any, pointers: Any, value: Any, mask: Any, *args: Any, **more: Any) -> Any:
    _require_inside(pointers, mask)
    return original(builder, op, pointers, value, mask, *args, **more)


def _require_inside(pointers: Any, mask: Any) -> None:
    if _outside(pointers, mask) is not None:
        raise limits.out_of_bounds("a store outside the launch's tensors")


def _outside(pointers: Any, mask: Any, margin: int = 0) -> Any:
    """Which unmasked addresses lie in no storage, or None if there are none."""
    addresses = pointers.data
    lowest, highest = int(addresses.min()), int(addresses.max())
    if any(first <= lowest and highest < stop for first, stop in _spans):
        return None
    stray = np.asarray(mask.data, bool)
    for first, stop in _spans:
        if first - margin <= highest and lowest < stop + margin:
            stray = stray & ((addresses < max(first - margin, 0)) | (addresses >= stop + margin))
    return stray if stray.any() else None
