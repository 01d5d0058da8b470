"""The bytes of a launch's tensors, on disk. Equal contents, such as a layer's weights, are kept once."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch

from attnbench._errors import ExecutionError
from attnbench._model.launch import Launch, content_name, data_folder, find_content
from attnbench._model.programs import Watch
from attnbench._text import size

# So that one launch on a whole KV cache does not take all the room.
_MOST_FOR_ONE = 1 / 4


def content_of(storage: Any) -> bytearray:
    """A copy of a storage, or of a tensor of bytes, from any device. It does without NumPy."""
    is_tensor = isinstance(storage, torch.Tensor)
    content = bytearray(storage.numel() if is_tensor else storage.nbytes())
    if content:
        copy = torch.frombuffer(content, dtype=torch.uint8)
        (copy if is_tensor else copy.untyped_storage()).copy_(storage)
    return content


def fits(size_bytes: int, watch: Watch) -> bool:
    return size_bytes <= watch.max_bytes * _MOST_FOR_ONE


def save_inputs(launch: Launch, storages: Sequence[Any], watch: Watch) -> None:
    if launch.unreplayable:
        return
    folder, needed = Path(watch.folder), sum(each.size for each in launch.memory)
    used = sum(file.stat().st_size for file in os.scandir(data_folder(folder)) if not file.name.startswith("."))
    # The outputs may take as much again.
    if not fits(needed, watch) or used + 2 * needed > watch.max_bytes:
        launch.unreplayable = (
            f"its tensors take {size(needed)}, which --max-size {size(watch.max_bytes)} has no room for"
        )
        return
    for memory, storage in zip(launch.memory, storages, strict=True):
        memory.before = save(content_of(storage), folder)


def save_outputs(launch: Launch, contents: Iterable[bytearray], watch: Watch) -> None:
    for memory, name in zip(launch.memory, save_changed(launch, contents, Path(watch.folder)), strict=True):
        memory.after = name
    launch.ran = True


def save_changed(launch: Launch, contents: Iterable[bytearray], folder: Path) -> list[str]:
    """For each storage, the name of its content if the launch changed it. An empty one stands for no change."""
    names = (
        save(content, folder, known=memory.before) if content else ""
        for memory, content in zip(launch.memory, contents, strict=True)
    )
    return [name if name != memory.before else "" for memory, name in zip(launch.memory, names, strict=True)]


def save(content: bytearray, folder: Path, known: str = "") -> str:
    name = content_name(content)
    file = data_folder(folder) / name
    if name != known and not file.exists():
        partial = file.with_name(f".{name}.{os.getpid()}")  # another process may be saving the same
        partial.write_bytes(content)
        partial.replace(file)
    return name


def load(name: str, folders: Iterable[Path]) -> bytearray:
    file = find_content(name, folders)
    try:
        with file.open("rb") as source:
            content = bytearray(os.fstat(source.fileno()).st_size)
            source.readinto(content)
    except OSError as error:
        raise ExecutionError(f"Cannot read the tensor {file}: {error.strerror}.") from None
    return content
