"""Which tensor each access of an interpreted kernel reaches, and whether it stays inside. Imports Triton and NumPy.

The interpreter follows raw addresses, so a stray access would otherwise depend on the heap's layout.
"""

from __future__ import annotations

import copy
import ctypes
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from attnbench._model.wording import Fault
from attnbench._triton import limits, sources
from attnbench._triton.hooks import wrap_internal
from attnbench._triton.interpreter import floats

# A GPU maps memory in pages of this size, so a load that overshoots by less usually goes unpunished.
_NEAR_BYTES = 2 << 20
# On the type of a pointer, which the interpreter hands on through all arithmetic: the storage that it started in.
_ORIGIN = "_attnbench_origin"


@dataclass(eq=False)
class Storage:
    """A tensor's whole storage counts, since a kernel may be given one view and rightly reach another."""

    name: str  # of the first parameter that lies in it
    first: int
    stop: int
    owner: Any  # torch's storage
    _arrays: dict[Any, Any] = field(default_factory=dict)

    def array(self, dtype: Any) -> Any:
        if dtype not in self._arrays:
            memory = (ctypes.c_char * (self.stop - self.first)).from_address(self.first)
            self._arrays[dtype] = np.frombuffer(memory, dtype, len(memory) // np.dtype(dtype).itemsize)
        return self._arrays[dtype]


class Access(NamedTuple):
    storage: Storage | None  # None if its elements lie in several, or wherever a table of addresses led
    dtype: Any  # Triton's, of an element
    places: Any  # the indices of the live elements in the storage; or with no storage, their addresses


class Watcher(Protocol):
    """Hears of each access before it is made."""

    def load(self, access: Access) -> None: ...

    def store(self, access: Access, values: Any) -> None: ...

    def add(self, access: Access) -> None:
        """An atomic sum of floats, which orders nothing."""

    def synchronise(self, access: Access) -> None:
        """Any other atomic, or a volatile load."""

    def signal(self, access: Access) -> None:
        """After such an atomic, the elements that it changed. No other program can tell that it reached the rest."""


@dataclass
class _Launch:
    watchers: list[Watcher] = field(default_factory=list)
    names: dict[int, str] = field(default_factory=dict)  # of the parameters, by address
    storages: list[Storage] = field(default_factory=list)
    unbounded: bool = False  # it makes pointers from integers, which may lead to any tensor
    replace: Callable[[Access, Any], None] | None = None  # may change the values that a load has read


launch = _Launch()


def install() -> None:
    builder = interpreter.InterpreterBuilder
    wrap_internal(builder, "create_masked_load", _load)
    wrap_internal(builder, "create_masked_store", _store)
    wrap_internal(builder, "create_atomic_rmw", _update)
    wrap_internal(builder, "create_atomic_cas", _swap)
    if hasattr(builder, "create_atomic_store"):  # which the interpreter takes for a plain one
        wrap_internal(builder, "create_atomic_store", _store_atomically)
    wrap_internal(builder, "create_int_to_ptr", _make_pointer)
    wrap_internal(builder, "create_select", _select)


def begin_launch(arguments: dict[str, Any], watchers: list[Watcher]) -> None:
    global launch
    launch = _Launch(watchers)
    for name, argument in arguments.items():
        _admit(name, argument)


def _admit(name: str, argument: Any) -> None:
    if hasattr(argument, "untyped_storage"):
        owner = argument.untyped_storage()
        launch.names.setdefault(argument.data_ptr(), name)
        if owner.nbytes() and not any(each.first == owner.data_ptr() for each in launch.storages):
            launch.storages.append(Storage(name, owner.data_ptr(), owner.data_ptr() + owner.nbytes(), owner))
    elif isinstance(argument, tuple):
        for each in argument:
            _admit(name, each)
    elif hasattr(argument, "base"):  # a descriptor, or a reinterpreted tensor
        _admit(name, argument.base)
    elif hasattr(argument, "data_ptr"):
        launch.unbounded = True


def mark_origin(pointer: Any) -> None:
    """Of a launch's argument."""
    address = int(pointer.handle.data.item())
    if storage := storage_at(address):
        pointer.handle.dtype = copy.copy(pointer.handle.dtype)
        setattr(pointer.handle.dtype, _ORIGIN, (storage, launch.names.get(address, storage.name)))


def storage_at(address: int) -> Storage | None:
    return next((each for each in launch.storages if each.first <= address < each.stop), None)


def element_bytes(dtype: Any) -> int:
    return max(int(getattr(dtype, "primitive_bitwidth", 64)) // 8, 1)


def _make_pointer(original: Any, *args: Any, **kwargs: Any) -> Any:
    launch.unbounded = True
    return original(*args, **kwargs)


def _select(original: Any, builder: Any, condition: Any, first: Any, second: Any) -> Any:
    result = original(builder, condition, first, second)
    if getattr(first.dtype, _ORIGIN, None) != getattr(second.dtype, _ORIGIN, None):
        result.dtype = copy.copy(result.dtype)
        setattr(result.dtype, _ORIGIN, None)
    return result


class _Reach:
    """Where the elements of a block of pointers lead."""

    def __init__(self, pointers: Any, mask: Any) -> None:
        live = np.asarray(True if mask is None else mask.data, bool)  # a block pointer's mask is a bare array
        self.live: Any = None if live.all() else live  # None: all are
        self.stray: Any = None  # which elements are live and outside, if any are. They are then taken from `live`
        self.far = False
        self.shape = pointers.data.shape
        self.name: str
        origin, self.name = getattr(pointers.dtype, _ORIGIN, None) or (None, "")
        dtype, addresses = pointers.get_element_ty(), self.of_live(pointers.data).view(np.int64)
        storage = _holding(addresses, origin)
        if addresses.size and not storage and (origin or not launch.unbounded):
            self._find_strays(pointers.data.view(np.int64), origin)
            addresses = self.of_live(pointers.data).view(np.int64)
            storage = _holding(addresses, origin)
        size = element_bytes(dtype)
        # Only a cast, which loses the origin, can leave a pointer between two elements.
        if storage and (storage is origin or not int(np.bitwise_or.reduce(addresses)) % size):
            self.access = Access(storage, dtype, (addresses - storage.first) >> (size.bit_length() - 1))
        else:
            self.access = Access(None, dtype, addresses)

    def of_live(self, data: Any) -> Any:
        data = data if data.shape == self.shape else np.broadcast_to(data, self.shape)
        return data.ravel() if self.live is None else data[self._full(self.live)]

    def _full(self, mask: Any) -> Any:
        return mask if mask.shape == self.shape else np.broadcast_to(mask, self.shape)

    def _find_strays(self, addresses: Any, origin: Storage | None) -> None:
        live = np.ones(self.shape, bool) if self.live is None else self._full(self.live)
        if not (live & _outside(addresses, launch.storages)).any():
            return
        homes = [origin] if origin else launch.storages
        self.stray = live & _outside(addresses, homes)
        self.far = bool((self.stray & _outside(addresses, homes, _NEAR_BYTES)).any())
        self.live = live & ~self.stray
        address = int(addresses[self.stray][0])
        nearest = min(homes, key=lambda each: max(each.first - address, address - each.stop), default=None)
        self.name = self.name or (nearest.name if nearest else "its tensors")
        # An offset that passes 2^31 comes back as a negative one.
        self.wrapped = bool(origin and address < origin.first and origin.stop - origin.first >= 1 << 31)

    def crash(self, fault: Fault) -> Exception:
        reason = fault(tensor=self.name)
        return limits.out_of_bounds(Fault.WRAPPED_OFFSET(reason=reason) if self.wrapped else reason)


def _holding(addresses: Any, origin: Storage | None) -> Storage | None:
    if not addresses.size:
        return None
    low, high = int(addresses.min()), int(addresses.max())
    storage = origin if origin and origin.first <= low < origin.stop else storage_at(low)
    return storage if storage and high < storage.stop else None


def _outside(addresses: Any, storages: list[Storage], margin: int = 0) -> Any:
    outside = np.ones(addresses.shape, bool)
    for each in storages:
        outside &= (addresses < each.first - margin) | (addresses >= each.stop + margin)
    return outside


def _load(original: Any, builder: Any, pointers: Any, mask: Any, other: Any, *rest: Any, **more: Any) -> Any:
    reach = _Reach(pointers, mask)
    if reach.far:
        raise reach.crash(Fault.FAR_LOAD)
    storage, dtype, places = reach.access
    volatile = (more["is_volatile"] if "is_volatile" in more else rest[-1]) is True
    for watcher in launch.watchers if places.size else ():
        (watcher.synchronise if volatile else watcher.load)(reach.access)
    if not storage:
        mask = mask if reach.stray is None else interpreter.TensorHandle(reach.live, tl.int1)
        data = original(builder, pointers, mask, other, *rest, **more).data
    else:  # several times faster than the interpreter's own
        found = storage.array(interpreter._get_np_dtype(dtype)).take(places)
        if launch.replace and not volatile:
            launch.replace(reach.access, found)
        if reach.live is None:
            data = found.reshape(reach.shape)
        else:
            data = np.zeros(reach.shape, found.dtype)
            if other is not None:
                data[...] = other.data.view(found.dtype) if other.data.itemsize == found.itemsize else other.data
            data[np.broadcast_to(reach.live, reach.shape)] = found
    if reach.stray is not None:
        hazard = limits.Hazard(sources.running_place(), Fault.OVERREAD, Fault.OVERREAD(tensor=reach.name))
        data[reach.stray] = floats.nan_of(dtype) if limits.assume_the_worst(hazard) and dtype.is_floating() else 0
    return interpreter.TensorHandle(data, dtype)


def _written(pointers: Any, mask: Any) -> _Reach:
    reach = _Reach(pointers, mask)
    if reach.stray is not None:
        raise reach.crash(Fault.STRAY_STORE)
    return reach


def _store(original: Any, builder: Any, pointers: Any, value: Any, mask: Any, *rest: Any, **more: Any) -> Any:
    reach = _written(pointers, mask)
    (storage, dtype, places), values = reach.access, reach.of_live(value.data)
    for watcher in launch.watchers if places.size else ():
        watcher.store(reach.access, values)
    if not storage or values.itemsize != element_bytes(dtype):
        return original(builder, pointers, value, mask, *rest, **more)
    storage.array(values.dtype)[places] = values
    return None


def _update(original: Any, builder: Any, op: Any, pointers: Any, value: Any, mask: Any, *rest: Any, **more: Any) -> Any:
    access = _written(pointers, mask).access
    # A single float may be a counter.
    if "FADD" not in str(op) or pointers.data.size == 1:
        return _synchronising(access, lambda: original(builder, op, pointers, value, mask, *rest, **more))
    for watcher in launch.watchers if access.places.size else ():
        watcher.add(access)
    return original(builder, op, pointers, value, mask, *rest, **more)


def _swap(original: Any, builder: Any, pointers: Any, *rest: Any, **more: Any) -> Any:
    return _synchronising(_written(pointers, None).access, lambda: original(builder, pointers, *rest, **more))


def _store_atomically(original: Any, builder: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
    return _synchronising(_written(pointers, mask).access, lambda: original(builder, pointers, value, mask, *rest))


def _synchronising(access: Access, atomic: Callable[[], Any]) -> Any:
    storage, dtype, places = access
    watchers, bits = launch.watchers, storage.array(f"u{element_bytes(dtype)}") if storage else None
    for watcher in watchers if places.size else ():
        watcher.synchronise(access)
    before = None if bits is None else bits[places]
    launch.watchers = []  # the interpreter may make the atomic of a plain store
    try:
        result = atomic()
    finally:
        launch.watchers = watchers
    changed = places if bits is None else places[bits[places] != before]
    for watcher in watchers if changed.size else ():
        watcher.signal(Access(storage, dtype, changed))
    return result
