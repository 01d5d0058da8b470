"""The workflows cannot run here, so these hold them to the environments, sessions and flags that exist."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from attnbench._build.catalog import RECIPES, Request
from attnbench._cli.main import build_parser
from attnbench._envs import specs

ROOT = Path(__file__).parents[1]
FILES = sorted((ROOT / ".github" / "workflows").glob("*.yml"))
JOBS = {name: job for file in FILES for name, job in yaml.safe_load(file.read_text())["jobs"].items()}
LINES = [line for job in JOBS.values() for step in job["steps"] for line in step.get("run", "").splitlines()]


def commands(program):
    found = (re.match(rf"{program} [^|]*", line) for line in LINES)
    return [shlex.split(match[0].replace("$NAME", "triton-3.1"))[1:] for match in found if match]


def test_the_matrix_holds_every_released_triton():
    released = [name for name in specs.names() if re.fullmatch(r"triton-[\d.]+", name)]
    assert JOBS["release"]["strategy"]["matrix"]["name"] == released


@pytest.mark.parametrize("arguments", commands("attnbench"), ids=" ".join)
def test_attnbench_takes_these_arguments(arguments):
    parsed = build_parser().parse_args(arguments)
    assert arguments[0] != "diff" or parsed.format == "markdown"


def test_the_nightly_job_moves_to_the_head_and_proves_the_hooks_there():
    lines = [step.get("run") for step in JOBS["nightly"]["steps"]]
    assert lines.index("attnbench env lock --upgrade triton-main") < lines.index("attnbench doctor --env triton-main")


def test_the_nightly_jobs_options_reach_tritons_build(monkeypatch):
    for name, value in JOBS["nightly"]["env"].items():
        monkeypatch.setenv(name, value)
    assert RECIPES["triton"].all_flags(Request("triton").with_variables().options, "")["TRITON_BUILD_WITH_O1"] == "1"


@pytest.mark.parametrize("arguments", commands("nox"), ids=" ".join)
def test_each_session_exists_and_takes_these_arguments(arguments):
    _, session, _, *posargs = arguments
    listing = subprocess.run([sys.executable, "-m", "nox", "-l"], cwd=ROOT, capture_output=True, text=True, check=True)
    assert f" {session} -> " in listing.stdout
    build_parser().parse_args(["run" if session.startswith("bench-") else session, *posargs])


def test_the_last_job_waits_for_every_job_that_makes_a_run():
    uploading = {name for name, job in JOBS.items() if "upload-artifact" in str(job["steps"])}
    assert set(JOBS["diff"]["needs"]) == uploading


def test_no_pull_request_reaches_a_self_hosted_runner():
    [job] = [job for job in JOBS.values() if "self-hosted" in job["runs-on"]]
    assert job["if"].endswith("&& github.event_name != 'pull_request'")


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_actionlint_passes():
    done = subprocess.run(["actionlint", *FILES], cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
