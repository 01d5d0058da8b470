"""Text that comes from the user: files in whatever encoding a shell gave them, and addresses with secrets."""

from __future__ import annotations

import codecs
import re
from pathlib import Path

from attnbench._errors import InputError

# UTF-32 comes first because its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SECRETS = (
    (re.compile(r"(?<=://)[^/\s]*@"), "***@"),
    (re.compile(r"(://\S*?/t/)[^/\s]+"), r"\1***"),  # conda's way to carry a token
    (re.compile(r"(://[^\s?]*\?)[^\s`'\")]+"), r"\1***"),
)


def read_text(path: Path) -> str:
    """The file's text with plain newlines. PowerShell's `pip freeze > FILE` writes UTF-16."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig")
    # Names and versions are ASCII, so a byte of a legacy code page can only spoil a comment or a description.
    text = data.decode(encoding, errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Save it as UTF-8.")
    return re.sub(r"\r+\n|\r", "\n", text).replace("\N{NO-BREAK SPACE}", " ").rstrip("\x1a")


def redact(text: str) -> str:
    for pattern, replacement in _SECRETS:
        text = pattern.sub(replacement, text)
    return text
