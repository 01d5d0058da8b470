"""A launch's arguments, and the globals of its kernel, as JSON's types. `replay.py` is the way back."""

from __future__ import annotations

import ast
import dataclasses
import enum
import functools
import inspect
import math
import numbers
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import triton
import triton.language as tl

from attnbench._model.launch import Function, Memory, Value

# Triton looks at an address modulo 16, and torch aligns to at least this on every device.
ALIGNMENT = 64
# What every environment has, and so is saved by its name.
_EVERYWHERE = {"triton", *sys.stdlib_module_names}
_JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")

Dotted = tuple[str, ...]  # `a.b.c`, as a function's source spells it


class NotPortable(Exception):
    """The launch holds something that only its own process has."""


def is_kernel(value: object) -> bool:
    return isinstance(value, getattr(triton.runtime.jit, "JITCallable", triton.runtime.JITFunction))


class Encoder:
    """For one launch. It gathers the functions and the storages that the values refer to."""

    def __init__(self) -> None:
        self.functions: list[Function] = []
        self.memory: list[Memory] = []
        self.storages: list[Any] = []
        self._indices: dict[int, int] = {}

    def each(self, values: Mapping[str, Any]) -> dict[str, Value]:
        return {name: self.value(value) for name, value in values.items()}

    def value(self, value: Any) -> Value:
        if value is None or type(value) in (bool, int, str):
            return value
        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        if is_kernel(value) and not _is_everywhere(value.__module__):
            return {"kind": "function", "index": self.function(value)}
        if isinstance(value, (tuple, list)):
            items, fields = list(map(self.value, value)), list(getattr(value, "_fields", ()))
            return {"kind": "list" if isinstance(value, list) else "tuple", "items": items, "fields": fields}
        if isinstance(value, tl.constexpr):
            return {"kind": "constexpr", "value": self.value(value.value)}
        if isinstance(value, triton.runtime.jit.TensorWrapper):
            return {"kind": "reinterpreted", "base": self.value(value.base), "dtype": self.value(value.dtype)}
        return _scalar(value) or self._object(value)

    def _object(self, value: Any) -> Value:
        if isinstance(value, tl.pointer_type):
            return {"kind": "pointer_type", "element": self.value(value.element_ty)}
        if _is_plain_named_tuple(value):  # which a kernel may make one of
            return {"kind": "tuple_type", "fields": list(value._fields)}
        if type(value) is tl.dtype:
            return {"kind": "dtype", "name": value.name}
        if isinstance(value, torch.dtype):
            return {"kind": "import", "module": "torch", "name": _name_of(value)}
        if dataclasses.is_dataclass(value) and not isinstance(value, type):  # a TMA descriptor, or a Gluon layout
            given = ((each, getattr(value, each.name)) for each in dataclasses.fields(value) if each.init)
            # An older release may lack a field that is at its default.
            fields = {each.name: part for each, part in given if not _is_default(part, each.default)}
            return {"kind": "object", "class": _by_name(type(value)), "fields": self.each(fields)}
        return _by_name(value)

    def _tensor(self, tensor: Any) -> Value:
        try:
            storage = tensor.untyped_storage()
            address = storage.data_ptr()
        except (RuntimeError, NotImplementedError):
            raise NotPortable(f"a {type(tensor).__name__} has no memory of its own") from None
        index = next((index for index, each in enumerate(self.storages) if _same(each, storage)), len(self.storages))
        if index == len(self.storages):
            self.storages.append(storage)
            self.memory.append(Memory(storage.nbytes(), address % ALIGNMENT))
        layout = {"shape": list(tensor.shape), "strides": list(tensor.stride()), "offset": tensor.storage_offset()}
        return {"kind": "tensor", "memory": index, "dtype": _name_of(tensor.dtype), **layout}

    def function(self, kernel: Any) -> int:
        """Its place among the functions."""
        if id(kernel) not in self._indices:
            self._indices[id(kernel)] = len(self.functions)
            function = _without_globals(kernel)
            self.functions.append(function)
            scope = kernel.fn.__globals__ | inspect.getclosurevars(kernel.fn).nonlocals
            function.names = self._members(scope, paths_in(kernel.src))
            declared = scope.get("__annotations__", {})
            function.annotated = [name for name in function.names if "constexpr" in str(declared.get(name))]
        return self._indices[id(kernel)]

    def _members(self, scope: Mapping[str, Any], paths: Iterable[Dotted]) -> dict[str, Value]:
        below: dict[str, list[Dotted]] = {}
        for first, *rest in paths:
            if first in scope:
                below.setdefault(first, []).extend([tuple(rest)] if rest else [])
        return {name: self._member(scope[name], rests) for name, rests in sorted(below.items())}

    def _member(self, value: Any, paths: list[Dotted]) -> Value:
        """Of the user's modules and classes, only what the source reads is saved."""
        home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
        if not (paths and isinstance(value, (ModuleType, type))) or _is_everywhere(home):
            return self.value(value)
        scope = {path[0]: getattr(value, path[0]) for path in paths if hasattr(value, path[0])}
        saved = {"kind": "module", "members": self._members(scope, paths)}
        return saved if _may_be_global(value) else saved | {"is_class": True}


