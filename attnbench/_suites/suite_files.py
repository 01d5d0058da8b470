"""Reads `--suite FILE`: TOML blocks whose lists are multiplied, a table with a case in each row, or a model."""

from __future__ import annotations

import itertools
import math
import re
from typing import Any

from attnbench._errors import InputError, suggestion
from attnbench._files import read_text, user_path
from attnbench._model.case import Case
from attnbench._parsing import (
    CSV_DELIMITERS,
    CsvHeader,
    csv_headers,
    csv_rows,
    parse_toml,
    placed,
    take_blocks,
    take_format,
)
from attnbench._suites import columns
from attnbench._suites.columns import read_value
from attnbench._suites.model_configs import model_cases
from attnbench._suites.suites import SUITES

# At a second for each cell, one backend would need more than a day for these.
MAX_CASES = 100_000
# Room for that many rows of a CSV file.
MAX_SUITE_BYTES = 8 << 20

FORMAT = 1

Axes = dict[str, list[Any]]

# A title takes a few lines. The bound keeps the refusal of a foreign file quick.
_MOST_TITLE_LINES = 200
_NO_VALUE = ("", "-", "na", "n/a", "nan", "none", "null")
# A spreadsheet's #N/A, #REF! and #### start like a comment, and stand where a value should.
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]|#+$)")
# pandas and R write the rows' numbers under such a name.
_INDEX_NAME = re.compile(r"#?|unnamed: 0", re.IGNORECASE)
_SUMMARY = re.compile(r"((grand |sub-?)?totals?|sum|average|avg|(geo)?mean|median)\b\W*(\(.*\))?", re.IGNORECASE)
_NUMBER = re.compile(r"\d+(\.0)?k?", re.IGNORECASE)


def read_suite(name: str) -> tuple[Case, ...]:
    path = user_path(name)
    try:
        path /= "config.json" if (path / "config.json").is_file() else ""
        size = path.stat().st_size
    except OSError as error:
        hint = f"{error.strerror}." if path.suffix or "/" in name else suggestion(name, SUITES)
        raise InputError(f"There is no suite or file {name!r}. {hint}") from None
    if not path.is_file() or path.suffix.lower() not in _READERS:
        raise InputError(
            f"{name} is not a suite file. Save it as CSV or TOML, or give a model's config.json or its folder. "
            f"The name must end in {', '.join(_READERS)}."
        )
    if size > MAX_SUITE_BYTES:
        raise InputError(f"{name} is over {MAX_SUITE_BYTES >> 20} MiB, the limit for a suite file. Split it.")
    text = read_text(path)
    with placed(f"{name}: "):
        cases = _READERS[path.suffix.lower()](text)
    if not cases:
        raise InputError(f"{name} holds no case. Add a row below the header.")
    return tuple(dict.fromkeys(cases))


def require_few_enough(count: int, source: str) -> None:
    if count > MAX_CASES:
        shown = f"{count:,}" if count < 10**18 else "too many"
        raise InputError(f"{source} gives {shown} cases, and the limit is {MAX_CASES:,}. Split it, or shorten an axis.")


def toml_cases(text: str) -> list[Case]:
    top = parse_toml(text, "it", 'Words need quotes, as in "bf16" and "4k".')
    take_format(top, FORMAT, "it")
    blocks = take_blocks(top, "cases")
    if blocks == []:
        raise InputError("cases is empty. Start each block with the line [[cases]].")
    blocks = blocks or [{}]
    shared = _axes(top)
    placed_axes = {}
    for number, block in enumerate(blocks, 1):
        place = f"[[cases]] number {number}: " if block or len(blocks) > 1 else ""
        with placed(place):
            placed_axes[place] = shared | _axes(block)
    require_few_enough(sum(math.prod(map(len, axes.values())) for axes in placed_axes.values()), "it")
    cases = []
    for place, axes in placed_axes.items():
        with placed(place):
            cases += [columns.case_of(dict(zip(axes, row, strict=True))) for row in itertools.product(*axes.values())]
    return cases


def _axes(table: dict[str, Any]) -> Axes:
    for key, value in table.items():
        if isinstance(value, dict) or (isinstance(value, list) and any(isinstance(item, dict) for item in value)):
            raise InputError(f"unknown table {key[:60]!r}. Each block starts with the line [[cases]].")
    fields = zip(columns.fields_named(table, "key"), table.values(), strict=True)
    return {field: _axis(field, value) for field, value in fields if field != columns.REMARK}


