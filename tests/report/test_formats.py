"""What holds for every format."""

import html
import re
from dataclasses import replace
from pathlib import Path

import pytest

from attnbench._compare import trend
from attnbench._compare.comparison import Rules
from attnbench._report import formats, reports
from tests.report import records

FOR_PEOPLE = [form for form in formats.FORMATS if form != "json"]


def flat(text):
    return " ".join(html.unescape(text).split())


@pytest.mark.parametrize("form", FOR_PEOPLE)
def test_a_diff_carries_its_verdict_counts_notes_and_causes(form):
    text = flat(records.render_diff(records.diff(records.upgrade()), form))
    assert "Regression: 5 broke, 4 slower." in text
    assert "Cells: 11 timed, 5 working on one side." in text
    assert "new: the GPU was shared" in text
    assert records.COMPILER_ERROR in text
    assert "attnbench compare old new --backend flex --case 2x16x512x64-bf16-fwd" in text


@pytest.mark.parametrize("form", FOR_PEOPLE)
def test_a_run_carries_its_verdict_counts_notes_and_causes(form):
    text = flat(records.render_run(records.upgrade()[1], form))
    assert "Failed: 1 wrong (sdpa_cudnn), 4 error (flex), 11 ok." in text
    assert "Working cells: 11 timed." in text
    assert "new: the GPU was shared" in text
    assert records.COMPILER_ERROR in text


@pytest.mark.parametrize("form", formats.FORMATS)
def test_a_wrong_result_has_no_speed(form):
    runs = records.upgrade()
    right = records.run("right", [replace(runs[1].results[1], status=runs[0].results[0].status)])
    speed = r"\b7777\b|0\.00000027"
    assert re.search(speed, records.render_run(right, form))
    assert not re.search(speed, records.render_run(runs[1], form))
    assert not re.search(speed, formats.render(reports.side_by_side(records.diff(runs)), form))


@pytest.mark.parametrize("form", ["table", "markdown"])
def test_cells_with_one_cause_are_one_group(form):
    text = flat(records.render_diff(records.diff(records.upgrade()), form))
    assert text.count(records.COMPILER_ERROR) == 1
    assert "flex: 4 cells" in text


@pytest.mark.parametrize("form", formats.FORMATS)
def test_a_trend_carries_its_verdict(form):
    text = flat(formats.render(reports.of_trends(trend.trends(records.nightly(), Rules())), form))
    assert re.search(r"Regression: 4 slower.*? \(the latest run against the first\)\.", text)


@pytest.mark.parametrize("form", ["table", "markdown", "junit", "html"])
def test_empty_runs_give_no_verdict(form):
    empty = records.run("empty", [])
    assert "No verdict" in records.render_run(empty, form)
    assert "No verdict" in records.render_diff(records.diff([empty] * 3), form)


@pytest.mark.parametrize(
    ("asked", "out", "form"),
    [
        (None, None, "table"),
        (None, "a.txt", "table"),
        (None, "a.HTML", "html"),
        (None, "a.md", "markdown"),
        (None, "a.xml", "junit"),
        (None, "a.csv", "csv"),
        (None, "a.json", "json"),
        ("table", "a.html", "table"),
    ],
)
def test_the_suffix_chooses_unless_a_format_was_asked_for(asked, out, form):
    assert formats.chosen(asked, out and Path(out)) == form
