"""Finds programs of one launch that update the same memory without atomics. Imports Triton and NumPy.

The interpreter runs programs in turn, so `store(p, load(p) + x)` sums dQ rightly there, and loses terms on a GPU.
Only this sure case counts: a program reads what another has stored, and then stores something else over it.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from triton.runtime import interpreter

from attnbench._triton import limits
from attnbench._triton.interpreter import bounds
from attnbench._triton.patches import wrap_internal

_LARGEST_STORAGE_BYTES = 1 << 28  # its ledger takes up to four times as much


@dataclass
class _Launch:
    # By storage and element size, for each element: the number of the program that stored it last, or the negated
    # number of another that has read it since.
    ledgers: dict[tuple[int, int, int], Any] = field(default_factory=dict)
    synchronised: bool = False  # it may hold a lock, or wait on a flag or a counter


_launch = _Launch()


def install() -> None:
    """Before `bounds`, so that only addresses within the tensors get here."""
    builder = interpreter.InterpreterBuilder
    wrap_internal(builder, "create_masked_load", _load)
    wrap_internal(builder, "create_masked_store", _store)
    wrap_internal(builder, "create_atomic_rmw", _update)
    wrap_internal(builder, "create_atomic_cas", _synchronise)


def begin_launch() -> None:
    global _launch
    _launch = _Launch()


def _synchronise(original: Any, *args: Any, **kwargs: Any) -> Any:
    _launch.synchronised = True
    return original(*args, **kwargs)


def _update(original: Any, builder: Any, operation: Any, *args: Any, **kwargs: Any) -> Any:
    _launch.synchronised |= "FADD" not in str(operation)
    return original(builder, operation, *args, **kwargs)


def _load(original: Any, builder: Any, pointers: Any, mask: Any, *rest: Any, **more: Any) -> Any:
    _launch.synchronised |= (more["is_volatile"] if "is_volatile" in more else rest[-1]) is True
    address = int(pointers.data.flat[0])
    for (first, stop, size), ledger in _launch.ledgers.items():
        if first <= address < stop and size == _element_bytes(pointers) and not _launch.synchronised:
            _, places = _places(pointers, mask, first, stop)
            program, marks = _program(builder), ledger[places]
            ledger[places[(marks != 0) & (marks != program)]] = -program
    return original(builder, pointers, mask, *rest, **more)


def _store(original: Any, builder: Any, pointers: Any, value: Any, mask: Any, *rest: Any, **more: Any) -> Any:
    first, stop = bounds.storage_at(int(pointers.data.flat[0]))
    if not _launch.synchronised and 0 < stop - first <= _LARGEST_STORAGE_BYTES:
        key = first, stop, _element_bytes(pointers)
        if key not in _launch.ledgers:
            _launch.ledgers[key] = np.zeros((stop - first) // key[2] + 1, np.int32)
        ledger, program = _launch.ledgers[key], _program(builder)
        live, places = _places(pointers, mask, first, stop)
        if (foreign := ledger[places] == -program).any():
            new = np.broadcast_to(value.data, live.shape)[live]
            old = interpreter._interpreter.load(pointers.data[live], foreign, new, new.dtype)
            if old.tobytes() != new.tobytes():
                raise limits.race()
        ledger[places] = program
    return original(builder, pointers, value, mask, *rest, **more)


def _places(pointers: Any, mask: Any, first: int, stop: int) -> tuple[Any, Any]:
    """Which lanes reach this storage, and their elements' indices in it."""
    addresses = pointers.data
    live = np.asarray(mask.data, bool) & (addresses >= first) & (addresses < stop)
    return live, (addresses[live].astype(np.int64) - first) // _element_bytes(pointers)


def _element_bytes(pointers: Any) -> int:
    return max(int(getattr(pointers.get_element_ty(), "primitive_bitwidth", 64)) // 8, 1)


def _program(builder: Any) -> int:
    return int(np.ravel_multi_index(builder.grid_idx, builder.grid_dim)) + 1
