"""What only a GPU can show."""

import pytest

pytestmark = [pytest.mark.gpu, pytest.mark.integration]

OURS = ("triton", "triton_tma", "gluon")


def run(attnbench, *selection):
    """The results of the cells that this GPU and this Triton support."""
    results = attnbench("run", "--backend", ",".join(OURS), "--format", "json", *selection).json["results"]
    results = [result for result in results if result["status"] not in ("unsupported", "unavailable")]
    assert results
    assert [
        (result["backend"], result["case"], result["reason"]) for result in results if result["status"] != "ok"
    ] == []
    return results


def test_the_correctness_suite_passes(attnbench):
    assert all("executed" in result["checks"] for result in run(attnbench, "--suite", "correctness"))


def test_uneven_shapes_are_right(attnbench):
    """Narrow and padded heads, several tiles for each program, and groups that do not split evenly."""
    cases = [
        "2x4x333x16-fp16-fwd_bwd-causal",
        "2x6x333x136-bf16-fwd_bwd-kv_heads=2-window=70",
        "3x40x2300x64-fp16-fwd_bwd-causal-kv=900",
        "2x71x2048x64-bf16-bwd-causal-kv_heads=1",
        "2x71x5x64-fp16-fwd-causal-kv=700-kv_heads=1-strided",
        "2x4x700x64-fp16-fwd-causal-kv=3000-scale=0.6",  # peaks that rise in some steps and rows only
        "3x16x3x64-fp16-fwd-causal-kv=900-kv_heads=2-window=300-page=48-kv_lens=900+0+47",
        "3x80x1x576-fp16-fwd-kv=900-kv_heads=1-page=16-head_dim_v=512-mla-kv_lens=900+0+47",
        "2x16x3x576-bf16-fwd-causal-kv=333-kv_heads=1-head_dim_v=512-mla",
    ]
    results = run(attnbench, *(word for case in cases for word in ("--case", case)))
    assert all("executed" in result["checks"] for result in results)


def test_autotuned_kernels_are_right(attnbench):
    for result in run(attnbench, "--case", "2x4x700x64-bf16-fwd_bwd-causal", "--autotune"):
        assert any(kernel["autotuned"] for kernel in result["evidence"])


def test_memory_is_linear_in_the_length(attnbench):
    short, long = (f"1x4x{length}x64-bf16-fwd_bwd-causal" for length in (4096, 40960))
    results = run(attnbench, "--case", short, "--case", long)
    peaks = {(result["backend"], result["case"]): result["peak_memory_bytes"] for result in results}
    for backend in {backend for backend, _ in peaks}:
        assert peaks[backend, long] < 11 * peaks[backend, short]
