"""The default suite catches subtly wrong kernels, and passes right ones."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.integration

FLAWED = Path(__file__).with_name("flawed_kernels.py")
# Each fault, and words of the reason that must be given for it.
FAULTS = {
    "diagonal_leaks_at_block_ends": "out is wrong",
    "last_key_dropped": "out is wrong",
    "padding_keys_counted": "out is wrong",
    "scale_hard_coded": "out is wrong",
    "scale_one_percent_high": "out is wrong",
    "small_weights_dropped": "out is wrong",
    "small_rescales_skipped": "out is wrong",
    "epsilon_in_the_sum": "is wrong in some rows",
    "v_of_the_first_batch": "batch 1",
    "one_element_off": "batch 0, head 2, row 145",
    "last_row_unwritten": "unwritten",
    "q_scaled_in_place": "the input q was overwritten",
    "dout_overwritten": "the input dout was overwritten",
    "no_max_subtracted": "overflows on logits above 100",
    "logits_clamped": "on logits above 100",
    "mask_is_only_minus_50": "on logits above 100",
    "maximum_starts_at_zero": "out is not finite on logits below -100",
    "padding_keys_weighed_in_backward": "dq is not finite on logits below -100",
    "cached_by_address": "out is stale",
    "cached_by_the_values_of_qk": "out is stale: it did not change when v did",
    "cached_by_the_values_of_qv": "out is stale: it did not change when k did",
    "cached_by_the_values_of_kv": "out is stale: it did not change when q did",
    "gradients_kept_with_the_graph": "dq is stale: it did not change when dout did",
    "gradients_stale": "dq is stale",
    "lse_in_base_2": "lse is wrong",
    "delta_skips_a_column": "dq is wrong",
    "dk_one_percent_high": "dk is wrong",
    "dv_misses_the_last_query": "dv is wrong",
    "one_lse_for_all_layers": "with another layer's forward pass",
    "dq_not_cleared": "in the timed call, dq is wrong",
}


@pytest.fixture(scope="module")
def run(attnbench_once):
    kernels = [
        word for name in ("attention", "rounds_its_lse", *FAULTS) for word in ("--kernel", f"{name}={FLAWED}:{name}")
    ]
    return attnbench_once(
        "run", "--env", "pytorch", "--device", "cpu", "--suite", "smoke", *kernels, "--format", "json"
    )


@pytest.mark.parametrize(("fault", "reason"), FAULTS.items())
def test_the_default_suite_catches(run, fault, reason):
    wrong = [result for result in run.of(fault) if result["status"] == "wrong"]
    assert any(reason in result["reason"] for result in wrong), [result["reason"] for result in run.of(fault)]


def test_a_wrong_result_has_no_time_and_fails_the_run(run):
    assert not any("time_us" in result for result in run.json["results"] if result["status"] == "wrong")
    assert run.code == 1


def test_the_same_kernel_without_a_fault_passes(run):
    results = run.of("attention")
    assert [result["status"] for result in results] == ["ok"] * 8
    assert {name for result in results for name in result["accuracy"]} == {"out", "lse", "dq", "dk", "dv"}
    assert all(result["deterministic"] and result["tflops"] > 0 < result["peak_memory_bytes"] for result in results)


def test_an_lse_in_the_input_type_is_allowed_its_rounding(run):
    assert {result["status"] for result in run.of("rounds_its_lse")} == {"ok"}


HABITS = """
import torch

SUPPORTS = {"bias"}

def plain(q, k, v, *, causal, scale, bias=0):
    return ((q @ k.mT).float() * scale + bias).softmax(-1).to(q.dtype) @ v

def spoils_bias(q, k, v, *, causal, scale, bias=None):
    return plain(q, k, v, causal=causal, scale=scale, bias=0 if bias is None else bias.clamp_(min=0))

class _ForwardOnly(torch.autograd.Function):
    forward = staticmethod(lambda ctx, q, k, v, scale: plain(q, k, v, causal=False, scale=scale))

def forward_only(q, k, v, *, causal, scale, bias=None):
    if bias is not None:
        raise NotImplementedError("no bias")
    return _ForwardOnly.apply(q, k, v, scale)
