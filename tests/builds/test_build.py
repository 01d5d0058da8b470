"""Whole builds with the locked compilers. The source is a FlashAttention-2 of four empty functions."""

from __future__ import annotations

import concurrent.futures
import dataclasses
import os
import shutil
import subprocess
import sys
import venv
from collections.abc import Callable
from pathlib import Path

import pytest

from attnbench._build.build import build
from attnbench._build.catalog import Built, Request
from attnbench._build.compilers import has_driver
from attnbench._build.recipe import BuildError
from attnbench._build.source import fetch
from attnbench._envs.pins import run_uv
from attnbench._envs.source_builds import locked_toolchain
from attnbench._errors import InputError
from tests.builds.files import snapshot, write
from tests.builds.standin import commit, make_standin

SETUP = """
import os, subprocess
from setuptools import setup

# As upstream's script does, it takes everything from variables.
assert os.environ["FLASH_ATTENTION_FORCE_BUILD"] == "TRUE" and int(os.environ["MAX_JOBS"]) > 0
assert "FLASH_ATTENTION_SKIP_CUDA_BUILD" not in os.environ
arch = os.environ["FLASH_ATTN_CUDA_ARCHS"]
nvcc = os.environ["CUDA_HOME"] + "/bin/nvcc"
subprocess.run([nvcc, "-arch=sm_" + arch, "-ptx", "csrc/flash_attn/kernel.cu"], check=True)
link = [os.environ["CXX"], "-shared", "-fPIC", "csrc/flash_attn/api.cpp", "-lcuda", "-o", "flash_attn_2_cuda/lib.so"]
subprocess.run([*link, "-std=c++17"], check=True)
os.rename("kernel.ptx", "flash_attn_2_cuda/kernel.ptx")
setup(name="flash_attn", packages=["flash_attn", "flash_attn_2_cuda"], package_data={"": ["*.so", "*.ptx"]})
"""
API = """#include <cuda.h>
extern "C" int fwd() { return cuInit(0); }
extern "C" void bwd() {}
extern "C" void varlen_fwd() {}
extern "C" void varlen_bwd() {}
"""
LOADER = """import ctypes, os
library = ctypes.CDLL(os.path.dirname(__file__) + "/lib.so")
fwd, bwd, varlen_fwd, varlen_bwd = library.fwd, library.bwd, library.varlen_fwd, library.varlen_bwd
"""
SOURCE = {
    "setup.py": SETUP,
    "csrc/cutlass/include/cutlass.h": "",
    "csrc/flash_attn/api.cpp": API,
    "csrc/flash_attn/kernel.cu": "__global__ void attend() {}\n",
    "flash_attn/__init__.py": "flash_attn_func = flash_attn_varlen_func = print\n",
    "flash_attn_2_cuda/__init__.py": LOADER,
}


@pytest.fixture(scope="session")
def toolchain() -> Callable[[], Path]:
    prefix = locked_toolchain(print).install()
    return lambda: prefix


def no_toolchain() -> Path:
    raise LookupError("the compilers were asked for")


def environment(folder: Path, torch: str = "2.11.0", cuda: str | None = "13.0") -> Path:
    """The recipes read only torch's version file."""
    venv.create(folder, symlinks=True)
    files = {"torch/__init__.py": "", "torch/version.py": f"__version__, cuda = {torch!r}, {cuda!r}\n"}
    write(next(folder.glob("lib/*/site-packages")), files)
    return folder / "bin/python"


def make(request: Request, python: Path, toolchain: Callable[[], Path] | None, target: str = "sm90") -> Built:
    locked = toolchain and dataclasses.replace(locked_toolchain(print), install=toolchain)
    return build(
        request, fetch(request, print), python=python, target=target, toolchain=locked, uv=run_uv, report=print
    )


def fa2(tmp_path: Path, **changes: str) -> Request:
    files = {**SOURCE, **{f"csrc/flash_attn/{name}.cpp": text for name, text in changes.items()}}
    return Request("fa2", str(write(tmp_path / "source", files)))


