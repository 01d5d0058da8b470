"""What the plots show. `svg` draws them."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from attnbench._compare.findings import REGRESSIONS
from attnbench._compare.trend import Level
from attnbench._model.case import Case
from attnbench._report import trend_sections
from attnbench._report.blocks import VERDICT_TONES, Tone
from attnbench._report.foreign import Shape
from attnbench._report.reports import Report
from attnbench._report.sheets import UNCHECKED, Reading, Sheet
from attnbench._text import clipped, figure, microseconds

# Up to this many runs share a plot, told apart by their lines. With more, each backend gets its own.
_RUNS_TOGETHER = 2
_FILE_NAME_LENGTH = 100


@dataclass(frozen=True)
class Point:
    x: float
    y: float | None  # None for a cell that failed: the line breaks there
    span: tuple[float, float] | None
    hint: str
    status: str = ""  # where it has no figure


@dataclass
class Series:
    name: str
    colour: int
    backend: str
    dashed: bool = False
    points: list[Point] = field(default_factory=list)


@dataclass(frozen=True)
class Event:
    """A step of a trend, halfway between its two runs."""

    x: float
    label: str
    tone: Tone
    hint: str


@dataclass
class Plot:
    kind: Literal["lines", "bars"]
    title: str
    subtitle: str
    unit: str
    series: list[Series]
    x_name: str = ""
    ticks: dict[float, str] = field(default_factory=dict)
    logarithmic: bool = False  # of x
    dashes: tuple[str, str] | None = None  # what dashed and solid lines stand for
    events: list[Event] = field(default_factory=list)


_Cell = tuple[int, Reading]  # with the index of its run


def featured(report: Report) -> list[Sheet]:
    """The runs whose cells are shown: of a history, only its two ends."""
    ends = [label for trend in report.trends for label in (trend.labels[0], trend.labels[-1])]
    return [report.sheets[label] for label in ends or report.sheets]


def speed_plots(report: Report) -> Iterator[Plot]:
    """One for each kind of problem: lines against length, or bars where it has one length."""
    findings = [finding for comparison in report.comparisons for finding in comparison.findings]
    regressed = {(each.backend, each.case.id) for each in findings if each.kind in REGRESSIONS}
    sheets, colours = featured(report), _colours(report)
    panels: dict[tuple[str, str], list[_Cell]] = defaultdict(list)
    for title, family in _families(sheets).items():
        # Beside another tool's files, most problems are in one run only, and its backends belong together.
        by_run = len(sheets) > _RUNS_TOGETHER and len({index for index, _ in family}) > 1
        for cell in family:
            panels[f"{cell[1].backend}: " if by_run else "", title].append(cell)

    def interest(key: tuple[str, str]) -> tuple[int, int]:
        """Its regressions, and then its lengths."""
        readings = [reading for _, reading in panels[key]]
        lengths = {each.problem.kv_len for each in readings}
        return sum((each.backend, each.case) in regressed for each in readings), len(lengths)

    for key in sorted(panels, key=interest, reverse=True):
        if any(reading.time_us or reading.tflops for _, reading in panels[key]):
            yield _speed_plot(*key, panels[key], sheets, colours)


def _colours(report: Report) -> dict[str, int]:
    """A backend has one colour in every plot."""
    timed = (each.backend for sheet in report.sheets.values() for each in sheet.readings if each.time_us or each.tflops)
    return {backend: index for index, backend in enumerate(dict.fromkeys(timed))}


def _families(sheets: Sequence[Sheet]) -> dict[str, list[_Cell]]:
    """A sweep may shrink the batch as the length grows, so batches part only where two share a length."""
    loose: dict[str, list[_Cell]] = defaultdict(list)
    for index, sheet in enumerate(sheets):
        for reading in sheet.readings:
            drawn = reading.time_us or reading.tflops or (reading.failed and not reading.target)
            if drawn and isinstance(reading.problem, (Case, Shape)):  # only attention has a length to plot against
                loose[_family(reading)].append((index, reading))
    families: dict[str, list[_Cell]] = defaultdict(list)
    for title, cells in loose.items():
        shapes = {(reading.problem.kv_len, reading.problem.batch) for _, reading in cells}
        parted = len(shapes) > len(dict(shapes))
        for cell in cells:
            families[f"{title}, batch {cell[1].problem.batch}" if parted else title].append(cell)
    return families


def _family(reading: Reading) -> str:
    problem = reading.problem
    if not isinstance(problem, Shape) and problem.kv_lens:
        return reading.case
    words = [word for word in re.split(r"-(?!\d)", reading.case)[1:] if not word.startswith("kv=")]
    queries = [f"query length {problem.seq_len}"] if problem.seq_len != problem.kv_len else []
    return ", ".join(filter(None, [" ".join(words), f"{problem.heads} heads of {problem.head_dim}", *queries]))


def _speed_plot(
    prefix: str, title: str, cells: Sequence[_Cell], sheets: Sequence[Sheet], colours: dict[str, int]
) -> Plot:
    lengths = sorted({reading.problem.kv_len for _, reading in cells})
    lines, by_run = len(lengths) > 1, bool(prefix)
    # Without the mask and the mode there is no count of FLOPs, so another tool's times stay times.
    speeds = all(reading.tflops for _, reading in cells if reading.time_us)
    memory_bound = all(reading.gbps for _, reading in cells if reading.time_us) and any(each.gbps for _, each in cells)
    unit = "GB/s" if memory_bound else "TFLOP/s" if speeds else "ms"
    series: dict[tuple[str, int], Series] = {}
    for index, reading in sorted(cells, key=lambda cell: cell[1].problem.kv_len):
        label, backend = sheets[index].label, reading.backend
        name, colour = (label, index) if by_run else (backend, colours.get(backend, len(colours)))
        line = series.setdefault((backend, index), Series(name, colour, backend, len(sheets) == 2 and not index))
        line.points.append(_point(reading, label, unit))
    shown = [series[key] for key in sorted(series, key=lambda key: (series[key].colour, key))]
    heading = prefix + (title if lines else cells[0][1].case)
    ticks = {float(length): f"{length // 1024}k" if length % 1024 == 0 else str(length) for length in lengths}
    dashes = (sheets[0].label, sheets[1].label) if len(sheets) == 2 else None
    subtitle = _subtitle(sheets, cells)
    if len(sheets) > _RUNS_TOGETHER and not by_run:
        subtitle = f"only in {sheets[cells[0][0]].label}; {subtitle}"
    return Plot("lines" if lines else "bars", heading, subtitle, unit, shown, "sequence length", ticks, True, dashes)


def _subtitle(sheets: Sequence[Sheet], cells: Sequence[_Cell]) -> str:
    if any(reading.status == UNCHECKED for _, reading in cells):
        return "dtype, causality, device and correctness unknown"
    devices = dict.fromkeys(sheet.run.environment.device for sheet in sheets if sheet.run)
    seen = sheets[0].run.environment if len(sheets) == 1 and sheets[0].run else None
    versions = {"torch": seen.torch, "Triton": seen.triton} if seen else {}
    return ", ".join(filter(None, [*devices, *(f"{name} {number}" for name, number in versions.items() if number)]))


def _point(reading: Reading, label: str, unit: str) -> Point:
    place, length = f"{reading.backend} on {reading.case} in {label}", reading.problem.kv_len
    if reading.failed:
        return Point(length, None, None, f"{reading.status}: {place}", reading.status)
    time_us = reading.time_us
    speed, of_speed = (reading.gbps, unit) if unit == "GB/s" else (reading.tflops, "TFLOP/s")
    figures = [f"{figure(speed)} {of_speed}" if speed else "", microseconds(time_us) if time_us else ""]
    hint = f"{', '.join(filter(None, figures))}: {place}"
    if unit == "ms":
        span = reading.span_us and (reading.span_us[0] / 1000, reading.span_us[1] / 1000)
        return Point(length, time_us and time_us / 1000, span, hint)
    if not (reading.span_us and speed and time_us):
        return Point(length, speed, None, hint)
    fastest, slowest = reading.span_us
    return Point(length, speed, (speed * time_us / slowest, speed * time_us / fastest), hint)


def trend_plots(report: Report) -> Iterator[Plot]:
    colours = _colours(report) if report.trends else {}
    for trend in (each for each in report.trends if each.levels):
        series = [_history(level, trend.labels, colours[level.backend]) for level in trend.levels]
        events = [
            Event(index - 0.5, str(number), VERDICT_TONES[step.verdict.exit_code], trend_sections.changes(step))
            for number, (index, step) in enumerate(trend_sections.marked_steps(trend).items(), 1)
        ]
        events = [replace(event, hint=event.hint or "no change in the toolchain") for event in events]
        ticks = {float(index): date for index, date in enumerate(trend.dates)}
        title, subtitle = f"trend of {trend.runs[-1].name}", "geometric mean over each backend's cases"
        yield Plot("lines", title, subtitle, "TFLOP/s", series, ticks=ticks, events=events)


def _history(level: Level, labels: Sequence[str], colour: int) -> Series:
    points = [
        Point(index, value, None, f"{f'{figure(value)} TFLOP/s' if value else 'not timed'}: {level.backend} in {label}")
        for index, (value, label) in enumerate(zip(level.tflops, labels, strict=True))
    ]
    return Series(level.backend, colour, level.backend, points=points)


def by_file_name(plots: Iterable[Plot]) -> dict[str, Plot]:
    named: dict[str, Plot] = {}
    counts: Counter[str] = Counter()
    for plot in plots:
        stem = clipped(re.sub(r"[^a-z0-9_=]+", "-", plot.title.lower()).strip("-"), _FILE_NAME_LENGTH)
        counts[stem] += 1
        named[f"{stem}.{counts[stem]}.svg" if counts[stem] > 1 else f"{stem}.svg"] = plot
    return named
