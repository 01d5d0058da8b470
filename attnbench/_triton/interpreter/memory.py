"""Finds races, and accesses outside the launch's tensors, in interpreted kernels. Imports Triton and NumPy."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from attnbench._triton import limits
from attnbench._triton.hooks import wrap_internal

_LARGEST_STORAGE_BYTES = 1 << 28  # the record of its accesses takes up to four times as much

# A GPU maps memory in pages of this size, so a load that overshoots by less usually goes unpunished.
_NEAR_BYTES = 2 << 20
_ALL_MEMORY = (0, 1 << 63)


@dataclass
class _Launch:
    # The first address of each storage, and the one past its end.
    spans: list[tuple[int, int]] = field(default_factory=list)
    # By storage and element size, for each element: the number of the program that stored it last, or the negated
    # number of another that has read it since.
    accesses: dict[tuple[int, int, int], Any] = field(default_factory=dict)
    synchronised: bool = False  # it may hold a lock, or wait on a flag or a counter


_launch = _Launch()


def install() -> None:
    _check_races()
    _check_bounds()  # around the other, so that only addresses within the tensors get there


def begin_launch() -> None:
    global _launch
    _launch = _Launch()


def _check_races() -> None:
    """The interpreter runs programs in turn, so `store(p, load(p) + x)` sums dQ rightly there, and not on a GPU.

    Only this sure case counts: a program reads what another has stored, and then stores something else over it.
    """
    builder = interpreter.InterpreterBuilder
    wrap_internal(builder, "create_masked_load", _load)
    wrap_internal(builder, "create_masked_store", _store)
    wrap_internal(builder, "create_atomic_rmw", _update)
    wrap_internal(builder, "create_atomic_cas", _synchronise)


def _synchronise(original: Any, *args: Any, **kwargs: Any) -> Any:
    _launch.synchronised = True
    return original(*args, **kwargs)


def _update(original: Any, builder: Any, operation: Any, *args: Any, **kwargs: Any) -> Any:
    _launch.synchronised |= "FADD" not in str(operation)
    return original(builder, operation, *args, **kwargs)


def _load(original: Any, builder: Any, pointers: Any, mask: Any, *rest: Any, **more: Any) -> Any:
    _launch.synchronised |= (more["is_volatile"] if "is_volatile" in more else rest[-1]) is True
    address = int(pointers.data.flat[0])
    for (first, stop, size), last_access in _launch.accesses.items():
        if first <= address < stop and size == _element_bytes(pointers) and not _launch.synchronised:
            _, places = _places(pointers, mask, first, stop)
            program, marks = _program(builder), last_access[places]
            last_access[places[(marks != 0) & (marks != program)]] = -program
    return original(builder, pointers, mask, *rest, **more)


def _store(original: Any, builder: Any, pointers: Any, value: Any, mask: Any, *rest: Any, **more: Any) -> Any:
    first, stop = _storage_at(int(pointers.data.flat[0]))
    if not _launch.synchronised and 0 < stop - first <= _LARGEST_STORAGE_BYTES:
        key = first, stop, _element_bytes(pointers)
        if key not in _launch.accesses:
            _launch.accesses[key] = np.zeros((stop - first) // key[2] + 1, np.int32)
        last_access, program = _launch.accesses[key], _program(builder)
        live, places = _places(pointers, mask, first, stop)
        if (foreign := last_access[places] == -program).any():
            new = np.broadcast_to(value.data, live.shape)[live]
            old = interpreter._interpreter.load(pointers.data[live], foreign, new, new.dtype)
            if old.tobytes() != new.tobytes():
                raise limits.race()
        last_access[places] = program
    return original(builder, pointers, value, mask, *rest, **more)


def _places(pointers: Any, mask: Any, first: int, stop: int) -> tuple[Any, Any]:
    """Which addresses reach this storage, and their elements' indices in it."""
    addresses = pointers.data
    live = np.asarray(mask.data, bool) & (addresses >= first) & (addresses < stop)
    return live, (addresses[live].astype(np.int64) - first) // _element_bytes(pointers)


def _element_bytes(pointers: Any) -> int:
    return max(int(getattr(pointers.get_element_ty(), "primitive_bitwidth", 64)) // 8, 1)


def _program(builder: Any) -> int:
    return int(np.ravel_multi_index(builder.grid_idx, builder.grid_dim)) + 1


def _check_bounds() -> None:
    """The interpreter follows raw addresses, so a stray access would otherwise depend on the heap's layout."""
    builder = interpreter.InterpreterBuilder
    wrap_internal(builder, "create_masked_load", _bounded_load)
    wrap_internal(builder, "create_masked_store", _bounded_store)
    wrap_internal(builder, "create_atomic_rmw", _bounded_update)
    wrap_internal(builder, "create_int_to_ptr", _make_pointer)


def admit(argument: Any) -> None:
    """A tensor's whole storage counts, since a kernel may be given one view and rightly reach another."""
    if hasattr(argument, "untyped_storage"):
        storage = argument.untyped_storage()
        _launch.spans.append((storage.data_ptr(), storage.data_ptr() + storage.nbytes()))
    elif isinstance(argument, tuple):
        for each in argument:
            admit(each)
    elif hasattr(argument, "base"):  # a descriptor, or a reinterpreted tensor
        admit(argument.base)
    elif hasattr(argument, "data_ptr"):
        _launch.spans.append(_ALL_MEMORY)


def _storage_at(address: int) -> tuple[int, int]:
    return next(((first, stop) for first, stop in _launch.spans if first <= address < stop), (0, 0))


def _make_pointer(original: Any, *args: Any, **kwargs: Any) -> Any:
    """A table of addresses may lead to any tensor."""
    _launch.spans.append(_ALL_MEMORY)
    return original(*args, **kwargs)


def _bounded_load(original: Any, builder: Any, pointers: Any, mask: Any, *args: Any, **kwargs: Any) -> Any:
    if (stray := _outside(pointers, mask)) is not None:
        if _outside(pointers, mask, _NEAR_BYTES) is not None:
            raise limits.out_of_bounds("a load far outside the launch's tensors")
        limits.state.overshot = True
        mask = interpreter.TensorHandle(np.asarray(mask.data, bool) & ~stray, tl.int1)
    return original(builder, pointers, mask, *args, **kwargs)


def _bounded_store(original: Any, builder: Any, pointers: Any, value: Any, mask: Any, *args: Any, **kwargs: Any) -> Any:
    _require_inside(pointers, mask)
    return original(builder, pointers, value, mask, *args, **kwargs)


def _bounded_update(
    original: Any, builder: Any, op: Any, pointers: Any, value: Any, mask: Any, *args: Any, **more: Any
) -> Any:
    _require_inside(pointers, mask)
    return original(builder, op, pointers, value, mask, *args, **more)


def _require_inside(pointers: Any, mask: Any) -> None:
    if _outside(pointers, mask) is not None:
        raise limits.out_of_bounds("a store outside the launch's tensors")


def _outside(pointers: Any, mask: Any, margin: int = 0) -> Any:
    """Which unmasked addresses lie in no storage, or None if there are none."""
    addresses = pointers.data
    lowest, highest = int(addresses.min()), int(addresses.max())
    if any(first <= lowest and highest < stop for first, stop in _launch.spans):
        return None
    stray = np.asarray(mask.data, bool)
    for first, stop in _launch.spans:
        if first - margin <= highest and lowest < stop + margin:
            stray = stray & ((addresses < max(first - margin, 0)) | (addresses >= stop + margin))
    return stray if stray.any() else None
