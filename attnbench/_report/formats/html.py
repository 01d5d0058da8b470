"""A report as one page that needs no other file, no network and no script."""

from __future__ import annotations

import base64
import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import replace

import jinja2
from markupsafe import Markup

from attnbench._compare.findings import Diff
from attnbench._report import diff_sections, overviews, plots, run_sections, svg
from attnbench._report.blocks import VERDICT_TONES, Groups, Mark, Notes, Section, Table
from attnbench._report.reports import Report
from attnbench._report.sheets import Sheet
from attnbench._text import counted, one_line, printable

# What goes beyond these is folded away. A browser lays out nothing that is folded, so a large page opens at once.
_UNFOLDED = {
    "groups_unfolded": 20,
    "cells_unfolded": 5,
    "rows_unfolded": 24,
    "cell_rows_unfolded": 100,
}
# Plots stand above the findings, and must not push those out of sight.
_PLOTS_UNFOLDED, _PLOTS_ABOVE_FINDINGS = 12, 2
# Some 20 kB each. A suite with more kinds of problem than this is for `--plots`.
_MOST_PLOTS = 120
# An entry of a table that is longer than this may wrap.
_LONG_ENTRY = 48


def render(report: Report, *, colour: bool = False) -> str:
    shown, script = plots.featured(report), svg.asset("filters.js")
    speeds = list(itertools.islice(plots.speed_plots(report), _MOST_PLOTS + 1))
    sections = _sections(report)
    page = _templates().get_template("page.html")
    text = page.render(
        report=report,
        tone=VERDICT_TONES[report.verdict.exit_code],
        environments=overviews.environments(shown),
        matrix=_matrix(report, shown),
        histories=sections[: len(report.trends)],
        sections=sections[len(report.trends) :],
        trends=[Markup(svg.inline(plot)) for plot in plots.trend_plots(report)],
        speeds=[Markup(svg.inline(plot)) for plot in speeds[:_MOST_PLOTS]],
        plots_unfolded=_PLOTS_ABOVE_FINDINGS if report.verdict.exit_code == 1 else _PLOTS_UNFOLDED,
        more_plots=len(speeds) > _MOST_PLOTS,
        errors=overviews.errors(shown),
        cells=overviews.cells(shown) if len(shown) > 1 else run_sections.cell_table(shown[0]),
        filters=_filters(shown, sections),
        style=Markup(svg.asset("page.css") + svg.asset("plot.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        counted=counted,
        **_UNFOLDED,
    )
    # With character references, which stay right whatever the encoding of standard output.
    return text.lstrip().encode("ascii", "xmlcharrefreplace").decode() + "\n"


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FunctionLoader(svg.asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        finalize=lambda value: one_line(value) if type(value) is str else value,
    )
    templates.filters |= {"entry": _entry, "lines": lambda text: Markup.escape(printable(text))}
    templates.tests["notes"] = lambda block: isinstance(block, Notes)
    templates.tests["groups"] = lambda block: isinstance(block, Groups)
    return templates


def _entry(entry: str | Mark, figures: bool = False, tag: str = "td") -> Markup:
    """One cell of a table. There may be 100,000, which is too many for a macro."""
    mark = entry if isinstance(entry, Mark) else Mark(entry)
    looks = {mark.tone: mark.tone, "n": figures, "long": len(mark.text) > _LONG_ENTRY, "meter": mark.fill is not None}
    attributes = {
        "class": " ".join(name for name, used in looks.items() if used),
        "title": one_line(mark.hint),
        "style": "" if mark.fill is None else f"--fill:{mark.fill:.0%}",
    }
    opening = "".join(f' {name}="{Markup.escape(value)}"' for name, value in attributes.items() if value)
    return Markup(f"<{tag}{opening}>{Markup.escape(one_line(mark.text))}</{tag}>")


def _matrix(report: Report, shown: Sequence[Sheet]) -> Table:
    labels, runs = [sheet.label for sheet in shown], [sheet.run for sheet in shown if sheet.run]
    judged = report.comparisons and overviews.matrix(Diff(runs, labels, report.comparisons, report.verdict))
    return diff_sections.backends_down(judged or overviews.statuses(shown), labels)


def _sections(report: Report) -> list[Section]:
    """Without the tables that have a place of their own on the page."""

    def has_own_place(block: object) -> bool:
        if not isinstance(block, Table):
            return False
        return block.by_case or (bool(report.diff) and block.headers[0] == diff_sections.DIFFERS)

    return [
        replace(section, blocks=[block for block in section.blocks if not has_own_place(block)])
        for section in report.sections
        if section.title
    ]


def _filters(shown: Sequence[Sheet], sections: Sequence[Section]) -> dict[str, list[str]]:
    blocks = [block for section in sections for block in section.blocks if isinstance(block, Groups)]
    choices = {
        "backend": (reading.backend for sheet in shown for reading in sheet.readings),
        "kind": (group.kind for block in blocks for group in block.groups),
        "environment": (section.environment for section in sections if section.environment),
    }
    return {name: list(dict.fromkeys(values)) for name, values in choices.items()}
