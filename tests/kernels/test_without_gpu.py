"""Our kernels in real workers: compiled for a target, and their logic interpreted against the reference."""

import re

import pytest

pytestmark = pytest.mark.integration

# All share one dtype and head size where they can, and so one compiled kernel.
MASKS = [
    "1x1x200x64-fp16-fwd_bwd",
    "1x1x200x64-fp16-fwd_bwd-causal-strided",
    "1x1x1x64-fp16-fwd_bwd",
    "1x1x70x64-fp16-fwd_bwd-causal-kv=190",
    "1x1x190x64-fp16-fwd_bwd-causal-kv=50",  # rows with no keys
    "1x1x70x64-fp16-fwd_bwd-causal-kv=190-top_left",  # keys that no row sees
    "1x1x260x64-fp16-fwd_bwd-window=140",  # blocks inside the band, between two edges
    "2x4x40x64-fp16-fwd_bwd-causal-kv_heads=2",
    "1x1x130x80-bf16-fwd-causal",
]
POINTERS_ONLY = [
    "4x1x140x64-fp16-fwd_bwd-causal-kv=150-q_lens=140+0+3+20-kv_lens=70+5+0+150",
    "1x2x70x64-fp16-fwd_bwd-causal-kv=90-bias",
    "1x1x40x24-fp32-fwd",
]
DECODE = ["2x4x1x64-fp16-fwd-kv=300-kv_heads=2", "1x8x3x64-fp16-fwd-causal-kv=400-kv_heads=1-window=150"]
# Many variants in one case, since each combination is compiled anew. `correctness` has each alone.
MIXED_BATCH = (
    "4x2x40x64-fp16-fwd-causal-kv=200-kv_heads=1-page=16-kv_dtype=fp8-softcap=10-sinks-alibi-chunk=96"
    "-q_lens=40+1+4+0-kv_lens=130+200+90+16"
)
WITH_GRADIENTS = "1x2x70x96-fp16-fwd_bwd-causal-kv=150-softcap=10-sinks-alibi-chunk=48-head_dim_v=32"
MLA = "2x4x2x576-bf16-fwd-causal-kv=200-kv_heads=1-page=64-head_dim_v=512-mla-kv_lens=200+2"
PAGED = "2x4x1x128-bf16-fwd-kv=200-kv_heads=2-page=16-kv_lens=200+17"


def run(attnbench, env, backends, cases, target="sm90"):
    selection = [word for case in cases for word in ("--case", case)]
    done = attnbench("run", "--env", env, "--backend", backends, "--target", target, "--format", "json", *selection)
    return {(result["backend"], result["case"]): result for result in done.json["results"]}


def assert_ok(result, *checks):
    assert (result["status"], result["reason"]) == ("ok", "")
    assert set(checks) <= set(result["checks"])


def names(result):
    return [kernel["name"] for kernel in result["evidence"]]


@pytest.fixture(scope="module")
def results(attnbench_once):
    return run(attnbench_once, "pytorch", "triton,triton_tma", [*MASKS, *POINTERS_ONLY, *DECODE])


@pytest.mark.parametrize("case", [*MASKS, *POINTERS_ONLY, *DECODE])
def test_triton_is_right(results, case):
    assert_ok(results["triton", case], "compiled", "interpreted")


@pytest.mark.parametrize("case", [*MASKS, *DECODE])
def test_triton_tma_is_right(results, case):
    assert_ok(results["triton_tma", case], "compiled", "interpreted")


@pytest.mark.parametrize("backend", ["triton", "triton_tma"])
@pytest.mark.parametrize("case", DECODE)
def test_decode_splits_the_keys(results, backend, case):
    assert names(results[backend, case]) == ["attention_split", "attention_merge"]


def test_served_attention_is_right(attnbench):
    results = run(attnbench, "pytorch", "triton", [MIXED_BATCH, WITH_GRADIENTS, MLA])
    for result in results.values():
        assert_ok(result, "compiled", "interpreted")
    assert names(results["triton", MIXED_BATCH]) == ["attention_forward", "attention_split", "attention_merge"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "backend", "target", "cases"),
    [
        ("triton-3.1", "triton", "sm90", [MIXED_BATCH, WITH_GRADIENTS, MLA]),
        ("pytorch", "triton_tma", "sm90", [WITH_GRADIENTS]),
        ("pytorch", "triton", "gfx942", [PAGED, MLA]),
    ],
)
def test_served_attention_is_right_elsewhere(attnbench, env, backend, target, cases):
    for result in run(attnbench, env, backend, cases, target).values():
        assert_ok(result, "compiled", "interpreted")


