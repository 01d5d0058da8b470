"""tritonbench's result files, as it writes or prints them or a spreadsheet saves them. They are shown, never judged."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from attnbench._errors import InputError
from attnbench._files import read_text
from attnbench._model.run import Run
from attnbench._model.storage import load_run
from attnbench._parsing import CSV_DELIMITERS, csv_headers, csv_rows, placed, without_log_times
from attnbench._report import console_table

# A sweep of tritonbench takes a few kilobytes.
MAX_FOREIGN_BYTES = 16 << 20

TOOL = "tritonbench"
METRICS = ("latency", "tflops", "speedup", "accuracy")
_US_PER_MS = 1000
# No time, speed or score lies outside these, and what does would overflow a plot's scale.
_SMALLEST, _LARGEST = 1e-12, 1e12
_SIZE = re.compile(r"[1-9][0-9]{0,11}")
_NUMBER = re.compile(r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?", re.IGNORECASE)
# An error may start with a digit too, as Triton's "0 active drivers" does, but goes on in words.
_LIKE_A_NUMBER = re.compile(r"\W*\d(?!.*[a-z]{2} [a-z]{2})", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"\d+,\d+(e[-+]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_ERROR_BAR = re.compile(r"\s*\(±.*\)$")
_MISSING = frozenset({"", "none", "null", "nan", "n/a", "na", "#n/a", "-"})
_TRUTHS = {"true": "1", "false": "0"}

# A title or a log may stand above the header.
_HEADER_WITHIN = 1000
_METRIC_COLUMN = re.compile(r"\w *- *(latency|tflops|speedup|accuracy)\b", re.IGNORECASE)
_SHAPE_NAME = re.compile(r"[>\s]*\(Batch, Heads, SeqLen\b")
_SHAPE_COLUMNS = ("batchheadsseqlenseqlenkvdhead", "batchheadsseqlendhead")
_SUMMARY_ROWS = ("average", "hashes")

_JSON_START = re.compile(r'\s*\{\s*"tritonbench_')
_KEY = re.compile(r"tritonbench_(?P<name>[^\[]*)\[x_(?P<shape>[^-]*)-(?P<backend>[^\]]*)\]_(?P<metric>.*)", re.DOTALL)
_OPERATOR = "flash_attention"
_MODE = re.compile(r"_(fwd_bwd|fwd|bwd)(_no_grad)?$")


@dataclass(frozen=True)
class Shape:
    batch: int
    heads: int
    seq_len: int
    kv_len: int
    head_dim: int
    mode: str = ""


@dataclass
class Measurement:
    backend: str
    shape: Shape
    time_us: float | None = None
    tflops: float | None = None
    error: str = ""
    wrong: bool = False  # by the tool's own check, where that was asked for
    speedup: float | None = None  # over the tool's baseline, which the file does not name


@dataclass
class Imported:
    name: str
    tool: str
    measurements: list[Measurement]
    notes: list[str] = field(default_factory=list)


def load(path: Path) -> Run | Imported:
    try:
        return load_run(path)
    except InputError:
        text = without_log_times(_text(path))
        if _JSON_START.match(text):
            reader = _read_json
        elif text.lstrip().startswith(("{", "[")):
            raise
        elif _header_line(text.split("\n", _HEADER_WITHIN)) is not None:
            reader = _read_table
        elif path.suffix.lower() in (".csv", ".tsv") and path.is_file():
            raise InputError(
                f"{path} is not tritonbench's CSV, which is text of up to {MAX_FOREIGN_BYTES >> 20} MiB with columns "
                "such as sdpa-latency. Give such a file, or a run file from `attnbench run`."
            ) from None
        else:
            raise
    return reader(path, text)


def load_own(path: Path) -> Run:
    """For a verdict, which only attnbench's own files can give."""
    loaded = load(path)
    if isinstance(loaded, Imported):
        raise InputError(
            f"{path} is {loaded.tool}'s, and holds no samples, environment or check of correctness, so it can give "
            "no verdict. `attnbench report` shows such files side by side."
        )
    return loaded


def _text(path: Path) -> str:
    """Empty where it can be no other tool's file, so that the complaint about it as a run file stands."""
    try:
        return read_text(path) if path.is_file() and path.stat().st_size <= MAX_FOREIGN_BYTES else ""
    except (InputError, OSError):
        return ""


