"""Draws a plot as SVG, for a page or a file of its own. ElementTree does the escaping."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from importlib import resources
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from attnbench._report.plots import Event, Plot, Point, Series
from attnbench._text import clipped, figure, one_line

_WIDTH, _MARGIN = 480, 12
_LEFT, _RIGHT, _TOP, _BOTTOM = 48, 456, 68, 250
_BARS_LEFT, _BARS_RIGHT, _ROW = 150, 410, 17
# Text cannot be measured here, so its room is reckoned from a generous width for a character.
_CHARACTER = 6.8
_COLOURS = 10  # as in plot.css; beyond them, and for readers who cannot tell them apart, the markers differ too
_MARKERS = ("m-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0", "m-2.7-2.7h5.4v5.4h-5.4z", "m0-3.8l3.6 6.4h-7.2z")
_CROSS = "m-3-3l6 6m0-6l-6 6"
_EVENTS_LISTED = 8

_Scale = Callable[[float], float]


def asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


def document(plot: Plot) -> str:
    root = _drawn(plot)
    root.set("xmlns", "http://www.w3.org/2000/svg")
    SubElement(root, "style").text = asset("plot.css")
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def inline(plot: Plot) -> str:
    """For a page that has plot.css."""
    return ElementTree.tostring(_drawn(plot), encoding="unicode")


def _drawn(plot: Plot) -> Element:
    root = Element("svg", {"class": "plot", "role": "img", "aria-label": one_line(f"{plot.unit}, {plot.title}")})
    _add(root, "rect", "paper", width="100%", height="100%", rx=6)
    _text(root, "heading", _MARGIN, 22, plot.title, room=(_WIDTH - 2 * _MARGIN) * 0.85)
    _text(root, "faint", _MARGIN, 38, plot.subtitle)
    bottom = _key(root, plot, _lines(root, plot) if plot.kind == "lines" else _bars(root, plot))
    root.attrib |= {"viewBox": f"0 0 {_WIDTH} {bottom:g}", "width": str(_WIDTH), "height": f"{bottom:g}"}
    return root


def _add(parent: Element, tag: str, look: str = "", hint: str = "", **attributes: float | str) -> Element:
    values = {name: value if isinstance(value, str) else f"{value:.4g}" for name, value in attributes.items()}
    element = SubElement(parent, tag, {"class": look, **values} if look else values)
    if hint:
        SubElement(element, "title").text = one_line(hint)
    return element


def _text(parent: Element, look: str, x: float, y: float, text: str, room: float = _WIDTH - 2 * _MARGIN) -> float:
    """Returns its width."""
    shown = clipped(one_line(text), int(room / _CHARACTER))
    _add(parent, "text", look, hint=text if shown != text else "", x=x, y=y).text = shown
    return len(shown) * _CHARACTER


def _group(root: Element, series: Series) -> Element:
    group = _add(root, "g", f"series c{series.colour % _COLOURS}{' dashed' if series.dashed else ''}")
    group.set("data-backend", one_line(series.backend))
    return group


def _marker(parent: Element, series: Series, x: float, y: float, hint: str = "") -> None:
    _add(parent, "path", "marker", hint, d=f"M{x:.1f} {y:.1f}{_MARKERS[series.colour % len(_MARKERS)]}")


def _round_ticks(plot: Plot) -> list[float]:
    """From zero, in steps of 1, 2 or 5, to beyond every point and interval."""
    values = [max(each.y, *each.span or (0,)) for series in plot.series for each in series.points if each.y]
    top = max(filter(math.isfinite, values), default=1.0)
    power = 10.0 ** math.floor(math.log10(top / 5))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor * 6 >= top)
    return [step * index for index in range(math.ceil(top / step) + 1)]


def _lines(root: Element, plot: Plot) -> float:
    """Returns where its drawing ends."""
    warp: _Scale = math.log if plot.logarithmic else float
    first, last, levels = warp(min(plot.ticks)), warp(max(plot.ticks)), _round_ticks(plot)

    def across(value: float) -> float:
        return _LEFT + 10 + (warp(value) - first) / (last - first) * (_RIGHT - _LEFT - 20)

    def up(value: float) -> float:
        return _BOTTOM - value / levels[-1] * (_BOTTOM - _TOP)

    _text(root, "faint", _MARGIN, _TOP - 12, plot.unit)
    for level in levels:
        _add(root, "path", "grid", d=f"M{_LEFT} {up(level):.1f}H{_RIGHT}")
        _text(root, "faint end", _LEFT - 5, up(level) + 4, f"{level:g}")
    _x_axis(root, plot, across)
    labelled = _events(root, plot.events, across)
    crosses: Counter[float] = Counter()
    for series in plot.series:
        _line(_group(root, series), series, across, up, crosses)
    y = _key_row(root, list({each.name: each for each in plot.series}.values()), _BOTTOM + (54 if plot.x_name else 40))
    return _remarks(root, [f"{event.label}: {event.hint}" for event in labelled], y)


def _events(root: Element, events: Sequence[Event], across: _Scale) -> list[Event]:
    """Returns those that there was room to number. A nightly build changes every day, so regressions go first."""
    labelled: list[Event] = []
    for event in sorted(events, key=lambda each: (each.tone != "bad", -each.x)):
        x, room = across(event.x), len(events[-1].label) * _CHARACTER + 4
        if len(labelled) < _EVENTS_LISTED and all(abs(x - across(other.x)) >= room for other in labelled):
            labelled.append(event)
            _text(root, f"middle {event.tone}", x, _TOP - 10, event.label)
        end = _BOTTOM if event in labelled or event.tone == "bad" else _TOP
        _add(root, "path", f"event {event.tone}", event.hint, d=f"M{x:.1f} {_TOP - 6}V{end}")
    return sorted(labelled, key=lambda event: event.x)


def _x_axis(root: Element, plot: Plot, across: _Scale) -> None:
    """Labels that would touch are left out, the powers of two and the ends last."""
    ends = (min(plot.ticks), max(plot.ticks))
    taken: list[tuple[float, float]] = []
    for value in sorted(plot.ticks, key=lambda each: (each not in ends, plot.logarithmic and math.log2(each) % 1 > 0)):
        half = len(plot.ticks[value]) * _CHARACTER / 2 + 2
        x = min(max(across(value), half), _WIDTH - half - 2)
        if all(abs(x - other) >= half + reach for other, reach in taken):
            taken.append((x, half))
            _add(root, "path", "grid", d=f"M{across(value):.1f} {_BOTTOM}v4")
            _text(root, "faint middle", x, _BOTTOM + 16, plot.ticks[value])
    if plot.x_name:
        _text(root, "faint middle", (_LEFT + _RIGHT) / 2, _BOTTOM + 32, plot.x_name)


def _line(group: Element, series: Series, across: _Scale, up: _Scale, crosses: Counter[float]) -> None:
    """`crosses` counts those drawn at each place, so that the next goes beside them."""
    for _, stretch in itertools.groupby(series.points, lambda point: point.y is None):
        if corners := [f"{across(point.x):.1f},{up(point.y):.1f}" for point in stretch if point.y]:
            _add(group, "polyline", "line", points=" ".join(corners))
    for point in series.points:
        x = across(point.x)
        if not point.y:
            _add(group, "path", "cross", point.hint, d=f"M{x + 7 * crosses[x]:.1f} {_BOTTOM}{_CROSS}")
            crosses[x] += 1
            continue
        if point.span:
            low, high = map(up, point.span)
            _add(group, "path", "interval", d=f"M{x - 4:.1f} {low:.1f}h8m-4 0V{high:.1f}m-4 0h8")
        _marker(group, series, x, up(point.y), point.hint)


def _bars(root: Element, plot: Plot) -> float:
    scale, y, named = (_BARS_RIGHT - _BARS_LEFT) / _round_ticks(plot)[-1], float(_TOP), ""
    _text(root, "faint", _BARS_LEFT, _TOP - 12, plot.unit)
    for series in plot.series:
        group = _group(root, series)
        if series.name != named:
            y, named = y + 4, series.name
            _text(group, "end", _BARS_LEFT - 8, y + 4, series.name, room=_BARS_LEFT - _MARGIN)
        _bar(group, series.points[0], y, scale)
        y += _ROW
    return y + 10


def _bar(group: Element, point: Point, y: float, scale: float) -> None:
    if not point.y:
        _text(group, "bad", _BARS_LEFT, y + 4, point.status)
        return
    low, high = (_BARS_LEFT + value * scale for value in point.span or (point.y, point.y))
    _add(group, "rect", "bar", point.hint, x=_BARS_LEFT, y=y - 6, width=point.y * scale, height=12)
    if point.span:
        _add(group, "path", "interval ink", d=f"M{low:.1f} {y - 3:g}v6m0-3H{high:.1f}m0-3v6")
    _text(group, "faint", high + 5, y + 4, figure(point.y))


def _key(root: Element, plot: Plot, top: float) -> float:
    """Says what dashes and crosses mean. Returns the height of the whole."""
    remarks = []
    if plot.dashes:
        looks = ("dashed", "solid") if plot.kind == "lines" else ("pale", "solid")
        remarks.append("; ".join(f"{look}: {clipped(run, 24)}" for look, run in zip(looks, plot.dashes, strict=True)))
    if plot.kind == "lines" and any(not point.y for series in plot.series for point in series.points):
        remarks.append("a cross on the axis: no time, as the cell failed" if plot.x_name else "a cross: not timed")
    return _remarks(root, remarks, top) - 4


def _remarks(root: Element, remarks: Sequence[str], y: float) -> float:
    for remark in remarks:
        _text(root, "faint", _MARGIN, y, remark)
        y += _ROW
    return y


def _key_row(root: Element, entries: Sequence[Series], y: float) -> float:
    x = float(_MARGIN)
    for series in entries:
        if x > _MARGIN and x + 14 + len(series.name) * _CHARACTER > _WIDTH - _MARGIN:
            x, y = _MARGIN, y + _ROW
        group = _group(root, Series(series.name, series.colour, series.backend))
        _marker(group, series, x + 4, y - 4)
        x += 24 + _text(group, "", x + 12, y, series.name, room=_WIDTH - 2 * _MARGIN - 14)
    return y + _ROW