@pytest.mark.slow
def test_a_wide_head_sums_dk_and_dv_apart(attnbench):
    for result in run(attnbench, "pytorch", "triton,triton_tma", ["1x1x140x256-fp16-bwd-causal"]).values():
        assert_ok(result, "compiled", "interpreted")
        assert names(result).count("attention_dkdv") == 2


@pytest.mark.parametrize("backend", ["triton", "triton_tma"])
def test_few_keys_split_the_heads_of_a_group(results, backend):
    grouped = next(case for case in MASKS if "kv_heads" in case)
    assert "attention_add_parts" in names(results[backend, grouped])


@pytest.mark.parametrize(("backend", "load"), [("triton", "async_copy"), ("triton_tma", "tma")])
def test_loads_are_pipelined(results, backend, load):
    """An `int` annotation on a stride would lose this, and break nothing else."""
    kernels = results[backend, MASKS[0]]["evidence"]
    assert len(kernels) == 3
    assert all(kernel["instructions"].get(load) and kernel["instructions"].get("wgmma") for kernel in kernels)


def test_gluon_compiles_to_overlapping_wgmma(attnbench):
    cases = [f"1x1x{shape}-bf16-fwd_bwd" for shape in ("200x64", "2100x64", "200x128", "200x256")]
    for result in run(attnbench, "pytorch", "gluon", cases).values():
        assert_ok(result, "compiled")
        kernels = {kernel["name"]: kernel for kernel in result["evidence"]}
        for name in ("hopper_forward", "hopper_backward"):
            assert kernels[name]["instructions"]["wgmma"]
            assert not kernels[name].get("notes")  # such as that wgmma was serialised


@pytest.mark.slow
def test_no_barrier_lies_where_gluon_raises_a_peak(attnbench, tmp_path):
    """Only some warps may go there, and they would wait for ever."""
    selection = "--backend", "gluon", "--target", "sm90", "--case", "1x1x2100x64-bf16-fwd"
    attnbench("run", "--env", "pytorch", *selection, "--keep-ir", tmp_path / "ir")
    (ptx,) = (tmp_path / "ir").rglob("sm90/hopper_forward.ptx")
    blocks = re.split(r"\n\$L__BB\w+:|\n// %bb", ptx.read_text())
    raising = [block for block in blocks if "max.f32" in block]
    assert len(raising) == 3  # one for each consumer
    assert not [block for block in raising if re.search(r"bar(rier)?\.sync", block)]


def test_gluon_decode_splits_the_keys(attnbench):
    kernels = {DECODE[0]: "hopper_split", PAGED: "hopper_split", MLA: "hopper_mla"}
    for (_, case), result in run(attnbench, "pytorch", "gluon", kernels).items():
        assert_ok(result, "compiled")
        assert names(result) == [kernels[case], "attention_merge"]
        assert not result["evidence"][0].get("notes")


def test_an_old_triton_runs_the_portable_kernel_alone(attnbench):
    results = run(attnbench, "triton-3.2", "triton,triton_tma,gluon", MASKS[:1])
    assert_ok(results["triton", MASKS[0]], "compiled", "interpreted")
    assert all(kernel["instructions"].get("async_copy") for kernel in results["triton", MASKS[0]]["evidence"])
    for backend, release in (("triton_tma", "3.4"), ("gluon", "3.6")):
        assert results[backend, MASKS[0]]["status"] == "unavailable"
        assert f"needs Triton {release}" in results[backend, MASKS[0]]["reason"]


def test_the_largest_head_fits_the_smallest_shared_memory(attnbench):
    (result,) = run(attnbench, "pytorch", "triton", ["1x1x40x256-fp16-fwd_bwd"], target="gfx942").values()
    assert_ok(result, "compiled", "interpreted")
