"""A report that fits a pull-request comment."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from attnbench._report.blocks import Group, Groups, Notes, Section, Table
from attnbench._report.reports import Report
from attnbench._text import clipped, one_line

# GitHub refuses a comment of over 65,536 characters. Counted in bytes, with room for a workflow's own lines.
MAX_BYTES = 60_000
_ELSEWHERE = "`--format html` and `--format json` hold everything."
# Nothing longer is a command that anyone would copy, and one that is cut short must not be run.
_LONGEST_COMMAND = 1500
# Only absurd names make one longer.
_LONGEST_VERDICT = 3000
# A table of more rows than this is folded away, so that it does not bury the discussion.
_UNFOLDED_ROWS = 20

# Escaping does not stop GitHub from making these into mentions, links, emoji or formulas. A code span does.
_LIVE_WORD = re.compile(r"[@$]|#\d|://|www\.|:\w+:|\bGH-\d", re.IGNORECASE)
_OWN_COMMAND = re.compile(r"((?<!\S)`attnbench [a-z -]*[a-z]`(?=[ .,]|$))")
_MARKUP = re.compile(r"[\\`*\[\]#~|]|(?<![^\W_])_|_(?![^\W_])")
_LIST_MARKER = re.compile(r"^(\d*)([-+=.)])(?= |$|[-=])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;"})


@dataclass(frozen=True)
class _Limits:
    groups: int
    cells: int
    rows: int
    columns: int
    notes: int
    characters: int


# Tried in turn until the report fits.
_LIMITS = (
    _Limits(groups=40, cells=8, rows=300, columns=24, notes=40, characters=600),
    _Limits(groups=20, cells=4, rows=60, columns=16, notes=20, characters=400),
    _Limits(groups=8, cells=2, rows=24, columns=12, notes=12, characters=300),
    _Limits(groups=2, cells=1, rows=10, columns=10, notes=6, characters=200),
)


def render(report: Report, *, colour: bool = False) -> str:
    last_line = escaped(clipped(report.verdict.text, _LONGEST_VERDICT))
    room = MAX_BYTES - _size([last_line])
    for limits in _LIMITS:
        paragraphs = list(_Writer(limits).report(report))
        if _size(paragraphs) <= room:
            break
    else:
        paragraphs = _cut(paragraphs, room)
    return "\n\n".join([*paragraphs, last_line]) + "\n"


def _size(paragraphs: Sequence[str]) -> int:
    return sum(len(paragraph.encode()) + len("\n\n") for paragraph in paragraphs)


def _cut(paragraphs: Sequence[str], room: int) -> list[str]:
    """Between paragraphs, so that no table or fence is left open."""
    notice = f"**The report is cut here to fit a comment.** {_ELSEWHERE}"
    kept, room = [], room - _size([notice])
    for paragraph in paragraphs:
        if (room := room - _size([paragraph])) < 0:
            break
        kept.append(paragraph)
    return [*kept, notice]


def escaped(text: str, *, in_table: bool = False) -> str:
    """Text that renders as itself, on one line."""
    pieces = _OWN_COMMAND.split(one_line(text).strip())
    pieces[::2] = [" ".join(_word(word, in_table) for word in piece.split(" ")) for piece in pieces[::2]]
    return _LIST_MARKER.sub(r"\1\\\2", "".join(pieces))


def _word(word: str, in_table: bool) -> str:
    if not _LIVE_WORD.search(word):
        plain = _MARKUP.sub(r"\\\g<0>", word).translate(_ENTITIES)
        return plain if plain == "->" else plain.replace(">", "&gt;")
    ticks, padding = _ticks(word, 1), " " if "`" in word else ""
    code = word.replace("|", "\\|") if in_table else word
    return f"{ticks}{padding}{code}{padding}{ticks}"


def _ticks(text: str, fewest: int) -> str:
    return "`" * max(fewest, max(map(len, re.findall("`+", text)), default=0) + 1)


def fenced(lines: Sequence[str], language: str) -> str:
    body = "\n".join(map(one_line, lines))
    return f"{_ticks(body, 3)}{language}\n{body}\n{_ticks(body, 3)}"


def whole_table(table: Table) -> str:
    """Not folded away."""
    return "\n".join(_Writer(_LIMITS[0]).lines(table))


class _Writer:
    def __init__(self, limits: _Limits) -> None:
        self._most = limits

    def report(self, report: Report) -> Iterator[str]:
        yield f"## {self._text(report.verdict.headline)}"
        for label, counts in report.coverage:
            yield f"{self._text(label)}: {escaped(counts)}"
        for section in sorted(report.sections, key=_place):
            yield from self._section(section)

    def _text(self, text: str, *, in_table: bool = False) -> str:
        return escaped(clipped(text, self._most.characters), in_table=in_table)

    def _section(self, section: Section) -> Iterator[str]:
        if section.title:
            yield f"### {self._text(section.title)}"
        if section.setting:
            yield self._text(section.setting)
        for block in sorted(section.blocks, key=_is_of_cells):
            if isinstance(block, Notes):
                yield from self._notes(block.lines)
            elif isinstance(block, Groups):
                yield from self._groups(block)
            elif block.rows:
                yield self._table(block)

    def _notes(self, notes: Sequence[str]) -> Iterator[str]:
        lines = [f"- Note: {self._text(note)}" for note in notes[: self._most.notes]]
        if len(notes) > len(lines):
            lines.append(f"- And {len(notes) - len(lines)} more notes. {_ELSEWHERE}")
        if lines:
            yield "\n".join(lines)

    def lines(self, table: Table) -> list[str]:
        first = ["case"] if table.by_case else []
        rows = [[*([row.case] if first else []), *map(str, row.entries)] for row in table.rows[: self._most.rows]]
        headers = [*first, *table.headers]
        rule = ["---" if index < table.left + len(first) else "--:" for index in range(len(headers))]
        lines = [self._line(headers), f"| {' | '.join(rule[: self._most.columns])} |", *map(self._line, rows)]
        if len(table.rows) > len(rows) or len(headers) > self._most.columns:
            lines += ["", f"This is part of a table of {len(table.rows)} rows and {len(headers)} columns. {_ELSEWHERE}"]
        return lines

    def _table(self, table: Table) -> str:
        lines = self.lines(table)
        text = "\n".join([self._text(table.caption), "", *lines] if table.caption else lines)
        if min(len(table.rows), self._most.rows) <= _UNFOLDED_ROWS:
            return text
        noun = "cells" if table.by_case else "rows"
        return f"<details><summary>{len(table.rows)} {noun}</summary>\n\n{text}\n\n</details>"

    def _line(self, entries: Sequence[str]) -> str:
        return f"| {' | '.join(self._text(entry, in_table=True) for entry in entries[: self._most.columns])} |"

    def _groups(self, block: Groups) -> Iterator[str]:
        for group in block.groups[: self._most.groups]:
            heading = f"**{escaped(group.title)}** {self._text(group.headline)}"
            if group.listed:
                yield "\n\n".join([heading, *self._findings(group)])
            else:
                yield f"{heading}: {self._text(group.cause)}" if group.cause else heading
        if rest := block.beyond(self._most.groups):
            yield f"**And {escaped(rest)}.** {_ELSEWHERE}"

    def _findings(self, group: Group) -> Iterator[str]:
        first, most = group.members[0], self._most.cells
        lines = [group.cause] if group.cause else []
        lines += [f"  {name}  {figures}".rstrip() for name, figures in group.listing(most)]
        if len(group.members) > most:
            lines.append(f"  and {len(group.members) - most} more")
        lines += [f"evidence: {line}" for line in first.evidence[:most]]
        yield fenced([clipped(line, self._most.characters) for line in lines], "text")
        if group.known:
            yield f"Known: {self._text(group.known)}"
        elif first.suspect:
            yield f"Suspect: {self._text(group.suspect)}"
        if group.tone == "bad" and 0 < len(first.command) <= _LONGEST_COMMAND:
            yield fenced([first.command], "sh")


def _place(section: Section) -> int:
    """Tables across environments are the best summary of many, and the bulk of a few."""
    return 0 if section.title else 1 if any(map(_is_of_cells, section.blocks)) else -1


def _is_of_cells(block: object) -> bool:
    return isinstance(block, Table) and block.by_case
