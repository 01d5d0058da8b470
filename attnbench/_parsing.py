"""TOML, CSV and versions that people write, parsed within limits and with errors that name the fix."""

from __future__ import annotations

import contextlib
import csv
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from packaging.version import InvalidVersion, Version

from attnbench._errors import InputError, suggestion

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# No format of ours nests more than four deep. Parsers recurse, and some slow with the square of the depth.
MAX_DEPTH = 32
TOO_DEEP = f"is nested too deeply: the limit is {MAX_DEPTH} levels. Check that it is the right file."

_KINDS = {str: "a quoted string", list: "a list of strings", bool: "true or false", dict: "a table"}
CSV_DELIMITERS = ",;\t| "
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.){0,200}"|'[^'\n]*')[ \t]*)""" + f"{{{MAX_DEPTH}}}")


@dataclass(frozen=True)
class CsvHeader:
    line: int
    delimiter: str
    names: list[str]


@contextlib.contextmanager
def placed(place: str) -> Iterator[None]:
    """Starts the message of an error inside with its place in the file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}{error}") from None


def parse_version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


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


def take_format(document: dict[str, Any], known: int, subject: str) -> None:
    """Checks the key `format`, and removes it."""
    version = document.pop("format", known)
    if version != known:
        fix = "Upgrade attnbench." if type(version) is int and version > known else f"Write format = {known}."
        raise InputError(f"{subject} has format {version!r}, and this attnbench reads {known}. {fix}")


def take_blocks(document: dict[str, Any], key: str) -> list[dict[str, Any]] | None:
    """Removes the tables under `[[key]]`, and returns them."""
    blocks = document.pop(key, None)
    if blocks is not None and not (isinstance(blocks, list) and all(isinstance(block, dict) for block in blocks)):
        raise InputError(f"each block must start with the line [[{key}]], in double brackets.")
    return blocks


def check_keys(table: Mapping[str, Any], kinds: Mapping[str, type], where: str) -> None:
    for key, value in table.items():
        if key not in kinds:
            raise InputError(f"{where}: unknown key {key!r}. {suggestion(key, kinds)}")
        items = value if isinstance(value, list) else []
        if not isinstance(value, kinds[key]) or not all(isinstance(item, str) for item in items):
            fix = " Put it in quotes." if kinds[key] is str else ""
            raise InputError(f"{where}: {key} must be {_KINDS[kinds[key]]}, not {value!r}.{fix}")


def csv_headers(lines: Iterable[str], first: int = 1) -> Iterator[CsvHeader]:
    """Each line, split at each delimiter that it holds. The caller knows its header by the columns' names.

    csv.Sniffer goes by counting characters, which titles, decimal commas and shapes such as (4, 48) all mislead.
    """
    for number, line in enumerate(lines, first):
        for delimiter in (delimiter for delimiter in CSV_DELIMITERS if delimiter in line):
            yield from (CsvHeader(number, delimiter, cells) for _, cells in csv_rows([line], delimiter, number))


def csv_rows(lines: Iterable[str], delimiter: str, first: int) -> Iterator[tuple[int, list[str]]]:
    """Each row, with the number of the line on which it starts."""
    ended = (f"{line.strip() if delimiter == ' ' else line}\n" for line in lines)
    reader, start = csv.reader(ended, delimiter=delimiter, skipinitialspace=True), first
    try:
        for cells in reader:
            yield start, [cell.strip().strip("\ufeff\u200b") for cell in cells]
            start = first + reader.line_num
    except csv.Error as error:
        raise InputError(f"line {start}: it is not CSV ({error}). Look for a quote that is not closed.") from None


def without_log_times(text: str) -> str:
    """GitHub Actions starts each line of a log with one."""
    return re.sub(r"^\d{4}-\d\d-\d\dT[\d:.]+Z ?", "", text, flags=re.MULTILINE)
