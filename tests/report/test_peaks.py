import pytest

from attnbench._model.case import parse_case
from attnbench._model.storage import load_run
from attnbench._report import formats, plots, reports
from attnbench._report.peaks import use_of
from tests.conftest import ROOT

DECODE = "16x32x1x128-bf16-fwd-causal-kv=8192-kv_heads=8-page=16"
CACHE_BYTES = 16 * 8192 * 8 * 128 * 2 * 2


@pytest.mark.parametrize(
    ("case", "gigabytes"),
    [
        (DECODE, CACHE_BYTES / 1e9),
        (f"{DECODE}-kv_dtype=fp8", CACHE_BYTES / 2e9),
        (f"{DECODE}-window=1024", CACHE_BYTES / 8e9),
        ("64x16x1x576-bf16-fwd-kv=8192-kv_heads=1-page=64-head_dim_v=512-mla", 64 * 8192 * 576 * 2 / 1e9),
    ],
)
def test_a_decode_is_held_against_the_memory(case, gigabytes):
    expected = pytest.approx((gigabytes * 1e3, gigabytes * 1e3 / 4800), rel=0.005)
    assert use_of(parse_case(case), 1000, "NVIDIA H200") == expected


@pytest.mark.parametrize(("dtype", "peak"), [("bf16", 989), ("fp8", 1978)])
def test_a_prefill_is_held_against_the_matrix_units(dtype, peak):
    tflops = 4 * 16 * 8192**2 * 128 / 1e9
    assert use_of(parse_case(f"1x16x8192x128-{dtype}-fwd"), 1000, "NVIDIA H200") == (None, pytest.approx(tflops / peak))


def test_an_unknown_device_gets_no_share():
    assert use_of(parse_case(DECODE), 1000, "NVIDIA H200 MIG 1g.18gb") == (pytest.approx(537, abs=1), None)
    assert use_of(parse_case("1x16x8192x128-bf16-fwd"), 1000, "Xeon") == (None, None)


def test_a_recorded_run_shows_both():
    report = reports.unjudged([load_run(ROOT / "tests/fixtures/h200/triton-3.6.json")])
    rows = [line.split()[:7] for line in formats.render(report, "table").splitlines()]
    assert ["sdpa_cudnn", "ok", "171", "us", "451", "46%", "12.0"] in rows
    assert ["sdpa_cudnn", "ok", "12.4", "us", "169", "GB/s", "4%"] in rows
    assert {plot.unit for plot in plots.speed_plots(report)} == {"GB/s", "TFLOP/s"}
