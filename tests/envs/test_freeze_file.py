import json
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from attnbench._envs import catalog
from attnbench._errors import InputError


def read(text, encoding="utf-8"):
    Path("freeze.txt").write_bytes(text.encode(encoding))
    return catalog.find("freeze.txt", Path())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_any_shells_output_reads_the_same(encoding, newline):
    text = newline.join(["torch==2.2.0  # café", "", "triton==3.3.0 \\", "  --hash=sha256:ab", ""])
    assert read(text, encoding).packages == ("torch==2.2.0", "triton==3.3.0")


def test_options_includes_and_markers():
    Path("more.txt").write_text("helper==1\ncolorama==1; sys_platform == 'win32'")
    spec = read("--extra-index-url=https://example.invalid/s\n--pre\n-r more.txt\ntorch==2.2.0+cu130")
    assert spec.packages == ("helper==1", "torch==2.2.0+cu130")
    assert (spec.indexes.extra, spec.prereleases) == (("https://example.invalid/s",), True)


def test_a_package_may_be_named_twice():
    spec = read("torch>=2\ntriton\ntorch[opt]==2.2.0+cu130\nTriton<3.4\ntorch==2.2.0")
    assert spec.packages == ("torch>=2", "torch[opt]==2.2.0+cu130", "torch==2.2.0", "triton", "Triton<3.4")


def test_local_packages_are_left_out_by_name():
    spec = read("torch==2.2.0\nsix @ file:///croot/six\n-e git+https://example.invalid/a@1#egg=mine")
    assert (spec.packages, spec.left_out) == (("torch==2.2.0",), ("six", "mine"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("numpy==2.3.0", "does not list torch"),
        ("torch @ file:///build/torch.whl", "line 1: torch came from"),
        ("torch==2.2.0\n-e /src/triton/python", "line 2: triton came from"),
        ("torch==2.2.0\ntorch==2.1.0", "line 2: torch is already listed"),
        ("torch<2.2\ntorch==2.2.0", "line 2: torch is already listed as torch<2.2, and cannot be both"),
        ("torch==2.2.0\ntriton==3.3.0\npytorch-triton==3.2.0", "overwrite each other"),
        ("Package Version\n------- -------\ntorch 2.2.0", "line 1.*not a requirement"),
        ("-r freeze.txt", "includes itself"),
        ("-c pins.txt", "not supported"),
    ],
)
def test_what_cannot_be_reproduced_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


REPOSITORY = "example.invalid/triton-lang/triton"
WHEEL = "triton-3.4.0+git1a2b-cp312-cp312-linux_x86_64.whl"


@pytest.mark.parametrize("in_conda_file", [False, True])
@pytest.mark.parametrize(
    "line",
    [
        f"git+https://{REPOSITORY}.git@main",
        f"git+https://{REPOSITORY}@release/3.4.x#subdirectory=python",
        f"git+ssh://git@{REPOSITORY}.git",
        "git+https://example.invalid/intel/intel-xpu-backend-for-triton.git@1a2b",
        "git+https://example.invalid/pytorch/pytorch.git@v2.8.0",
        "git+https://example.invalid/me/fork.git#egg=pytorch_triton",
        "git+https://example.invalid/me/fork.git#egg=triton-3.4.0",
        f"-e git+https://{REPOSITORY}.git@main",
        "-e git@example.invalid:triton-lang/triton.git",
        "--editable=../triton/python/",
        "-e ../triton[tests]",
        "-e compiler",
        f"https://{REPOSITORY}/archive/refs/heads/main.zip",
        f"triton @ https://{REPOSITORY}/archive/main.tar.gz",
        WHEEL,
        f"dist/{WHEEL}",
        "./pytorch_triton-3.4.0-cp312-cp312-linux_x86_64.whl ; sys_platform == 'linux'",
        "./triton.tar.gz",
        "nvidia-cudnn-cu13 @ file:///build/cudnn",
    ],
)
def test_a_toolchain_that_no_index_holds_is_refused_and_never_replaced(line, in_conda_file):
    Path("compiler/python/triton/language").mkdir(parents=True)
    Path("environment.yml").write_text(json.dumps({"dependencies": [{"pip": ["torch==2.2.0", line]}]}))
    with pytest.raises(InputError, match=r"came from .* which no index holds"):
        catalog.find("environment.yml", Path()) if in_conda_file else read(f"torch==2.2.0\n{line}")


def test_an_editable_package_is_known_by_pips_comment():
    with pytest.raises(InputError, match="line 3: triton came from /src/mine"):
        read("torch==2.2.0\n# Editable Git install with no remote (triton==3.4.0+git1a)\n-e /src/mine")


@pytest.mark.parametrize(
    "line",
    [
        f"git+https://{REPOSITORY}.git@main#subdirectory=python/triton_kernels",
        "git+https://example.invalid/pytorch/vision.git@triton",
        "git+https://example.invalid/pytorch/tritonbench",
        "git+https://example.invalid/a/pytorch-image-models",
        "triton-viz @ git+https://example.invalid/a/triton-viz",
        "triton-viz @ https://example.invalid/a/triton-viz/archive/main.zip",
        "-e ./my-triton-kernels",
    ],
)
def test_other_packages_are_not_taken_for_the_toolchain(line):
    Path("my-triton-kernels").mkdir()
    Path("my-triton-kernels/setup.py").touch()
    spec = read(f"torch==2.2.0\n{line}")
    assert (spec.packages, len(spec.left_out)) == (("torch==2.2.0",), 1)


def test_a_wheels_address_needs_no_name():
    address = f"https://example.invalid/{WHEEL.replace('+', '%2B')}#sha256=ab"
    assert Requirement(read(f"torch==2.2.0\n{address}").packages[1]) == Requirement(f"triton @ {address}")


def test_every_option_of_a_line_counts():
    spec = read("torch\n--trusted-host a.invalid --pre --extra-index-url https://a.invalid/s -fhttps://b.invalid/w")
    assert (spec.prereleases, spec.indexes.extra) == (True, ("https://a.invalid/s",))
    assert spec.indexes.find_links == ("https://b.invalid/w",)
    with pytest.raises(InputError, match="own line"):
        read("torch\n--pre triton")


def test_a_triton_that_its_marker_rules_out_is_named():
    line = 'triton==3.3.0; python_version < "3.12"'
    assert read(f"torch\n{line}\ncolorama; os_name == 'nt'").ruled_out == (line,)
    assert read(f"torch\n{line}\ntriton==3.4.0; python_version >= '3.12'").ruled_out == ()