def _axis(field: str, value: object) -> list[Any]:
    if value == []:
        raise InputError(f"{field} is an empty list, which would leave no case. Give a value, or remove the line.")
    # One value of q_lens is a list already, so its axis is a list of lists.
    is_axis = isinstance(value, list) and (not field.endswith("_lens") or isinstance(value[0], list))
    items = value if is_axis and isinstance(value, list) else [value]
    require_few_enough(len(items), field)
    return list(dict.fromkeys(read_value(field, item) for item in items))


def csv_cases(text: str) -> list[Case]:
    lines = text.split("\n")
    header = _header(lines)
    with placed(f"line {header.line}: "):
        fields = _fields(header.names)
    _require_no_case_above(header, lines)
    body = lines[header.line :]
    require_few_enough(sum(bool(line.strip(CSV_DELIMITERS)) for line in body), "it")
    cases = []
    for line, cells in csv_rows(body, header.delimiter, header.line + 1):
        with placed(f"line {line}: "):
            _require_closed_quotes(cells, header.delimiter)
            if any(cells) and cells != header.names and not _is_comment(cells, fields):
                cases.append(_case(cells, fields))
    return cases


def _header(lines: list[str]) -> CsvHeader:
    best = max(csv_headers(lines[:_MOST_TITLE_LINES]), key=_rank, default=None)
    if best is None or not _rank(best)[0]:
        raise InputError(f"it has no header. Put this line above the rows: {','.join(columns.REQUIRED)}")
    return best


def _rank(header: CsvHeader) -> tuple[int, bool, bool]:
    """A title or a comment may mention the columns too."""
    fields = [columns.field_named(name) for name in header.names if name]
    found = len(columns.REQUIRED) - len(columns.missing(list(filter(None, fields))))
    return found, all(fields), not "".join(header.names).startswith("#")


def _fields(names: list[str]) -> list[str]:
    """One for each column, and an empty one for a column with no name."""
    names = [columns.REMARK if _INDEX_NAME.fullmatch(names[0]) else names[0], *names[1:]]
    while not names[-1]:
        names.pop()
    named = iter(columns.fields_named(filter(None, names), "column"))
    fields = [next(named) if name else "" for name in names]
    if absent := columns.missing(fields):
        raise InputError(f"there is no column {', '.join(absent)}. The header needs {', '.join(columns.REQUIRED)}.")
    return fields


def _require_no_case_above(header: CsvHeader, lines: list[str]) -> None:
    for number, line in enumerate(lines[: header.line - 1], 1):
        numbers = [cell for cell in line.split(header.delimiter) if _NUMBER.fullmatch(cell.strip(' "'))]
        if len(numbers) >= len(columns.REQUIRED) and not line.startswith("#"):
            raise InputError(f"line {number} looks like a case, and the header is on line {header.line}. Move it down.")


def _require_closed_quotes(cells: list[str], delimiter: str) -> None:
    later_lines = (line for cell in cells for line in cell.split("\n")[1:])
    if any(sum(bool(re.search(r"\d", part)) for part in line.split(delimiter)) >= 3 for line in later_lines):
        raise InputError("a quote that opens here takes in the rows below. Close it, or remove it.")


def _is_comment(cells: list[str], fields: list[str]) -> bool:
    if not _COMMENT.match(cells[0]):
        return False
    if fields[0] == columns.REMARK and sum(bool(_NUMBER.fullmatch(cell)) for cell in cells[1:]) > 1:
        raise InputError(f"{cells[0][:60]!r} may be a name, or start a comment. Remove the #, or the row.")
    return True


def _case(cells: list[str], fields: list[str]) -> Case:
    if any(field not in ("", columns.REMARK) for field in fields[len(cells) :]):
        raise InputError(f"it has {len(cells)} cell(s) for {len(fields)} columns. Fill it, or start a remark with #.")
    values = {}
    for index, cell in enumerate(cells):
        field = fields[index] if index < len(fields) else ""
        if cell and not field:
            fix = "Name the column, or write the row's numbers with no separator inside them."
            raise InputError(f"{cell[:60]!r} stands in column {index + 1}, which has no name. {fix}")
        if _SUMMARY.fullmatch(cell):
            raise InputError(f"{cell!r} marks a row that sums up the others, and is no case. Remove it, or rename it.")
        if field != columns.REMARK and cell.lower() not in _NO_VALUE:
            values[field] = read_value(field, cell)
    return columns.case_of(values)


_READERS = {".toml": toml_cases, **dict.fromkeys((".csv", ".tsv", ".txt"), csv_cases), ".json": model_cases}
