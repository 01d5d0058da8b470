"""Makes a saved launch again, with none of the program that it came from."""

from __future__ import annotations

import collections
import contextlib
import enum
import functools
import importlib
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import triton
import triton.language as tl

from attnbench._model.launch import ANY_GLOBALS, DECORATORS, Function, Launch, Value, digest
from attnbench._model.protocol import plain
from attnbench._triton import cache_keys, limits

# On a GPU, a load that overshoots a little must find the same values on every side.
_SLACK_BYTES = 1 << 16

# Inductor has Triton use the ptxas that some builds of torch bundle, unless the user has chosen one.
_INDUCTORS_PTXAS = Path(torch.__file__).with_name("bin") / "ptxas"
_PTXAS_IS_OPEN = "TRITON_PTXAS_PATH" not in os.environ and _INDUCTORS_PTXAS.is_file()
_ANY_GLOBALS_AT_START = os.environ.get(ANY_GLOBALS, "0")

# By the hash of a launch's functions. Building them again would lose what Triton has compiled.
_built: dict[str, dict[int, Any]] = {}


class Replay:
    def __init__(self, launch: Launch, device: Any, sources: Path) -> None:
        """Triton reads a function's source from its file, so those are written below `sources`."""
        self.launch, self._device = launch, torch.device(device)
        if _PTXAS_IS_OPEN and launch.generated:
            os.environ["TRITON_PTXAS_PATH"] = str(_INDUCTORS_PTXAS)
        elif _PTXAS_IS_OPEN:
            os.environ.pop("TRITON_PTXAS_PATH", None)
        os.environ[ANY_GLOBALS] = "1" if launch.any_globals else _ANY_GLOBALS_AT_START
        cache_keys.install()
        key = digest(plain(launch.functions))
        self._functions, self._folder = _built.setdefault(key, {}), sources / key
        self._allocations = [self._allocate(each.misalignment + each.size) for each in launch.memory]
        self.storages = [
            whole[each.misalignment : each.misalignment + each.size]
            for whole, each in zip(self._allocations, launch.memory, strict=True)
        ]
        self._kernel = self._function(0)
        self._arguments = self._each(launch.arguments) | self._each(launch.constants) | self._options()
        if hasattr(triton, "set_allocator"):
            triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=self._device))

    def fill(self, contents: Sequence[bytearray]) -> None:
        for storage, content in zip(self.storages, contents, strict=True):
            if content:
                storage.copy_(torch.frombuffer(content, dtype=torch.uint8))

    def forget_unknown(self, inputs: Sequence[bytearray]) -> None:
        """After the interpreter ran a sample of its programs: puts back all that those alone did not settle."""
        from attnbench._triton.fake_cuda import sparse  # it needs NumPy

        for index, (whole, memory) in enumerate(zip(self._allocations, self.launch.memory, strict=True)):
            if (known := sparse.known_of(whole.untyped_storage())) and memory.size:
                elements = _whole_elements(whole, known.element_bytes).view(-1, known.element_bytes)
                places = torch.from_numpy(known.places)
                kept = elements[places]
                self.storages[index].copy_(torch.frombuffer(inputs[index], dtype=torch.uint8))
                elements[places] = kept

    def __call__(self) -> Any:
        return self._kernel[tuple(self.launch.grid)](**self._arguments)

    def compile(self) -> Any:
        """And loads it, which shows whether it fits the device. It reads no tensor."""
        grid = (*self.launch.grid, 1, 1)[:3]
        compiled = self._kernel.run(grid=grid, warmup=True, **self._arguments)
        compiled._init_handles()
        return compiled

    def _allocate(self, size: int) -> Any:
        if limits.state.interpreting:  # where a byte to spare would hide a stray access
            from attnbench._triton.fake_cuda import sparse  # it needs NumPy

            return sparse.set_apart(size) if size >= sparse.LARGE_BYTES else torch.empty(size, dtype=torch.uint8)
        if self._device.type == "cpu":
            return torch.empty(size, dtype=torch.uint8)
        return torch.zeros(size + _SLACK_BYTES, dtype=torch.uint8, device=self._device)

    def _options(self) -> dict[str, Any]:
        """Inductor hands its options to the compiler, which passes over those that it does not know."""
        options = self._each(self.launch.options)
        if not self.launch.generated:
            return options
        backend = triton.compiler.make_backend(triton.runtime.driver.active.get_current_target())
        known = vars(backend.parse_options({}))
        return {name: value for name, value in options.items() if name in known}

    def _each(self, values: Mapping[str, Value]) -> dict[str, Any]:
        return {name: self._value(value) for name, value in values.items()}

    def _value(self, value: Value) -> Any:
        if not isinstance(value, dict):
            return value
        makers: dict[str, Callable[[], Any]] = {
            "tensor": lambda: self._tensor(value),
            "function": lambda: self._function(value["index"]),
            "list": lambda: list(map(self._value, value["items"])),
            "tuple": lambda: _tuple(list(map(self._value, value["items"])), value["fields"]),
            "tuple_type": lambda: _named(tuple(value["fields"])),
            "constexpr": lambda: tl.constexpr(self._value(value["value"])),
            "reinterpreted": lambda: triton.reinterpret(self._value(value["base"]), self._value(value["dtype"])),
            "pointer_type": lambda: tl.pointer_type(self._value(value["element"])),
            "dtype": lambda: tl.dtype(value["name"]),
            "int": lambda: int(value["value"]),
            "float": lambda: float(value["value"]),
            "enum": lambda: _enum(tuple(value["members"].items()), value["integers"])[value["name"]],
            "object": lambda: self._value(value["class"])(**self._each(value["fields"])),
            "module": lambda: (_class if value.get("is_class") else _module)(self._each(value["members"])),
            "import": lambda: _imported(value["module"], value["name"]),
        }
        return makers[value["kind"]]()

    def _tensor(self, value: Value) -> Any:
        dtype = getattr(torch, value["dtype"])
        typed = _whole_elements(self._allocations[value["memory"]], dtype.itemsize).view(dtype)
        offset = self.launch.memory[value["memory"]].misalignment // typed.element_size() + value["offset"]
        return typed.as_strided(value["shape"], value["strides"], offset)

    def _function(self, index: int) -> Any:
        if index not in self._functions:
            function = self.launch.functions[index]
            scope = {"__name__": f"attnbench_launch_{self._folder.name}_{index}"}
            self._functions[index] = None  # for one that calls itself, until it is defined
            try:
                self._functions[index] = _define(
                    function, scope | self._each(function.names), self._folder / str(index)
                )
            except BaseException:
                del self._functions[index]
                raise
            self._functions[index].fn.__globals__.update(self._each(function.names))
        return self._functions[index]


