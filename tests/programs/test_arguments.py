import os
import shutil

import pytest

from attnbench._cli.main import main
from attnbench._cli.parser import build_parser
from attnbench._suites.programs import Program, read_command


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, write):
    monkeypatch.chdir(tmp_path)
    write("model.py", "")
    write("my model.py", "")
    write("tool", "#!/opt/other/bin/python3\n").chmod(0o755)
    write("job.sh", "#!/bin/bash -e\n")
    write("plain.sh", "python model.py\n")


@pytest.mark.parametrize(
    ("typed", "started"),
    [
        (["python3.12", "-u", "model.py", "-I"], ["python", "-u", "model.py", "-I"]),
        (["python", "-m", "package.module"], ["python", "-m", "package.module"]),
        (["pytest", "-k", "a or b"], ["python", "-m", "pytest", "-k", "a or b"]),
        (["my model.py"], ["python", "my model.py"]),
        (["./tool", "serve"], ["python", "./tool", "serve"]),
        (["job.sh"], ["/bin/bash", "-e", "job.sh"]),
        (["plain.sh"], ["sh", "plain.sh"]),
        (["bash", "-c", "python model.py"], [shutil.which("bash"), "-c", "python model.py"]),
    ],
)
def test_a_command_runs_with_the_environments_python(typed, started):
    assert list(read_command(typed).words) == started


def test_a_missing_module_is_looked_for_in_the_users_folders(write, tmp_path, monkeypatch):
    write("src/mine/__init__.py", "")
    write("my tools/helper.py", "")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "my tools"))
    program = Program(folder=tmp_path)
    assert list(map(program.folder_with, ["mine", "helper", "einops"])) == ["src", "'my tools'", ""]


def test_the_programs_flags_stay_its_own():
    args = build_parser().parse_args(["compare", "a", "b", "--with", "x", "--", "pytest", "--with", "-h", "--", "t"])
    assert (args.environments, args.packages, args.command) == (
        ["a", "b"],
        ["x"],
        ["pytest", "--with", "-h", "--", "t"],
    )


def test_two_dashes_before_the_environments_mean_what_they_did():
    args = build_parser().parse_args(["compare", "--device", "cpu", "--", "a", "b"])
    assert (args.environments, args.command) == (["a", "b"], None)


def test_base_needs_no_environment():
    args = build_parser().parse_args(["compare", "--base", "main", "--", "pytest"])
    assert (args.environments, args.base, args.command) == ([], "main", ["pytest"])


@pytest.mark.parametrize(
    ("text", "size"), [("4096", 4096), ("500MiB", 500 << 20), ("1.5 gb", 3 << 29), ("2G", 2 << 30)]
)
def test_sizes(text, size):
    assert build_parser().parse_args(["run", "--max-size", text]).max_size == size


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run --", "A command must follow"),
        ("run -- python", "would wait for input"),
        ("run -- PYTHONPATH=src pytest", "its folders to --with"),
        ("run -- python modle.py", "There is no script modle.py"),
        ("run -- modle.py", "There is no script modle.py"),
        ("run -- python -I model.py", "Leave -I out"),
        ("run -- .venv/bin/python model.py", "the same on every side"),
        ("run -- BATCH=2 python model.py", "Put it before `attnbench`"),
        ("run --suite smoke -- model.py", "--suite does not apply"),
        ("run --resume -- model.py", "--resume does not apply"),
        ("run --timer graph -- model.py", "--timer graph does not apply"),
        ("run --capture . -- model.py", "Leave out one of the two"),
        ("run --capture .", "is no capture"),
        ("run --max-size 1G", "Add `-- COMMAND`"),
        ("capture --out .  -- model.py", "is there already, and is no capture"),
        ("capture --out new", "A command must follow"),
        ("compare a b --base main -- model.py", "in one environment"),
        ("compare --base main", "Name it with --kernel"),
        ("compare --base main -- model.py", "needs a git repository"),
        ("compare", "two environments or more"),
    ],
)
def test_bad_input_is_refused_before_anything_is_made(arguments, words, capsys):
    before = sorted(os.listdir())  # noqa: PTH208
    assert main(arguments.split()) == 2
    assert words in capsys.readouterr().err
    assert sorted(os.listdir()) == before  # noqa: PTH208


def test_a_command_in_quotes_is_explained(capsys):
    assert main(["run", "--", "python model.py"]) == 2
    assert "Leave out the quotes" in capsys.readouterr().err
