"""One Triton launch with all that it needs: source, arguments and config. A capture stores these as they are."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# None, a bool, a number or a str, or else a dict with a "kind" and the keys of that kind.
Value = Any
KINDS = {
    "tensor": {"memory", "dtype", "shape", "strides", "offset"},
    "function": {"index"},
    "list": {"items"},
    "tuple": {"items", "fields"},
    "tuple_type": {"fields"},
    "constexpr": {"value"},
    "reinterpreted": {"base", "dtype"},
    "pointer_type": {"element"},
    "dtype": {"name"},
    "int": {"value"},
    "float": {"value"},
    "enum": {"members", "name", "integers"},
    "object": {"class", "fields"},
    "module": {"members"},  # and "is_class", if Triton takes it for no module
    "import": {"module", "name"},
}
# Where each is found.
DECORATORS = {
    "jit": ("triton", "jit"),
    "gluon": ("triton.experimental.gluon", "jit"),
    "constexpr_function": ("triton", "constexpr_function"),
}
# With this variable, Triton lets a kernel read a global that is no constexpr.
ANY_GLOBALS = "TRITON_ALLOW_NON_CONSTEXPR_GLOBALS"

_CONTENT_NAME = re.compile(r"[0-9a-f]{32}")


@dataclass
class Function:
    """A kernel, or a helper that it calls."""

    name: str
    source: str  # from its `def` on
    file: str  # without its folder
    line: int
    decorator: str
    options: dict[str, Value] = field(default_factory=dict)  # of the decorator
    names: dict[str, Value] = field(default_factory=dict)  # the globals that it uses
    annotated: list[str] = field(default_factory=list)  # those of them that are declared as `tl.constexpr`
    types: dict[str, str] = field(default_factory=dict)  # of scalar arguments, where Inductor chose them


@dataclass
class Memory:
    """One storage. Arguments that alias each other are views of the same."""

    size: int
    misalignment: int = 0
    before: str = ""  # the name of its content, if that was saved
    after: str = ""  # the same after the launch, if that changed it


@dataclass
class Launch:
    kernel: str
    case: str
    functions: list[Function] = field(default_factory=list)  # the kernel first. Empty if its source could not be saved
    arguments: dict[str, Value] = field(default_factory=dict)
    constants: dict[str, Value] = field(default_factory=dict)  # its constexpr arguments, the autotuner's included
    options: dict[str, Value] = field(default_factory=dict)  # such as num_warps
    grid: list[int] = field(default_factory=list)
    memory: list[Memory] = field(default_factory=list)
    count: int = 0
    generated: bool = False  # by Inductor
    autotuned: bool = False
    ran: bool = False  # to its end, on a GPU or in the interpreter, so `after` holds its outputs
    rounding: float = 0.0  # the unit roundoff of the narrowest float that it computes in
    unordered: bool = False  # it has atomics by which the order of its programs can decide the outputs
    unreplayable: str = ""  # why it can only be compiled
    any_globals: bool = False  # its program had set ANY_GLOBALS

    @property
    def code(self) -> str:
        """Equal where the source is, wherever it lies and whatever Inductor has called it."""
        # Not what it takes from Triton by name, which moves between modules from one release to the next.
        return digest(
            [
                (
                    each.source.replace(each.name, "", 1),
                    [item for item in each.names.items() if not _is_import(item[1])],
                )
                for each in self.functions
            ]
        )

    @property
    def config(self) -> tuple[dict[str, Value], dict[str, Value]]:
        return self.constants, self.options

    @property
    def inputs(self) -> list[str]:
        return [each.before for each in self.memory]

    @property
    def outputs(self) -> list[str]:
        return [each.after for each in self.memory]

    def tensors(self) -> Iterator[tuple[str, dict[str, Any]]]:
        for name, value in self.arguments.items():
            yield from ((name, tensor) for tensor in _tensors_in(value))

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Launch:
        """For a worker, which has no cattrs."""
        launch = cls(**record)
        launch.functions = [Function(**each) for each in record["functions"]]
        launch.memory = [Memory(**each) for each in record["memory"]]
        return launch


def _is_import(value: Value) -> bool:
    return isinstance(value, dict) and value.get("kind") == "import"


def _tensors_in(value: Value) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict) and value.get("kind") == "tensor":
        yield value
    elif isinstance(value, (dict, list)):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(part)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def content_name(content: bytes | bytearray) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def is_content_name(text: str) -> bool:
    return bool(_CONTENT_NAME.fullmatch(text))


def data_folder(folder: Path) -> Path:
    """Holds each storage's raw bytes, in a file that is named after them."""
    return folder / "data"


def find_content(name: str, folders: Iterable[Path]) -> Path:
    files = [data_folder(folder) / name for folder in folders]
    return next(filter(Path.exists, files), files[0])