@dataclass(frozen=True)
class _Entry:
    """One field of the file."""

    shape: Shape
    backend: str
    metric: str
    text: str
    place: str  # for messages


def _split_column(name: str) -> tuple[str, str]:
    """The backend and the metric. A backend may hold a dash, as `cudnn-91900` does."""
    backend, _, metric = name.strip().rpartition("-")
    return backend.strip(), metric.strip().lower()


def _parse_shape(text: str, place: str, mode: str = "") -> Shape:
    sizes = re.split(r"\s*,\s*", text.strip().strip("()[] "))
    if len(sizes) not in (4, 5) or not all(map(_SIZE.fullmatch, sizes)):
        raise InputError(
            f"{place}: {text[:60]!r} is not a shape such as (4, 48, 1024, 1024, 64). "
            "Give results of tritonbench's flash_attention operator."
        )
    batch, heads, seq_len, *kv_len, head_dim = map(int, sizes)
    return Shape(batch, heads, seq_len, kv_len[0] if kv_len else seq_len, head_dim, mode)


def _imported(path: Path, entries: Sequence[_Entry], notes: Sequence[str] = ()) -> Imported:
    mark = _decimal_mark(entries)
    cells: dict[tuple[Shape, str], dict[str, _Entry]] = {}
    for entry in entries:
        by_metric = cells.setdefault((entry.shape, entry.backend), {})
        if (first := by_metric.setdefault(entry.metric, entry)) is not entry:
            raise InputError(f"{entry.place} repeats {first.place}. Keep one result for each shape and backend.")
    measured = [_measurement(list(by_metric.values()), mark) for by_metric in cells.values()]
    kept = [each for each in measured if each.time_us or each.tflops or each.speedup or each.error or each.wrong]
    if not kept:
        raise InputError(f"{path} holds no latency and no tflops. Run tritonbench with --metrics latency,tflops.")
    empty = len(measured) - len(kept)
    return Imported(
        path.stem, TOOL, kept, [*notes, f"{empty} cell(s) hold no figure, and are left out."] if empty else list(notes)
    )


def _measurement(entries: Sequence[_Entry], mark: str) -> Measurement:
    measured = Measurement(entries[0].backend, entries[0].shape)
    filled = [entry for entry in entries if _clean(entry.text)]
    # An error's text stands in a backend's first metric, whichever that is, and the others are empty.
    if len(filled) == 1 and not _LIKE_A_NUMBER.match(_clean(filled[0].text)):
        measured.error = filled[0].text.strip()
        return measured
    values = {entry.metric: _number(entry, mark) for entry in entries if entry.metric in METRICS}
    latency = values.get("latency")
    measured.wrong = values.get("accuracy") == 0
    measured.time_us, measured.tflops = latency * _US_PER_MS if latency else None, values.get("tflops") or None
    measured.speedup = values.get("speedup") or None
    return measured


def _clean(text: str) -> str:
    text = _ERROR_BAR.sub("", text.strip()) if "±" in text else text.strip()
    return "" if text.lower() in _MISSING else _TRUTHS.get(text.lower(), text)


def _decimal_mark(entries: Sequence[_Entry]) -> str:
    """As the file's unambiguous figures have it, since a spreadsheet may have saved it. Empty if they do not say."""
    texts = [_clean(entry.text) for entry in entries if entry.metric in METRICS]
    comma = any(_DECIMAL_COMMA.fullmatch(text) and not _THOUSANDS.fullmatch(text) for text in texts)
    point = any("." in text and _NUMBER.fullmatch(text.replace(",", "")) for text in texts)
    return "" if comma == point else "," if comma else "."


def _number(entry: _Entry, mark: str) -> float | None:
    text = _clean(entry.text)
    if mark == "," and _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    elif mark == "." and _THOUSANDS.fullmatch(text):
        text = text.replace(",", "")
    if not text:
        return None
    if not _NUMBER.fullmatch(text) or not (float(text) == 0 or _SMALLEST < float(text) < _LARGEST):
        problem = f"{entry.place}: {entry.text.strip()[:60]!r} is not a plain figure for {entry.metric}."
        raise InputError(f"{problem} Write one such as 1234.5, with a point and no unit.")
    return float(text)


