"""A capture: the launches of a program in a folder. It is JSON and raw bytes, so reading it runs nothing."""

from __future__ import annotations

import ast
import hashlib
import json
import math
import re
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cattrs

from attnbench._errors import InputError
from attnbench._files import read_text
from attnbench._model.launch import DECORATORS, KINDS, Launch, Value, data_folder, digest, is_content_name
from attnbench._model.protocol import plain
from attnbench._model.storage import structure

FORMAT = 1
NOTICE = (
    "This capture holds the source of a program's Triton kernels, and the contents of their tensors, "
    "which may be weights or private data. Replaying it runs that source: do so only if you trust its maker."
)
INDEX = "capture.json"
# A launch takes about 3 kB of it.
MAX_INDEX_BYTES = 256 << 20
_BLOCK_BYTES = 1 << 24
_DAMAGE = (cattrs.BaseValidationError, ValueError, KeyError, TypeError, AttributeError, SyntaxError, RecursionError)


@dataclass(frozen=True)
class Capture:
    folder: Path
    launches: list[Launch] = field(repr=False)
    command: list[str]
    target: str  # the architecture that its host code chose kernels for
    environment: dict[str, str]  # for a reader: the versions and the device that it was made with
    created: str
    attnbench: str

    @property
    def contents(self) -> dict[str, int]:
        """The size of each, by its name."""
        memory = (each for launch in self.launches if not launch.unreplayable for each in launch.memory)
        return {name: each.size for each in memory for name in (each.before, each.after) if name}


def require_room(folder: Path) -> None:
    """Before the program runs. Only an earlier capture, with nothing added to it, is replaced."""
    names = {each.name for each in folder.iterdir()} if folder.is_dir() else set()
    ours = INDEX in names and names <= {INDEX, data_folder(folder).name, ".gitattributes"}
    if folder.exists() and (not folder.is_dir() or (names and not ours) or Path.cwd().is_relative_to(folder.resolve())):
        raise InputError(f"{folder} is there already, and is no capture. Choose a new folder.")


def write(capture: Capture, source: Path) -> None:
    """Moves the tensors out of `source`. An earlier capture stays until the new one is whole."""
    sources = {digest(plain(each.functions)): plain(each.functions) for each in capture.launches}
    head = {"format": FORMAT, "notice": NOTICE}
    head |= {
        name: plain(getattr(capture, name)) for name in ("attnbench", "created", "command", "target", "environment")
    }
    launches = map(_line, capture.launches)
    text = json.dumps(head | {"sources": sources}, indent=1).removesuffix("\n}")
    out = capture.folder.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as aside:
        new = Path(aside, "new")
        data_folder(new).mkdir(parents=True)
        for name in capture.contents:
            shutil.move(data_folder(source) / name, data_folder(new) / name)
        (new / INDEX).write_text(text + ',\n "launches": [\n' + ",\n".join(launches) + "\n]}\n", encoding="utf-8")
        (new / ".gitattributes").write_text("data/* binary\n")  # or git may change the line endings of a tensor
        require_room(out)
        if out.exists():
            out.rename(Path(aside, "old"))
        new.rename(out)


def _line(launch: Launch) -> str:
    record = plain(launch) | {"functions": digest(plain(launch.functions))}
    return json.dumps({key: value for key, value in record.items() if value or key != "any_globals"})


