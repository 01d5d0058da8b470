"""What a report says about a history of runs."""

from __future__ import annotations

from attnbench._compare.findings import Kind
from attnbench._compare.trend import Step, Trend
from attnbench._report import diff_sections
from attnbench._report.blocks import VERDICT_TONES, Mark, Notes, Row, Section, Table
from attnbench._text import counted, figure

_LEVELS = "TFLOP/s: the geometric mean over the cases that a backend has in all of its timed runs"


def changes(step: Step) -> str:
    return ", ".join(f"{each.part} {each.before or '-'} -> {each.after or '-'}" for each in step.comparison.differences)


def is_eventful(step: Step) -> bool:
    return any(finding.kind is not Kind.INCONCLUSIVE for finding in step.comparison.findings)


def marked_steps(trend: Trend) -> dict[int, Step]:
    """By the index of the run that they lead to: those at which the toolchain or a result changed."""
    steps = enumerate(trend.steps, 1)
    return {index: step for index, step in steps if step.comparison.differences or is_eventful(step)}


def history(trend: Trend) -> Section:
    names = ", ".join(dict.fromkeys(run.name for run in trend.runs))
    title = f"Trend of {names}: {counted(len(trend.runs), 'run')}, {trend.dates[0]} to {trend.dates[-1]}"
    return Section(title, "", [_steps(trend), _levels(trend), Notes(_unjudged(trend))])


def diffs(trend: Trend) -> list[Section]:
    """Each step with findings, then the whole span."""
    found = []
    for step, run in zip(trend.steps, trend.runs[1:], strict=True):
        if is_eventful(step) and len(trend.steps) > 1:
            found.append(diff_sections.section(step.comparison, run, step.verdict))
    overall = diff_sections.section(trend.overall.comparison, trend.runs[-1], trend.overall.verdict)
    overall.title = f"Overall: {overall.title}"
    return [*found, overall]


def _levels(trend: Trend) -> Table:
    columns = [[figure(value) if value else "-" for value in level.tflops] for level in trend.levels]
    rows = [Row(entries) for entries in zip(trend.dates, *columns, strict=True)] if columns else []
    return Table(["date", *(level.backend for level in trend.levels)], rows, caption=_LEVELS)


def _steps(trend: Trend) -> Table:
    rows = []
    for number, (index, step) in enumerate(marked_steps(trend).items(), 1):
        verdict = Mark(step.verdict.headline, VERDICT_TONES[step.verdict.exit_code])
        rows.append(Row([str(number), trend.dates[index], changes(step) or "nothing", verdict]))
    return Table(["step", "date", "what changed", "against the run before"], rows, left=4)


def _unjudged(trend: Trend) -> list[str]:
    """A step without findings has no section, and must not look quiet for want of a verdict."""
    steps = list(zip(trend.dates[1:], trend.steps, strict=True))
    kinds = {
        "gave no verdict": [date for date, step in steps if step.verdict.exit_code == 3],
        "had times that were not judged, as the host, the GPU or the timer changed": [
            date for date, step in steps if step.comparison.means and not step.comparison.coverage.timed
        ],
        "had inconclusive times": [
            date for date, step in steps if any(each.kind is Kind.INCONCLUSIVE for each in step.comparison.findings)
        ],
    }
    return [
        f"{len(dates)} of {counted(len(steps), 'step')} {what} (the latest: {dates[-1]})."
        for what, dates in kinds.items()
        if dates
    ]
