from pathlib import Path

import pytest

from attnbench._envs.catalog import split


@pytest.mark.parametrize(
    "parts",
    [
        ["pytorch"],
        ["pytorch", "triton==3.4.0", "numpy"],
        ["current", "torch==2.11.0+cu130", "triton==3.6.0+git1a2b3c4d"],
        ["current", "torch==2.9.0+rocm6.4", "cudalib"],
        ["triton-main@release/3.4.x", "./build"],
        ["c++/venv", "c++/venv", "einops"],
        ["current", "gone/triton-3.6.0+gitabc-cp312-cp312-linux_x86_64.whl"],
    ],
)
def test_a_plus_splits_only_between_layers(parts):
    Path("c++/venv").mkdir(parents=True)
    assert split("+".join(parts), Path()) == parts