def _whole_elements(allocation: Any, element_bytes: int) -> Any:
    return allocation[: len(allocation) - len(allocation) % element_bytes]


def _define(function: Function, scope: dict[str, Any], folder: Path) -> Any:
    """Under its own file's name and at its own line, so that an error names the place in the user's code."""
    file, text = folder / Path(function.file).name, "\n" * (function.line - 1) + function.source
    folder.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8")
    scope["__annotations__"] = dict.fromkeys(function.annotated, tl.constexpr)
    defined: dict[str, Any] = {}
    exec(compile(text, str(file), "exec", dont_inherit=True), scope, defined)
    [body] = defined.values()
    body.__annotations__.update(function.types)
    decorator = _imported(*DECORATORS[function.decorator])
    known = inspect.signature(decorator).parameters
    return decorator(body, **{name: value for name, value in function.options.items() if name in known})


def _imported(module: str, name: str) -> Any:
    if module.startswith("triton._C."):  # its parts are attributes, and no modules to import
        module, name = "triton._C.libtriton", f"{module.removeprefix('triton._C.libtriton')}.{name}"
    try:
        return functools.reduce(getattr, filter(None, name.split(".")), importlib.import_module(module))
    except (ImportError, AttributeError):
        # It was saved by where it is defined, which moves between releases. The kernel took it from a package above.
        if name and "." in module:
            with contextlib.suppress(ImportError, AttributeError):
                return _imported(module.rpartition(".")[0], name)
        raise


def _tuple(items: list[Any], fields: list[str]) -> tuple[Any, ...]:
    return _named(tuple(fields))(*items) if fields else tuple(items)


@functools.cache
def _named(fields: tuple[str, ...]) -> Callable[..., tuple[Any, ...]]:
    return collections.namedtuple("Fields", fields)


@functools.cache
def _enum(members: tuple[tuple[str, Any], ...], integers: bool) -> Any:
    kind: Any = enum.IntEnum if integers else enum.Enum
    return kind("Choice", members)


def _class(members: dict[str, Any]) -> type:
    return type("Class", (), members)


def _module(members: dict[str, Any]) -> ModuleType:
    module = ModuleType("attnbench_launch_module")
    vars(module).update(members)
    return module
