"""One thing to show, whichever the format: a run, a diff, runs side by side, or their trend."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from attnbench._compare import trend, verdicts
from attnbench._compare.expectations import Expectation
from attnbench._compare.findings import Comparison, Diff, Verdict
from attnbench._compare.gaps import Requirement
from attnbench._model.run import Run
from attnbench._report import diff_sections, overviews, phrases, run_sections, sheets, trend_sections
from attnbench._report.blocks import Section
from attnbench._report.foreign import Imported
from attnbench._text import numbered

_NO_VERDICT = Verdict(3, "No verdict: a file from another tool holds no samples and no check by attnbench.")


@dataclass
class Report:
    title: str
    verdict: Verdict
    sources: dict[str, Run | Imported]  # by label
    known: Sequence[Expectation] = ()
    diff: Diff | None = None
    trends: Sequence[trend.Trend] = ()
    sections: list[Section] = field(default_factory=list)

    @functools.cached_property
    def sheets(self) -> dict[str, sheets.Sheet]:
        """Made only for the views that show every cell."""
        return {
            label: sheets.of_run(source, label, self.known)
            if isinstance(source, Run)
            else sheets.of_imported(source, label)
            for label, source in self.sources.items()
        }

    @property
    def comparisons(self) -> list[Comparison]:
        """Those on which the verdict rests."""
        return self.diff.comparisons if self.diff else [each.overall.comparison for each in self.trends]

    @property
    def coverage(self) -> list[tuple[str, str]]:
        """The counts on which the verdict rests, each with the environments that have them."""
        counts = [(each.environment, phrases.coverage(each)) for each in self.comparisons]
        labels = defaultdict(list)
        for label, text in counts or [(label, sheet.coverage) for label, sheet in self.sheets.items()]:
            labels[text].append(label)
        return [(f"each of {', '.join(names)}" if len(names) > 1 else names[0], text) for text, names in labels.items()]


def of_run(run: Run, known: Sequence[Expectation] = (), require: Collection[Requirement] = ()) -> Report:
    report = Report(run.name, verdicts.of_run(run, known, require), {run.name: run}, known)
    report.sections = [run_sections.section(report.sheets[run.name], required=require)]
    return report


def of_diff(diff: Diff, known: Sequence[Expectation] = (), *, hint: bool = True) -> Report:
    """With `hint`, a regression points to `attnbench explain`."""
    title = f"{diff.labels[0]} -> {', '.join(diff.labels[1:])}"
    report = Report(title, diff.verdict, dict(zip(diff.labels, diff.runs, strict=True)), known, diff)
    for comparison, run in zip(diff.comparisons, diff.runs[1:], strict=True):
        report.sections.append(diff_sections.section(comparison, run, diff.verdict, hint=hint))
    if len(diff.runs) > 2:
        if (steps := diff_sections.arrivals_table(diff.comparisons)).rows:
            report.sections.append(Section("Where each finding came", blocks=[steps]))
        report.sections.append(Section(blocks=[diff_sections.matrix_table(overviews.matrix(diff), diff.labels)]))
    return report


def side_by_side(diff: Diff, known: Sequence[Expectation] = ()) -> Report:
    """The diff, after every cell and the baseline's own failures, which a diff leaves out."""
    report = of_diff(diff, known)
    shown = list(report.sheets.values())
    report.sections[:0] = [Section(blocks=[overviews.cells(shown)]), run_sections.section(shown[0], cells=False)]
    return report


def of_trends(trends: Sequence[trend.Trend], known: Sequence[Expectation] = ()) -> Report:
    sources: dict[str, Run | Imported] = {
        label: run for each in trends for label, run in zip(each.labels, each.runs, strict=True)
    }
    sections = [*map(trend_sections.history, trends), *(part for each in trends for part in trend_sections.diffs(each))]
    return Report(sections[0].title, trend.verdict(trends), sources, known, trends=trends, sections=sections)


def unjudged(sources: Sequence[Run | Imported], known: Sequence[Expectation] = ()) -> Report:
    """Files of which at least one is another tool's."""
    labels = numbered([source.name for source in sources])
    report = Report(", ".join(labels), _NO_VERDICT, dict(zip(labels, sources, strict=True)), known)
    shown = list(report.sheets.values())
    if len(shown) > 1:
        report.sections.append(Section(blocks=[overviews.cells(shown)]))
    report.sections += [run_sections.section(sheet, cells=len(shown) == 1) for sheet in shown]
    return report
