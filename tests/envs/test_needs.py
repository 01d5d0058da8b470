"""Which recipes a selection has built, on a machine whose nvidia-smi is a script. The compiling is replaced."""

import os
import subprocess
from pathlib import Path

import pytest

from attnbench._build.catalog import RECIPES, Built
from attnbench._cli.main import main
from attnbench._envs import resolve, source_builds
from attnbench._envs.needs import Needs
from attnbench._errors import ExecutionError
from attnbench._runner.shards import shard
from attnbench._suites.kernel_files import read_kernel
from attnbench._suites.selection import Selection
from tests.builds.files import write
from tests.envs import depot
from tests.envs.helpers import built, evaluate, spec

ALL = ["fa3", "thunderkittens", "xformers"]


@pytest.fixture(autouse=True)
def driver(tmp_path, monkeypatch):
    """Sets the version of the driver of an H100."""

    def install(version):
        script = f'#!/bin/sh\ncase "$1" in *driver_version) echo {version};; *) echo "0, GPU-a, 9.0";; esac'
        (write(tmp_path / "bin", {"nvidia-smi": script}) / "nvidia-smi").chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    install("580.65.06")
    return install


@pytest.fixture
def builds(monkeypatch, tmp_path):
    calls = []

    def build(request, source, **_):
        calls.append(request.recipe)
        site = write(tmp_path / request.recipe / "site", {f"{RECIPES[request.recipe].imported_as[0]}.py": ""})
        return Built(tmp_path / "unused.whl", site, source.revision)

    monkeypatch.setattr(source_builds, "build", build)
    recipes = "".join(f'[recipes.{name}]\nsource = "source"\n' for name in ALL)
    write(Path(), {"source/setup.py": "", "env.toml": f'format = 1\nbase = "current"\n{recipes}'})
    return calls


def kernel(text):
    write(Path("mine"), {"kernel.py": f"{text}\ndef attention(q, k, v, *, causal, scale): ..."})
    return read_kernel("mine/kernel.py")


@pytest.mark.parametrize(
    ("selection", "recipes"),
    [
        ({}, ALL),
        ({"backends": ("naive", "triton")}, []),
        ({"backends": ("fa3",)}, ["fa3"]),
        ({"backends": ("xformers_cutlass",)}, ["xformers"]),
        ({"backends": ("xformers_flash3",)}, ["fa3", "xformers"]),
        ({"device": "cpu"}, []),
        ({"targets": ("sm90",)}, []),
    ],
)
def test_only_the_selected_backends_are_built_and_declared(builds, selection, recipes):
    environment = built("env.toml", needs=Selection(**selection).needs)
    assert builds == list(environment.sources) == recipes
    assert environment.backends == tuple(name for recipe in recipes for name in RECIPES[recipe].backends)


@pytest.mark.parametrize(
    ("text", "recipes"),
    [
        ("import math, torch, triton, triton.language as tl, packaging.version, not_installed", []),
        ("# faster than xformers\n'Unlike thunderkittens, it masks.'", []),
        ("from flash_attn_interface import flash_attn_func", ["fa3"]),
        ("def load():\n    import xformers.ops", ["fa3", "xformers"]),
        ("import helper", ["thunderkittens"]),
        ("from library.layers import Attention", ["fa3"]),
        ("import importlib; importlib.import_module('flash_attn_3._C')", ["fa3"]),
        ("import torch; torch.nn.attention.activate_flash_attention_impl('FA3')", ["fa3"]),
        ("import sys; sys.path.append('..'); import anything", ALL),
        ("import sys; sys.path.append('.'); import helper", ["thunderkittens"]),
    ],
)
def test_a_kernel_has_built_what_it_imports(builds, text, recipes):
    write(Path("mine"), {"helper.py": "import thunderkittens"})
    write(Path("laid/library"), {"__init__.py": "", "layers.py": "from . import ops", "ops.py": "import flash_attn_3"})
    environment = built("env.toml+laid", needs=Selection(kernels=(kernel(text),)).needs)
    assert builds == list(environment.sources) == recipes


def test_a_kernel_can_import_a_recipes_package_in_a_run_without_the_gpu(builds):
    environment = built("env.toml", needs=Selection(kernels=(kernel("import xformers"),), targets=("sm90",)).needs)
    assert evaluate(environment, "load('xformers').__name__") == "xformers"


