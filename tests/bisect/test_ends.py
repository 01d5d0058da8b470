from dataclasses import replace

import pytest

from attnbench._bisect.ends import as_loaded_for
from attnbench._model.result import KernelEvidence
from attnbench._model.toolchain import Fingerprint
from tests.bisect.world import working


@pytest.fixture
def seen(tmp_path):
    ptxas = tmp_path / "torch/bin/ptxas"
    ptxas.parent.mkdir(parents=True)
    ptxas.write_text("#!/bin/sh\necho 'Cuda compilation tools, V13.0.88'\n")
    ptxas.chmod(0o755)
    paths = {"triton_path": "/triton", "ptxas_path": "/triton/backends/nvidia/bin/ptxas"}
    return Fingerprint(name="old", ptxas="12.8.93", torch_path=str(tmp_path / "torch"), **paths)


def launching(name):
    return working(evidence=[KernelEvidence(name)])


def test_inductors_kernels_are_assembled_by_torchs_ptxas(seen):
    assert as_loaded_for(launching("triton_tem_fused_0"), seen).ptxas == "13.0.88"


def test_all_else_is_assembled_by_the_ptxas_that_was_seen(seen):
    assert as_loaded_for(launching("fwd"), seen) == seen
    chosen = replace(seen, variables={"TRITON_PTXAS_PATH": seen.ptxas_path})
    for other in (chosen, replace(seen, torch_path="/torch-with-no-ptxas")):
        assert as_loaded_for(launching("triton_tem_fused_0"), other) == other
