"""What makes two launches one cell, in one process and across environments.

That is their kernel, its tensors' types, shapes, strides and alignment, its constants and bools, and as much of its
integers as Triton compiles in. A step, a seed or a scale therefore makes no new cell.
"""

from __future__ import annotations

import enum
import functools
import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl

from attnbench._model.launch import digest
from attnbench._model.program_case import launch_id
from attnbench._triton.launches.values import is_kernel

# Keywords of `run` that are neither arguments nor options. A grid may depend on what an autotuner picks.
OF_THE_LAUNCH = frozenset({"grid", "warmup", "stream"})
_SHOWN_SHAPES = 3
_SHOWN_CONSTANTS_LENGTH = 48
_SHORT_TYPES = {"bfloat": "bf", "float": "fp", "fp8_": "fp8"}
_OTHER_SHAPES = "other_shapes"


def _of_tensor(tensor: Any) -> Hashable:
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.data_ptr() & 15


def _of_other(value: Any) -> Hashable:
    if isinstance(value, torch.Tensor):
        try:
            return _of_tensor(value)
        except RuntimeError:  # it has no memory, which the launch will say
            return value.dtype, value.shape
    if isinstance(value, (tuple, list)):
        return tuple(map(of_argument, value))
    if isinstance(getattr(value, "base", None), torch.Tensor):  # a descriptor, or a reinterpreted tensor
        return _of_tensor(value.base), str(getattr(value, "dtype", ""))
    if type(value) is bool:  # as text, since True equals 1
        return str(value)
    return type(value).__name__ if isinstance(value, (int, float)) or hasattr(value, "data_ptr") else of_constant(value)


PLAIN = frozenset({int, bool, str, type(None)})


def of_argument(value: Any) -> Hashable:
    if type(value) is int:
        return 1 if value == 1 else 2 + (not value & 15) + 2 * (not -0x80000000 <= value <= 0x7FFFFFFF)
    return "float" if type(value) is float else _of_other(value)


@dataclass(frozen=True)
class _Function:
    name: str
    origin: tuple[Hashable, ...]  # which tells it from others of its name

    def __str__(self) -> str:
        return self.name


def _function(function: Any) -> _Function:
    cells = (each.cell_contents for each in function.__closure__ or ())
    made_with = (of_constant(each) for each in cells if getattr(each, "fn", None) is not function)
    package = str(function.__module__).split(".")[:-1]  # not the module, which a script calls __main__
    file = function.__code__.co_filename.rpartition("/")[2]
    return _Function(function.__name__, (*package, file, function.__qualname__, *made_with))


def of_constant(value: Any) -> Hashable:
    if type(value) in PLAIN:
        return value  # type: ignore[no-any-return]
    if isinstance(value, tl.constexpr):
        return of_constant(value.value)
    if isinstance(value, (tuple, list)):
        return tuple(map(of_constant, value))
    if isinstance(value, enum.Enum):
        return value.name
    if is_kernel(value):
        return _function(value.fn)
    if callable(value):
        return str(getattr(value, "__name__", type(value).__name__))
    return type(value).__name__ if isinstance(value, torch.Tensor) else re.sub(r" at 0x[0-9a-f]+", "", str(value))


def _unspecialised(value: Any) -> Hashable:
    return "int" if type(value) is int else of_argument(value)


class Signatures:
    """Of one kernel's launches."""

    def __init__(self, names: list[str], constants: set[str], unspecialised: set[str], origin: object) -> None:
        """`origin` tells it from other kernels of its name."""
        self.names, self.constants, self._origin = names, constants, origin
        self._readers = {
            name: of_constant if name in constants else _unspecialised if name in unspecialised else of_argument
            for name in names
        }

    def reader(self, name: str) -> Callable[[Any], Hashable]:
        return self._readers.get(name, of_constant)

    def case(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], *, any_shape: bool = False) -> str:
        given = dict(zip(self.names, args, strict=False)) | dict(kwargs)
        given = {name: given[name] for name in [*self.names, *sorted(given.keys() - OF_THE_LAUNCH)] if name in given}
        tensors = [each for name, value in given.items() if name not in self.constants for each in tensors_in(value)]
        shapes = [_type_of(each) if any_shape else f"{_shape_of(each)}-{_type_of(each)}" for each in tensors]
        parts = {name: self.reader(name)(value) for name, value in given.items()}
        constants = [f"{name}={_shown(part)}" for name, part in parts.items() if name in self.constants]
        if any_shape:
            parts = {name: part for name, part in parts.items() if not any(True for _ in tensors_in(given[name]))}
        shown = [*([_OTHER_SHAPES] if any_shape else []), *list(dict.fromkeys(shapes))[:_SHOWN_SHAPES]]
        words = re.sub(r"[^\w.,=+-]+", "_", ",".join([*shown, *_first_few(constants)])) or "no_tensors"
        aliases = [next(i for i, other in enumerate(tensors) if _is_alias(each, other)) for each in tensors]
        return launch_id(words, digest(sorted(set(shapes))), digest(repr([self._origin, parts, aliases])))


def of_kernel(kernel: Any) -> Signatures:
    return Signatures(
        list(kernel.arg_names),
        {each.name for each in kernel.params if each.is_constexpr},
        {each.name for each in kernel.params if each.do_not_specialize},
        _function(kernel.fn).origin,
    )


def heuristics_of(layer: Any) -> list[tuple[str, Callable[[dict[str, Any]], Any]]]:
    """Of all the layers around a kernel, in the order in which a launch applies them."""
    if is_kernel(layer):
        return []
    return [*(layer.values.items() if isinstance(layer, triton.runtime.Heuristics) else ()), *heuristics_of(layer.fn)]


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (tuple, list)):
        for each in value:
            yield from tensors_in(each)
    elif isinstance(getattr(value, "base", None), torch.Tensor):
        yield value.base


def _is_alias(one: Any, other: Any) -> bool:
    return one is other or bool(torch._C._is_alias_of(one, other))


def _shown(constant: Hashable) -> str:
    return "x".join(map(_shown, constant)) if isinstance(constant, tuple) else str(constant)


def _shape_of(tensor: Any) -> str:
    return "x".join(map(str, tensor.shape)) or "scalar"


def _type_of(tensor: Any) -> str:
    name = str(tensor.dtype).removeprefix("torch.")
    return functools.reduce(lambda text, pair: text.replace(*pair), _SHORT_TYPES.items(), name)


def _first_few(constants: list[str]) -> Iterator[str]:
    """Switches first, since they are what tells most launches of one shape apart."""
    length = 0
    for constant in sorted(constants, key=lambda each: not each.endswith("=True")):
        if (length := length + len(constant) + 1) > _SHOWN_CONSTANTS_LENGTH:
            return
        yield constant
