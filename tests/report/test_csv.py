import csv
import io
from dataclasses import replace

import pytest

from tests.report import records


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text), strict=True))


def test_a_run_has_a_row_for_each_cell_with_plain_figures():
    result = records.timed("triton", records.case(causal=True), tflops=400)
    [row] = rows_of(records.render_run(records.run("one", [result]), "csv"))
    assert (row["backend"], row["seq_len"], row["causal"], row["status"]) == ("triton", "1024", "true", "ok")
    assert float(row["tflops"]) == pytest.approx(400)
    assert float(row["time_low_us"]) < float(row["time_us"]) < float(row["time_high_us"])


def test_a_diff_has_both_sides_and_numbers_its_groups():
    rows = rows_of(records.render_diff(records.diff(records.upgrade()), "csv"))
    assert [row["environment"] for row in rows] == ["old"] * 16 + ["new"] * 16
    found = {(row["kind"], row["backend"], row["group"]) for row in rows if row["kind"]}
    assert found == {("broke", "sdpa_cudnn", "1"), ("broke", "flex", "2"), ("slower", "triton", "3")}
    assert [float(row["ratio"]) for row in rows if row["kind"] == "slower"] == pytest.approx([1.2] * 4)


def test_a_finding_stays_with_its_target():
    works, fails = records.timed("ours", records.case()), records.failed("ours", records.case())
    before = [replace(works, target=target) for target in ("", "sm80", "sm90")]
    runs = [records.run("a", before), records.run("b", [*before[:2], replace(fails, target="sm90")])]
    rows = rows_of(records.render_diff(records.diff(runs), "csv"))
    assert [(row["target"], row["kind"]) for row in rows[3:]] == [("", ""), ("sm80", ""), ("sm90", "broke")]
