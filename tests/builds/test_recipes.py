from __future__ import annotations

import subprocess
import sys
from pathlib import Path

import pytest

from attnbench._backends._flash import Fa3Build
from attnbench._build.catalog import RECIPES, Request
from attnbench._build.recipe import BuildError
from attnbench._errors import InputError
from tests.builds.files import write


@pytest.mark.parametrize(
    ("target", "names"),
    [
        ("sm75", "triton"),
        ("sm86", "fa2 fa3 triton xformers"),
        ("sm90", "fa2 fa3 thunderkittens triton xformers"),
        ("sm100", "fa2 triton xformers"),
        ("gfx942", "triton xformers"),
        ("", "triton"),
    ],
)
def test_what_runs_where(target: str, names: str) -> None:
    assert [name for name, recipe in RECIPES.items() if recipe.runs_on(target)] == names.split()


def left_out_of_fa3(tree: Path, target: str, **options: str) -> frozenset[str]:
    """As the backend will read it."""
    write(tree, {"hopper/setup.py": "", "csrc/cutlass/include/cutlass.h": ""})
    project = RECIPES["fa3"].prepare(tree, RECIPES["fa3"].all_flags(options, target))
    return Fa3Build.beside(project / "flash_attn_3/_C.so").left_out


def test_fa3_keeps_what_the_suite_needs_and_records_the_rest(tmp_path: Path) -> None:
    suite = left_out_of_fa3(tmp_path, "sm90")
    assert suite >= {"SM80", "PAGEDKV", "SOFTCAP"}
    assert not suite & {"BACKWARD", "VARLEN", "LOCAL", "PACKGQA", "FP16", "FP8", "HDIM96", "HDIM256"}
    assert "SM80" not in left_out_of_fa3(tmp_path, "sm80")
    assert left_out_of_fa3(tmp_path, "sm90", kernels="full") == set()
    small = left_out_of_fa3(tmp_path, "sm90", head_dims="64,128", dtypes="bf16", FLASH_ATTENTION_DISABLE_LOCAL="TRUE")
    assert small - suite == {"HDIM96", "HDIM192", "HDIM256", "FP16", "FP8", "LOCAL"}


def test_the_rounding_of_the_ck_kernels_is_a_choice() -> None:
    nearest, toward_zero = (RECIPES["xformers"].all_flags({"rounding": mode}, "gfx942") for mode in ("rtn", "rtz"))
    assert nearest.items() - toward_zero.items() == {("ENABLE_HIP_FMHA_RTN_BF16_CONVERT", "1")}
    assert nearest["HIP_ARCHITECTURES"] == "gfx942"
    # Either would send its script down the CUDA path, or drop kernels.
    assert not nearest.keys() & {"TORCH_CUDA_ARCH_LIST", "XFORMERS_SELECTIVE_BUILD"}


def test_xformers_is_not_trimmed_of_attention_kernels(tmp_path: Path) -> None:
    recipe = RECIPES["xformers"]
    write(
        tmp_path, dict.fromkeys(("setup.py", "xformers/csrc/attention/cuda/a.cu", "third_party/cutlass/include/a"), "")
    )
    with pytest.raises(BuildError, match="kernels=full"):
        recipe.prepare(tmp_path, recipe.all_flags({}, "sm90"))
    assert recipe.prepare(tmp_path, recipe.all_flags({"kernels": "full"}, "sm90")) == tmp_path


@pytest.mark.parametrize("kernel", ["kernels/attn/h100/h100.cu", "kernels/attention/mha_h100/mha_h100.cu"])
def test_thunderkittens_finds_its_kernel_in_either_layout(tmp_path: Path, kernel: str) -> None:
    project = RECIPES["thunderkittens"].prepare(write(tmp_path, {kernel: "found", "include/kittens.cuh": ""}), {})
    assert (project / (project / "kernel.cuh").read_text().split('"')[1]).read_text() == "found"


def test_older_tritons_are_built_from_their_python_folder(tmp_path: Path) -> None:
    assert RECIPES["triton"].prepare(write(tmp_path, {"python/setup.py": ""}), {}) == tmp_path / "python"


@pytest.mark.parametrize("name", RECIPES)
def test_the_wrong_folder_is_refused(tmp_path: Path, name: str) -> None:
    with pytest.raises(BuildError, match=f"source given for {name} has no .*Give the top folder"):
        RECIPES[name].prepare(tmp_path, {})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("head_dim=64", "Did you mean 'head_dims'"),
        ("head_dims=64,65", "cannot be '65'"),
        ("dtypes=", "cannot be ''"),
        ("full", "NAME=VALUE pairs"),
        ("kernels='full", "NAME=VALUE pairs"),
    ],
)
def test_bad_options_are_named(monkeypatch: pytest.MonkeyPatch, text: str, message: str) -> None:
    monkeypatch.setenv("ATTNBENCH_OPTIONS_FA3", text)
    with pytest.raises(InputError, match=message):
        RECIPES["fa3"].all_flags(Request("fa3").with_variables().options, "sm90")


def test_an_unknown_recipe_gets_a_suggestion() -> None:
    with pytest.raises(InputError, match="Did you mean 'xformers'"):
        Request("xformer")


def test_an_xformers_that_only_forwards_to_mslk_is_refused(tmp_path: Path) -> None:
    files = dict.fromkeys(("setup.py", "xformers/csrc/a.cpp", "third_party/cutlass/include/a"), "")
    write(tmp_path, {**files, "xformers/ops/fmha/cutlass.py": "from mslk.attention.fmha.cutlass import FwOp"})
    with pytest.raises(BuildError, match=r"mslk.*Use the ref v0\.0\.35"):
        RECIPES["xformers"].prepare(tmp_path, {})


def test_tritons_proof_fails_for_a_build_that_clashes_with_torch(tmp_path: Path) -> None:
    triton = {
        "triton/__init__.py": "import sys\nif 'torch' in sys.modules: raise ImportError('no GLIBCXX_3.4.32')",
        "triton/_C/libtriton.py": "class ir: context = list; load_dialects = len",
        "triton/backends.py": "backends = ['nvidia']",
    }
    command = [sys.executable, "-S", "-c", RECIPES["triton"].proof]
    subprocess.run(command, cwd=write(tmp_path, triton), check=True)
    done = subprocess.run(command, cwd=write(tmp_path, {"torch.py": ""}), capture_output=True, text=True, check=False)
    assert "no GLIBCXX_3.4.32" in done.stderr