def _header_line(lines: Sequence[str]) -> int | None:
    for index, line in enumerate(lines[:_HEADER_WITHIN]):
        divided = any(delimiter in line for delimiter in CSV_DELIMITERS.strip(" "))
        # The command may stand above the table, with `--metrics latency,speedup`.
        if _METRIC_COLUMN.search(line) and "[" not in line and " --" not in line and divided:
            return index
    # Of a table that is wrapped or cut before its first metric.
    return next((index for index, line in enumerate(lines[:_HEADER_WITHIN]) if _SHAPE_NAME.match(line)), None)


def _read_table(path: Path, text: str) -> Imported:
    lines = text.split("\n")
    start = _header_line(lines) or 0
    with placed(f"{path}, "):
        if printed := console_table.is_header(lines, start):
            (_, header), *rows = console_table.rows(lines, start)
            delimiter, column = " ", _shape_column([header], start + 1)[1]
        else:
            layouts = list(csv_headers([lines[start]], start + 1))
            which, column = _shape_column([each.names for each in layouts], start + 1)
            delimiter = layouts[which].delimiter
            filled = (row for row in csv_rows(lines[start:], delimiter, start + 1) if "".join(row[1]).strip(":-"))
            (_, header), *rows = filled  # Markdown has a row of dashes
    columns = {index: _split_column(name) for index, name in enumerate(header) if index != column}
    entries: list[_Entry] = []
    ended = False
    for line, fields in rows:
        place = f"{path}, line {line}"
        name = fields[column].lower() if len(fields) > column else ""
        ended = ended or name in _SUMMARY_ROWS
        if name in _SUMMARY_ROWS or fields == header or (ended and not name.startswith("(")):
            continue
        if any(fields[len(header) :]):
            raise InputError(f"{place} has more fields than the header. Put text that holds {delimiter!r} in quotes.")
        shape = _parse_shape(name, place)
        entries += [
            _Entry(shape, backend, metric, field, f"{place}, {header[index]}")
            for index, field in enumerate(fields)
            for backend, metric in [columns.get(index, ("", ""))]
            if backend
        ]
    if not ended and not printed and not text.endswith("\n"):
        raise InputError(f"{path} is cut off in line {len(lines)}, before its average row. Copy the whole file again.")
    return _imported(path, entries, [] if ended else ["it has no average row, so it may be cut off."])


def _shape_column(headers: Sequence[Sequence[str]], line: int) -> tuple[int, int]:
    """Of the ways to split a header, the one that has a column of shapes, and that column."""
    for which, names in enumerate(headers):
        for index, name in enumerate(names):
            if re.sub(r"[^a-z]", "", name.lower()) in _SHAPE_COLUMNS:
                return which, index
    raise InputError(
        f"line {line}: no column is named (Batch, Heads, SeqLen, SeqLen_KV, Dhead). "
        "Give results of tritonbench's flash_attention operator."
    )


def _read_json(path: Path, text: str) -> Imported:
    try:
        pairs = json.loads(text, object_pairs_hook=tuple)  # as pairs, so that a repeated key is seen
    except RecursionError:
        raise InputError(f"{path} is not a tritonbench result file: it is nested too deeply.") from None
    except ValueError as error:
        raise InputError(f"{path} is cut off, or is not JSON ({error}). Copy the whole file again.") from None
    entries = []
    for key, value in pairs:
        match = _KEY.fullmatch(key)
        if match and match["shape"] not in ("average", "hashes"):
            entries.append(_json_entry(match, value, f"{path}, key {key[:200]!r}"))
    return _imported(path, entries)


def _json_entry(key: re.Match[str], value: object, place: str) -> _Entry:
    if _OPERATOR not in key["name"]:
        raise InputError(f"{place} is of another operator. Give results of tritonbench's {_OPERATOR}.")
    mode = _MODE.search(key["name"])
    shape = _parse_shape(key["shape"], place, mode[1] if mode else "")
    # tritonbench splits a column's name at its first dash, so `cudnn-91900` has its tail in the metric.
    backend, metric = _split_column(f"{key['backend']}-{key['metric']}")
    if isinstance(value, (list, tuple)):
        if metric in METRICS:
            raise InputError(f"{place} holds a list or an object. Give the file as tritonbench wrote it.")
        value = None
    return _Entry(shape, backend, metric, "" if value is None else str(value), place)
