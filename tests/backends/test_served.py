"""The calls of served attention into FlashInfer and FlashAttention, as far as a machine with no GPU can follow them."""

import os
import subprocess
from pathlib import Path

import pytest

from attnbench._envs.resolve import resolve
from tests.conftest import ROOT

pytestmark = [pytest.mark.integration, pytest.mark.slow]

FA4 = "pytorch+flash-attn-4==4.0.0b43"


@pytest.mark.parametrize(
    ("env", "part", "cases"),
    [
        ("pytorch+flashinfer-python==0.6.18.post1", "flashinfer_calls", 50),
        ("pytorch", "fa3_calls", 20),
        (FA4, "fa4_compiles sm90", 6),
        (FA4, "fa4_compiles sm100", 2),
    ],
)
def test_the_calls(env, part, cases, tmp_path):
    environment = resolve(env, report=print)
    paths = os.pathsep.join(map(str, (*environment.overlays, ROOT)))
    variables = os.environ | {"PYTHONPATH": paths, "FLASHINFER_WORKSPACE_BASE": str(tmp_path)}
    command = [environment.python, Path(__file__).with_name("served_on_cpu.py"), *part.split()]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-4000:]
    assert int(done.stdout.split()[-1]) >= cases
