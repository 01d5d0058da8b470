"""The sessions, run by the real nox. Programs that record their arguments take the place of the slow ones."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from attnbench._build.pins import TRITON
from attnbench._cli.main import build_parser
from attnbench._envs import specs
from attnbench._model import storage
from attnbench._model.result import Check, Status
from tests.builds.standin import MAIN, make_standin

ROOT = Path(__file__).parents[1]


def nox(*arguments, cwd, noxfile=ROOT / "noxfile.py", **variables):
    command = [sys.executable, "-m", "nox", "--noxfile", noxfile, "--no-venv", "--no-install", *arguments]
    return subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True, check=False)


@pytest.fixture
def command_of(tmp_path, write):
    """Gives the folder in which a session ran its last command, and that command."""
    for name in ("attnbench", "docker", "pytest"):
        write(f"bin/{name}", f'#!/bin/sh\nprintf "%s\\n" "$PWD" {name} "$@" >"{tmp_path}/called"\n').chmod(0o755)

    def run(session, *posargs):
        done = nox("-s", session, "--", *posargs, cwd=tmp_path, PATH=f"{tmp_path}/bin:{os.environ['PATH']}")
        assert done.returncode == 0, done.stderr
        folder, *command = (tmp_path / "called").read_text().splitlines()
        return Path(folder), command

    return run


def test_a_new_spec_gets_a_session_that_does_not_run_by_default(tmp_path):
    # Without the rest of the package, so that an import of anything but the standard library would fail.
    for name in ("noxfile.py", "attnbench/__init__.py", "attnbench/_envs/__init__.py", "attnbench/_envs/specs.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    shutil.copytree(ROOT / "envs", tmp_path / "envs")
    (tmp_path / "envs" / "mine.toml").touch()
    done = nox("--list", cwd=tmp_path, noxfile=tmp_path / "noxfile.py")
    marks = {line.split()[1]: line[0] for line in done.stdout.splitlines() if line.startswith(("* ", "- "))}
    benches = {name.removeprefix("bench-") for name in marks if name.startswith("bench-")}
    assert benches == {"mine", *specs.names()}, done.stderr
    assert {name for name, mark in marks.items() if mark == "*"} == {"lint", "typecheck", "tests"}


@pytest.mark.parametrize(
    ("session", "posargs", "before"),
    [
        ("bench-triton-3.4", ["--kernel", "my kernel.py"], ["run", "--env", "triton-3.4"]),
        ("bench-triton-main", [], ["compare", "pytorch", "triton-main"]),
        ("bench-triton-main", ["--kernel", "k.py", "--resume"], ["compare", "pytorch", "triton-main"]),
        ("bench-triton-main", ["--suite", "flash", "--list"], ["run", "--env", "triton-main"]),
        ("compare", [], ["compare", "pytorch", "triton-main"]),
        ("compare", ["--suite", "flash"], ["compare", "pytorch", "triton-main"]),
        ("compare", ["triton-3.1", "triton-3.2"], ["compare"]),
        ("lock", ["--upgrade"], ["env", "lock"]),
    ],
)
def test_arguments_reach_attnbench_in_the_users_folder(command_of, tmp_path, session, posargs, before):
    assert command_of(session, *posargs) == (tmp_path, ["attnbench", *before, *posargs])
    build_parser().parse_args([*before, *posargs])


def test_bench_triton_main_compares_the_ref_that_is_named(command_of):
    _, command = command_of("bench-triton-main", "--env=triton-main@main", "--target", "sm90")
    assert command == ["attnbench", "compare", "pytorch", "triton-main@main", "--target", "sm90"]


@pytest.mark.parametrize(("status", "commands"), [(0, 3), (1, 3), (3, 1)])
def test_out_is_still_the_run_file_and_a_diff_follows(tmp_path, write, status, commands):
    script = f'#!/bin/sh\necho "$@" | tee -a called\n[ "$3" != triton-main ] || exit {status}\n'
    write("bin/attnbench", script).chmod(0o755)
    flags = "--format json --known k.toml"
    arguments = ["-s", "bench-triton-main", "--", "--out", "a/run.json", *flags.split()]
    done = nox(*arguments, cwd=tmp_path, PATH=f"{tmp_path}/bin:{os.environ['PATH']}")
    expected = [
        f"run --env triton-main --out a/run.json {flags}",
        f"run --env pytorch --out a/run.pytorch.json {flags}",
        "diff a/run.pytorch.json a/run.json --known k.toml",
    ]
    assert (tmp_path / "called").read_text().splitlines() == expected[:commands]
    assert (done.returncode, done.stdout) == (min(status, 1), f"{expected[0]}\n")


@pytest.mark.slow
@pytest.mark.integration
def test_bench_triton_main_ends_in_a_diff_against_a_build_of_main(tmp_path):
    [commit] = make_standin(tmp_path / "triton", [MAIN])
    done = nox(
        *("-s", "bench-triton-main", "--", "--backend=triton", "--target=sm90", "--format=json", "--runs", "runs"),
        cwd=tmp_path,
        PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        ATTNBENCH_SOURCE_TRITON=str(tmp_path / "triton"),
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["findings"] == []
    bundled, main = (storage.load_run(file) for file in sorted((tmp_path / "runs").glob("*.json")))
    assert (bundled.name, bundled.environment.builds) == ("pytorch", {})
    assert (main.environment.triton, main.environment.builds) == ("3.9.10", {"triton": commit})
    ours = [result for result in main.results if result.backend == "triton"]
    assert {(result.status, Check.INTERPRETED in result.checks) for result in ours} == {(Status.OK, True)}


def test_the_light_image_holds_two_environments_with_nothing_to_compile(command_of):
    folder, command = command_of("docker-light", "--network=host")
    assert (folder, command[-2:]) == (ROOT, ["--network=host", "."])
    [names] = [word.removeprefix("--build-arg=ENVS=").split() for word in command if "ENVS=" in word]
    assert len(names) == 2
    assert not any("recipes" in (specs.SPEC_DIR / f"{name}.toml").read_text() for name in names)


def test_triton_main_stops_when_its_source_is_out_of_reach(tmp_path, monkeypatch):
    for name in ("ATTNBENCH_SOURCE_TRITON", "ATTNBENCH_REF_TRITON"):
        monkeypatch.delenv(name, raising=False)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        done = nox(
            *("-s", "bench-triton-main", "--report", tmp_path / "report.json", "--", "--env", "triton-main@main"),
            cwd=tmp_path,
            PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            ATTNBENCH_CACHE=str(tmp_path / "cache"),
            GIT_CONFIG_COUNT="1",
            GIT_CONFIG_KEY_0=f"url.http://127.0.0.1:{closed.getsockname()[1]}/.insteadOf",
            GIT_CONFIG_VALUE_0=TRITON.url,
            no_proxy="127.0.0.1",
        )
    assert f"Cannot fetch {TRITON.url}" in done.stderr
    assert "Set ATTNBENCH_SOURCE_TRITON" in done.stderr
    assert json.loads((tmp_path / "report.json").read_text())["sessions"][0]["result"] == "failed"
    assert not (tmp_path / "cache" / "envs").exists()
