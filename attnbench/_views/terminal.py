"""Tables for a terminal or a pipe. Every string goes in as Text, so that none is read as markup."""

from __future__ import annotations

import io
import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from attnbench._diff import expectations, toolchains, verdicts
from attnbench._diff.findings import REGRESSIONS, Comparison, Diff, Finding, Kind, Verdict, shared_cause
from attnbench._diff.matrix import matrix
from attnbench._records.result import Result, Status
from attnbench._records.run import Run
from attnbench._views import phrases
from attnbench._views.text import counted, figure, microseconds, printable, size

_PIPE_WIDTH = 100
_CELLS_LISTED = 8
_EVIDENCE_LISTED = 4
_VERDICT_STYLES = {0: "bold green", 1: "bold red", 3: "bold yellow"}


class Page:
    def __init__(self, *, colour: bool) -> None:
        self._text = io.StringIO()
        width = shutil.get_terminal_size((_PIPE_WIDTH, 24)).columns
        self._console = Console(file=self._text, width=width, force_terminal=colour, highlight=False)

    def line(self, text: str = "", style: str = "", indent: int = 0) -> None:
        self._console.print(Padding(Text(printable(text), style), (0, 0, 0, indent), expand=False) if text else "")

    def command(self, text: str, indent: int) -> None:
        """Never wrapped, so that it can be copied."""
        self._console.print(Text(" " * indent + printable(text), "cyan"), soft_wrap=True)

    def table(self, headers: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
        """The first `left` columns hold words, and the others figures."""
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        for index, header in enumerate(headers):
            table.add_column(Text(printable(header)), justify="left" if index < left else "right", overflow="fold")
        for row in rows:
            table.add_row(*(Text(printable(text)) for text in row))
        self.line()
        self._console.print(table)

    def notes(self, notes: Sequence[str]) -> None:
        if notes:
            self.line()
        for note in notes:
            self.line(f"Note: {note}", "yellow")

    def verdict(self, verdict: Verdict) -> None:
        self.line(verdict.text, _VERDICT_STYLES[verdict.exit_code])

    def __str__(self) -> str:
        return "".join(line.rstrip(" ") + "\n" for line in self._text.getvalue().splitlines())


def diff_text(diff: Diff, *, colour: bool = False) -> str:
    page = Page(colour=colour)
    for comparison, run in zip(diff.comparisons, diff.runs[1:], strict=True):
        _comparison(page, comparison, run)
    if len(diff.runs) > 2:
        by_backend = matrix(diff)
        rows = zip(diff.labels, *by_backend.values(), strict=True)
        page.table(["environment", *by_backend], rows, left=len(by_backend) + 1)
        page.line()
    page.verdict(diff.verdict)
    return str(page)


def _comparison(page: Page, comparison: Comparison, run: Run) -> None:
    page.line(f"{comparison.baseline} -> {comparison.environment}", "bold")
    page.line(phrases.setting(run))
    if comparison.differences:
        rows = ([each.part, each.before or "-", each.after or "-"] for each in comparison.differences)
        page.table(["differs", comparison.baseline, comparison.environment], rows, left=3)
    page.notes(comparison.notes)
    for group in comparison.groups:
        _group(page, group)
    if means := comparison.means:
        relative = any(mean.relative for mean in means)
        headers = ["geometric mean", "cells", "TFLOP/s before", "after", "time", *(["against baseline"] * relative)]
        rows = (
            [
                mean.backend,
                str(mean.cells),
                figure(mean.before_tflops),
                figure(mean.after_tflops),
                f"{mean.ratio - 1:+.1%}",
            ]
            + [f"{mean.relative - 1:+.1%}" if mean.relative else "-"] * relative
            for mean in means
        )
        page.table(headers, rows)
    page.line()
    page.line(phrases.coverage(comparison))


def _group(page: Page, group: list[Finding]) -> None:
    first = group[0]
    style = "bold red" if first.kind in REGRESSIONS and not first.expected else "bold"
    page.line()
    page.line(f"{first.kind.value}{' (known)' * bool(first.expected)}  {phrases.headline(group)}", style)
    if first.kind is Kind.INCONCLUSIVE:
        return
    if first.kind in (Kind.BROKE, Kind.FIXED):
        page.line(first.cause, indent=2)
    for finding in group[:_CELLS_LISTED]:
        page.line(
            f"{phrases.cell(finding)}{'' if first.kind in (Kind.BROKE, Kind.FIXED) else '  ' + finding.cause}", indent=4
        )
    if len(group) > _CELLS_LISTED:
        page.line(f"and {len(group) - _CELLS_LISTED} more (--format json lists all)", "dim", 4)
    for line in [line for line in first.evidence if line not in first.cause][:_EVIDENCE_LISTED]:
        page.line(f"evidence: {line}", indent=2)
    if first.expected:
        page.line(f"known: {first.expected}", indent=2)
    elif first.kind in REGRESSIONS:
        page.line(f"suspect: {first.suspect}", indent=2)
        page.command(first.command, 2)


def run_text(run: Run, known: Sequence[expectations.Expectation] = (), *, colour: bool = False) -> str:
    page = Page(colour=colour)
    page.line(f"{run.name}: {phrases.toolchain(run)}", "bold")
    page.line(phrases.setting(run))
    by_case = defaultdict(list)
    for result in run.results:
        if not result.status.skipped:
            by_case[result.case.id].append(result)
    if by_case:
        rows = (row for case, results in by_case.items() for row in _case_rows(case, results))
        page.table(["case and backend", "status", "time", "TFLOP/s", "memory", "error", "of bound"], rows, left=2)
    _reasons(page, run, known)
    page.notes([*toolchains.remarks(run, run.name), *expectations.mended(known, run.results, run.environment)])
    page.line()
    if coverage := phrases.run_coverage(run):
        page.line(coverage)
    page.verdict(verdicts.of_run(run, known))
    return str(page)


def _case_rows(case: str, results: list[Result]) -> Iterable[list[str]]:
    """The fastest first. Only right results have a time, so a wrong one is never ranked."""
    yield [case]
    for result in sorted(results, key=lambda each: (each.status is not Status.OK, each.time_us or float("inf"))):
        errors = list(result.accuracy.values())
        shares = [each.overall / each.overall_bound for each in errors if each.overall_bound]
        yield [
            f"  {result.backend} {result.target}",
            result.status.value,
            microseconds(result.time_us) if result.time_us else "-",
            figure(result.tflops) if result.tflops else "-",
            "-" if result.peak_memory_bytes is None else size(result.peak_memory_bytes),
            f"{max(each.overall for each in errors):.1e}" if errors else "unchecked" * (result.status is Status.OK),
            (f"{max(shares):.0%}" if max(shares) < 10 else f"{figure(max(shares))}x") if shares else "",
        ]


def _reasons(page: Page, run: Run, known: Sequence[expectations.Expectation]) -> None:
    """Why cells failed, were skipped or were checked less, with those of one cause together."""
    groups: dict[tuple[str, str, str], list[Result]] = defaultdict(list)
    for result in sorted(run.results, key=lambda each: not each.status.failed):
        excuse = verdicts.known_reason(result, run, known)
        if result.status is not Status.OK:
            cause = f"{shared_cause(result.cause)}{f' (known: {excuse})' * bool(excuse)}"
            groups[result.backend, result.status.value, cause].append(result)
        for note in result.notes:
            groups[result.backend, "note", note].append(result)
    if groups:
        page.line()
    for (backend, word, cause), results in groups.items():
        failed = word != "note" and results[0].status.failed
        text = cause.replace(shared_cause(results[0].cause), results[0].cause) if failed else cause
        page.line(f"{backend}, {counted(len(results), 'cell')}, {word}: {text}", "red" if failed else "dim")
