"""Large tensors with a true shape, strides and alignment, but no values, for compiling at full size. Imports torch.

They are CPU tensors over pages that are never touched. Meta tensors would be simpler, but a custom op runs its fake
implementation on those and never reaches its kernel, and host code could not read a small tensor of sequence lengths.
"""

from __future__ import annotations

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
    """For the rest of the process. Autograd hands the mode on to whichever thread runs a backward pass."""
    # torch lays shape functions written in Python over its native ones, and the first call of one spends a second
    # importing SymPy. Withdrawn, they are called only for the ops that have no other.
    overrides = getattr(torch._meta_registrations, "_meta_lib_dont_use_me_use_register_meta", None)
    if overrides is not None:
        overrides._destroy()
    ValuelessMode().__enter__()


class ValuelessMode(TorchDispatchMode):  # type: ignore[misc]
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
        valueless = any(map(_is_valueless, tensors))
        if op._schema.is_mutable:
            return _write(op, args, kwargs, valueless)
        return _compute(op, args, kwargs, valueless)


def _is_valueless(tensor: Any) -> bool:
    return tensor.numel() > MAX_REAL_ELEMENTS or getattr(tensor.untyped_storage(), "valueless", False)


def _write(op: Any, args: Any, kwargs: Any, valueless: bool) -> Any:
    """An in-place op, or one with `out=`."""
    given = {**dict(zip((argument.name for argument in op._schema.arguments), args, strict=False)), **kwargs}
    names = [each.name for each in op._schema.arguments if each.alias_info and each.alias_info.is_write]
    written = [given[name] for name in names if given.get(name) is not None]
    sizes = [leaf.numel() for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    if max(sizes, default=0) <= MAX_REAL_ELEMENTS:
        result = op(*args, **kwargs)
    else:
        result = (written[0] if len(written) == 1 else tuple(written)) if op._schema.returns else None
    if valueless:
        for tensor in tree_leaves(written):
            tensor.untyped_storage().valueless = True
    return result


def _compute(op: Any, args: Any, kwargs: Any, valueless: bool) -> Any:
    try:
        shapes = _on_meta(op, args, kwargs)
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


def _on_meta(op: Any, args: Any, kwargs: Any) -> Any:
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


def _valueless(meta: Any) -> Any:
    """Reads as zeros."""
    size = meta.untyped_storage().nbytes()
    if meta.numel() <= MAX_REAL_ELEMENTS:
        storage = torch.zeros(size, dtype=torch.uint8).untyped_storage()
    else:
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_NORESERVE)
        storage = torch.frombuffer(pages, dtype=torch.uint8).untyped_storage()
    storage.valueless = True
    return torch.empty(0, dtype=meta.dtype).set_(storage, meta.storage_offset(), meta.shape, meta.stride())
