"""Real environments, real compilers and git's own bisection."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from attnbench._bisect.journal import journals_dir
from attnbench._cache import cache_dir
from attnbench._envs.resolve import resolve
from attnbench._model.storage import load_run
from tests.builds.standin import commit, git, make_standin

pytestmark = pytest.mark.integration

FORWARD = ("--dtype", "fp16", "--causal", "--mode", "fwd", "--device", "cpu")
CELL = ("--shape", "2,4,1024,64", *FORWARD)
WIDE_CELL = ("--shape", "2,4,1024,128", *FORWARD)
SMALL_CELL = ("--shape", "1,2,256,64", "--dtype", "fp32", "--no-causal", "--mode", "fwd", "--device", "cpu")
# The body of a kernel without Triton, which a test can make depend on anything.
PLAIN = """
import importlib.metadata, time
import torch

def attention(q, k, v, *, causal, scale):
    {}
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale)
"""
SLEEP_FROM_3_4 = "SLEEP = 0.2 if importlib.metadata.version('triton') >= '3.4' else 0.02\n"


@pytest.fixture
def bisect(attnbench):
    def run(good, bad, kernel, *selection, **options):
        ends = ("--good", good, "--bad", bad)
        outcome = attnbench("bisect", *ends, "--kernel", kernel, *selection, "--format", "json", **options)
        return outcome.code, outcome.json["component"], outcome.json["last_good"], outcome.json["first_bad"]

    return run


def git_bisect_run(repository, bad, good, *arguments, prefix=()):
    git(repository, "bisect", "start", bad, good)
    git(repository, "bisect", "run", *prefix, sys.executable, "-m", "attnbench", "bisect", *map(str, arguments))
    return git(repository, "rev-parse", "refs/bisect/bad")


def test_a_removed_call(bisect, kernels):
    assert bisect("triton-3.2", "triton-3.9", kernels / "block_ptr.py", *CELL) == (1, "triton", "3.8.0", "3.9.0")


@pytest.mark.slow
def test_lost_pipelining(bisect, kernels):
    assert bisect("triton-3.2", "triton-3.9", kernels / "int_unit_stride.py", *CELL) == (1, "triton", "3.3.1", "3.4.0")


def test_a_sound_kernel(bisect, kernels):
    assert bisect("triton-3.2", "triton-3.9", kernels / "base_ptr.py", *CELL) == (0, None, None, None)


@pytest.mark.slow
def test_serialised_wgmma_follows_ptxas(bisect, kernels):
    found = bisect("triton-3.4", "triton-3.3", kernels / "base_ptr.py", *WIDE_CELL, "--target", "sm90")
    assert found == (1, "ptxas", "12.8.93", "12.4.99")


@pytest.mark.slow
def test_the_spill_follows_triton(bisect, kernels):
    found = bisect("triton-3.3", "triton-3.4", kernels / "base_ptr.py", *WIDE_CELL, "--target", "sm80")
    assert found == (1, "triton", "3.3.1", "3.4.0")


def test_git_finds_the_commit_that_broke_a_kernel_through_an_untracked_adapter(write, tmp_path):
    repository, commits = tmp_path / "project", []
    for line in ("pass", "assert not q.numel(), 'another fault'", "q = q + 0", "scale = 1.0", "scale = 2.0"):
        write("project/mine.py", PLAIN.format(line))
        commits.append(commit(repository, line))
    write("project/adapter.py", "from mine import attention")
    arguments = ("--predicate", "kernel", "--env", "pytorch", "--kernel", "adapter.py", *SMALL_CELL, "--rounds", "1")
    assert git_bisect_run(repository, commits[-1], commits[0], *arguments) == commits[3]


@pytest.mark.slow
def test_it_resumes_after_being_killed_at_the_ends_and_in_the_search(attnbench, kernels, tmp_path):
    arguments = ["bisect", "--good", "triton-3.3", "--bad", "triton-3.6", "--kernel", kernels / "int_unit_stride.py"]
    arguments += [*CELL, "--shape", "2,4,1024,128", "--format", "json"]

    def killed_once(sign):
        command = [sys.executable, "-m", "attnbench", *arguments]
        with (tmp_path / "log").open("w") as log, subprocess.Popen(command, cwd=tmp_path, stderr=log) as process:
            while process.poll() is None and not sign():
                time.sleep(0.1)
            process.kill()

    others = set(drafts())
    killed_once(lambda: any(load_run(path).results for path in set(drafts()) - others))
    killed_once(lambda: ": bad" in (tmp_path / "log").read_text())
    assert "Resuming from" in (tmp_path / "log").read_text()
    record = attnbench(*arguments).json
    assert (record["first_bad"], record["steps"][0]["resumed"], record["steps"][-1]["resumed"]) == (
        "3.4.0",
        True,
        False,
    )


def drafts():
    return journals_dir().glob("*/draft-good.json")


@pytest.mark.slow
def test_a_wrong_result_between_ends_with_other_numpys(bisect, kernels, write):
    source = (kernels / "base_ptr.py").read_text().replace("o, scale, n", "o, scale * (1 + OLD), n")
    kernel = write("mine.py", f"{source}\nOLD = triton.__version__ < '3.2'\n")
    assert bisect("triton-3.3", "triton-3.1", kernel, *CELL) == (1, "triton", "3.2.0", "3.1.0")


@pytest.mark.slow
def test_a_slowdown_between_overlays(bisect, write):
    kernel = write("mine.py", PLAIN.format("time.sleep(SLEEP)") + SLEEP_FROM_3_4)
    found = bisect("pytorch+triton==3.3.1", "pytorch+triton==3.5.0", kernel, *SMALL_CELL)
    assert found == (1, "triton", "3.3.1", "3.4.0")


@pytest.fixture(scope="module")
def standin(tmp_path_factory):
    """Its commits, and the variables that build them into a cache of their own, which borrows the environments."""
    folder = tmp_path_factory.mktemp("standin")
    commits = make_standin(folder / "triton", ["3.2.0", "3.3.1", "3.4.0", "broken", "3.6.0"])
    (folder / "cache").mkdir()
    for name in ("conda", "envs", "rattler", "uv"):
        (cache_dir() / name).mkdir(parents=True, exist_ok=True)
        (folder / "cache" / name).symlink_to(cache_dir() / name)
    variables = {"ATTNBENCH_CACHE": str(folder / "cache"), "ATTNBENCH_SOURCE_TRITON": str(folder / "triton")}
    return folder / "triton", commits, variables


@pytest.mark.slow
def test_commits_between_source_builds(bisect, kernels, standin):
    _, commits, variables = standin
    ends = (f"triton-main@{commits[0]}", "triton-main@main")
    found = bisect(*ends, kernels / "int_unit_stride.py", *CELL, env=os.environ | variables)
    assert found == (1, "triton", commits[1], commits[2])


@pytest.mark.slow
def test_git_finds_the_commit_of_triton(kernels, standin):
    repository, commits, variables = standin
    arguments = ("--predicate", "triton", "--env", "pytorch", "--kernel", kernels / "int_unit_stride.py", *CELL)
    prefix = ("env", *(f"{name}={value}" for name, value in variables.items()))
    assert git_bisect_run(repository, commits[-1], commits[0], *arguments, prefix=prefix) == commits[2]


@pytest.mark.slow
def test_an_error_that_was_reworded_is_found_in_a_folder_with_no_index(bisect, kernels, write, tmp_path):
    kernel = write("mine.py", f"{(kernels / 'base_ptr.py').read_text()}\nfwd.src = fwd.src\n")
    (tmp_path / "tritons").mkdir()
    for name in ("triton-3.3", "triton-3.4"):
        [package] = Path(resolve(name, report=print).python).parents[1].glob("lib/*/site-packages/triton")
        (tmp_path / "tritons" / name).symlink_to(package)
    found = bisect(
        "triton-3.2", "triton-3.9", kernel, *CELL, "--releases", "tritons", env=os.environ | {"UV_OFFLINE": "1"}
    )
    assert found == (1, "triton", "3.2.0", "3.3.1")
