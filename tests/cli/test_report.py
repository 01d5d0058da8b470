import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from attnbench._cli.parser import build_parser
from attnbench._errors import InputError
from attnbench._model.storage import run_text
from tests.report import records

TRITONBENCH = "(Batch, Heads, SeqLen, Dhead);sdpa-latency\n(4, 48, 1024, 64);0.5\naverage;\n"


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, run in zip(["old", "new", *"abcdef"], [*records.upgrade(), *records.nightly()], strict=True):
        Path(f"{name}.json").write_text(run_text(run))
    Path("history.csv").write_text(TRITONBENCH)
    Path("shapes.csv").write_text("batch,heads\n1,2\n")


def execute(line):
    """In this process, which is many times quicker."""
    args = build_parser().parse_args(line.split())
    return args.execute(args)


def test_one_run_is_shown_and_the_exit_code_is_no_gate(capsys):
    assert execute("report new.json") == 0
    assert capsys.readouterr().out.splitlines()[-1].startswith("Failed: 1 wrong (sdpa_cudnn), 4 error (flex), 11 ok.")


def test_several_runs_stand_side_by_side(capsys):
    execute("report old.json new.json")
    out = capsys.readouterr().out
    assert "triton 308 us (446) 370 us (371)" in " ".join(out.split())
    assert out.endswith("Regression: 5 broke, 4 slower. Checked: numerics of 11 cells, times of 11 cells.\n")


def test_dated_runs_give_a_trend_unless_told_not_to(capsys):
    execute("report f.json a.json c.json --format json")
    assert json.loads(capsys.readouterr().out)["trends"][0]["runs"] == [f"main 2026-03-0{day}" for day in (1, 3, 6)]
    execute("report f.json a.json c.json --format json --no-trend")
    assert len(json.loads(capsys.readouterr().out)["comparisons"]) == 2


@pytest.mark.parametrize(("command", "code"), [("report", 0), ("diff", 1)])
def test_the_name_of_the_file_chooses_the_format(command, code, capsys):
    assert execute(f"{command} old.json new.json --out page.html") == code
    assert Path("page.html").read_text().startswith("<!DOCTYPE html>")
    assert capsys.readouterr().out == ""


def test_plots_are_svg_files():
    execute("report a.json c.json f.json --plots plots")
    files = sorted(Path("plots").iterdir())
    assert [file.name for file in files] == ["bf16-fwd-16-heads-of-64.svg", "trend-of-main.svg"]
    assert {ElementTree.parse(file).getroot().tag for file in files} == {"{http://www.w3.org/2000/svg}svg"}


def test_a_tritonbench_file_stands_beside_a_run_without_a_verdict(capsys):
    assert execute("report history.csv old.json") == 0
    out = capsys.readouterr().out
    assert "500 us" in out
    assert out.splitlines()[-1].startswith("No verdict")


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("diff history.csv old.json", "history.csv is tritonbench's.* no verdict"),
        ("report history.csv --trend", "no date"),
        ("report old.json --trend", "more than one run"),
        ("report old.json --out old.json", "one of the inputs"),
        ("report old.json --plots new.json", "Cannot write"),
        ("report shapes.csv", "not tritonbench's CSV"),
        ("report missing.json", "Cannot read"),
    ],
)
def test_what_cannot_be_done_is_refused(line, complaint):
    with pytest.raises(InputError, match=complaint):
        execute(line)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('{"format": 1, "results": [{"backend": "a-latency", ', "cut off"),
        ('{"name": "something else"}', "not an attnbench run file"),
        ("[" * 100_000, "nested too deeply"),
        ('{"format": 99, "results": []}', "Upgrade attnbench"),
    ],
    ids=["cut off", "foreign", "too deep", "too new"],
)
def test_a_bad_file_names_its_fault(text, complaint):
    Path("bad.json").write_text(text)
    with pytest.raises(InputError, match=complaint):
        execute("report bad.json")


def test_bad_input_is_exit_2_and_one_line(attnbench):
    outcome = attnbench("diff", "history.csv", "history.csv")
    assert (outcome.code, outcome.out, outcome.err.count("\n")) == (2, "", 1)
