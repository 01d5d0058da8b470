"""The third-party backends' limits, and their calls into the real packages as far as a CPU can follow them."""

from __future__ import annotations

import importlib
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from attnbench._backends._base import Backend
from attnbench._backends._flash import Fa3Build
from attnbench._build.catalog import RECIPES
from attnbench._envs.environment import Environment
from attnbench._envs.resolve import resolve
from attnbench._model.case import parse_case
from attnbench._model.toolchain import Platform

ROOT = Path(__file__).parents[2]
NAMES = ("cudnn", "fa4", "flashinfer", *(name for recipe in RECIPES.values() for name in recipe.backends))

MLA = "2x16x1x576-bf16-fwd-kv=99-kv_heads=1-page=64-head_dim_v=512-mla"


def backend(name: str) -> Backend:
    made: Backend = importlib.import_module(f"attnbench._backends.{name}").BACKEND()
    return made


def test_describing_them_imports_none_of_their_packages() -> None:
    code = "import sys\n" + "".join(f"import attnbench._backends.{name}\n" for name in NAMES) + "print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert not {backend(name).package.partition(".")[0] for name in NAMES} & set(loaded)


@pytest.mark.parametrize(
    ("name", "case", "arch", "reason"),
    [
        ("thunderkittens", "1x4x384x64-bf16-fwd-causal-kv_heads=2", "sm90", ""),
        ("thunderkittens", "1x4x4096x128-bf16-fwd", "sm90", "multiple of 384"),
        ("thunderkittens", "1x4x384x64-bf16-bwd", "sm90", "multiple of 768"),
        ("thunderkittens", "1x4x768x128-bf16-fwd_bwd", "sm90", ""),
        ("thunderkittens", "1x4x768x96-bf16-fwd", "sm90", "head size 96"),
        ("thunderkittens", "1x4x768x64-bf16-fwd-scale=0.2", "sm90", "scale is fixed"),
        ("thunderkittens", "1x4x768x64-bf16-fwd-scale=0.125", "sm90", ""),
        ("thunderkittens", "1x4x768x64-bf16-fwd", "sm100", "no kernels for sm100"),
        ("fa2", "1x4x100x64-fp16-fwd-causal-kv=333", "sm80", ""),
        ("fa2", "1x4x100x64-fp16-fwd-causal-kv=333-top_left", "sm80", "top_left"),
        ("fa2", "1x4x100x256-fp16-bwd-dropout=0.1", "sm89", "dropout above head size 192"),
        ("fa2", "1x4x100x256-fp16-bwd-dropout=0.1", "sm90", ""),
        ("cudnn", "3x4x9x64-fp16-bwd-q_lens=9+0+0-kv_lens=9+5+0", "sm90", ""),
        ("cudnn", "2x4x9x64-fp16-fwd-q_lens=9+1-kv_lens=9+0", "sm90", ""),
        ("cudnn", "2x4x9x64-fp16-fwd-strided-q_lens=9+1", "sm90", ""),
        ("cudnn", "2x4x9x64-fp16-bwd-strided-q_lens=9+1", "sm90", ""),
        ("fa4", "1x4x256x128-fp8-fwd", "sm90", "fp8 needs sm100"),
        ("fa4", "1x4x256x192-bf16-fwd", "sm100", "head size 192"),
        ("fa4", "1x4x256x64-bf16-bwd", "sm80", "no backward pass"),
        ("fa4", "1x4x256x192-bf16-fwd-head_dim_v=128", "sm100", ""),
        ("fa4", MLA, "sm90", "no MLA on sm90"),
        ("fa4", "1x4x1x64-bf16-fwd-kv=99-page=16", "sm80", "no pages"),
        ("fa2", "1x4x9x576-bf16-fwd", "sm90", "no head size 576"),
        ("flashinfer", MLA, "sm80", ""),
        ("flashinfer", f"{MLA}-kv_dtype=fp8", "sm80", "needs sm90"),
        ("flashinfer", "1x4x9x64-bf16-fwd-window=3", "sm90", "windows and ALiBi are causal"),
        ("flashinfer", "1x4x9x128-bf16-fwd-sinks", "sm90", "head size 64"),
        ("flashinfer", "2x4x1x64-bf16-fwd-page=16-kv_lens=9+0", "sm90", "every query must see a key"),
        ("xformers_cutlass", "1x4x333x64-fp16-fwd-causal-kv=100", "sm90", "every query must see a key"),
        ("xformers_cutlass", "1x4x333x64-fp16-fwd-causal-kv=100-top_left", "sm90", ""),
        ("xformers_cutlass", "2x4x9x64-fp16-fwd-q_lens=9+1-kv_lens=9+0", "sm90", "every query must see a key"),
        ("xformers_cutlass", "1x4x100x64-fp16-bwd-kv_heads=2", "sm90", "grouped heads have no backward"),
        ("xformers_cutlass", "1x4x100x64-fp16-fwd-causal-window=9-bias", "sm90", "a bias goes only with"),
        ("xformers_splitk", "1x4x1x64-fp16-fwd-causal-kv=999", "sm90", ""),
        ("xformers_splitk", "1x4x1x64-fp16-fwd-causal-kv=999-top_left", "sm90", "top_left"),
        ("xformers_splitk", "1x4x1x64-fp16-fwd-causal-kv=999-window=9", "sm90", "window"),
        ("xformers_splitk", "1x4x2x64-fp16-fwd-causal-kv=999", "sm90", "single query"),
    ],
)
def test_limits(name: str, case: str, arch: str, reason: str) -> None:
    refusal = backend(name).refusal(parse_case(case), Platform("cuda", arch))
    assert reason in refusal if reason else not refusal