def _may_be_global(value: Any) -> bool:
    """As a kernel's, by Triton's rule. It refuses any other class, and so must a replay."""
    marks = ("__triton_aggregate__", "__triton_builtin__")
    is_named_tuple = isinstance(value, type) and issubclass(value, tuple) and hasattr(value, "_fields")
    return type(value) is ModuleType or is_named_tuple or any(getattr(value, each, False) for each in marks)


def _is_plain_named_tuple(value: Any) -> bool:
    """The class itself, if it has neither defaults nor methods."""
    if not (isinstance(value, type) and value.__bases__ == (tuple,) and hasattr(value, "_fields")):
        return False
    own = {name for name in vars(value) if not name.startswith("_")}
    return own == set(value._fields) and not vars(value)["_field_defaults"]


def _is_default(value: Any, default: Any) -> bool:
    return type(value) is type(default) and bool(value == default)


def _same(one: Any, other: Any) -> bool:
    return bool(one.data_ptr() == other.data_ptr() and one.nbytes() == other.nbytes())


def _name_of(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _is_everywhere(module: str) -> bool:
    return str(module).partition(".")[0] in _EVERYWHERE


def _scalar(value: Any) -> Value:
    """A dict, so that none is false."""
    if isinstance(value, enum.Enum) and type(value.value) in (int, str) and not _is_everywhere(value.__module__):
        members = {each.name: each.value for each in type(value)}
        return {"kind": "enum", "members": members, "name": value.name, "integers": isinstance(value, int)}
    if isinstance(value, numbers.Integral):
        return {"kind": "int", "value": int(value)}
    if isinstance(value, numbers.Real):  # JSON has no infinity
        return {"kind": "float", "value": float(value) if math.isfinite(value) else repr(float(value))}
    return None


def _by_name(value: Any) -> Value:
    if isinstance(value, ModuleType):
        module, name = value.__name__, ""
    elif hasattr(type(value), "__members__"):  # of an enum, which may be a native one
        module, name = type(value).__module__, f"{type(value).__qualname__}.{value.name}"
    else:
        module, name = getattr(value, "__module__", ""), getattr(value, "__name__", "<instance>")
    try:
        found = functools.reduce(getattr, filter(None, name.split(".")), sys.modules[module])
    except (KeyError, AttributeError):
        found = None
    if not _is_everywhere(module) or (found is not value and found != value):
        raise NotPortable(f"it uses {getattr(value, '__name__', None) or f'a {type(value).__name__}'}")
    return {"kind": "import", "module": module, "name": name}


def _without_globals(kernel: Any) -> Function:
    if kernel.fn is None:
        raise NotPortable("another process compiled it")
    code, kind = kernel.fn.__code__, type(kernel).__name__
    decorator = "gluon" if "Gluon" in kind else "constexpr_function" if "Constexpr" in kind else "jit"
    options = {name: getattr(kernel, name) for name in _JIT_OPTIONS if getattr(kernel, name, None)}
    options = {name: value if isinstance(value, bool) else list(value) for name, value in options.items()}
    file = re.sub(r"[^\w.+-]", "_", Path(code.co_filename).name)
    return Function(code.co_name, kernel.src, file, _line_of_def(code), decorator, options)


@functools.lru_cache(maxsize=1024)
def _line_of_def(code: Any) -> int:
    try:
        lines, first = inspect.getsourcelines(code)
    except OSError:  # its file has gone
        return int(code.co_firstlineno)
    return first + next((index for index, line in enumerate(lines) if re.match(r"\s*def\s", line)), 0)


@functools.lru_cache(maxsize=1024)
def paths_in(source: str) -> list[Dotted]:
    """All that may be a global. A local of the same name hides one, except in the signature."""
    [function] = ast.parse(textwrap.dedent(source)).body
    assert isinstance(function, ast.FunctionDef)
    nodes = list(ast.walk(function))
    local = {each.id for each in nodes if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Load)}
    local |= {each.arg for each in nodes if isinstance(each, ast.arg)}
    in_body = [path for statement in function.body for path in _paths(statement) if path[0] not in local]
    return [*_paths(function.args), *(_paths(function.returns) if function.returns else ()), *in_body]


def _paths(node: ast.AST) -> Iterator[Dotted]:
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    if isinstance(node, ast.Name):
        yield node.id, *attributes
    for child in ast.iter_child_nodes(node):
        yield from _paths(child)
