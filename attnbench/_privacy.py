"""Keeps secrets out of all that attnbench writes, and the user's folders out of run files, which get published."""

from __future__ import annotations

import os
import re
from pathlib import Path

HIDDEN = "***"
_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|AUTH(?!OR)|(^|_)(API_?)?KEY($|_)|COOKIE", re.IGNORECASE)
_IN_ADDRESSES = (
    # A password may hold a slash. After a port, an @ belongs to the path, as in git's repository@REF.
    (re.compile(r"(?<=://)(?:[^/\s]*|[^/\s:@\[]+:(?!\d*/)[^\s@]{1,500})@"), f"{HIDDEN}@"),
    (re.compile(r"(://\S{0,500}?/t/)[^/\s]+"), rf"\1{HIDDEN}"),  # conda's way to carry a token
    (re.compile(r"(://[^\s?]{0,2000}\?)[^\s`'\")]+"), rf"\1{HIDDEN}"),
)
# Shorter values, such as 1 or true, are switches, and would match harmless text.
_SHORTEST_SECRET = 8


def without_credentials(text: str) -> str:
    """Those in addresses alone. The answer does not depend on the caller's variables, so it can be a key."""
    for pattern, replacement in _IN_ADDRESSES:
        text = pattern.sub(replacement, text)
    return text


def without_secrets(text: str) -> str:
    text = without_credentials(text)
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and _SECRET_NAME.search(name):
            text = text.replace(value, HIDDEN)
    return text


def variable(name: str, value: str) -> str:
    return HIDDEN if _SECRET_NAME.search(name) else shareable(value)


def shareable(text: str) -> str:
    """Paths become relative to the working folder, to attnbench's own, or to the home folder."""
    if not text:  # as are most parts of a result, which is recorded again in each round
        return text
    package = Path(__file__).parent
    for folder, short in ((package, "attnbench/"), (Path.cwd(), ""), (Path("~").expanduser(), "~/")):
        if folder.name:
            text = re.sub(rf"(?<![\w./-]){re.escape(str(folder))}/", short, text)
    return without_secrets(text)