@pytest.mark.parametrize(
    ("case", "arch", "reason"),
    [
        ("1x4x256x80-bf16-bwd", "sm90", ""),
        ("1x4x256x256-bf16-fwd", "sm90", "built without head size 256"),
        ("1x4x256x64-fp16-fwd-window=9", "sm90", "built without fp16, windows"),
        ("1x4x256x64-bf16-fwd", "sm80", "built without sm80"),
        ("1x4x256x64-bf16-fwd", "sm100", "no kernels for sm100"),
    ],
)
def test_a_trimmed_fa3_refuses_what_it_left_out(tmp_path: Path, case: str, arch: str, reason: str) -> None:
    """From upstream's own record, which newer builds carry."""
    flags = {f"FLASHATTENTION_DISABLE_{name}": True for name in ("HDIM96", "HDIM256", "FP16", "LOCAL", "SM8x")}
    config = {"build_flags": {**flags, "FLASHATTENTION_DISABLE_BACKWARD": False}}
    (tmp_path / "flash_attn_config.py").write_text(f"CONFIG = {config}")
    refusal = Fa3Build.beside(tmp_path / "flash_attn_3/_C.so").refusal(parse_case(case), Platform("cuda", arch))
    assert reason in refusal if reason else not refusal


@pytest.mark.parametrize(
    ("case", "without"),
    [
        (MLA, "pages, a wider V"),
        ("1x4x256x192-bf16-bwd-head_dim_v=128", "a narrower V"),
        ("1x4x256x256-bf16-bwd-softcap=50", "soft caps"),
    ],
)
def test_fa3_names_the_build_that_serves(case: str, without: str) -> None:
    def refusal(kernels: str) -> str:
        flags = RECIPES["fa3"].all_flags({"kernels": kernels}, "sm90")
        left_out = frozenset(name.partition("DISABLE_")[2] for name in flags)
        return Fa3Build(left_out).refusal(parse_case(case), Platform("cuda", "sm90"))

    assert refusal("suite").endswith(f"built without {without}: set ATTNBENCH_OPTIONS_FA3=kernels=serving")
    assert refusal("serving") == ""


@pytest.fixture(scope="module")
def packages() -> Environment:
    return resolve("torch-2.11+xformers==0.0.35+nvidia-cudnn-frontend==1.22.1", report=print)


def load(name: str, environment: Environment, **variables: str) -> str:
    """The last line that loading the backend wrote. The native code of these wheels is for another CUDA."""
    code = (
        "import torch, xformers; xformers._has_cpp_library = True\n"
        f"from attnbench._backends.{name} import BACKEND\n"
        "print(BACKEND().load(None))"
    )
    variables = {**os.environ, **variables, "PYTHONPATH": os.pathsep.join(map(str, (*environment.overlays, ROOT)))}
    done = subprocess.run([environment.python, "-c", code], env=variables, capture_output=True, text=True)
    return (done.stderr if done.returncode else done.stdout).splitlines()[-1]


@pytest.mark.integration
def test_xformers_loads_beside_flash_attn_4(packages: Environment, tmp_path: Path) -> None:
    (tmp_path / "flash_attn" / "cute").mkdir(parents=True)  # as its wheel lays it out, with no __init__.py above
    (tmp_path / "flash_attn" / "cute" / "__init__.py").touch()
    assert load("xformers_cutlass", replace(packages, overlays=(tmp_path, *packages.overlays))) == "0.0.35"


@pytest.mark.integration
@pytest.mark.slow
def test_an_old_cudnn_frontend_beside_two_runtimes_is_not_blamed(packages: Environment, tmp_path: Path) -> None:
    subprocess.run(["gcc", "-shared", "-xc", "/dev/null", "-o", tmp_path / "libcudart.so.12"], check=True)
    last = load("cudnn", packages, LD_LIBRARY_PATH=str(tmp_path))
    assert "Unavailable: cuDNN's frontend 1.22.1 refuses a machine with both" in last
    assert last.endswith("ENV+nvidia-cudnn-frontend==1.26.0")


@pytest.mark.integration
@pytest.mark.parametrize(
    "part", ["xformers_masks", "cudnn_graphs", pytest.param("flash_calls", marks=pytest.mark.slow)]
)
def test_against_torch_and_the_real_packages(packages: Environment, part: str) -> None:
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, (*packages.overlays, ROOT)))}
    script = Path(__file__).with_name("third_party_on_cpu.py")
    done = subprocess.run([packages.python, script, part], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout.split()[-1]) > 10  # cases that were checked
