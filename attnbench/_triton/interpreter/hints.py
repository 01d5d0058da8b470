"""Holds a kernel's promises to the compiler against the real values. Imports Triton and NumPy.

The interpreter ignores them, and a GPU's code relies on them. A launch goes on after a false one, which may be false
only at a reduced shape.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from attnbench._model.wording import Fault
from attnbench._triton import hooks, limits, sources
from attnbench._triton.hooks import wrap_internal
from attnbench._triton.interpreter import memory


def install() -> None:
    wrap_internal(interpreter, "_patch_lang_core", _redirect)
    interpreter.InterpreterBuilder.create_assume = _assume


def _redirect(original: Any, language: Any, *rest: Any, **more: Any) -> None:
    original(language, *rest, **more)
    for name in _CHECKS:
        setattr(language, name, functools.partial(_hint, name, getattr(language, name)))


def _assume(builder: Any, condition: Any) -> None:
    if not condition.data.all():
        limits.false_hint(Fault.FALSE_ASSUMPTION())


def _hint(name: str, original: Any, input: Any, values: Any) -> Any:
    values = getattr(values, "value", values)
    sizes = [getattr(each, "value", each) for each in (values if hasattr(values, "__iter__") else [values])]
    tensor = original(input, sizes)
    if not isinstance(tensor, tl.tensor) or not (tensor.dtype.is_int() or tensor.dtype.is_ptr()):
        return tensor
    # The compiler has use only for powers of two.
    powers = [size & -size if isinstance(size, int) and size > 0 else 1 for size in sizes]
    with hooks.ours(f"the check of tl.{name}"):
        data, step = np.atleast_1d(tensor.handle.data).astype(np.int64), 1
        if tensor.dtype.is_ptr():
            step = memory.element_bytes(tensor.dtype.element_ty)
        return _CHECKS[name](tensor, data, step, powers)


def _multiple_of(tensor: Any, data: Any, step: int, sizes: list[int]) -> Any:
    """It speaks of the first value of each run of consecutive ones, and of a pointer in bytes."""
    starts = np.ones(data.shape, bool)
    for axis in range(data.ndim):
        steps = np.diff(data, axis=axis)
        np.moveaxis(starts, axis, 0)[1:] &= np.moveaxis((steps != step) & (steps != 0), axis, 0)
    if tensor.dtype.is_ptr() and (storage := memory.storage_at(int(data.flat[0]))):
        data = data - storage.first  # a GPU's allocations are better aligned than ours
    elif tensor.dtype.is_ptr():
        sizes = [min(size, 16) for size in sizes]
    if (false := data[starts & (data % max(sizes) != 0)]).size:
        fault = Fault.MISALIGNED if tensor.dtype.is_ptr() else Fault.NO_MULTIPLE
        limits.false_hint(fault(size=max(sizes), where=false[0]))
    return tensor


def _groups(data: Any, axis: int, size: int) -> Any:
    """A view, with each group along the last axis."""
    moved = np.moveaxis(data, axis, -1)
    return moved.reshape(*moved.shape[:-1], -1, min(size, moved.shape[-1]))


def _max_contiguous(tensor: Any, data: Any, step: int, sizes: list[int]) -> Any:
    for axis, size in enumerate(sizes):
        groups = _groups(data, axis, size)
        promised = groups[..., :1] + step * np.arange(groups.shape[-1])
        if (groups == promised).all():
            continue
        reason = Fault.NOT_CONSECUTIVE(size=size, where=_example(groups, promised))
        # Many right kernels send the indices past an edge back to 0, or hold them at the last one, and discard what
        # those load. They get the values that they promised, and are wrong only if the result then is.
        steps = np.diff(groups)
        held = np.flip(np.logical_and.accumulate(np.flip(steps == 0, -1), -1), -1)
        if tensor.dtype.is_ptr() or not ((steps == 1) | (groups[..., 1:] == 0) | held).all():
            limits.false_hint(reason)
        elif limits.assume_the_worst(limits.Hazard(sources.running_place(), Fault.NOT_CONSECUTIVE, reason)):
            data = np.moveaxis(promised.reshape(np.moveaxis(data, axis, -1).shape), -1, axis)
            handle = interpreter.TensorHandle(data.astype(tensor.handle.data.dtype), tensor.handle.dtype)
            tensor = tl.tensor(handle, tensor.type)
    return tensor


def _max_constancy(tensor: Any, data: Any, step: int, sizes: list[int]) -> Any:
    for axis, size in enumerate(sizes):
        groups = _groups(data, axis, size)
        if (groups != groups[..., :1]).any():
            limits.false_hint(Fault.NOT_CONSTANT(size=size, where=_example(groups, groups[..., :1])))
    return tensor


def _example(groups: Any, promised: Any) -> str:
    """The first two neighbours that break the promise, as offsets if they are addresses."""
    *group, index = np.argwhere(groups != promised)[0]
    pair = groups[(*group, slice(index - 1, index + 1))]
    storage = memory.storage_at(int(pair[0]))
    return " is followed by ".join(str(each - (storage.first if storage else 0)) for each in pair.tolist())


_CHECKS = {"multiple_of": _multiple_of, "max_contiguous": _max_contiguous, "max_constancy": _max_constancy}
