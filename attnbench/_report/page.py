"""Lines and tables that fit a terminal. Nothing here reads markup, so every string stays text."""

from __future__ import annotations

import itertools
import re
import shutil
from collections.abc import Iterable, Sequence

from rich.cells import cell_len, chop_cells
from rich.style import Style

from attnbench._compare.findings import Verdict
from attnbench._report.blocks import VERDICT_TONES, Mark, Row, Table
from attnbench._text import one_line

STYLES = {"": "", "good": "green", "bad": "red", "warn": "yellow", "dim": "dim"}
# A pipe mostly ends in a pager or a log, neither of which is any wider.
_PIPE_WIDTH = 80
# Lines much longer than this are hard to follow; below the least, indents leave no room for words.
_WIDEST, _NARROWEST = 120, 40
_GAP = "  "
_HANG = 2
# A heading of up to this length is a name, and widens its column; a longer one wraps.
_HEADING_WIDTH = 16
# Up to this many columns of words are folded to fit. More go on in a second table.
_MOST_FOLDED = 4
# Where a line may break, the best first. Names hold dashes, and break at one only if they are longer than a line.
_WORDS = (re.compile(r"(?<= )"), re.compile(r"(?<=[-/+])"))
_CLAUSES = (re.compile(r"(?<=[,.] )"), *_WORDS)


