"""What a report says of how far the cells were checked."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import astuple

from attnbench._compare import summaries
from attnbench._compare.findings import Checked, CodeChange
from attnbench._compare.gaps import Gap, Requirement, Why
from attnbench._grouping import grouped
from attnbench._model.case import Case
from attnbench._report import phrases
from attnbench._report.blocks import Group, Member, Row, Table, Tone
from attnbench._text import counted

UNCHECKED = "unchecked"
# These hold for whole backends or runs, so a list of cells would tell nothing more.
_COUNTED_ONLY = (Why.OTHER_DEVICE, Why.OTHER_TIMER, Why.NO_GPU, Why.UNSUPPORTED)
# Nearly every cell has another, so they do not part the groups.
_OWN_DETAILS = (Why.SMALLER_SHAPE, Why.UNSUPPORTED)


def checked_table(checked: Sequence[Checked]) -> Table:
    headers = ["checked", "cells", "numerics", "smaller shape", "compiled code", "times", "outcomes"]
    rows = [Row([str(value or "-") for value in astuple(each)], each.backend) for each in checked]
    return Table(headers, rows).without_empty_columns()


def code_table(code: Sequence[CodeChange]) -> Table:
    targets = {each.target for each in code}
    rows = []
    for each in sorted(code, key=lambda each: (each.backend, each.kernel, each.target)):
        kinds = ", ".join(
            dict.fromkeys(f"D={case.head_dim}" if isinstance(case, Case) else case.brief for case in each.cases)
        )
        name = " ".join(filter(None, [each.kernel, each.target if len(targets) > 1 else ""]))
        stage = (
            f"other {each.first_differing_stage}, with the same figures" if each.first_differing_stage else "nothing"
        )
        rows.append(
            Row(
                [
                    name if each.backend == each.kernel else f"{each.backend}: {name}",
                    kinds,
                    "; ".join(each.changes) or stage,
                ],
                each.backend,
            )
        )
    return Table(["compiled code", "for", "what changed"], rows, left=3)


def gap_groups(gaps: Sequence[Gap], required: Collection[Requirement]) -> list[Group]:
    """Worst first. Those that `--require` refuses always list their cells."""
    found = grouped(gaps, lambda gap: (gap.why, gap.side, "" if gap.why in _OWN_DETAILS else gap.detail))
    return [_group(cells, required) for why in Why for cells in found.values() if cells[0].why is why]


def gap_text(gap: Gap) -> str:
    """For one cell."""
    return f"{summaries.gap_phrase(gap.why, gap.side, 'this cell')}: {_detail(gap)}".removesuffix(": ")


def _detail(gap: Gap) -> str:
    return f"at {gap.detail}" if gap.why is Why.SMALLER_SHAPE else gap.detail


def _group(gaps: Sequence[Gap], required: Collection[Requirement]) -> Group:
    first, requirement = gaps[0], gaps[0].why.requirement
    members = [Member(gap.backend, phrases.cell(gap), _detail(gap)) for gap in gaps]
    backends = ", ".join(dict.fromkeys(gap.backend for gap in gaps))
    headline = f"{backends}: {summaries.gap_phrase(first.why, first.side, counted(len(gaps), 'cell'))}"
    listed = requirement in required or first.why not in _COUNTED_ONLY
    tone: Tone = "bad" if requirement in required else "warn" if listed else "dim"
    return Group(UNCHECKED, tone, headline, members, "" if first.why in _OWN_DETAILS else first.detail, listed=listed)