@pytest.mark.integration
def test_a_wheel_is_built_once_proven_and_cached_by_all_that_shapes_it(
    tmp_path: Path, toolchain: Callable[[], Path], monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    monkeypatch.setenv("FLASH_ATTENTION_SKIP_CUDA_BUILD", "TRUE")
    request, python = fa2(tmp_path), environment(tmp_path / "venv")
    revision = commit(tmp_path / "source", "Start")
    before = snapshot(tmp_path / "source"), snapshot(tmp_path / "venv")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        built, twin = pool.map(lambda _: make(request, python, toolchain), range(2))
    assert built == twin
    assert capsys.readouterr().out.count("built and proven") == 1
    assert (built.revision, built.wheel.exists()) == (revision, True)
    assert ".target sm_90" in (built.site / "flash_attn_2_cuda/kernel.ptx").read_text()
    assert (snapshot(tmp_path / "source"), snapshot(tmp_path / "venv")) == before

    # The proof had a stub for a driver, which a run must not find.
    run = subprocess.run([python, "-c", "import flash_attn_2_cuda"], cwd=built.site, capture_output=True, text=True)
    assert ("libcuda.so.1: cannot open" in run.stderr) != has_driver()

    others = [
        (request, python, "sm80"),
        (request, environment(tmp_path / "newer", torch="2.12.0"), "sm90"),
        (request, environment(tmp_path / "other-cuda", cuda="13.2"), "sm90"),
        (Request("fa2", request.source, options={"NVCC_APPEND_FLAGS": "-O0"}), python, "sm90"),
        (fa2(tmp_path, api=API + "\n"), python, "sm90"),
    ]
    for other, interpreter, target in others:
        with pytest.raises(LookupError):
            make(other, interpreter, no_toolchain, target)

    # As in an image: no source, no clone and no compilers are left.
    shutil.rmtree(tmp_path / "source")
    assert make(Request("fa2", ref=revision), python, no_toolchain) == built


@pytest.mark.integration
@pytest.mark.parametrize(
    ("api", "message"),
    [
        (API + "int broken = missing;\n", r"did not compile: csrc/flash_attn/api\.cpp:6:\d+: error: .missing. was not"),
        (API.replace("varlen_bwd", "other"), "compiled, but does not load: .*undefined symbol: varlen_bwd"),
    ],
    ids=["compile", "load"],
)
def test_a_failure_gives_the_error_and_the_log_and_leaves_nothing_to_use(
    tmp_path: Path, private_cache: Path, toolchain: Callable[[], Path], api: str, message: str
) -> None:
    with pytest.raises(BuildError, match=message) as caught:
        make(fa2(tmp_path, api=api), environment(tmp_path / "venv"), toolchain)
    assert "-m build" in Path(str(caught.value).rpartition("The log is ")[2]).read_text()
    assert not [entry for entry in (private_cache / "builds").iterdir() if entry.is_dir()]


@pytest.mark.integration
def test_the_standard_is_raised_for_a_torch_that_demands_it(tmp_path: Path, toolchain: Callable[[], Path]) -> None:
    python = environment(tmp_path / "venv")
    header = {"include/ATen/ATen.h": "#if __cplusplus < 202002L\n#error C++20 or later is required\n#endif\n"}
    torch = write(next((tmp_path / "venv").glob("lib/*/site-packages/torch")), header)
    assert make(fa2(tmp_path, api=f'#include "{torch}/include/ATen/ATen.h"\n{API}'), python, toolchain).wheel.exists()


@pytest.mark.integration
def test_a_sound_copy_in_the_environment_does_not_pass_for_the_wheel(tmp_path: Path) -> None:
    python = environment(tmp_path / "venv")
    installed = {"flash_attn_2_cuda.py": "fwd = bwd = varlen_fwd = varlen_bwd = 0"}
    write(next((tmp_path / "venv").glob("lib/*/site-packages")), installed)
    request = fa2(tmp_path)
    write(Path(request.source), {"setup.py": "import setuptools; setuptools.setup(name='a', packages=['flash_attn'])"})
    toolkit = write(tmp_path / "cuda", {"include/cuda_runtime.h": "", "bin/nvcc": "#!/bin/sh\necho release 13.0\n"})
    (toolkit / "bin/nvcc").chmod(0o755)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(BuildError, match="the wheel has no flash_attn_2_cuda"):
        patch.setenv("CUDA_HOME", str(toolkit))
        make(request, python, None)


@pytest.mark.integration
def test_another_cuda_than_the_compilers_stops_before_compiling(tmp_path: Path, toolchain: Callable[[], Path]) -> None:
    with pytest.raises(BuildError, match=r"built for CUDA 12\.8, but nvcc in .* is 13"):
        make(fa2(tmp_path), environment(tmp_path / "venv", cuda="12.8"), toolchain)


@pytest.mark.integration
def test_the_stand_in_goes_through_the_locked_tools_and_yields_a_released_triton(
    tmp_path: Path, toolchain: Callable[[], Path]
) -> None:
    make_standin(tmp_path / "triton", ("3.6.0", "broken"))
    python = environment(tmp_path / "venv")
    built = make(Request("triton", str(tmp_path / "triton"), "v3.6.0"), python, toolchain)
    variables = {**os.environ, "PYTHONPATH": str(built.site)}
    version = subprocess.check_output([python, "-c", "import triton; print(triton.__version__)"], env=variables)
    assert version.strip() == b"3.6.0"
    log = built.site.parent.with_suffix(".log").read_text()
    assert all(f"{toolchain()}/bin/{tool}" in log for tool in ("g++", "ninja"))
    # It does not link torch, so another torch needs no other Triton.
    newer = environment(tmp_path / "newer", torch="2.12.0")
    assert make(Request("triton", ref=built.revision), newer, no_toolchain) == built
    shutil.rmtree(built.site.parent)  # a gigabyte
    with pytest.raises(BuildError, match=r"release\.cpp:3:\d+: error"):
        make(Request("triton", str(tmp_path / "triton")), python, toolchain)


def test_what_cannot_work_is_refused_before_the_compilers_are_installed(tmp_path: Path) -> None:
    request = fa2(tmp_path)
    with pytest.raises(InputError, match="does not run on the target 'sm70'"):
        make(request, Path(sys.executable), no_toolchain, "sm70")
    with pytest.raises(BuildError, match=r"needs a cuda build of torch, but .* has torch 2\.11\.0\+cpu"):
        make(request, environment(tmp_path / "venv", "2.11.0+cpu", None), no_toolchain)
    with pytest.raises(BuildError, match="which does not run"):
        make(request, tmp_path / "missing", no_toolchain)
