"""Splits `BASE+LAYER+LAYER`, where a plus sign may also belong to a path or to a version."""

from __future__ import annotations

import os
import re
from pathlib import Path

from attnbench._errors import InputError
from attnbench._paths import user_path

# The labels that torch and Triton builds carry after a version's plus sign. No package has such a name.
_LOCAL_LABEL = re.compile(r"(cpu|xpu|(cu|rocm|nv)\d\w*|git[0-9a-f]{6,}|[0-9a-f]{7,}|\d\w*)([._-]\w+)*", re.IGNORECASE)
_EXACT_VERSION = re.compile(r".*==\s*[\w.!]+|(torch|triton)-[\d.]+")


def split(text: str, folder: Path) -> list[str]:
    """The base, then each layer. Relative paths start at `folder`."""
    pieces, parts = text.strip().split("+"), []
    while pieces:
        count = _length_of_path(pieces, folder) or _length_of_requirement(pieces)
        parts.append("+".join(pieces[:count]).strip())
        pieces = pieces[count:]
    if not all(parts):
        raise InputError(f"{text!r} has an empty part. Write ENV, ENV+REQUIREMENT or ENV+PATH.")
    return parts


def existing_path(text: str, folder: Path) -> Path | None:
    """Symbolic links are kept: a venv's python is one, and what it points to is another environment."""
    # os.path answers False for a name that is too long or an unknown ~user, where pathlib raises.
    path = folder / user_path(text)
    return path.absolute() if text and os.path.exists(path) else None  # noqa: PTH110


def looks_like_path(text: str) -> bool:
    if re.match(r"[\w.\[\], -]+@", text):
        return False
    return "/" in text or text.startswith((".", "~")) or text.endswith((".whl", ".toml", ".txt", ".yml", ".yaml"))


def _length_of_path(pieces: list[str], folder: Path) -> int:
    return next((n for n in range(len(pieces), 1, -1) if pieces[0] and existing_path("+".join(pieces[:n]), folder)), 0)


def _length_of_requirement(pieces: list[str]) -> int:
    if len(pieces) == 1:
        return 1
    first, second = pieces[:2]
    if re.search(r"://[^/@]*$", first) and (login := re.match(r"[^/@\s]*@", "+".join(pieces[1:]))):
        inside = login[0].count("+") + 1  # of the password
        return inside + _length_of_requirement(["+".join(pieces[: inside + 1]), *pieces[inside + 1 :]])
    has_label = _EXACT_VERSION.fullmatch(first) and _LOCAL_LABEL.fullmatch(second)
    has_scheme = re.search(r"(^|@\s*)git$", first) and "://" in second
    cuts_a_wheel_name = "/" in first and not first.endswith(".whl") and re.fullmatch(r"[\w.]+(-[\w.]+){3}\.whl", second)
    return 2 if has_label or has_scheme or cuts_a_wheel_name else 1
