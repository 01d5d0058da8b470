import subprocess
import sys
import venv
from dataclasses import replace

import pytest

from attnbench._cli.main import main
from attnbench._model import storage
from attnbench._model.result import Status
from tests.model.builders import result, run


@pytest.fixture(autouse=True)
def in_scratch_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ATTNBENCH_CACHE", str(tmp_path / "cache"))


def exit_code(arguments):
    try:
        return main(arguments)
    except SystemExit as stop:
        return stop.code


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run --backend tritn", "Did you mean 'triton'"),
        ("run --suite smok", "Did you mean 'smoke'"),
        ("run --shape 1,2,3", "such as 2,16,4096,64"),
        ("run --shape 0,2,3,4", "batch is '0'. It must be at least 1"),
        ("run --suite ~suites/a.csv", "no suite or file"),
        ("run --kernel ~kernels/a.py", "not there"),
        ("run --dtype bf61", "Did you mean 'bf16'"),
        ("run --dtype fp8 --mode bwd", "fp8 has only"),
        ("run --kernel nothing.py", "not there"),
        ("run --target sm9", "sm9"),
        ("run --target sm90 --device cuda", "Leave one of them out"),
        ("run --device gpu", "Unknown device"),
        ("run --timeout nan", "above 0"),
        ("run --out .", "folder"),
        ("compare pytorch", "two environments"),
        ("compare pytorch pytroch", "pytorch"),
        ("compare current current --fail-on slow", "Did you mean 'slower'"),
        ("compare current current --threshold -1", "percentage"),
        ("diff missing.json missing.json", "missing.json"),
    ],
)
def test_bad_input_is_exit_2_before_anything_is_built_or_written(capsys, tmp_path, line, cause):
    assert exit_code(line.split()) == 2
    captured = capsys.readouterr()
    [line] = captured.err.splitlines()
    assert cause in line
    assert (captured.out, list(tmp_path.iterdir())) == ("", [])


def test_an_environment_without_torch_is_exit_3_with_the_fix(capsys):
    venv.create("bare")
    assert main(["run", "--env", "./bare"]) == 3
    assert "has no torch. Add the package that provides torch, as in ./bare+torch" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "redirection", "code"),
    [
        ("diff a.json a.json", ">&-", 0),
        ("diff a.json b.json", "<&- >&- 2>&-", 1),
        ("diff a.json a.json", ">/dev/full", 3),
        ("diff a.json b.json", ">/dev/full 2>&1", 3),
        ("diff a.json missing.json", "2>/dev/full", 2),
        ("report a.json --out a.html", "2>/dev/full", 0),
        ("run --list", ">&-", 0),
        ("run --env ./bare", "2>/dev/full", 3),
        ("compare ./bare ./bare", "2>&-", 3),
        ("doctor --env ./bare", ">&- 2>/dev/full", 3),
        ("bisect --good ./bare --bad ./bare", "2>/dev/full", 3),
        ("bisect --predicate nonsense", "2>/dev/full", 128),
        ("env list", ">/dev/full", 3),
        ("env list --format json", ">&-", 0),
        ("--help", ">/dev/full", 0),
    ],
)
def test_a_closed_or_full_stream_gives_the_verdict_or_3(write, line, redirection, code):
    write("a.json", storage.run_text(run("a", [result()])))
    write("b.json", storage.run_text(run("b", [replace(result(), status=Status.ERROR, rounds=[])])))
    venv.create("bare", symlinks=True)
    command = ["sh", "-c", f'"$0" -m attnbench {line} {redirection}', sys.executable]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, "Traceback" in done.stderr) == (code, False)


def test_a_report_is_not_written_over_a_run(capsys, write):
    text = storage.run_text(run("a", [result()]))
    path = write("a.json", text)
    assert main(["diff", "a.json", "a.json", "--out", str(path)]) == 2
    assert path.read_text() == text


def test_a_diff_loads_no_heavy_library(write):
    write("a.json", storage.run_text(run("a", [result()])))
    script = "import sys; from attnbench._cli.main import main; main(['diff', 'a.json', 'a.json']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "rich" in loaded
    assert not {"torch", "triton", "numpy", "rattler", "uv", "docker", "submitit", "yaml"} & set(loaded)


@pytest.mark.parametrize("command", ["diff", "report"])
def test_a_report_is_not_written_over_the_known_failures(write, command):
    write("a.json", storage.run_text(run("a", [result()])))
    known = write("known.toml", "format = 1")
    assert main([command, "a.json", "a.json", "--known", "known.toml", "--out", "known.toml"]) == 2
    assert known.read_text() == "format = 1"


def test_flags_take_the_spellings_of_a_suite_file(capsys):
    main(["run", "--list", "--shape", "1,2,4k,64", "--dtype", "bfloat16,BF16", "--mode", "forward", "--causal"])
    assert capsys.readouterr().out == "1x2x4096x64-bf16-fwd-causal\n"
