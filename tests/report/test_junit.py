from dataclasses import replace
from xml.etree import ElementTree

from attnbench._compare.expectations import read_expectations
from attnbench._compare.findings import Kind
from attnbench._model.result import Status
from tests.report import records


def totals(text):
    root = ElementTree.fromstring(text)
    return [int(root.get(name)) for name in ("tests", "failures", "errors", "skipped")]


def of_diff(runs, **rules):
    return records.render_diff(records.diff(runs, **rules), "junit")


def test_each_regression_is_a_failure_with_its_evidence():
    text = of_diff(records.upgrade())
    assert totals(text) == [16, 9, 0, 0]
    slower = ElementTree.fromstring(text).find(".//testcase[@classname='new.triton']/failure")
    assert slower.get("type") == "slower"
    assert "register spills grew from 0 to 400 bytes" in slower.text


def test_what_proves_nothing_is_skipped_and_what_fails_on_both_sides_is_an_error():
    shared = [records.timed("works", records.case()), records.failed("fails", records.case())]
    runs = [records.run("a", shared), records.run("b", [*shared, records.timed("new", records.case())])]
    assert totals(of_diff(runs)) == [3, 0, 1, 1]


def test_no_verdict_is_an_error():
    old = records.upgrade()[0]
    assert totals(of_diff([old, replace(old, complete=False)])) == [17, 0, 1, 0]


def test_it_fails_exactly_when_the_exit_code_does():
    old, new = records.upgrade()
    assert totals(of_diff([old, new], fail_on=frozenset()))[1] == 0
    assert totals(of_diff([old, records.run("fast", records.sweep(0.5))], fail_on={Kind.FASTER}))[1] == 4  # each cell


def test_known_failures_and_unsupported_cells_fail_nothing(write):
    known = read_expectations(write("known.toml", '[[known]]\nbackend = "flex"\nreason = "reported"\n'))
    run = records.upgrade()[1]
    run.results.append(records.failed("fa3", records.case(), "needs sm90", Status.UNSUPPORTED))
    assert totals(records.render_run(run, "junit")) == [17, 5, 0, 1]
    assert totals(records.render_run(run, "junit", known)) == [17, 1, 0, 5]
    assert totals(of_diff(records.upgrade(), known=known)) == [16, 5, 0, 4]
