from pathlib import Path

import pytest

from attnbench._envs import catalog
from attnbench._errors import InputError
from tests.envs.depot import PYTHON
from tests.envs.helpers import built, versions

REPORT = """\
Collecting environment information...
PyTorch version: 2.11.0+cu130
Is debug build: False
CUDA used to build PyTorch: 13.0

Python version: 3.12.3 (main, Jan  1 2026, 00:00:00) [GCC 13.3.0] (64-bit runtime)
Nvidia driver version: 580.00.00

Versions of relevant libraries:
[pip3] mypy==1.15.0
[pip3] numpy==2.2.6
[pip3] nvidia-cudnn-cu12==9.1.0.70
[pip3] nvidia-cudnn-cu13==9.19.0.56
[pip3] torch==2.11.0+cu130
[pip3] torchvision==0.26.0
[pip3] triton==3.5.1
[conda] numpy                     1.26.4                   pypi_0    pypi
"""
TOOLCHAIN = ("torch==2.11.0", "numpy==2.2.6", "nvidia-cudnn-cu13==9.19.0.56", "triton==3.5.1")


def read(text):
    Path("report.txt").write_text(text)
    return catalog.find("report.txt", Path())


@pytest.mark.parametrize(
    "text",
    [
        REPORT,
        f"### Describe the bug\n\nIt is slow.\n\n<details>\n\n```text\n{REPORT}```\n</details>\n\ncc @someone",
        "".join(f"> {line}\r\n" for line in REPORT.splitlines()),
        REPORT.replace("[pip3]", r"\[pip3\]"),
        REPORT.replace("version:", "version       :"),
        REPORT + REPORT,
        "".join(f"2026-01-02T03:04:05.6789012Z {line}\n" for line in REPORT.splitlines()),
        "```" + REPORT[REPORT.index("PyTorch") : REPORT.index("\n[conda]")] + "```",
        REPORT.replace("\n[pip3]", " [pip3]"),
        REPORT.replace("\n", "<br>\n"),
    ],
    ids=["whole", "in an issue", "quoted", "escaped", "vllm", "twice", "in a log", "in backticks", "reflowed", "html"],
)
def test_a_report_as_people_paste_it_gives_its_toolchain(text):
    spec = read(text)
    assert (spec.packages, spec.conda, spec.indexes.extra, spec.notes) == (TOOLCHAIN, (), (), ())


@pytest.mark.parametrize(
    ("loaded", "listed", "wanted", "index"),
    [
        ("2.11.0+cu126", "2.11.0+cu126", "2.11.0+cu126", "whl/cu126"),
        ("2.13.0+cu131", "2.13.0", "2.13.0", ""),  # pip's version has no label, so it came from the default index
        ("2.11.0+rocm7.1", "2.11.0+rocm7.1", "2.11.0+rocm7.1", "whl/rocm7.1"),
        ("2.17.0.dev20261201+cu132", "2.17.0.dev20261201+cu132", "2.17.0.dev20261201+cu132", "whl/nightly/cu132"),
        ("2.10.0", "2.10.0", "2.10.0+cu130", "whl/cu130"),  # conda's has no label at all
    ],
)
def test_another_build_never_stands_in_for_the_reporters(loaded, listed, wanted, index):
    spec = read(REPORT.replace("2.11.0+cu130", loaded, 1).replace("2.11.0+cu130", listed))
    assert spec.packages[0] == f"torch=={wanted}"
    assert [each.split("/", 3)[3] for each in spec.indexes.extra] == [index] * bool(index)


def test_what_the_environment_lacks_is_said():
    spec = read(REPORT.replace("3.12.3", "3.9.1").replace("triton==3.5.1", "flash_attn==2.8.3"))
    assert spec.notes == (
        "attnbench cannot use its Python 3.9, so it gets 3.12",
        "it lists no Triton, so it gets the one that its torch asks for",
        "only its toolchain is installed. Lay these over it if they matter: flash-attn==2.8.3",
    )
    assert read(REPORT.replace("3.12.3", "3.10.9")).conda == ("python=3.10",)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (REPORT.replace("2.11.0+cu130", "2.11.0a0+git1a2b3c4"), "built from source, or comes with an image"),
        (REPORT.replace("2.11.0+cu130", "N/A", 1), "its PyTorch version is 'N/A'"),
        (REPORT.replace("2.11.0", "2.9.0", 1), "torch 2.9.0.cu130 was loaded, and pip lists 2.11.0"),
        (REPORT.replace("3.5.1", "3.6.0+git1a2b3c4"), "its triton 3.6.0.git1a2b3c4 was built from source"),
        (REPORT + "[pip3] pytorch-triton==3.2.0\n", "does not say which Triton ran"),
        (REPORT + REPORT.replace("2.11", "2.10"), "holds reports of torch 2.11.0.cu130 and 2.10.0"),
    ],
)
def test_a_toolchain_that_cannot_be_had_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.mark.integration
def test_it_is_built_with_the_reporters_triton_over_torchs_own():
    lines = ["PyTorch version: 2.2.0+cu121", f"Python version: {PYTHON}.1", "[pip3] triton==3.3.0"]
    Path("report.txt").write_text("\n".join(lines))
    Path("lab.toml").write_text(f'format = 1\nbase = "report.txt"\npython = "{PYTHON}"')
    assert versions(built("lab.toml"), "torch", "triton") == ["2.2.0", "3.3.0"]


def test_the_end_of_a_report_is_not_taken_for_a_requirements_file():
    with pytest.raises(InputError, match="no line starts with `PyTorch version:`"):
        read(REPORT[REPORT.index("Versions of") :])
