"""The key by which a launch is known to be like an earlier one.

It is taken at every launch, where a loop over the arguments would cost as much as reading them. So, as Triton does to
bind them, a function is generated for each set of argument types that a kernel is called with.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import torch

from attnbench._triton.launches.signatures import OF_THE_LAUNCH, PLAIN, Signatures, of_constant, tensors_in

_Key = Callable[[tuple[Any, ...], Mapping[str, Any]], Hashable]
_TENSORS = (torch.Tensor, torch.nn.Parameter)
_KNOWN = frozenset({*_TENSORS, *PLAIN, float})

_FUNCTION = """
def key(args, kwargs):
    if len(args) == {count} and kwargs.keys() == keywords and {guards}:
        return {parts}
"""
_TENSOR = "v{0}.dtype, v{0}.shape, v{0}.stride(), (address{0} := v{0}.data_ptr()) & 15"
# A storage is known by where it begins, which is quicker than asking for it.
_STORAGE = "address{0} - offset * v{0}.element_size() if (offset := v{0}.storage_offset()) else address{0}"
_ALIASES = "len({{*(storages := ({storages},))}}) < len(storages) and tuple(map(storages.index, storages))"


class Keys:
    """Of one kernel. Launches with equal keys have one signature. The reverse need not hold."""

    def __init__(self, signatures: Signatures) -> None:
        self._signatures = signatures
        self._by_types: dict[Hashable, _Key] = {}
        self.of_like_types: _Key = lambda args, kwargs: None  # None, unless the types are those of the last launch

    def of_other_types(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Hashable:
        types = (*map(_kind, args), *kwargs, *map(_kind, kwargs.values()))
        if types not in self._by_types:
            self._by_types[types] = self._generated(args, kwargs)
        key = self.of_like_types = self._by_types[types]
        return key(args, kwargs)

    def _generated(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> _Key:
        by_position = enumerate(zip(self._signatures.names, args, strict=False))
        given = [(f"args[{index}]", name, value) for index, (name, value) in by_position]
        given += [(f"kwargs[{name!r}]", name, kwargs[name]) for name in kwargs if name not in OF_THE_LAUNCH]
        scope: dict[str, Any] = {"keywords": frozenset(kwargs), "known": _KNOWN, "storages_in": _storages_in}
        guards, parts, storages = [], [str(len(self._by_types))], []
        for index, (source, name, value) in enumerate(given):
            kind, read = _kind(value), self._signatures.reader(name)
            scope |= {f"kind{index}": kind, f"read{index}": read}
            guards.append(f"type(v{index} := {source}) {f'is kind{index}' if kind else 'not in known'}")
            if kind in _TENSORS:
                parts.append(_TENSOR.format(index))
                storages.append(_STORAGE.format(index))
            elif read is of_constant:
                parts.append(f"v{index}" if kind in PLAIN else f"read{index}(v{index})")
            elif kind is not float:
                parts.append(f"read{index}(v{index})")
                storages += [] if kind else [f"*storages_in(v{index})"]
        if storages:
            parts.append(_ALIASES.format(storages=", ".join(storages)))
        code = _FUNCTION.format(count=len(args), guards=" and ".join(guards) or True, parts=", ".join(parts) + ",")
        exec(code, scope)
        return scope["key"]  # type: ignore[no-any-return]


def _storages_in(value: Any) -> list[int]:
    """Of a tuple, a descriptor or a tensor's subclass."""
    try:
        return [each.data_ptr() - each.storage_offset() * each.element_size() for each in tensors_in(value)]
    except RuntimeError:  # it has no memory, which the launch will say
        return []


def _kind(value: Any) -> type | None:
    return type(value) if type(value) in _KNOWN else None