@pytest.mark.parametrize(
    ("text", "recipes"),
    [("import triton", []), ("import thunderkittens", ALL[1:2]), ("from attnbench._backends.fa3 import *", ["fa3"])],
)
def test_a_plugin_has_built_what_it_imports(builds, monkeypatch, text, recipes):
    files = {"acme/__init__.py": "", "acme/backend.py": text, "acme-1.dist-info/METADATA": "Name: acme\nVersion: 1"}
    files["acme-1.dist-info/entry_points.txt"] = "[attnbench.backends]\nacme = acme.backend:Acme"
    monkeypatch.syspath_prepend(write(Path("plugin").absolute(), files))
    built("env.toml", needs=Selection(backends=("acme",)).needs)
    assert builds == recipes


def test_what_was_built_for_another_run_does_not_change_this_one(builds):
    """Or else --resume would find another environment."""
    first = built("env.toml", needs=Selection(backends=("fa3",)).needs)
    built("env.toml")
    assert built("env.toml", needs=Selection(backends=("fa3",)).needs) == first


def test_a_job_on_a_gpu_node_builds_what_was_selected(builds):
    order = shard.Order([], Selection(backends=("fa3",)), 0.02, "", 0, 1, [], Path(), names=["env.toml"])
    assert [list(environment.sources) for environment in shard._environments(order)] == [["fa3"]]


@pytest.mark.parametrize("arguments", [["run", "--backend", "naive"], ["run", "--device", "cpu"]], ids=" ".join)
def test_the_command_builds_nothing_that_it_does_not_need(builds, arguments, capsys):
    main([*arguments, "--env", "env.toml", "--shape", "1,1,16,16", "--mode", "fwd", "--causal"])
    assert builds == [], capsys.readouterr()


@pytest.mark.parametrize(
    "arguments",
    [["run", "--env", "triton-3.6"], ["compare", "pytorch-cu12", "triton-main"], ["env", "build", "pytorch"]],
    ids=" ".join,
)
def test_an_old_driver_stops_the_command_before_any_download(driver, arguments, capsys, cache):
    driver("570.86.15")
    assert main(arguments) == 3
    assert (
        "driver 580 or later, and this machine has 570.86.15. Upgrade the driver, use pytorch-cu12"
        in capsys.readouterr().err
    )
    assert not cache.exists()


@pytest.fixture
def cuda_13(tmp_path, monkeypatch):
    depot.wheel(Path("links"), "nvidia-cuda-runtime", "13.0.96")
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "links"))
    return spec("torch", "nvidia-cuda-runtime")


@pytest.mark.integration
def test_an_old_driver_stops_only_a_run_that_would_use_it(driver, cuda_13, cache):
    driver("570.86.15")
    with pytest.raises(ExecutionError, match="CUDA 13"):
        built(cuda_13, needs=Needs())
    assert not (cache / "conda").exists()
    said = []
    python = resolve.resolve(str(cuda_13), report=said.append).python
    assert "needs NVIDIA's driver 580" in said[0]
    assert built(cuda_13, needs=Selection(targets=("sm90",)).needs).python == python
    assert built(cuda_13, needs=Needs(), target="sm90").python == python
    assert built(f"{cuda_13}+torch==2.1.0", needs=Needs()).python == python
    driver("580.65.06")
    assert built(cuda_13, needs=Needs()).python == python


def test_the_environment_on_offer_suits_the_old_driver(driver):
    driver("570.86.15")
    assert resolve.build_order(["pytorch-cu12", "pytorch"]) == ["pytorch", "pytorch-cu12"]
    driver("470.82.01")
    with pytest.raises(ExecutionError, match=r"CUDA 12, .* driver 525 .* Upgrade the driver, or do without"):
        built("pytorch-cu12", needs=Needs())


def test_forward_compatibility_makes_an_old_driver_do(driver, monkeypatch, tmp_path):
    Path("cuda.c").write_text("int cuDriverGetVersion(int *version) { *version = 13000; return 0; }")
    subprocess.run(["cc", "-shared", "-fPIC", "cuda.c", "-o", "libcuda.so.1"], check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    driver("570.86.15")
    with pytest.raises(ExecutionError, match="ATTNBENCH_SOURCE_TRITON"):  # the step after the driver's check
        built("triton-main", needs=Needs())
