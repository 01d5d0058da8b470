"""Keeps secrets and the user's folders out of run files, which get attached to public reports."""

from __future__ import annotations

import os
import re
from pathlib import Path

HIDDEN = "***"
_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|AUTH(?!OR)|(^|_)(API_?)?KEY($|_)|COOKIE", re.IGNORECASE)
_URL_USER = re.compile(r"(?<=://)[^/\s]+@")
_URL_QUERY = re.compile(r"(://[^\s?]+\?)[^\s'\")]+")
# Shorter values, such as 1 or true, are switches, and would match harmless text.
_SHORTEST_SECRET = 8


def without_secrets(text: str) -> str:
    text = _URL_QUERY.sub(rf"\1{HIDDEN}", _URL_USER.sub(f"{HIDDEN}@", text))
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and _SECRET_NAME.search(name):
            text = text.replace(value, HIDDEN)
    return text


def variable(name: str, value: str) -> str:
    return HIDDEN if _SECRET_NAME.search(name) else shareable(value)


def shareable(text: str) -> str:
    """Paths become relative to the working folder, to attnbench's own, or to the home folder."""
    package = Path(__file__).parents[1]
    for folder, short in ((package, "attnbench/"), (Path.cwd(), ""), (Path("~").expanduser(), "~/")):
        if folder.name:
            text = re.sub(rf"(?<![\w./-]){re.escape(str(folder))}/", short, text)
    return without_secrets(text)
