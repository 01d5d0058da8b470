"""The table that tritonbench prints, as it is pasted: a header, a line of dashes, and rows that are aligned to them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence

from attnbench._errors import InputError

_RULE = re.compile(r"[>\s]*-{3,}( +-{3,})+\s*")
_PART_OF_A_RULE = re.compile(r"[>\s]*-[-\s]*")
_SHAPE = re.compile(r"\d, *\d")
_ROW_NAME = re.compile(r"[>\s]*(\( ?\d[^()]*\)|average|hashes)(?=\s|$)")
# Text with a single space in it is one field, unless it starts with a figure.
_FIELD = re.compile(r"[-+]?\d[\d.,e+-]*(?: ?\(±[^)]*\))?(?=\s+[-+]?\d|\s\s|\s*$)|\S+(?: \S+)*")
_COPY_AGAIN = "Copy the table from a terminal that is wide enough for its lines."

_Span = tuple[int, int]


def is_header(lines: Sequence[str], start: int) -> bool:
    """Whether `lines[start]` is that of a printed table. One whose lines were wrapped is refused."""
    below = itertools.takewhile(lambda line: not _SHAPE.search(line), lines[start + 1 :])
    dashes = [number for number, line in enumerate(below, start + 2) if _PART_OF_A_RULE.fullmatch(line)]
    if dashes and dashes != [start + 2]:
        raise InputError(
            f"line {dashes[0]}: the table's lines are wrapped, so a figure may be cut in two. {_COPY_AGAIN}"
        )
    return bool(dashes)


def rows(lines: Sequence[str], start: int) -> Iterator[tuple[int, list[str]]]:
    """The header, which is `lines[start]`, and then each row, with their line numbers."""
    columns = [dashes.span() for dashes in re.finditer("-+", lines[start + 1])]
    if later := next((index for index in range(start + 2, len(lines)) if _RULE.fullmatch(lines[index])), None):
        raise InputError(f"line {later}: a second table starts here. Save each table in a file of its own.")
    name, closing, others = lines[start].lstrip("> \t").rpartition(")")
    header = [name + closing, *others.split()]
    if len(header) != len(columns):
        raise InputError(f"line {start + 1}: it has {len(header)} names above {len(columns)} columns. {_COPY_AGAIN}")
    yield start + 1, header
    for number, line in enumerate(lines[start + 2 :], start + 3):
        # Any other line is the rest of an error's text, or what stands below the table.
        if row := _ROW_NAME.match(line):
            yield number, [row[1], *(_fields(line, row.end(), columns, number) if row[1].startswith("(") else ())]


def _fields(line: str, after_name: int, columns: list[_Span], number: int) -> list[str]:
    found = list(_FIELD.finditer(line, after_name))
    if len(found) == len(columns) - 1:
        return [each[0] for each in found]
    # Some are empty, so only their places tell. A paste may have moved the whole line.
    shift, fields = after_name - columns[0][1], [""] * len(columns)
    for each in found:
        first, last = each.start() - shift, each.end() - shift
        overlaps = [min(last, stop) - max(first, begin) for begin, stop in columns]
        index = overlaps.index(max(overlaps))
        aligned = re.search(r"\s\s", line[after_name:]) and overlaps[index] * 2 > last - first
        if not index or not aligned or (fields[index] and each[0][0].isdigit()):
            raise InputError(
                f"line {number}: it has empty fields, and is not aligned to the dashes, so {each[0][:40]!r} may be in "
                "any column. Copy the table with its spaces."
            )
        fields[index] = f"{fields[index]} {each[0]}".strip()
    return fields[1:]
