"""Reads `--suite FILE`."""

from __future__ import annotations

from attnbench._envs.user_text import read_text
from attnbench._errors import InputError, suggestion
from attnbench._model.case import Case
from attnbench._paths import user_path
from attnbench._suites import csv_suite, toml_suite
from attnbench._suites.limits import MAX_SUITE_BYTES
from attnbench._suites.suites import SUITES

_READERS = {".toml": toml_suite.cases_in, **dict.fromkeys((".csv", ".tsv", ".txt"), csv_suite.cases_in)}


def read_suite(name: str) -> tuple[Case, ...]:
    path = user_path(name)
    try:
        size = path.stat().st_size
    except OSError as error:
        hint = f"{error.strerror}." if path.suffix or "/" in name else suggestion(name, SUITES)
        raise InputError(f"There is no suite or file {name!r}. {hint}") from None
    if not path.is_file() or path.suffix.lower() not in _READERS:
        raise InputError(f"{name} is not a suite file. Save it as CSV or TOML, ending in {', '.join(_READERS)}.")
    if size > MAX_SUITE_BYTES:
        raise InputError(f"{name} is over {MAX_SUITE_BYTES >> 20} MiB, the limit for a suite file. Split it.")
    text = read_text(path)
    try:
        cases = _READERS[path.suffix.lower()](text)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    if not cases:
        raise InputError(f"{name} holds no case. Add a row below the header.")
    return tuple(dict.fromkeys(cases))
