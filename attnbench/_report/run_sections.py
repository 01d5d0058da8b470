"""What a report says about one run."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Hashable

from attnbench._compare.gaps import Requirement, Why
from attnbench._grouping import grouped
from attnbench._model.message import Message
from attnbench._model.result import Status
from attnbench._report import extent
from attnbench._report.blocks import Group, Groups, Mark, Member, Notes, Row, Section, Table
from attnbench._report.sheets import UNCHECKED, UNKNOWN, Reading, Sheet
from attnbench._text import counted, figure, microseconds, share, size

_NOTE = "note"
_SAID_NOWHERE_ELSE = (Why.SMALLER_SHAPE, Why.NO_REFERENCE, Why.NO_OUTCOME)


def section(sheet: Sheet, *, cells: bool = True, required: Collection[Requirement] = ()) -> Section:
    blocks: list[Table | Notes | Groups] = [*([cell_table(sheet)] if cells else []), reasons(sheet)]
    # The table and the reasons have the other gaps.
    gaps = [gap for gap in sheet.unchecked if gap.why in _SAID_NOWHERE_ELSE or gap.why.requirement in required]
    blocks += [Groups(extent.gap_groups(gaps, required))] if gaps else []
    blocks.append(Notes(sheet.notes))
    title = f"{sheet.label}: {sheet.toolchain}" if sheet.toolchain else sheet.label
    return Section(title, sheet.setting, blocks, sheet.coverage, sheet.label)


def cell_table(sheet: Sheet) -> Table:
    by_case = grouped((each for each in sheet.readings if not each.skipped), lambda each: each.case)
    unit = "GB/s" if all(each.gbps for each in sheet.readings if each.tflops) else "TFLOP/s"
    rows = [_row(reading, unit) for readings in by_case.values() for reading in sorted(readings, key=_rank)]
    header = ["backend", "status", "launches", "time", unit, "%peak", "speed-up", "memory", "error", "of bound"]
    return Table(header, rows, left=2).without_empty_columns()


def _rank(reading: Reading) -> tuple[bool, float]:
    """The fastest first, among those known to be right. The others keep their order."""
    right = reading.status == Status.OK.value
    return not right, reading.time_us if right and reading.time_us else math.inf


def _speed(reading: Reading, unit: str) -> str:
    if reading.gbps:
        return f"{figure(reading.gbps)} GB/s".removesuffix(f" {unit}")
    return figure(reading.tflops) if reading.tflops else "-"


def _row(reading: Reading, unit: str) -> Row:
    no_error = {Status.OK.value: UNCHECKED, UNCHECKED: UNKNOWN}.get(reading.status, "")
    no_error = "" if reading.compared else no_error
    entries: list[str | Mark] = [
        f"{reading.backend} {reading.target}".rstrip(),
        Mark(reading.status, reading.tone, hint=reading.cause),
        f"{reading.launches:,}" if reading.launches else "-",
        microseconds(reading.time_us) if reading.time_us else "-",
        _speed(reading, unit),
        share(reading.share_of_peak) if reading.share_of_peak else "-",
        f"{figure(reading.speedup)}x" if reading.speedup else "-",
        "-" if reading.memory_bytes is None else size(reading.memory_bytes),
        no_error if reading.error is None else f"{reading.error:.1e}",
        "" if reading.share_of_bound is None else share(reading.share_of_bound),
    ]
    return Row(entries, reading.backend, reading.case)


def reasons(sheet: Sheet) -> Groups:
    """Why cells failed, were skipped or were checked less, with those of one cause together."""
    found: dict[tuple[str, str, Hashable, str], list[Reading]] = defaultdict(list)
    for reading in sorted(sheet.readings, key=lambda each: not each.failed):
        if reading.failed or reading.skipped:
            found[reading.backend, reading.status, Message(reading.cause).gist, reading.known].append(reading)
        for note in reading.notes:
            found[reading.backend, _NOTE, note, ""].append(reading)
    groups = [
        _group(kind, str(cause) if kind == _NOTE else readings[0].cause, readings)
        for (_, kind, cause, _), readings in found.items()
    ]
    return Groups(sorted(groups, key=lambda group: (group.tone == "dim", group.members[0].backend)), brief=True)


def _group(kind: str, cause: str, readings: list[Reading]) -> Group:
    first = readings[0]
    headline = f"{first.backend}: {counted(len(readings), 'cell')}"
    members = [Member(each.backend, each.cell, cause if kind == _NOTE else each.cause) for each in readings]
    if kind == _NOTE or first.skipped:
        return Group(kind, "dim", headline, members, cause, listed=False)
    return Group(kind, first.tone, headline, members, first.cause, first.known, first.detail)