"""


def test_a_spoilt_bias_a_missing_backward_pass_and_a_tiny_scale(attnbench, write):
    file = write("habits.py", HABITS)
    expected = {"plain": ["ok", "ok"], "spoils_bias": ["wrong", "ok"], "forward_only": ["unsupported"] * 2}
    kernels = [word for name in expected for word in ("--kernel", f"{name}={file}:{name}")]
    cases = ("--case", "1x2x64x64-fp16-fwd-bias", "--case", "1x2x64x64-bf16-bwd-scale=0.0001", "--device", "cpu")
    run = attnbench("run", "--env", "pytorch", *kernels, *cases, "--format", "json")
    assert {name: [result["status"] for result in run.of(name)] for name in expected} == expected


def test_inputs_that_rightly_move_nothing_are_not_called_stale_and_low_logits_fit_fp16(attnbench):
    cases = ["1x1x1x1-bf16-bwd", "1x2x33x16-fp32-bwd-window=1", "1x2x33x16-fp16-fwd_bwd-scale=0.000000001"]
    run = attnbench(
        "run", "--env", "pytorch", "--backend", "naive", "--device", "cpu", *(f"--case={case}" for case in cases)
    )
    assert run.code == 0, run.out


def test_a_compiled_kernel_goes_through_more_shapes_than_dynamo_allows(attnbench, write):
    file = write(
        "compiled.py", HABITS + 'attention = torch.compile(plain, fullgraph=True, dynamic=False, backend="eager")'
    )
    cases = [word for length in range(8, 18) for word in ("--case", f"1x1x{length}x16-fp32-fwd")]
    run = attnbench("run", "--env", "pytorch", "--kernel", file, *cases, "--jobs", 1, "--device", "cpu")
    assert run.code == 0, run.out


# The longest cases are most of the time: a minute, on a CPU with no 16-bit matrix unit.
@pytest.mark.parametrize(
    "left_out", [("x768x", "x256x256", "x511x64-fp16-bwd"), pytest.param((), marks=pytest.mark.slow)]
)
def test_torchs_own_kernels_pass_every_kind_of_case(attnbench, left_out):
    cases = attnbench("run", "--list", "--suite", "correctness", "--device", "cpu").out.split()
    selection = [f"--case={case}" for case in cases if not any(part in case for part in left_out)]
    selection += ["--backend", "naive,sdpa_flash", "--device", "cpu"]
    run = attnbench("run", "--env", "pytorch", *selection, "--format", "json")
    assert [result for result in run.json["results"] if result["status"] not in ("ok", "unsupported")] == []
    assert {result["case"].split("-")[1] for result in run.of("naive") if result["status"] != "ok"} == {"fp8"}


@pytest.mark.parametrize(("fault", "tensor"), [("output_truncated", "out"), ("dq_accumulated_in_bf16", "dq")])
def test_a_loss_of_accuracy_inside_the_bound_is_found(attnbench, fault, tensor):
    kernel = f"k={FLAWED}:attention,{FLAWED}:{fault}"
    selection = ("--kernel", kernel, "--case", "1x2x512x64-bf16-bwd", "--device", "cpu", "--rounds", 1)
    diff = attnbench("compare", "pytorch", "pytorch", *selection, "--format", "json")
    [finding] = [finding for finding in diff.json["findings"] if finding["kind"] == "less_accurate"]
    assert f"the error of {tensor} grew" in finding["cause"]
    assert finding["suspect"].startswith("the kernel's source")
    assert diff.code == 1


def test_in_a_strided_case_no_tensor_has_the_strides_of_another(attnbench):
    reasons = {
        "attention": "",
        "k_walked_with_the_strides_of_q": "not finite",
        "v_walked_with_the_strides_of_k": "not finite",
        "dout_taken_for_contiguous": "with a strided dout",
    }
    kernels = [word for name in reasons for word in ("--kernel", f"{name}={FLAWED}:{name}")]
    selection = ("--case", "2x2x100x64-fp16-bwd-strided", "--device", "cpu")
    run = attnbench("run", "--env", "pytorch", *kernels, *selection, "--format", "json")
    for name, reason in reasons.items():
        [result] = run.of(name)
        assert (result["status"], reason in result["reason"]) == ("wrong" if reason else "ok", True), result
