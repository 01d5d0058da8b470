"""Paths as people type them, and reading and writing text files."""

from __future__ import annotations

import contextlib
import json
import os
import re
from pathlib import Path

from attnbench._errors import InputError

MAX_BYTES = 16 << 20


def user_path(text: str) -> Path:
    """Path.expanduser raises on a name such as `~suites/a.csv`, which a shell leaves as it is."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def existing_path(text: str, folder: Path) -> Path | None:
    """Symbolic links are kept: a venv's python is one, and what it points to is another environment."""
    # os.path answers False for a name that is too long or an unknown ~user, where pathlib raises.
    path = folder / user_path(text)
    return path.absolute() if text and os.path.exists(path) else None  # noqa: PTH110


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    """The file's text with plain newlines. PowerShell's `pip freeze > FILE` writes UTF-16."""
    try:
        # Opened plainly, a named pipe would wait for a writer for ever.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            os.set_blocking(file.fileno(), True)
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > limit:
        raise InputError(f"{path} is over {limit >> 20} MiB, which is the limit. Check that it is the right file.")
    if not data and path.is_fifo():
        raise InputError(f"{path} is a pipe that nothing was written to. Save the text to a file, and give that.")
    # Names and versions are ASCII, so a byte of a legacy code page can only spoil a comment or a description.
    text = data.decode(json.detect_encoding(data), errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Save it as UTF-8.")
    return re.sub(r"\r\r?\n|\r", "\n", text).replace("\N{NO-BREAK SPACE}", " ").rstrip("\x1a")


def write_whole(path: Path, text: str) -> None:
    """The old file stays until the new one is complete."""
    if path.exists() and not path.is_file():  # such as /dev/stdout, which a rename would replace
        path.write_text(text, encoding="utf-8", errors="replace")
        return
    path = path.resolve()
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")  # two writers must not share it
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_text(text, encoding="utf-8", errors="replace")
        partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
