import json

import pytest

from attnbench._compare import verdicts
from attnbench._compare.comparison import Rules, diff_runs
from attnbench._compare.expectations import read_expectations
from attnbench._compare.gaps import Requirement
from attnbench._model import storage
from attnbench._model.program_case import as_case
from attnbench._model.result import Check, Result, Round, Status
from attnbench._model.run import Flags
from attnbench._model.wording import Reason, Watched
from attnbench._report import formats, reports
from tests.model import builders


def launch(kernel, count=1, time=100.0, status=Status.OK, **fields):
    rounds, checks = [Round([time], index) for index in range(3)], [Check.EXECUTED, Check.TIMED]
    return Result(kernel, as_case("4-fp32@a.b"), status, checks=checks, rounds=rounds, launches=count, **fields)


def outcome(backend="program", case="python 'a b.py'", **fields):
    return Result(backend, as_case(case), Status.OK, checks=[Check.RAN], **fields)


def run(name, *results):
    made = builders.run(name, results, triton=name)
    made.flags = Flags(command=("python", "a b.py"))
    made.notes = [] if any(each.launches for each in results) else [Watched.NO_LAUNCH()]
    return made


def test_findings_are_ranked_by_their_share_of_the_kernel_time():
    old = run("3.6", launch("rare", 1), launch("hot", 9999), outcome())
    new = run("3.9", launch("rare", 1, 300.0), launch("hot", 9999, 110.0), outcome())
    hot, rare = diff_runs([old, new], Rules()).findings
    assert (hot.backend, hot.share, rare.share) == ("hot", 0.9999, 0.0001)
    assert hot.evidence[0] == "100.0% of the program's kernel time, in 9,999 launches"
    assert hot.command == "attnbench compare 3.6 3.9 --backend hot --case 4-fp32@a.b -- python 'a b.py'"


@pytest.mark.parametrize("status", [Status.WRONG, Status.CRASH])
def test_a_samples_fault_in_a_launch_that_the_baseline_lacks_broke(status):
    faulty = launch("renamed", status=status, reason=Reason.IN_INTERPRETER(reason="a fault"))
    old, new = run("3.6", launch("k"), outcome()), run("3.9", launch("k"), faulty, outcome())
    diff = diff_runs([old, new], Rules())
    assert (diff.verdict.exit_code, [(each.kind, each.backend) for each in diff.findings]) == (
        1,
        [("broke", "renamed")],
    )


@pytest.mark.parametrize(
    ("old", "new", "code", "words"),
    [
        ([], [], 3, "The program launched no Triton kernel."),
        ([launch("k")], [], 3, "no launch to check in 3.9"),
        ([outcome("pytest", "t.py::a")], [outcome("pytest", "t.py::a")], 0, "The program launched no Triton kernel."),
        ([launch("k", status=Status.ERROR)], [launch("k", status=Status.ERROR)], 3, "no launch works"),
        ([launch("k"), launch("gone")], [launch("k")], 0, "1 cell (missing in 3.9)"),
    ],
)
def test_a_program_that_ends_well_is_not_enough(old, new, code, words):
    verdict = diff_runs([run("3.6", *old, outcome()), run("3.9", *new, outcome())], Rules()).verdict
    assert verdict.exit_code == code
    assert words in verdict.text


@pytest.mark.parametrize(
    ("base", "notes", "code"), [("main", [], 1), ("", [], 0), ("main", [Watched.TESTS_NOT_RUN(tests="1 test")], 0)]
)
def test_a_test_that_an_edit_brings_must_work(base, notes, code):
    old, new = run("3.9", launch("k")), run("3.9", launch("k"), Result("pytest", as_case("t.py::new"), Status.ERROR))
    old.flags, old.notes = Flags(command=old.flags.command, base=base), notes
    assert diff_runs([old, new], Rules()).verdict.exit_code == code


def test_an_outcome_needs_no_time_and_counts_as_no_numerics():
    runs = [run(name, launch("k"), outcome()) for name in ("3.6", "3.9")]
    verdict = diff_runs(runs, Rules(require=tuple(Requirement))).verdict
    assert verdict.text == "No regression. Checked: the outcome of 1 cell, numerics of 1 cell, times of 1 cell."


def test_a_launch_with_nothing_to_compare_it_with_has_not_passed():
    alone = run("3.6", launch("k", unchecked=Watched.NO_REFERENCE()), outcome(unchecked="k was not interpreted"))
    assert verdicts.of_run(alone).text == (
        "No failure in what was checked: 2 ok. Checked: times of 1 cell. "
        "Not checked: numerics of 1 cell (outputs not compared), the outcome of 1 cell (it needs a GPU)."
    )
    assert verdicts.of_run(alone, require=[Requirement.NUMERICS]).exit_code == 3


def test_a_known_failure_names_a_test_by_its_id(write):
    broken = Result("pytest", as_case("t.py::test_scale[2.0]"), Status.WRONG)
    runs = [run("3.6", launch("k"), outcome("pytest", broken.case.id)), run("3.9", launch("k"), broken)]
    known = read_expectations(
        write("known.toml", f'[[known]]\nbackend = "pytest"\ncase = "{broken.case}"\nreason = "r"')
    )
    assert [diff_runs(runs, Rules(known=each)).verdict.exit_code for each in ((), known)] == [1, 0]


def test_a_run_file_keeps_its_keys_and_reads_back(tmp_path):
    made = run("3.6", launch("k", 12), outcome("pytest", "t.py::test[<b>1x2x3x4-fp16-fwd]"))
    (file := tmp_path / "run.json").write_text(storage.run_text(made))
    cells = [(each["backend"], each["case"]) for each in json.loads(file.read_text())["results"]]
    assert cells == [("k", "4-fp32@a.b"), ("pytest", "t.py::test[<b>1x2x3x4-fp16-fwd]")]
    assert storage.load_run(file) == made


@pytest.mark.parametrize("form", formats.FORMATS)
def test_every_format_shows_a_program(form):
    old = run("3.6", launch("hot"), outcome("pytest", "t.py::test_one"))
    new = run("3.9", launch("hot", time=200.0), outcome("pytest", "t.py::test_one", unchecked="no values"))
    for report in (reports.of_diff(diff_runs([old, new], Rules())), reports.of_run(new)):
        text = formats.render(report, form)
        assert "4-fp32@a.b" in text
        assert "t.py::test_one" in text
