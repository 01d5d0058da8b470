"""What tritonbench's CSV and JSON have in common: figures by shape, backend and metric."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from attnbench._errors import InputError
from attnbench._report.foreign.records import Imported, Measurement, Shape

TOOL = "tritonbench"
METRICS = ("latency", "tflops", "accuracy")
_US_PER_MS = 1000
# No time, speed or score lies outside these, and what does would overflow a plot's scale.
_SMALLEST, _LARGEST = 1e-12, 1e12
_SIZE = re.compile(r"[1-9][0-9]{0,11}")
_NUMBER = re.compile(r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?", re.IGNORECASE)
# An error may start with a digit too, as Triton's "0 active drivers" does, but goes on in words.
_LIKE_A_NUMBER = re.compile(r"\W*\d(?!.*[a-z]{2} [a-z]{2})", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"\d+,\d+(e[-+]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_SPREAD = re.compile(r"\s*\(±.*\)$")
_MISSING = frozenset({"", "none", "null", "nan", "n/a", "na", "#n/a", "-"})
_TRUTHS = {"true": "1", "false": "0"}


@dataclass(frozen=True)
class Entry:
    """One field of the file."""

    shape: Shape
    backend: str
    metric: str
    text: str
    place: str  # for messages


def split_column(name: str) -> tuple[str, str]:
    """The backend and the metric. A backend may hold a dash, as `cudnn-91900` does."""
    backend, _, metric = name.strip().rpartition("-")
    return backend.strip(), metric.strip().lower()


def parse_shape(text: str, place: str, mode: str = "") -> Shape:
    sizes = re.split(r"\s*,\s*", text.strip().strip("()[] "))
    if len(sizes) not in (4, 5) or not all(map(_SIZE.fullmatch, sizes)):
        raise InputError(
            f"{place}: {text[:60]!r} is not a shape such as (4, 48, 1024, 1024, 64). "
            "Give results of tritonbench's flash_attention operator."
        )
    batch, heads, seq_len, *kv_len, head_dim = map(int, sizes)
    return Shape(batch, heads, seq_len, kv_len[0] if kv_len else seq_len, head_dim, mode)


def assemble(path: Path, entries: Sequence[Entry], notes: Sequence[str] = ()) -> Imported:
    mark = _decimal_mark(entries)
    cells: dict[tuple[Shape, str], dict[str, Entry]] = {}
    for entry in entries:
        by_metric = cells.setdefault((entry.shape, entry.backend), {})
        if (first := by_metric.setdefault(entry.metric, entry)) is not entry:
            raise InputError(f"{entry.place} repeats {first.place}. Keep one result for each shape and backend.")
    measured = [_measurement(list(by_metric.values()), mark) for by_metric in cells.values()]
    kept = [each for each in measured if each.time_us or each.tflops or each.error or each.wrong]
    if not kept:
        raise InputError(f"{path} holds no latency and no tflops. Run tritonbench with --metrics latency,tflops.")
    empty = len(measured) - len(kept)
    return Imported(
        path.stem, TOOL, kept, [*notes, f"{empty} cell(s) hold no figure, and are left out."] if empty else list(notes)
    )


def _measurement(entries: Sequence[Entry], mark: str) -> Measurement:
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
    return measured


def _clean(text: str) -> str:
    text = _SPREAD.sub("", text.strip()) if "±" in text else text.strip()
    return "" if text.lower() in _MISSING else _TRUTHS.get(text.lower(), text)


def _decimal_mark(entries: Sequence[Entry]) -> str:
    """As the file's unambiguous figures have it, since a spreadsheet may have saved it. Empty if they do not say."""
    texts = [_clean(entry.text) for entry in entries if entry.metric in METRICS]
    comma = any(_DECIMAL_COMMA.fullmatch(text) and not _THOUSANDS.fullmatch(text) for text in texts)
    point = any("." in text and _NUMBER.fullmatch(text.replace(",", "")) for text in texts)
    return "" if comma == point else "," if comma else "."


def _number(entry: Entry, mark: str) -> float | None:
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
