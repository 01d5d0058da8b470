"""What a worker loads is what its environment says, and nothing of the controller's."""

import json
import os
from dataclasses import replace

import pytest

from attnbench._envs.environment import Promise
from attnbench._envs.resolve import resolve
from attnbench._errors import ExecutionError
from attnbench._model.case import Case
from attnbench._runner.progress import Progress
from attnbench._runner.scheduler import execute
from attnbench._suites.selection import Selection

pytestmark = pytest.mark.integration

SMALL = ("--case", "1x1x16x16-fp16-fwd", "--device", "cpu")
REPORTER = """
import importlib.util, json, os, torch

seen = {name: bool(importlib.util.find_spec(name)) for name in ("rich", "cattrs", "stray", "fork_server")}
caches = [os.environ[name] for name in ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")]
with open(f"seen-{os.getpid()}.json", "w") as file:
    json.dump({"found": seen, "caches": caches, "places": list(map(os.path.realpath, caches))}, file)

def attention(q, k, v, *, causal, scale):
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale)
"""


def run_in(environment, backend="naive"):
    selection = Selection(cases=(Case(1, 1, 16, 16),), backends=(backend,), device="cpu")
    return execute([environment], selection, [None], Progress())[0]


def test_nothing_leaks_in_and_no_compile_cache_is_shared(attnbench, write, tmp_path):
    write("path/stray.py", "")
    variables = {
        "PYTHONPATH": str(tmp_path / "path"),
        "TRITON_CACHE_DIR": "/shared",
        "TRITON_API_TOKEN": "s3cret-s3cret",
    }
    selection = ("--kernel", write("k/reporter.py", REPORTER), *SMALL, "--rounds", 1, "--runs", "runs")
    attnbench("compare", "triton-3.6", "pytorch", *selection, env=os.environ | variables)
    first, second = (json.loads(path.read_text()) for path in tmp_path.glob("seen-*.json"))
    assert not any([*first["found"].values(), *second["found"].values()])
    assert len({*first["caches"], *second["caches"], "/shared"}) == 5
    saved = "".join(path.read_text() for path in (tmp_path / "runs").iterdir())
    assert "TRITON_API_TOKEN" in saved
    assert "s3cret" not in saved


def test_inductor_is_given_no_space_and_its_files_still_reach_the_cache(attnbench, write, tmp_path):
    selection = ("--kernel", write("k/reporter.py", REPORTER), *SMALL, "--rounds", 1)
    variables = {"ATTNBENCH_CACHE": str(tmp_path / "my cache")}
    attnbench("run", "--env", resolve("pytorch", report=print).python, *selection, env=os.environ | variables)
    seen = json.loads(next(tmp_path.glob("seen-*.json")).read_text())
    assert not any(" " in path for path in seen["caches"])
    assert all(path.startswith(str(tmp_path / "my cache")) for path in seen["places"])


def test_loading_something_other_than_the_spec_is_an_error(tmp_path):
    environment = resolve("triton-3.6", report=print)
    with pytest.raises(ExecutionError, match=r"should load triton 3\.9\.0, but loads 3\.6"):
        run_in(replace(environment, promises={"triton": Promise("3.9.0")}))
    with pytest.raises(ExecutionError, match=f"should load torch from {tmp_path}"):
        run_in(replace(environment, promises={"torch": Promise(folder=tmp_path)}))


def test_a_failed_build_is_that_backends_error():
    environment = replace(resolve("pytorch", report=print), build_failures={"fa3": "nvcc said no"})
    [result] = run_in(environment, "fa3").results
    assert (result.status.value, result.reason) == ("error", "its build failed: nvcc said no")


def test_a_device_is_never_fallen_back_from(attnbench):
    done = attnbench("run", "--env", "pytorch", "--device", "cuda", env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert (done.code, done.out) == (3, "")
    assert "there is no cuda device" in done.err


def test_doctor_says_what_works_and_why_the_rest_does_not(attnbench):
    done = attnbench("doctor", "--env", "pytorch", "--device", "cpu")
    rows = {line.split()[0]: line for line in done.out.splitlines() if line.strip()}
    assert " ok " in rows["sdpa_flash"]
    assert "unavailable" in rows["sdpa_cudnn"]
    assert "needs cuda" in rows["sdpa_cudnn"]
    assert done.code == 0
