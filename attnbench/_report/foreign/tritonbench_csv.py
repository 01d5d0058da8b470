"""tritonbench's CSV, as it writes it or as a spreadsheet saves it again."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from attnbench._errors import InputError
from attnbench._report.foreign import tritonbench
from attnbench._report.foreign.records import Imported

_DELIMITERS = ";\t,|"
# A title or a log may stand above the header.
_HEADER_WITHIN = 50
_METRIC_COLUMN = re.compile(r"\w *- *(latency|tflops|speedup|accuracy)\b", re.IGNORECASE)
_SHAPE_COLUMNS = ("batchheadsseqlenseqlenkvdhead", "batchheadsseqlendhead")
_SUMMARY_ROWS = ("average", "hashes")


def recognises(text: str) -> bool:
    return _header_line(text.split("\n", _HEADER_WITHIN)) is not None


def _header_line(lines: Sequence[str]) -> int | None:
    for index, line in enumerate(lines[:_HEADER_WITHIN]):
        if _METRIC_COLUMN.search(line) and "[" not in line and any(delimiter in line for delimiter in _DELIMITERS):
            return index
    return None


def read(path: Path, text: str) -> Imported:
    lines = text.split("\n")
    start = _header_line(lines) or 0
    delimiter, column = _layout(path, lines[start], start + 1)
    (_, header), *rows = _rows(path, "\n".join(lines[start:]), delimiter, start)
    columns = {index: tritonbench.split_column(name) for index, name in enumerate(header) if index != column}
    entries: list[tritonbench.Entry] = []
    ended = False
    for line, fields in rows:
        place = f"{path}, line {line}"
        name = fields[column].strip().lower() if len(fields) > column else ""
        ended = ended or name in _SUMMARY_ROWS
        if name in _SUMMARY_ROWS or fields == header or (ended and not name.startswith("(")):
            continue
        if any(field.strip() for field in fields[len(header) :]):
            raise InputError(f"{place} has more fields than the header. Put text that holds {delimiter!r} in quotes.")
        shape = tritonbench.parse_shape(name, place)
        entries += [
            tritonbench.Entry(shape, backend, metric, field, f"{place}, {header[index].strip()}")
            for index, field in enumerate(fields)
            for backend, metric in [columns.get(index, ("", ""))]
            if backend
        ]
    if not ended and not text.endswith("\n"):
        raise InputError(f"{path} is cut off in line {len(lines)}, before its average row. Copy the whole file again.")
    return tritonbench.assemble(path, entries, [] if ended else ["it has no average row, so it may be cut off."])


def _layout(path: Path, header: str, line: int) -> tuple[str, int]:
    """The delimiter, and the column that holds the shapes."""
    for delimiter in _DELIMITERS:
        _, names = next(_rows(path, header, delimiter, line - 1), (0, []))
        for index, name in enumerate(names):
            if re.sub(r"[^a-z]", "", name.lower()) in _SHAPE_COLUMNS:
                return delimiter, index
    raise InputError(
        f"{path}, line {line}: no column is named (Batch, Heads, SeqLen, SeqLen_KV, Dhead). "
        "Give results of tritonbench's flash_attention operator."
    )


def _rows(path: Path, text: str, delimiter: str, lines_before: int) -> Iterator[tuple[int, list[str]]]:
    """Those that hold anything, each with the number of its line."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for fields in reader:
            if any(field.strip() for field in fields):
                yield lines_before + reader.line_num, fields
    except csv.Error as error:
        raise InputError(f"{path}, line {lines_before + reader.line_num}: {error}. Check its quotes.") from None
