"""Tensors of any size for a call in which only a few programs of each launch run. Imports torch and NumPy.

Such a launch leaves most of what it should write unknown. Each storage says which of its elements are known, and
torch's ops pass that on: a copy keeps the known elements, and any other op on unknown ones gives an unknown result.
"""

from __future__ import annotations

import ctypes
import gc
import math
import mmap
import os
import re
import tempfile
import weakref
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from attnbench._triton import limits
from attnbench._triton.fake_cuda import valueless

# An op on more elements is not computed. One that multiplies matrices costs far more for each.
_MOST_ELEMENTS, _MOST_MATRIX_ELEMENTS = 1 << 26, 1 << 20
_MULTIPLIES = re.compile(r"mm\b|attention|conv")
_ZEROS = re.compile(r"(new_)?(empty|zeros)")
_COPIES = ("clone", "_to_copy", "copy_")
# Left free below a large tensor, where a 32-bit offset that overflows leads, so that it reaches no other tensor.
_GAP_BYTES, LARGE_BYTES = 16 << 30, 1 << 30
_MAP_FIXED = 0x10
_KNOWN = "_attnbench_known"


class Known(NamedTuple):
    element_bytes: int
    places: Any  # sorted


NOTHING = Known(1, np.zeros(0, np.int64))
_partial: weakref.WeakSet[Any] = weakref.WeakSet()


def known_of(storage: Any) -> Known | None:
    """None if all of it is."""
    return getattr(storage, _KNOWN, None)


def set_known(storage: Any, known: Known) -> None:
    setattr(storage, _KNOWN, known)
    _partial.add(storage)


def any_is_kept() -> bool:
    """Whether host code holds on to a tensor that is partly written, such as a workspace or a counter."""
    if _partial:
        gc.collect()
    return bool(_partial)


def is_whole(tensor: Any) -> bool:
    return known_of(tensor.untyped_storage()) is None


def known_indices(tensor: Any) -> Any:
    """Of a tensor that is not whole: a row for each dimension, and a column for each known element."""
    known = known_of(tensor.untyped_storage()) or NOTHING
    rest = (known if known.element_bytes == tensor.element_size() else NOTHING).places - tensor.storage_offset()
    indices, inside = np.zeros((tensor.ndim, rest.size), np.int64), rest >= 0
    for stride, axis in sorted(zip(tensor.stride(), range(tensor.ndim), strict=True), reverse=True):
        if stride and tensor.shape[axis] > 1:
            indices[axis], rest = np.divmod(rest, stride)
            inside &= indices[axis] < tensor.shape[axis]
    return indices[:, inside & (rest == 0) & bool(tensor.numel())]


def set_apart(size: int) -> Any:
    gap = _GAP_BYTES if size >= LARGE_BYTES else 0
    return torch.frombuffer(valueless.sparse_memory(gap + size + 1), dtype=torch.uint8, offset=gap, count=size or 1)


def repeating(values: Any, shape: tuple[int, ...]) -> Any:
    """`values`, a whole number of pages, again and again. It takes their memory once, until it is written."""
    size = math.prod(shape) * values.element_size()
    memory, system = set_apart(size), ctypes.CDLL(None, use_errno=True)
    system.mmap.restype = ctypes.c_void_p
    system.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED | valueless.MAP_NORESERVE
    with tempfile.TemporaryFile() as file:
        file.write(values.view(torch.uint8).numpy())
        file.flush()
        for start in range(0, size, values.nbytes):
            address, length = memory.data_ptr() + start, min(values.nbytes, size - start)
            if system.mmap(address, length, access, flags, file.fileno(), 0) != address:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return torch.empty(0, dtype=values.dtype).set_(memory.untyped_storage(), 0, shape)


def _zeros(meta: Any) -> Any:
    storage = set_apart(meta.untyped_storage().nbytes()).untyped_storage()
    return torch.empty(0, dtype=meta.dtype).set_(storage, meta.storage_offset(), meta.shape, meta.stride())


def _unknown(meta: Any) -> Any:
    tensor = _zeros(meta)
    set_known(tensor.untyped_storage(), NOTHING)
    return tensor


def _copy_known(source: Any, target: Any) -> None:
    if source.shape == target.shape and source.ndim and not is_whole(source):
        indices = known_indices(source)
        where = tuple(torch.from_numpy(indices))
        target.data[where] = source.data[where].to(target.dtype)
        places = np.array(target.stride()) @ indices + target.storage_offset()
        set_known(target.untyped_storage(), Known(target.element_size(), np.unique(places)))


class SparseMode(valueless.HostMode):
    def compute(self, op: Any, args: Any, kwargs: Any, tensors: list[Any]) -> Any:
        name, whole = op.overloadpacket.__name__, all(map(is_whole, tensors))
        try:
            shapes = valueless.on_meta(op, args, kwargs)
        except (RuntimeError, NotImplementedError):  # the result depends on values; or the op will say what is wrong
            shapes = None
        outputs = [leaf for leaf in tree_leaves(shapes) if isinstance(leaf, torch.Tensor)]
        if kwargs.get("device") == torch.device("meta"):
            return shapes
        if _ZEROS.match(name) and outputs:
            return _zeros(shapes)
        if whole and _affordable(name, tensors + outputs):
            return op(*args, **kwargs)
        if not outputs:
            raise limits.NeedsGpu("its host code reads values that only the whole launch gives")
        results = tree_map_only(torch.Tensor, _unknown, shapes)
        if name in _COPIES:
            _copy_known(args[0], results)
        return results

    def write(self, op: Any, args: Any, kwargs: Any, tensors: list[Any]) -> Any:
        name = op.overloadpacket.__name__
        if all(map(is_whole, tensors)) and _affordable(name, tensors):
            return op(*args, **kwargs)
        written, result = valueless.written_by(op, args, kwargs)
        for tensor in written:
            set_known(tensor.untyped_storage(), NOTHING)
        if name in _COPIES:
            _copy_known(args[1], args[0])
        return result


def _affordable(name: str, tensors: list[Any]) -> bool:
    most = _MOST_MATRIX_ELEMENTS if _MULTIPLIES.search(name) else _MOST_ELEMENTS
    return all(tensor.numel() <= most for tensor in tensors)