def read(path: Path) -> Capture:
    folder = path.parent if path.name == INDEX else path
    if not (folder / INDEX).is_file():
        raise InputError(f"{folder} is no capture: it has no {INDEX}. `attnbench capture --out DIR` makes one.")
    try:
        record = json.loads(read_text(folder / INDEX, MAX_INDEX_BYTES))
        if not (isinstance(record, dict) and type(record.get("format")) is int and record["format"] >= 1):
            raise ValueError("it names no format")
        if record["format"] > FORMAT:
            raise InputError(
                f"{folder} has format {record['format']}, and this attnbench reads up to {FORMAT}. Upgrade attnbench."
            )
        launches = [each | {"functions": record["sources"][each["functions"]]} for each in record["launches"]]
        capture = structure(record | {"folder": folder.absolute(), "launches": launches}, Capture)
        if len({(each.kernel, each.case) for each in capture.launches}) < max(len(launches), 1):
            raise ValueError("it has no launch, or one launch twice")
        for launch in capture.launches:
            _require_sound(launch)
        for name, size in capture.contents.items():
            _require_content(data_folder(folder) / name, size)
    except _DAMAGE as error:
        problem = cattrs.transform_error(error)[0] if isinstance(error, cattrs.BaseValidationError) else error
        lacks = "it lacks " if isinstance(error, KeyError) else ""
        raise InputError(
            f"The capture {folder} is damaged: {lacks}{problem}. Copy it again, or make it anew."
        ) from None
    return capture


def _require_sound(launch: Launch) -> None:
    """What is amiss here would otherwise be taken for a fault of the kernel."""
    values: list[Any] = [*launch.arguments.values(), *launch.constants.values(), *launch.options.values()]
    for function in launch.functions:
        ast.parse(function.source, function.file)
        values += function.names.values()
        if function.decorator not in DECORATORS or not 0 < function.line < 1 << 24 or not Path(function.file).stem:
            raise ValueError(f"the function {function.name} has no known decorator, file or line")
    for value in _nested(values) if launch.functions else ():
        if not KINDS[value["kind"]] <= value.keys():
            raise ValueError(f"a {value['kind']} of {launch.kernel} is incomplete")
        if value["kind"] == "function" and not 0 <= value["index"] < len(launch.functions):
            raise ValueError(f"{launch.kernel} calls a function that is not there")
        if value["kind"] == "tensor" and not _lies_in_memory(value, launch):
            raise ValueError(f"a tensor of {launch.kernel} does not lie in its memory")
    figures = [*launch.grid, launch.count, launch.rounding, *(each.misalignment for each in launch.memory)]
    if min(figures) < 0 or (launch.ran and not launch.grid):
        raise ValueError(f"{launch.kernel} lacks its grid, or has a negative figure")
    names = [*launch.inputs, *filter(None, launch.outputs)]
    if not launch.unreplayable and not (launch.functions and all(map(is_content_name, names))):
        raise ValueError(f"{launch.kernel} lacks its source, or the name of a tensor's file")


def _nested(values: list[Value]) -> Iterator[dict[str, Any]]:
    for value in (each for each in values if isinstance(each, dict)):
        yield value
        parts = [value.get(name) for name in ("value", "base", "dtype", "element", "class")]
        members = value.get("members", {}) if value["kind"] == "module" else {}
        fields = value.get("fields", {}) if value["kind"] == "object" else {}
        yield from _nested([*parts, *value.get("items", ()), *members.values(), *fields.values()])


def _lies_in_memory(tensor: dict[str, Any], launch: Launch) -> bool:
    if (
        not 0 <= tensor["memory"] < len(launch.memory)
        or min([tensor["offset"], *tensor["shape"], *tensor["strides"]]) < 0
    ):
        return False
    bits = re.search(r"\d+", tensor["dtype"])  # as in float16; a bool or a pair of float4 takes a byte
    element_bytes = max(int(bits[0]) // 8, 1) if bits else 1
    last = tensor["offset"] + sum(
        (size - 1) * step for size, step in zip(tensor["shape"], tensor["strides"], strict=True)
    )
    return not math.prod(tensor["shape"]) or 0 <= last < launch.memory[tensor["memory"]].size // element_bytes


def _require_content(file: Path, size: int) -> None:
    if not file.is_file():
        raise ValueError(f"{file} is missing")
    if file.stat().st_size != size:
        raise ValueError(f"{file} has {file.stat().st_size:,} bytes, not {size:,} (if it is in Git LFS, pull it)")
    hashed = hashlib.sha256()
    with file.open("rb") as content:
        while block := content.read(_BLOCK_BYTES):
            hashed.update(block)
    if not hashed.hexdigest().startswith(file.name):
        raise ValueError(f"{file} was changed")
