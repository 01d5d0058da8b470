"""What a report says, apart from its looks. The terminal, Markdown and HTML views each draw these."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from attnbench._text import counted

Tone = Literal["", "good", "bad", "warn", "dim"]
VERDICT_TONES: dict[int, Tone] = {0: "good", 1: "bad", 3: "warn"}


@dataclass(frozen=True)
class Mark:
    """An entry of a table that is more than its text."""

    text: str
    tone: Tone = ""
    fill: float | None = None  # of a bar, from 0 to 1
    hint: str = ""

    def __str__(self) -> str:
        return self.text


@dataclass
class Row:
    entries: Sequence[str | Mark]
    backend: str = ""
    case: str = ""  # neighbouring rows of one case are set under it


@dataclass
class Table:
    headers: Sequence[str]
    rows: list[Row]
    left: int = 1  # this many columns hold words, and the others figures
    caption: str = ""

    @property
    def by_case(self) -> bool:
        return any(row.case for row in self.rows)

    def without_empty_columns(self) -> Table:
        columns = range(len(self.headers))
        kept = [each for each in columns if not each or any(str(row.entries[each]).strip("-") for row in self.rows)]
        rows = [Row([row.entries[each] for each in kept], row.backend, row.case) for row in self.rows]
        return Table([self.headers[each] for each in kept], rows, sum(each < self.left for each in kept), self.caption)


@dataclass
class Notes:
    lines: Sequence[str]


@dataclass
class Member:
    backend: str
    cell: str
    cause: str
    evidence: Sequence[str] = ()
    suspect: str = ""
    command: str = ""


@dataclass
class Group:
    """Cells with one cause. The first one's evidence and command stand for all."""

    kind: str  # of finding, or a status
    tone: Tone
    headline: str
    members: list[Member]
    cause: str = ""  # empty where each member has figures of its own
    known: str = ""
    detail: str = ""
    listed: bool = True  # whether a short view names the members

    @property
    def title(self) -> str:
        return f"{self.kind} (known)" if self.known else self.kind

    @property
    def backends(self) -> list[str]:
        return list(dict.fromkeys(member.backend for member in self.members))

    @property
    def suspect(self) -> str:
        first = self.members[0]
        shared = all(member.suspect == first.suspect for member in self.members)
        return first.suspect if shared else f"{first.suspect}, for the first cell; others have another"

    def listing(self, most: int) -> list[tuple[str, str]]:
        """The first members' names, each with what the group's cause does not say."""
        several = len(self.backends) > 1
        return [
            (f"{member.backend} {member.cell}" if several else member.cell, "" if self.cause else member.cause)
            for member in self.members[:most]
        ]


@dataclass
class Groups:
    groups: list[Group]
    brief: bool = False  # a line for each is enough, since a table has their cells

    def beyond(self, most: int) -> str:
        """What a view leaves out if it stops after so many."""
        cells: Counter[str] = Counter()
        for group in self.groups[most:]:
            cells[group.title] += len(group.members)
        kinds = ", ".join(f"{count} {kind}" for kind, count in cells.items())
        return f"{counted(len(self.groups) - most, 'more cause')}: {kinds}" if cells else ""


@dataclass
class Section:
    title: str = ""
    setting: str = ""
    blocks: list[Table | Notes | Groups] = field(default_factory=list)
    coverage: str = ""
    environment: str = ""  # the one that it is about
