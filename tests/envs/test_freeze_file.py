from pathlib import Path

import pytest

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
        ("torch==2.2.0\ntriton==3.3.0\npytorch-triton==3.2.0", "overwrite each other"),
        ("Package Version\n------- -------\ntorch 2.2.0", "line 1.*not a requirement"),
        ("-r freeze.txt", "includes itself"),
        ("-c pins.txt", "not supported"),
    ],
)
def test_what_cannot_be_reproduced_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        read(text)