class Page:
    def __init__(self, *, colour: bool) -> None:
        self._lines: list[str] = []
        self._colour = colour
        self._width = min(max(shutil.get_terminal_size((_PIPE_WIDTH, 24)).columns, _NARROWEST), _WIDEST)

    def line(self, text: str = "", style: str = "", indent: int = 0, hang: int = _HANG) -> None:
        """A line that wraps goes on `hang` further in. An empty one is never doubled."""
        if text:
            self._write(_wrapped(one_line(text), self._width - indent, hang), style, indent, hang)
        elif self._lines and self._lines[-1]:
            self._lines.append("")

    def counts(self, text: str) -> None:
        """Wrapped at commas, so that no number is parted from its words."""
        self._write(_wrapped(one_line(text), self._width, _HANG, _CLAUSES), "", 0, _HANG)

    def pairs(self, pairs: Sequence[tuple[str, str]], indent: int) -> None:
        """Names with their figures in a column, or under them where that is too wide."""
        pairs = [(one_line(name), one_line(figures)) for name, figures in pairs]
        fitting = [(name, figures) for name, figures in pairs if self._fits(indent, name, _GAP, figures)]
        column = max((len(name) for name, _ in fitting), default=0)
        for name, figures in pairs:
            if self._fits(indent, name, _GAP, figures):
                padded = name.ljust(column) if self._fits(indent + column, _GAP, figures) else name
                self._lines.append(f"{' ' * indent}{padded}{_GAP}{figures}")
                continue
            self.line(name, indent=indent)
            if figures:
                self.line(figures, indent=indent + _HANG)

    def command(self, text: str, indent: int) -> None:
        """Never wrapped, so that it can be copied."""
        self._lines.append(" " * indent + self._styled(one_line(text), "cyan"))

    def table(self, headers: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
        """The first `left` columns hold words, and the others figures."""
        self.draw(Table(headers, [Row([*row, *[""] * (len(headers) - len(row))]) for row in rows], left))

    def draw(self, table: Table) -> None:
        if table.by_case:
            table = Table([f"case and {table.headers[0]}", *table.headers[1:]], table.rows, table.left, table.caption)
        widths = _natural_widths(table)
        if table.caption:
            self.line()
            self.line(table.caption, "dim")
        bands = [list(range(len(widths)))]
        if len(widths) > min(table.left, _MOST_FOLDED) and _span(widths) > self._width:
            widths[0] = min(widths[0], self._width // 3)
            bands = self._bands(widths)
        for band in bands:
            self.line()
            self._band(table, self._narrowed({column: widths[column] for column in band}))

    def notes(self, notes: Sequence[str]) -> None:
        if notes:
            self.line()
        for note in notes:
            self.line(f"Note: {note}", "yellow")

    def verdict(self, verdict: Verdict) -> None:
        """Never wrapped, since the last line is read alone."""
        self._lines.append(self._styled(one_line(verdict.text), f"bold {STYLES[VERDICT_TONES[verdict.exit_code]]}"))

    def __str__(self) -> str:
        return "".join(line.rstrip(" ") + "\n" for line in self._lines)

    def _write(self, pieces: Sequence[str], style: str, indent: int, hang: int) -> None:
        for index, piece in enumerate(pieces):
            self._lines.append(" " * (indent + hang if index else indent) + self._styled(piece, style))

    def _fits(self, indent: int, *texts: str) -> bool:
        return indent + sum(map(cell_len, texts)) <= self._width

    def _styled(self, text: str, style: str) -> str:
        return Style.parse(style).render(text) if self._colour and style else text

    def _bands(self, widths: Sequence[int]) -> list[list[int]]:
        """The columns of each table that a wide one is cut into. All begin with the first."""
        bands = [[0]]
        for column in range(1, len(widths)):
            wanted = [widths[each] for each in [*bands[-1], column]]
            if len(bands[-1]) > 1 and _span(wanted) > self._width:
                bands.append([0])
            bands[-1].append(column)
        return bands

    def _narrowed(self, widths: dict[int, int]) -> dict[int, int]:
        widths = {column: min(width, self._width) for column, width in widths.items()}
        while _span(list(widths.values())) > self._width:
            widths[max(widths, key=widths.__getitem__)] -= 1
        return widths

    def _band(self, table: Table, widths: dict[int, int]) -> None:
        self._row(table.headers, widths, table.left, style="bold")
        self._lines.append(self._styled("-" * _span(list(widths.values())), "dim"))
        for case, rows in itertools.groupby(table.rows, lambda row: row.case):
            if case:
                self.line(case)
            for row in rows:
                self._row(row.entries, widths, table.left, indent=_HANG if case else 0)

    def _row(
        self, entries: Sequence[str | Mark], widths: dict[int, int], left: int, indent: int = 0, style: str = ""
    ) -> None:
        columns = []
        for column, width in widths.items():
            entry, margin = entries[column], "" if column else " " * indent
            look = STYLES[entry.tone] if isinstance(entry, Mark) else style
            lines = []
            for piece in _wrapped(one_line(str(entry)), width - len(margin)):
                text, padding = margin + self._styled(piece, look), " " * (width - len(margin) - cell_len(piece))
                lines.append(text + padding if column < left else padding + text)
            columns.append(lines)
        for pieces in itertools.zip_longest(*columns):
            filled = zip(pieces, widths.values(), strict=True)
            self._lines.append(_GAP.join(piece or " " * width for piece, width in filled))


def _natural_widths(table: Table) -> list[int]:
    widths = [max(cell_len(one_line(header)), 1) for header in table.headers]
    if len(widths) > _MOST_FOLDED:
        widths = [min(width, _HEADING_WIDTH) for width in widths]
    for row in table.rows:
        for column, entry in enumerate(row.entries):
            indent = _HANG if row.case and not column else 0
            widths[column] = max(widths[column], indent + cell_len(one_line(str(entry))))
    return widths


def _span(widths: Sequence[int]) -> int:
    return sum(widths) + len(_GAP) * (len(widths) - 1)


def _wrapped(text: str, width: int, hang: int = 0, breaks: Sequence[re.Pattern[str]] = _WORDS) -> list[str]:
    if cell_len(text) <= width:
        return [text]
    lines = [""]
    for piece in _pieces(text, max(width - hang, 2), breaks):
        if lines[-1].strip() and cell_len(lines[-1] + piece.rstrip(" ")) > (width - hang if lines[1:] else width):
            lines.append("")
        lines[-1] += piece
    return [line.strip(" ") for line in lines]


def _pieces(text: str, width: int, breaks: Sequence[re.Pattern[str]]) -> list[str]:
    if cell_len(text.rstrip(" ")) <= width:
        return [text]
    if not breaks:
        return chop_cells(text, width)
    return [piece for part in breaks[0].split(text) for piece in _pieces(part, width, breaks[1:])]
