"""A bisection in every format."""

from __future__ import annotations

import json
from dataclasses import fields
from xml.etree import ElementTree

from attnbench._bisect import wording
from attnbench._bisect.records import Bisection, Mark, Outcome, Step
from attnbench._compare.findings import Verdict
from attnbench._model.protocol import plain
from attnbench._report import blocks, diff_sections, formats, phrases
from attnbench._report.formats import csv, junit
from attnbench._report.formats.json import ending_in, members
from attnbench._report.reports import Report
from attnbench._text import one_line

_TONES: dict[Mark, blocks.Tone] = {Mark.GOOD: "good", Mark.BAD: "bad", Mark.SKIP: "warn"}


def render(bisection: Bisection, form: str, *, colour: bool = False) -> str:
    own = {"json": _json, "csv": _csv, "junit": _junit}
    return own[form](bisection) if form in own else formats.render(_report(bisection), form, colour=colour)


def _report(bisection: Bisection) -> Report:
    ends, finding = bisection.ends, bisection.finding
    section = blocks.Section(
        " -> ".join(ends.labels), phrases.setting(ends.runs[1]), coverage=phrases.coverage(ends.comparisons[0])
    )
    section.blocks.append(diff_sections.differences_table(bisection.differences, ends.labels))
    if finding:
        section.blocks.append(blocks.Groups([diff_sections.group([finding])]))
    section.blocks += [steps_table(bisection.steps), blocks.Notes(bisection.notes)]
    verdict = Verdict(bisection.outcome.exit_code, bisection.verdict)
    return Report(section.title, verdict, dict(zip(ends.labels, ends.runs, strict=True)), diff=ends, sections=[section])


def steps_table(steps: list[Step]) -> blocks.Table:
    return blocks.Table(["step", "is", "because"], [_row(step) for step in steps], left=3)


def _row(step: Step) -> blocks.Row:
    mark = blocks.Mark(step.mark.value, _TONES[step.mark])
    return blocks.Row([wording.tested(step), mark, f"{step.reason} (resumed)" if step.resumed else step.reason])


def _summary(bisection: Bisection) -> dict[str, object]:
    names = ("outcome", "component", "last_good", "first_bad", "undecided", "verdict")
    good, bad = bisection.ends.labels
    return {**{name: plain(getattr(bisection, name)) for name in names}, "good": good, "bad": bad}


def _json(bisection: Bisection) -> str:
    record = {name: value for name, value in _summary(bisection).items() if name != "verdict"}
    record |= {name: getattr(bisection, name) for name in ("finding", "steps", "notes", "differences")}
    record |= {name: getattr(bisection.ends.comparisons[0], name) for name in ("coverage", "failing", "unchecked")}
    record["environments"] = [run.environment for run in bisection.ends.runs]
    return ending_in(Verdict(bisection.outcome.exit_code, bisection.verdict), [members(record)])


def _csv(bisection: Bisection) -> str:
    """A row for each step, or one row if there were none. Each repeats the verdict."""
    summary, finding = _summary(bisection), bisection.finding
    summary |= {"undecided": " ".join(bisection.undecided), "finding": wording.followed(finding) if finding else ""}
    columns = [each.name for each in fields(Step)]
    rows = ([*summary.values(), *map(step.get, columns)] for step in plain(bisection.steps) or [{}])
    texts = ([json.dumps(each) if isinstance(each, bool) else str(each or "") for each in row] for row in rows)
    return csv.document([*summary, *(f"step_{name}" for name in columns)], (map(csv.safe_field, row) for row in texts))


def _junit(bisection: Bisection) -> str:
    """One test, since a bad step is evidence and no failure of its own."""
    code, finding = bisection.outcome.exit_code, bisection.finding
    failing = not finding and any(not cell.expected for cell in bisection.ends.comparisons[0].failing)
    root = ElementTree.Element("testsuites", name="attnbench")
    suite = ElementTree.SubElement(root, "testsuite", name=one_line(" -> ".join(bisection.ends.labels)))
    test = ElementTree.SubElement(suite, "testcase", classname="attnbench", name="bisect")
    lines = [wording.followed(finding), finding.cause] if finding else []
    lines += [f"{wording.tested(step)}: {step.mark.value}: {step.reason}" for step in bisection.steps]
    if bisection.outcome is Outcome.NOTHING and not failing:
        body = ElementTree.SubElement(test, "system-out")
    else:
        tag = "failure" if code == 1 else "error"
        body = ElementTree.SubElement(test, tag, type=bisection.outcome.value, message=one_line(bisection.verdict))
    lines += [*bisection.notes, phrases.coverage(bisection.ends.comparisons[0]), bisection.verdict]
    body.text = "\n".join(map(one_line, lines))
    return junit.document(root)
