"""Reads the files that a user names, within limits."""

from __future__ import annotations

import codecs
import os
import re
import sys
from pathlib import Path
from typing import Any

from attnbench._errors import InputError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_BYTES = 16 << 20
# No format of ours nests more than four deep. Parsers recurse, and some slow with the square of the depth.
MAX_DEPTH = 32
TOO_DEEP = f"is nested too deeply: the limit is {MAX_DEPTH} levels. Check that it is the right file."

# UTF-32 comes first because its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.){0,200}"|'[^'\n]*')[ \t]*)""" + f"{{{MAX_DEPTH}}}")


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
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig")
    # Names and versions are ASCII, so a byte of a legacy code page can only spoil a comment or a description.
    text = data.decode(encoding, errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Save it as UTF-8.")
    return re.sub(r"\r+\n?", _newlines, text).replace("\N{NO-BREAK SPACE}", " ").rstrip("\x1a")


def _newlines(returns: re.Match[str]) -> str:
    return "\n" if returns[0].endswith("\n") else "\n" * len(returns[0])


def parse_toml(text: str, subject: str, hint: str = "") -> dict[str, Any]:
    """`subject` starts the error message, and `hint` ends that of a syntax error."""
    if _DEEP_KEY.search(text):
        raise InputError(f"{subject} {TOO_DEEP}")
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise InputError(f"{subject} {TOO_DEEP}") from None
    except ValueError as error:
        raise InputError(f"{subject} is not valid TOML: {error}. {hint}".strip()) from None
    level: list[Any] = [document]
    for _ in range(MAX_DEPTH):
        inner = (item for each in level for item in (each.values() if isinstance(each, dict) else each))
        level = [item for item in inner if isinstance(item, dict | list)]
    if level:
        raise InputError(f"{subject} {TOO_DEEP}")
    return document
