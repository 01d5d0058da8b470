"""A report for a terminal or a pipe. The verdict comes last, where the eye is when the output stops."""

from __future__ import annotations

from attnbench._report.blocks import Group, Groups, Notes, Section
from attnbench._report.page import STYLES, Page
from attnbench._report.reports import Report
from attnbench._text import counted

# A few screens in all. Groups come worst first, and the rest are counted.
_GROUPS_LISTED = 25
_REASONS_LISTED = 60
_CELLS_LISTED = 8
_EVIDENCE_LISTED = 4
_ALL = "(--format json lists all)"


def render(report: Report, *, colour: bool = False) -> str:
    page = Page(colour=colour)
    for section in report.sections:
        _section(page, section)
    if not report.sections[-1].coverage:
        page.line()
    page.verdict(report.verdict)
    return str(page)


def _section(page: Page, section: Section) -> None:
    page.line()
    for text, style in ((section.title, "bold"), (section.setting, "")):
        if text:
            page.line(text, style)
    for block in section.blocks:
        if isinstance(block, Notes):
            page.notes(block.lines)
        elif isinstance(block, Groups):
            _groups(page, block)
        elif block.rows:
            page.draw(block)
    if section.coverage:
        page.line()
        page.counts(section.coverage)


def _groups(page: Page, block: Groups) -> None:
    most = _REASONS_LISTED if block.brief else _GROUPS_LISTED
    if block.groups:
        page.line()
    for group in block.groups[:most]:
        (_reason if block.brief else _group)(page, group)
    if rest := block.beyond(most):
        page.line()
        page.line(f"and {rest} {_ALL}", "bold")


def _reason(page: Page, group: Group) -> None:
    cells, known = counted(len(group.members), "cell"), f" (known: {group.known})" if group.known else ""
    page.line(f"{group.members[0].backend}, {cells}, {group.kind}: {group.cause}{known}", STYLES[group.tone])


def _group(page: Page, group: Group) -> None:
    first = group.members[0]
    page.line()
    page.line(f"{group.title}  {group.headline}", f"bold {STYLES[group.tone]}")
    if group.cause:
        page.line(group.cause, indent=2, hang=0)
    if not group.listed:
        return
    page.pairs(group.listing(_CELLS_LISTED), indent=4)
    if len(group.members) > _CELLS_LISTED:
        page.line(f"and {len(group.members) - _CELLS_LISTED} more {_ALL}", "dim", 4)
    for line in first.evidence[:_EVIDENCE_LISTED]:
        page.line(f"evidence: {line}", indent=2)
    if group.known:
        page.line(f"known: {group.known}", indent=2)
    elif first.suspect:
        page.line(f"suspect: {group.suspect}", indent=2)
    if first.command and group.tone == "bad":
        page.command(first.command, 2)
