import importlib.util

import pytest

pytestmark = [pytest.mark.gpu, pytest.mark.integration]

ENV = "current" if importlib.util.find_spec("torch") else "pytorch"
STICKY = """
import torch
from small_kernels import gather, scale

def test_faults():
    gather[(1,)](torch.tensor([64], device="cuda"), torch.empty(1, device="cuda"))

def test_comes_after():
    x, out = torch.ones(2, 64, device="cuda")
    scale[(1,)](x, out, 2.0, 64)
    assert out[0] == 2

def test_in_a_graph():
    x, out = torch.ones(2, 128, device="cuda")
    scale.warmup(x, out, 3.0, 128, grid=(1,))._init_handles()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        scale[(1,)](x, out, 3.0, 128)
    graph.replay()
    assert out[0] == 3
"""


def test_launches_are_replayed_and_timed(attnbench, samples):
    diff = attnbench("compare", ENV, ENV, "--threshold", 20, "--format", "json", "--", "small_kernels.py")
    [comparison] = diff.json["comparisons"]
    counts = (comparison["coverage"]["timed"], comparison["bitwise_equal"], comparison["coverage"]["only_compiled"])
    assert (diff.code, counts) == (0, (4, 4, 1))


def test_a_fault_on_the_device_costs_one_test_and_a_graph_is_left_alone(attnbench, samples, write):
    run = attnbench("run", "--env", ENV, "--format", "json", "--", "pytest", write("test_sticky.py", STICKY).name)
    assert [each["status"] for each in run.of("pytest")] == ["crash", "ok", "ok"]
    assert [each["status"] for each in run.of("gather")] == ["crash"]
    assert [each["checks"] for each in run.of("scale")] == [["executed", "timed"], ["compiled"]]
    assert "CUDA graph" in run.of("scale")[1]["unchecked"]
