import re
from dataclasses import replace

import pytest
from rich.cells import cell_len

from attnbench._model.case import Case
from attnbench._model.result import KernelEvidence
from attnbench._model.run import ShardDevice
from attnbench._report import formats, reports
from tests.report import records

PACKED = Case(5, 4, 200, 128, causal=True, kv_heads=2, q_lens=(130, 0, 1, 67, 200), kv_lens=(300, 40, 0, 67, 90))
LONG_NAME = "pytorch+/opt/builds/triton/build/lib.linux-x86_64-cpython-312/with/a/tail/that/is/longer/than/a/line"


@pytest.fixture(autouse=True)
def _eighty_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def nine_environments():
    names = [*(f"triton-3.{minor}" for minor in range(1, 9)), LONG_NAME]
    backends = ["xformers_cutlass", "xformers_splitk", "thunderkittens", "注意力核心函数", "fa2"]
    makers = [records.timed] * 7 + [records.failed] * 2
    return [
        records.run(name, [*records.sweep(), *(make(backend, PACKED) for backend in backends)], f"3.{index}")
        for index, (name, make) in enumerate(zip(names, makers, strict=True))
    ]


@pytest.mark.parametrize("width", [60, 80, 110])
def test_only_commands_and_verdicts_are_wider_than_the_terminal(monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    runs = nine_environments()
    text = formats.render(reports.side_by_side(records.diff(runs)), "table") + records.render_run(runs[-1], "table")
    wide = [
        line for line in text.splitlines() if cell_len(line) > width and not line.startswith(("Regression:", "Failed:"))
    ]
    assert wide
    assert all(line.startswith("  attnbench compare ") and line.endswith(PACKED.id) for line in wide)


def test_a_wide_matrix_goes_on_in_another_table_with_its_names_whole():
    text = records.render_diff(records.diff(nine_environments()), "table")
    headers = [line.split()[1:] for line in text.splitlines() if line.startswith("environment ")]
    assert len(headers) > 1
    assert [name for header in headers for name in header][4:7] == [
        "xformers_cutlass",
        "xformers_splitk",
        "thunderkittens",
    ]


def test_hundreds_of_causes_are_counted_not_listed():
    lines = records.render_diff(records.diff(records.many(300)), "table").splitlines()
    assert len(lines) < 250
    assert "and 275 more causes: 275 broke (--format json lists all)" in lines
    assert lines[-1] == "Regression: 300 broke."


def test_colour_changes_nothing_but_the_colour():
    diff = records.diff(records.upgrade())
    plain, coloured = (records.render_diff(diff, "table", colour=colour) for colour in (False, True))
    assert "\x1b" not in plain
    assert "\x1b[1;31mRegression" in coloured
    assert re.sub(r"\x1b\[[\d;]*m", "", coloured) == plain


def test_a_run_that_was_sharded_says_so():
    run = records.run("one", records.sweep(), cards=[ShardDevice("GPU", "a"), ShardDevice("GPU", "b")])
    assert "GPU, sharded over 2 GPUs; events timer" in records.render_run(run, "table")


def test_a_run_ranks_right_results_and_puts_the_others_last():
    lines = records.render_run(records.upgrade()[1], "table").splitlines()
    start = lines.index("2x16x512x64-bf16-fwd") + 1
    ranking = [line.split()[:2] for line in lines[start : start + 4]]
    assert ranking == [["triton", "ok"], ["sdpa_flash", "ok"], ["sdpa_cudnn", "wrong"], ["flex", "error"]]


def test_a_group_of_several_backends_names_each_and_does_not_lend_them_one_suspect():
    compiled = replace(records.timed("ours", records.case()), evidence=[KernelEvidence("forward")])
    before = [compiled, records.timed("theirs", records.case())]
    after = [records.failed(each.backend, each.case) for each in before]
    text = records.render_diff(records.diff([records.run("a", before), records.run("b", after, "3.7.0")]), "table")
    assert "    ours 2x16x1024x64-bf16-fwd\n    theirs 2x16x1024x64-bf16-fwd\n" in text
    assert "for the first cell; others have another" in " ".join(text.split())
