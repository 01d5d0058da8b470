"""Reductions and scans with a kernel's own function, on whole blocks. Imports Triton and NumPy.

The interpreter calls that function once for each element, which takes minutes. A GPU combines in a tree too.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from attnbench._triton.hooks import wrap_internal


class _NotOnBlocks(Exception):
    """The function branches on its values."""


def install() -> None:
    wrap_internal(interpreter.ReduceOps, "generic_reduce", _reduce)
    wrap_internal(interpreter.ScanOps, "generic_scan", _scan)


def _block(data: Any, dtype: Any) -> Any:
    return tl.tensor(interpreter.TensorHandle(data, dtype), tl.block_type(dtype, list(data.shape)))


def _combined(operation: Any, inputs: Any, earlier: list[Any], later: list[Any]) -> list[Any]:
    blocks = [_block(data, like.dtype) for side in (earlier, later) for data, like in zip(side, inputs, strict=True)]
    try:
        returned = operation.combine_fn(*blocks)
        results = [each.handle.data for each in ([returned] if isinstance(returned, tl.tensor) else returned)]
        return [np.broadcast_to(new, old.shape).astype(old.dtype) for new, old in zip(results, later, strict=True)]
    except Exception as error:
        raise _NotOnBlocks from error


def _reduce(original: Any, operation: Any, inputs: Any) -> Any:
    axis, arrays = getattr(operation.axis, "value", operation.axis), [each.handle.data for each in inputs]
    ones, along = (1,) * arrays[0].ndim, axis or 0
    arrays = [each.ravel() for each in arrays] if axis is None else arrays
    try:
        while (size := arrays[0].shape[along]) > 1:
            halves = ([each.take(range(first, size, 2), along) for each in arrays] for first in (0, 1))
            arrays = _combined(operation, inputs, *halves)
    except _NotOnBlocks:
        return original(operation, inputs)
    # With one element left along the axis, the interpreter only gives the result its shape.
    left = (
        _block(data.reshape(ones) if axis is None else data, like.dtype)
        for data, like in zip(arrays, inputs, strict=True)
    )
    return original(operation, tuple(left))


def _scan(original: Any, operation: Any, inputs: Any) -> Any:
    axis, arrays = getattr(operation.axis, "value", operation.axis), [each.handle.data for each in inputs]
    positions, distance = np.indices(arrays[0].shape)[axis], 1
    try:
        while distance < arrays[0].shape[axis]:
            longer = _combined(operation, inputs, [np.roll(each, distance, axis) for each in arrays], arrays)
            arrays = [np.where(positions < distance, old, new) for old, new in zip(arrays, longer, strict=True)]
            distance *= 2
    except _NotOnBlocks:
        return original(operation, inputs)
    return [_block(data, like.dtype) for data, like in zip(arrays, inputs, strict=True)]
