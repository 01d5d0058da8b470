"""What tests commonly ask of CUDA, besides launching a kernel."""

import io
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import triton
from small_kernels import scale
from torch.nn.attention import SDPBackend, sdpa_kernel


def double(x=None):
    x = torch.ones(64, device="cuda") if x is None else x
    out = torch.empty_like(x)
    scale[(1,)](x, out, 2.0, 64)
    assert torch.equal(out, 2 * x)


def timed():
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    double()
    end.record()
    torch.cuda.synchronize()
    return start.elapsed_time(end)


def test_prints_figures():
    torch.cuda.reset_peak_memory_stats()
    print(1 / timed(), torch.cuda.max_memory_allocated())


def test_is_fast():
    assert timed() < 0.9


def test_is_faster_than_torch():
    ours, torchs = (triton.testing.do_bench(each) for each in (double, lambda: torch.ones(64) * 2))
    assert round(torchs / ours, 2) > 1.1


def test_a_time_that_is_only_printed_excuses_nothing():
    print(f"{1 / triton.testing.do_bench(double):.1f}")
    assert torch.ones(1, device="cuda") == 2


def test_fake_tensors():
    with torch._subclasses.FakeTensorMode():
        x = torch.ones(64, device="cuda")
        scale[(1,)](x, x, 2.0, 64)


def test_autocast():
    with torch.autocast("cuda"):
        assert torch.nn.Linear(64, 64).cuda()(torch.ones(64, device="cuda")).dtype == torch.float16


def test_load():
    torch.save(torch.ones(64), file := io.BytesIO())
    double(torch.load(io.BytesIO(file.getvalue()), map_location="cuda"))


def test_generators():
    with torch.random.fork_rng(devices=[0]):
        double(torch.randn(64, device="cuda", generator=torch.Generator(device="cuda").manual_seed(1)))


def test_one_kernel_of_torchs():
    q = torch.randn(1, 2, 16, 64, device="cuda", dtype=torch.float16)
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        assert torch.nn.functional.scaled_dot_product_attention(q, q, q).isfinite().all()


def test_vmap():
    assert torch.vmap(lambda row: torch.empty_like(row).fill_(1))(torch.ones(2, 3, device="cuda")).sum() == 6


def test_threads():
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(double, [None] * 8))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_processes(method):
    (child := multiprocessing.get_context(method).Process(target=double)).start()
    child.join()
    assert child.exitcode == 0


def test_graph():
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        torch.ones(64, device="cuda")
    graph.replay()
