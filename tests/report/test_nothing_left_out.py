"""Whatever a cell's status and checks on each side, no format hides that it fails or went unchecked."""

import csv
import html
import io
import itertools
import json
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from attnbench._compare.comparison import Rules, diff_runs
from attnbench._model.case import parse_case
from attnbench._model.result import Check, KernelEvidence, Status
from attnbench._report import formats, reports
from tests.model.builders import result, run
from tests.report import records

CONTROL = result("control", "1x1x7x8-fp16-fwd", times=[100] * 5)
WORKING = {
    "timed": {"times": [100] * 5},
    "executed": {},
    "interpreted": {"target": "sm90", "checks": [Check.COMPILED, Check.INTERPRETED]},
    "reduced": {
        "target": "sm90",
        "checks": [Check.COMPILED, Check.INTERPRETED],
        "checked_case": parse_case("1x1x9x8-fp16-fwd"),
    },
    "compiled": {"target": "sm90", "checks": [Check.COMPILED]},
}
FAILED = [status.value for status in Status if status.failed]
STATES = [*WORKING, *FAILED, "unsupported", "unavailable", "absent"]
PAIRS = [pair for pair in itertools.product(STATES, STATES) if pair != ("absent", "absent")]


def case_of(index):
    return f"1x2x{1001 + index}x64-fp16-fwd"


def side(name, states):
    cells = [
        result("kernel", case_of(index), **WORKING.get(state, {"status": state, "reason": f"cause{index}of{name}"}))
        for index, state in enumerate(states)
        if state != "absent"
    ]
    return run(name, [CONTROL, *cells], declared=["control", "kernel"])


def must_show(before, after):
    """The contract, spelt out apart from the code under test."""
    if after in FAILED or (before in FAILED and after not in WORKING):
        return True
    if "absent" in (before, after) or "unavailable" in (before, after):
        return True
    return after in ("reduced", "compiled") or (before in ("reduced", "compiled"))


def check(report, wanted):
    """`wanted` holds the id of each case that must be shown, with the cause of its failure if it has one."""
    texts = {form: formats.render(report, form) for form in formats.FORMATS}
    for form, text in texts.items():
        assert report.verdict.text in html.unescape(text.splitlines()[-1]).replace("\\", ""), form
    record = json.loads(texts["json"])
    listed = [each for key in ("findings", "failing", "unchecked") for each in record.get(key, [])]
    listed += [each for each in record.get("results", []) if each["status"] != "ok"]
    rows = [row for row in csv.DictReader(io.StringIO(texts["csv"])) if row["environment"] == "new"]
    tests = list(ElementTree.fromstring(texts["junit"]).iter("testcase"))
    for case, cause in wanted.items():
        assert any(each["case"] == case for each in listed)
        assert any(row["case"] == case and (row["kind"] or row["unchecked"] or row["status"] != "ok") for row in rows)
        tags = {child.tag for test in tests if test.get("name").startswith(case) for child in test}
        assert tags & ({"failure", "error"} if cause else {"failure", "error", "skipped"})
        for form in ("table", "markdown", "html"):
            assert case in texts[form], form
        for form, text in texts.items():
            assert cause in text, form
    assert not wanted or not report.verdict.text.startswith("Passed")


def check_diff(pairs):
    old, new = (side(name, states) for name, states in zip(("old", "new"), zip(*pairs, strict=True), strict=True))
    report = reports.of_diff(diff_runs([old, new], Rules()))
    wanted = {
        case_of(index): f"cause{index}ofnew" if after in FAILED else ""
        for index, (before, after) in enumerate(pairs)
        # One that now works in full is `fixed`, which hides nothing.
        if must_show(before, after)
        and not (before not in (*WORKING, "absent") and after in ("timed", "executed", "interpreted"))
    }
    check(report, wanted)
    broke = any(
        (before in WORKING and after not in (*WORKING, "absent")) or (after == "wrong" and before != "wrong")
        for before, after in pairs
    )
    assert report.verdict.exit_code == int(broke)
    if any(after in FAILED for _, after in pairs):
        assert not report.verdict.text.startswith("No regression")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PAIRS), min_size=1, max_size=6))
def test_no_failing_or_unchecked_cell_of_a_diff_is_left_out(pairs):
    check_diff(pairs)


@pytest.mark.parametrize("before", STATES)
def test_that_holds_for_every_pair(before):
    afters = [after for was, after in PAIRS if was == before]
    for some in (afters[:5], afters[5:]):  # a group lists eight cells
        check_diff([(before, after) for after in some])


@pytest.mark.parametrize("state", [*FAILED, "reduced", "compiled"])
def test_nor_is_one_of_a_run(state):
    check(reports.of_run(side("new", [state])), {case_of(0): "cause0ofnew" if state in FAILED else ""})


def test_the_first_screen_shows_the_code_and_folds_the_cpu_times(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def cpu_run(name, time_us, registers):
        kernel = result(**WORKING["interpreted"], evidence=[KernelEvidence("forward", registers=registers)])
        return run(name, [result("naive", times=[time_us] * 3), kernel], platform="cpu")

    text = records.render_diff(diff_runs([cpu_run("a", 100, 168), cpu_run("b", 110, 154)], Rules()), "table")
    assert "triton: forward  D=64  registers 168 -> 154" in text
    assert [line for line in text.splitlines() if "%" in line or "settled" in line] == [
        "inconclusive  naive: 1 CPU time not settled"
    ]
    assert " 0 " not in text


def test_a_run_has_no_empty_columns():
    header = records.render_run(run("one", [result(**WORKING["compiled"])]), "table").splitlines()[3]
    assert header.split() == ["case", "and", "backend", "status", "error"]
