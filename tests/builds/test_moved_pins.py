"""`env lock --upgrade triton-main`, with a local repository at upstream's address."""

import dataclasses
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from attnbench._build.catalog import RECIPES, Request
from attnbench._build.pins import TRITON
from attnbench._build.source import commits_between, fetch, move_pin
from attnbench._errors import InputError
from tests.builds.files import snapshot, write
from tests.builds.standin import commit, git

ROOT = Path(__file__).parents[2]


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    repository = write(tmp_path / "upstream", {"setup.py": ""})
    commit(repository, "First", "2027-01-01")
    monkeypatch.setenv("GIT_CONFIG_KEY_1", f"url.{repository.as_uri()}.insteadOf")
    assert os.environ["GIT_CONFIG_VALUE_1"] == TRITON.url
    return repository


def built_commit():
    return fetch(Request("triton"), print).revision


def test_an_installed_attnbench_moves_the_pin_to_the_head_and_keeps_it_there(upstream, tmp_path):
    package = tmp_path / "site/attnbench"
    for source, place in (("attnbench", ""), ("envs", "_envs/shipped"), ("install", "_build/recipes")):
        shutil.copytree(ROOT / source, package / place, ignore=shutil.ignore_patterns("__pycache__"))
    before = snapshot(package)

    def lock(*arguments):
        command = [sys.executable, "-B", "-m", "attnbench", "env", "lock", *arguments]
        return subprocess.run(command, cwd=package.parent, capture_output=True, text=True, check=False)

    head = commit(upstream, "Second", "2027-01-02")
    git(upstream, "checkout", "-b", "a-pull-request")
    commit(upstream, "Not on main")
    done = lock("--upgrade", "triton-main")
    assert (done.returncode, f"commit {head} of 2027-01-02" in done.stderr) == (0, True), done.stderr
    git(upstream, "checkout", "main")
    later = commit(upstream, "Third", "2027-01-03")
    assert built_commit() == head
    assert commits_between(Request("triton"), "", "main") == [head, later]
    assert [lock(*arguments).returncode for arguments in (["triton-main"], ["--upgrade"])] == [2, 2]
    assert lock("--upgrade", "triton-main").returncode == 0
    upstream.rename(tmp_path / "out-of-reach")
    assert lock("--upgrade", "triton-main").returncode == 3
    assert built_commit() == later
    assert snapshot(package) == before


def test_a_newer_attnbench_brings_its_own_pin_only_if_that_is_newer(upstream, monkeypatch):
    older = git(upstream, "rev-parse", "HEAD")
    moved = commit(upstream, "Second", "2027-02-01")
    move_pin(Request("triton"), print)
    newer = commit(upstream, "Third", "2027-03-01")
    for shipped, date, expected in ((older, "2027-01-01", moved), (newer, "2027-03-01", newer)):
        monkeypatch.setattr(RECIPES["triton"], "pin", dataclasses.replace(TRITON, commit=shipped, date=date))
        assert built_commit() == expected


def test_a_forks_head_does_not_become_upstreams_pin(upstream, tmp_path):
    move_pin(Request("triton"), print)
    head = commit(write(tmp_path / "fork", {"setup.py": "# mine"}), "Mine")
    fork = Request("triton", (tmp_path / "fork").as_uri())
    move_pin(fork, print)
    assert (fetch(fork, print).revision, built_commit()) == (head, git(upstream, "rev-parse", "HEAD"))


def test_a_ref_that_would_override_the_pin_is_named(upstream, monkeypatch):
    monkeypatch.setenv("ATTNBENCH_REF_TRITON", "v3.9.0")
    with pytest.raises(InputError, match="unset ATTNBENCH_REF_TRITON"):
        move_pin(Request("triton"), print)
