"""The command line, the formats and the predicate, in the made-up world."""

import csv
import io
import json
from xml.etree import ElementTree

import pytest

from attnbench._cli.main import main
from attnbench._cli.parser import ABORT
from attnbench._report.formats import FORMATS
from tests.bisect.world import CASE, failing, working
from tests.builds.standin import commit, git, make_standin

MARKUP = "=<b>gone</b> | [x](y) \x1b[2J"


@pytest.fixture
def bisect(world, capsys):
    def run(*arguments):
        try:
            code = main(["bisect", "--case", CASE.id, *arguments])
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    world.behave = lambda loaded: failing(MARKUP) if loaded.triton >= (3, 4) or "bad" in loaded.kernel else working()
    return run


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(
    ("good", "bad", "code", "words"),
    [
        ("3.2.0", "3.9.0", 1, "The first bad version is 3.4.0"),
        ("3.2.0", "3.3.1", 0, "Nothing to find"),
        ("3.4.0", "3.9.0", 3, "cannot be checked"),
    ],
)
def test_every_format_gives_the_verdict(bisect, form, good, bad, code, words):
    seen, out, _ = bisect("--good", good, "--bad", bad, "--format", form)
    assert seen == code
    assert words in out
    assert "\x1b" not in out
    assert form not in ("html", "junit") or "<b>gone" not in out


def test_json(bisect):
    record = json.loads(bisect("--good", "3.2.0", "--bad", "3.9.0", "--format", "json")[1])
    assert (record["last_good"], record["first_bad"], record["component"]) == ("3.3.1", "3.4.0", "triton")
    assert (record["finding"]["kind"], record["finding"]["case"]) == ("broke", CASE.id)
    assert (record["steps"][0]["version"], record["steps"][0]["mark"]) == ("3.9.0", "bad")
    nothing = json.loads(bisect("--good", "3.2.0", "--bad", "3.3.1", "--format", "json")[1])
    assert (nothing["last_good"], nothing["first_bad"], nothing["finding"]) == (None, None, None)


def test_csv_and_junit_parse(bisect, tmp_path):
    rows = list(csv.DictReader(io.StringIO(bisect("--good", "3.2.0", "--bad", "3.9.0", "--format", "csv")[1])))
    assert {row["first_bad"] for row in rows} == {"3.4.0"}
    assert {row["step_mark"] for row in rows} == {"good", "bad"}
    assert bisect("--good", "3.2.0", "--bad", "3.9.0", "--out", "report.xml")[:2] == (1, "")
    assert "3.4.0" in ElementTree.parse(tmp_path / "report.xml").find(".//failure").get("message")


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("--good 3.2.0", 2, "both ends"),
        ("--good 3.2.0 --bad 3.9.0 --env 3.4.0", 2, "belongs to --predicate"),
        ("--good 3.2.0 --bad 3.9.0 --fail-on borke", 2, "'broke'"),
        ("--good 3.2.0 --bad 3.9.0 --nonsense", 2, "--nonsense"),
        ("--predicate triton --nonsense", ABORT, "--nonsense"),
        ("--shape 1,2 --predicate=triton", ABORT, "--shape"),
        ("--predicat triton", ABORT, "--predicat"),
        ("--predicate triton --target sm1", ABORT, "Unknown target"),
        ("--predicate triton --good 3.2.0", ABORT, "both --good and --bad"),
        ("--predicate triton --format json", ABORT, "exit code"),
        ("--predicate triton", ABORT, "git checkout"),
        ("--predicate kernel", ABORT, "Give --kernel"),
        ("--predicate kernal", ABORT, "not triton or kernel"),
        ("--predicate 3.3.0 --good 3.2.0 --bad 3.3.1", ABORT, "Nothing to find"),
    ],
)
def test_bad_input(bisect, arguments, code, words):
    seen, out, err = bisect(*arguments.split())
    assert (seen, out) == (code, "")
    assert words in err


def test_a_fault_of_our_own_aborts_gits_bisection(bisect, world):
    world.behave = lambda loaded: 1 / 0
    assert bisect("--predicate", "3.3.0", "--good", "3.2.0", "--bad", "3.9.0")[0] == ABORT


def test_the_predicate_runs_the_ends_once(bisect, world):
    codes = [bisect("--predicate", env, "--good", "3.2.0", "--bad", "3.9.0")[0] for env in ("3.3.0", "3.6.0")]
    assert codes == [0, 1]
    assert list(map(len, world.executions)) == [2, 1, 1]


@pytest.mark.parametrize("ends", ["--env 3.2.0", "--good 3.2.0 --bad 3.9.0"])
def test_the_predicate_builds_the_checked_out_triton(bisect, world, tmp_path, monkeypatch, ends):
    history, repository = ["3.2.0", "3.3.1", "broken", "3.4.0", "3.9.0"], tmp_path / "triton"
    commits = make_standin(repository, history)
    world.commits = dict(zip(commits, history, strict=True))
    monkeypatch.chdir(repository)
    git(repository, "bisect", "start", commits[-1], commits[0])
    codes = []
    for each in commits[1:-1]:
        git(repository, "switch", "--detach", each)
        codes.append(bisect("--predicate", "triton", *ends.split())[0])
    assert codes == [0, 125, 1]


def test_the_predicate_refuses_to_search_triton_for_torchs_fault(bisect, world, tmp_path, monkeypatch):
    make_standin(tmp_path / "triton", ["3.2.0"])
    monkeypatch.chdir(tmp_path / "triton")
    world.behave = lambda loaded: failing() if loaded.torch >= (2, 10) else working()
    code, _, err = bisect("--predicate", "triton", "--good", "3.2.0,2.8.0", "--bad", "3.9.0,2.11.0")
    assert code == ABORT
    assert "does not bring the regression" in err


def test_the_predicate_takes_a_kernels_ends_from_git(bisect, world, write, tmp_path, monkeypatch):
    repository, commits = tmp_path / "project", []
    for text in ("attention = 1", "attention = 2", "attention = (", "attention = 'bad'", "attention = 'still bad'"):
        write("project/kernels/mine.py", text)
        commits.append(commit(repository, "Edit"))
    monkeypatch.chdir(repository)
    arguments = ["--predicate", "kernel", "--env", "3.2.0", "--kernel"]
    assert "git bisect start" in bisect(*arguments, "kernels/mine.py")[2]
    git(repository, "bisect", "start", "--term-old=fast", "--term-new=slow", commits[-1], commits[0])
    codes = []
    for each in commits[1:-1]:
        git(repository, "switch", "--detach", each)
        codes.append(bisect(*arguments, str(repository / "kernels/mine.py"))[0])
    assert codes == [0, 125, 1]
    assert bisect(*arguments, "kernels/typo.py")[0] == ABORT
    assert bisect(*arguments, str(write("outside.py", "attention = 1")))[0] == ABORT


@pytest.mark.parametrize("form", FORMATS)
def test_the_last_line_of_nothing_to_find_says_what_was_not_checked(bisect, form):
    code, out, _ = bisect("--good", "3.2.0", "--bad", "3.3.1", "--format", form)
    assert code == 0
    assert "Not checked: " in out.splitlines()[-1].partition("Nothing to find")[2]
