"""JUnit XML: a suite for each environment and a test for each cell. A cell that proves nothing is skipped."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from attnbench._compare.findings import FAILING, REGRESSIONS, Comparison, Failing, Finding, Kind, Verdict
from attnbench._compare.gaps import Gap, Requirement
from attnbench._model.result import Status
from attnbench._report import diff_sections, extent, phrases, run_sections
from attnbench._report.blocks import Group
from attnbench._report.reports import Report
from attnbench._report.sheets import Judged, Reading, Sheet, judged_cells
from attnbench._text import one_line, printable

_TOTALS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def render(report: Report, *, colour: bool = False) -> str:
    root = Element("testsuites", name="attnbench")
    if report.comparisons:
        root.extend([_comparison(report, comparison) for comparison in report.comparisons])
    else:
        root.extend([_run(sheet, report.verdict) for sheet in report.sheets.values()])
    if report.verdict.exit_code and root.find(".//failure") is None:
        # Whatever the cells say, a CI page must not be green when the verdict is not.
        test = Element("testcase", classname="attnbench", name="verdict")
        _outcome(test, "failure" if report.verdict.exit_code == 1 else "error", "verdict", report.verdict.text)
        root[0].insert(1, test)
    ElementTree.indent(root, " ")
    root[-1].tail = root[-1][-1].tail = None  # so that the last line holds the verdict
    return document(root)


def document(root: Element) -> str:
    """With its totals, and with character references, which stay UTF-8 whatever the encoding of standard output."""
    for element in (*root, root):
        tags = Counter(each.tag for each in element.iter())
        element.attrib |= {"tests": str(tags["testcase"]), **{name: str(tags[tag]) for name, tag in _TOTALS.items()}}
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="us-ascii").decode()}\n'


def _suite(
    name: str, verdict: Verdict, coverage: str, notes: Sequence[str], groups: Sequence[Group], tests: list[Element]
) -> Element:
    suite = Element("testsuite", name=one_line(name))
    properties = SubElement(suite, "properties")
    for key, value in (("verdict", verdict.text), ("coverage", coverage), *(("note", note) for note in notes)):
        SubElement(properties, "property", name=key, value=one_line(value))
    suite.extend(tests)
    causes = [f"{group.title}  {group.headline}  {group.cause}".rstrip() for group in groups]
    lines = [*(f"Note: {note}" for note in notes), *causes, coverage, verdict.text]
    SubElement(suite, "system-out").text = "\n".join(map(one_line, lines))
    return suite


def _test(label: str, reading: Reading) -> Element:
    test = Element("testcase", classname=one_line(f"{label}.{reading.backend}"), name=one_line(reading.cell))
    if reading.time_us:
        test.set("time", f"{reading.time_us / 1e6:.9f}")
    return test


def _outcome(test: Element, tag: str, kind: str, message: str, text: str = "") -> None:
    outcome = SubElement(test, tag, message=one_line(message))
    if tag != "skipped":
        outcome.set("type", kind)
    outcome.text = printable(text) or None


def _run(sheet: Sheet, verdict: Verdict) -> Element:
    tests = []
    for cell in judged_cells(sheet, None):
        reading = cell.reading
        tests.append(test := _test(sheet.label, reading))
        message = f"{reading.status}: {reading.cause}" if reading.cause else reading.status
        if reading.failed and not reading.known:
            _outcome(test, "failure", reading.status, message, reading.detail)
        elif reading.status != Status.OK.value and not reading.skipped:
            _outcome(test, "skipped", "", _with_known(message, reading.known))
        else:
            _gaps(test, cell.gaps, verdict.required, "\n".join(map(one_line, [reading.depth, *reading.notes])))
    return _suite(sheet.label, verdict, sheet.coverage, sheet.notes, run_sections.reasons(sheet).groups, tests)


def _comparison(report: Report, comparison: Comparison) -> Element:
    sheet, verdict, tests = report.sheets[comparison.environment], report.verdict, []
    for cell in judged_cells(sheet, comparison):
        tests.append(test := _test(comparison.environment, cell.reading))
        if cell.failing:
            _failing(test, cell.failing[0])
        else:
            _judge(test, cell, verdict)
    gpu = bool(sheet.run and sheet.run.environment.platform != "cpu")
    name = f"{comparison.baseline} -> {comparison.environment}"
    groups = diff_sections.groups(comparison, verdict, gpu=gpu)
    return _suite(name, verdict, phrases.coverage(comparison), comparison.notes, groups, tests)


def _failing(test: Element, cell: Failing) -> None:
    message = _with_known(f"{FAILING}, {diff_sections.history(cell)}: {cell.cause}", cell.expected)
    lines = map(one_line, [*diff_sections.failing_evidence(cell), cell.command])
    _outcome(test, "skipped" if cell.expected else "error", FAILING, message, "\n".join([*lines, cell.detail]))


def _gaps(test: Element, gaps: Sequence[Gap], required: Collection[Requirement], text: str) -> None:
    """A cell passes only if it ran, and its numerics were checked at its true shape."""
    message = f"not checked: {'; '.join(map(extent.gap_text, gaps))}" if gaps else ""
    if any(gap.why.requirement in required for gap in gaps):
        _outcome(test, "error", extent.UNCHECKED, message, text)
    elif any(gap.why.requirement is not Requirement.TIMING for gap in gaps):
        _outcome(test, "skipped", "", message, text)
    elif message or text:
        SubElement(test, "system-out").text = printable("\n".join(filter(None, [one_line(message), text])))


def _with_known(message: str, reason: str) -> str:
    return f"{message} (known: {reason})" if reason else message


def _judge(test: Element, cell: Judged, verdict: Verdict) -> None:
    """Findings come worst first, and known ones last."""
    text = "\n\n".join(map(_account, cell.findings))
    fatal = [each for each in cell.findings if each.kind in verdict.failing and not each.expected]
    doubts = [each for each in cell.findings if each.kind in REGRESSIONS or each.kind is Kind.INCONCLUSIVE]
    if fatal:
        _outcome(test, "failure", fatal[0].kind.value, f"{fatal[0].kind.value}: {fatal[0].cause}", text)
    elif doubts and not any(gap.why.requirement in verdict.required for gap in cell.gaps):
        message = _with_known(f"{doubts[0].kind.value}: {doubts[0].cause}", doubts[0].expected)
        _outcome(test, "skipped", "", "; not checked: ".join([message, *map(extent.gap_text, cell.gaps)]), text)
    else:
        _gaps(test, cell.gaps, verdict.required, text)


def _account(finding: Finding) -> str:
    lines = [f"{finding.kind.value}: {finding.cause}", *(f"evidence: {line}" for line in finding.evidence)]
    lines += [f"suspect: {finding.suspect}"] if finding.suspect else []
    return "\n".join(filter(None, [*map(one_line, [*lines, finding.command]), finding.detail]))
