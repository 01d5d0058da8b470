"""Large tensors with a true shape, strides and alignment, but no values, for compiling at full size. Imports torch.

They are CPU tensors over pages that are never touched. Meta tensors would be simpler, but a custom op runs its fake
implementation on those and never reaches its kernel, and host code could not read a small tensor of sequence lengths.
"""

from __future__ import annotations

import abc
import functools
import mmap
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from attnbench._triton import limits

# Lengths, offsets and block tables fit in this many elements, and any op on so few takes well under a millisecond.
MAX_REAL_ELEMENTS = 2**16
MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)  # so that a tensor may be larger than the machine's memory


def install() -> None:
    """For the rest of the process."""
    _ValuelessMode().__enter__()


class HostMode(TorchDispatchMode):  # type: ignore[misc]
    """Sees each op that computes or writes. Autograd hands it on to whichever thread runs a backward pass."""

    def __init__(self) -> None:
        super().__init__()
        _withdraw_python_shape_functions()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first op would spend seconds importing Dynamo

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if op.namespace not in ("aten", "prims"):
            with self:  # a custom op: its body launches the kernel, and needs the mode too
                return op.redispatch(torch._C.DispatchKeySet(torch._C.DispatchKey.CPU), *args, **kwargs)
        if op.is_view or torch.Tag.inplace_view in op.tags or any(tensor.is_meta for tensor in tensors):
            return op(*args, **kwargs)
        return (self.write if op._schema.is_mutable else self.compute)(op, args, kwargs, tensors)

    @abc.abstractmethod
    def compute(self, op: Any, args: Any, kwargs: Any, tensors: list[Any]) -> Any: ...

    @abc.abstractmethod
    def write(self, op: Any, args: Any, kwargs: Any, tensors: list[Any]) -> Any:
        """An in-place op, or one with `out=`."""


@functools.cache
def _withdraw_python_shape_functions() -> None:
    """torch lays them over its native ones, and the first call of one spends a second importing SymPy.

    Withdrawn, they are called only for the ops that have no other.
    """
    overrides = getattr(torch._meta_registrations, "_meta_lib_dont_use_me_use_register_meta", None)
    if overrides is not None:
        overrides._destroy()


class _ValuelessMode(HostMode):
    def compute(self, op: Any, args: Any, kwargs: Any, tensors: list[Any]) -> Any:
        return _compute(op, args, kwargs, any(map(_is_valueless, tensors)))

    def write(self, op: Any, args: Any, kwargs: Any, tensors: list[Any]) -> Any:
        valueless, (written, result) = any(map(_is_valueless, tensors)), written_by(op, args, kwargs)
        if all(tensor.numel() <= MAX_REAL_ELEMENTS for tensor in tensors):
            result = op(*args, **kwargs)
        for tensor in written if valueless else ():
            tensor.untyped_storage().valueless = True
        return result


def _is_valueless(tensor: Any) -> bool:
    return tensor.numel() > MAX_REAL_ELEMENTS or getattr(tensor.untyped_storage(), "valueless", False)


def written_by(op: Any, args: Any, kwargs: Any) -> tuple[list[Any], Any]:
    """The tensors that it would write, and what it would return."""
    given = {**dict(zip((argument.name for argument in op._schema.arguments), args, strict=False)), **kwargs}
    names = [each.name for each in op._schema.arguments if each.alias_info and each.alias_info.is_write]
    written = [given[name] for name in names if given.get(name) is not None]
    result = (written[0] if len(written) == 1 else tuple(written)) if op._schema.returns else None
    return tree_leaves(written), result


def _compute(op: Any, args: Any, kwargs: Any, valueless: bool) -> Any:
    try:
        shapes = on_meta(op, args, kwargs)
    except (RuntimeError, NotImplementedError):  # the result depends on values; or the real op will say what is wrong
        if valueless or limits.state.launched:
            limits.note_missing_value()
        return op(*args, **kwargs)
    outputs = [leaf for leaf in tree_leaves(shapes) if isinstance(leaf, torch.Tensor)]
    if kwargs.get("device") == torch.device("meta"):
        return shapes
    if outputs and (valueless or "empty" in op.__name__ or any(each.numel() > MAX_REAL_ELEMENTS for each in outputs)):
        return tree_map_only(torch.Tensor, _valueless, shapes)
    return op(*args, **kwargs)


def on_meta(op: Any, args: Any, kwargs: Any) -> Any:
    args, kwargs = tree_map_only(torch.Tensor, _as_meta, (args, kwargs))
    if any(argument.name == "device" and argument.kwarg_only for argument in op._schema.arguments):
        kwargs["device"] = torch.device("meta")
    if kwargs.get("generator") is not None:
        kwargs["generator"] = None
    try:
        return op(*args, **kwargs)
    except NotImplementedError:
        in_python = [table[op] for table in torch._decomp.global_decomposition_table.values() if op in table]
        if not in_python or torch.Tag.data_dependent_output in op.tags:
            raise
        return (torch._decomp.meta_table.get(op) or in_python[0])(*args, **kwargs)


def _as_meta(tensor: Any) -> Any:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def sparse_memory(size: int) -> mmap.mmap:
    """Zeros, which take memory only where they are written."""
    return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_NORESERVE)


def _valueless(meta: Any) -> Any:
    """Reads as zeros."""
    size = meta.untyped_storage().nbytes()
    if meta.numel() <= MAX_REAL_ELEMENTS:
        storage = torch.zeros(size, dtype=torch.uint8).untyped_storage()
    else:
        storage = torch.frombuffer(sparse_memory(size), dtype=torch.uint8).untyped_storage()
    storage.valueless = True
    return torch.empty(0, dtype=meta.dtype).set_(storage, meta.storage_offset(), meta.shape, meta.stride())
