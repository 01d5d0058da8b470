"""Figures and users' text, as every view writes them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

# Control characters move a terminal's cursor and are illegal in XML; lone surrogates cannot be encoded.
# Marks of writing direction would make a printed command look like another.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    """For a name or a cause, which must not pass for a second line of the report."""
    return printable(text).replace("\n", "\\n").replace("\t", " ")


def clipped(text: str, length: int) -> str:
    """The middle goes, since names differ at either end."""
    if len(text) <= length:
        return text
    tail = (length - 3) // 3
    return f"{text[: length - 3 - tail]}...{text[len(text) - tail :]}"


def figure(value: float) -> str:
    """Three significant digits, with no exponent for large values."""
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def microseconds(value: float) -> str:
    return f"{figure(value / 1000)} ms" if value >= 1000 else f"{figure(value)} us"


def size(count: int) -> str:
    for unit, name in ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")):
        if count >= unit:
            return f"{figure(count / unit)} {name}"
    return f"{count} B"


def share(value: float) -> str:
    return f"{value:.0%}" if value < 10 else f"{figure(value)}x" if value < 1e4 else f"{value:.0e}x"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def numbered(names: Sequence[str]) -> list[str]:
    """A name that is repeated gets the number of its place."""
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} #{number}" for number, name in enumerate(names, 1)]
