"""JUnit XML: a suite for each environment and a test for each cell. A cell that proves nothing is skipped."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from attnbench._diff.findings import REGRESSIONS, Comparison, Finding, Kind, Verdict
from attnbench._records.result import Status
from attnbench._views import diff_sections, phrases, run_sections
from attnbench._views.blocks import Group
from attnbench._views.judged import targets, with_findings
from attnbench._views.reports import Report
from attnbench._views.sheets import Reading, Sheet
from attnbench._views.text import one_line, printable

_TOTALS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def junit_text(report: Report) -> str:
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
    for element in (*root, root):
        tags = Counter(each.tag for each in element.iter())
        element.attrib |= {"tests": str(tags["testcase"]), **{name: str(tags[tag]) for name, tag in _TOTALS.items()}}
    ElementTree.indent(root, " ")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{_ascii(root)}\n'


def _ascii(root: Element) -> str:
    """With character references, which stay UTF-8 whatever the encoding of standard output."""
    return ElementTree.tostring(root, encoding="unicode").encode("ascii", "xmlcharrefreplace").decode()


def _suite(
    name: str, verdict: Verdict, coverage: str, notes: Sequence[str], groups: Sequence[Group], tests: list[Element]
) -> Element:
    suite = Element("testsuite", name=one_line(name))
    properties = SubElement(suite, "properties")
    for key, value in (("verdict", verdict.text), ("coverage", coverage), *(("note", note) for note in notes)):
        SubElement(properties, "property", name=key, value=one_line(value))
    suite.extend(tests)
    causes = [f"{group.title}  {group.headline}  {group.cause}".rstrip() for group in groups]
    lines = [verdict.text, coverage, *(f"Note: {note}" for note in notes), *causes]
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
    for reading in sheet.readings:
        tests.append(test := _test(sheet.label, reading))
        message = f"{reading.status}: {reading.cause}" if reading.cause else reading.status
        if reading.failed and not reading.known:
            _outcome(test, "failure", reading.status, message, reading.detail)
        elif reading.status != Status.OK.value:
            _outcome(test, "skipped", "", message + f" (known: {reading.known})" * bool(reading.known))
        else:
            SubElement(test, "system-out").text = "\n".join(map(one_line, [reading.depth, *reading.notes]))
    return _suite(sheet.label, verdict, sheet.coverage, sheet.notes, run_sections.reasons(sheet).groups, tests)


def _comparison(report: Report, comparison: Comparison) -> Element:
    baseline, sheet = report.sheets[comparison.baseline], report.sheets[comparison.environment]
    worked = targets(replace(baseline, readings=[each for each in baseline.readings if each.status == Status.OK.value]))
    tests = []
    for reading, findings in with_findings(sheet, comparison):
        tests.append(test := _test(comparison.environment, reading))
        if findings:
            _judge(test, findings, failing=report.verdict.failing)
        elif reading.status != Status.OK.value:
            _outcome(test, "skipped", "", f"not compared; {reading.status}: {reading.cause}")
        elif reading.target not in worked[reading.backend, reading.case]:
            _outcome(test, "skipped", "", "the baseline has no working result for this cell and target")
    name, groups = f"{comparison.baseline} -> {comparison.environment}", map(diff_sections.group, comparison.groups)
    return _suite(name, report.verdict, phrases.coverage(comparison), comparison.notes, list(groups), tests)


def _judge(test: Element, findings: Sequence[Finding], *, failing: Collection[Kind]) -> None:
    """Findings come worst first, and known ones last."""
    fatal = [finding for finding in findings if finding.kind in failing and not finding.expected]
    worst, text = (fatal or findings)[0], "\n\n".join(map(_account, findings))
    message = f"{worst.kind.value}: {worst.cause}"
    if fatal:
        _outcome(test, "failure", worst.kind.value, message, text)
    elif worst.kind in REGRESSIONS or worst.kind is Kind.INCONCLUSIVE:
        _outcome(test, "skipped", "", message + f" (known: {worst.expected})" * bool(worst.expected), text)
    else:
        SubElement(test, "system-out").text = printable(text)


def _account(finding: Finding) -> str:
    lines = [f"{finding.kind.value}: {finding.cause}", *(f"evidence: {line}" for line in finding.evidence)]
    lines += [f"suspect: {finding.suspect}"] * bool(finding.suspect)
    return "\n".join(filter(None, [*map(one_line, [*lines, finding.command]), finding.detail]))
