"""For each variant of served attention a right kernel passes, and planted faults are caught and named."""

import random
from pathlib import Path

import pytest

from attnbench._errors import InputError
from attnbench._model.case import Case
from attnbench._suites.suites import SUITES

pytestmark = pytest.mark.integration

KERNELS = Path(__file__).with_name("served_kernels.py")
SERVING = {"paged", "fp8_kv", "softcap", "sinks", "alibi", "chunk", "head_dim_v", "mla"}

# In bf16 and with a model's own values where it can be, since that hides the most.
DECODE = "4x8x1x128-bf16-fwd-kv_heads=2-page=16-kv_lens=333+128+1+129"
LONG_DECODE = "2x8x1x64-bf16-fwd-kv=8191-kv_heads=2-page=16"
MIXED = "3x4x70x64-bf16-fwd-causal-page=16-q_lens=70+1+4-kv_lens=70+133+90"
DENSE = "1x4x200x64-bf16-fwd-causal"
MLA = "2x16x1x576-bf16-fwd-kv=200-kv_heads=1-scale=0.072-page=64-head_dim_v=512-mla"
UNNAMED = "is wrong"
FAULTS = {
    ("table_ignored", DECODE): "reads slots of the cache that hold no key, and is wrong even if they hold zeros",
    ("table_ignored", "2x2x1x64-bf16-fwd-kv=256-page=128"): "out is",
    ("pages_taken_for_adjacent", MIXED): "out is",
    ("pages_taken_for_hnd", DECODE): "out is",
    (
        "tail_weighed_with_zero",
        DECODE,
    ): "reads slots of the cache that hold no key, and is right only if they are finite",
    ("tail_attended", LONG_DECODE): "reads slots of the cache that hold no key",
    ("table_overwritten", DECODE): "the input page_table was overwritten",
    ("k_scale_dropped", f"{DECODE}-kv_dtype=fp8"): "it matches no k_scale",
    ("v_scale_dropped", f"{MIXED}-kv_dtype=fp8"): "it matches no v_scale",
    ("cap_after_mask", f"{DENSE}-softcap=10"): "it matches the soft cap after the mask",
    ("cap_after_mask", f"{DENSE}-softcap=50"): "out is wrong",
    ("cap_after_mask", f"{MIXED}-softcap=50"): "out is wrong",
    ("cap_left_out", f"{DENSE}-softcap=50"): "it matches no soft cap",
    ("cap_left_out", f"{LONG_DECODE}-softcap=50"): "it matches no soft cap",
    ("other_cap", f"{DENSE}-softcap=50"): UNNAMED,
    ("other_cap", f"{LONG_DECODE}-softcap=50"): UNNAMED,
    ("cap_after_bias", f"{DENSE}-softcap=50-alibi"): UNNAMED,
    ("cap_left_out_of_backward", "1x4x200x64-bf16-bwd-softcap=50"): "dq is wrong",
    ("sinks_left_out", f"{DENSE}-sinks"): "it matches no sinks",
    ("sinks_left_out", f"{LONG_DECODE}-sinks"): "it matches no sinks",
    ("one_sink_for_all", f"{LONG_DECODE}-sinks"): UNNAMED,
    ("sinks_left_out_of_lse", f"{DENSE}-sinks"): "lse is wrong",
    ("slopes_reversed", f"{DENSE}-alibi"): "it matches the slopes in reverse order",
    ("slopes_reversed", f"{LONG_DECODE}-alibi"): "it matches the slopes in reverse order",
    ("top_left", "1x4x50x64-bf16-fwd-kv=200-alibi"): "it matches a top-left diagonal",
    ("top_left", MIXED): "it matches the top-left mask",
    ("chunk_one_too_long", f"{DENSE}-chunk=96"): "it matches chunks of 97",
    ("chunk_starts_one_early", f"{DENSE}-chunk=96"): UNNAMED,
    ("window_one_too_wide", f"{MIXED}-window=32"): "it matches a window of 33",
    ("last_key_dropped", DECODE): "it matches the last key dropped",
    ("scale_over_d", DENSE): "it matches scale 1/D",
    ("scale_three_percent_high", "1x4x200x64-fp16-fwd"): UNNAMED,
    ("heads_interleaved", f"{DECODE}-sinks"): "it matches query head h reading KV head h % kv_heads",
    ("lse_in_base_2", DENSE): "it matches logs in base 2",
    ("scale_of_the_width", MLA): "it matches scale 1/sqrt(D), not the one that was passed",
    ("v_from_the_last_columns", MLA): UNNAMED,
}


def combinations(count):
    chosen, cases = random.Random(0), []
    options = {
        "causal": True,
        "window": 7,
        "bias": True,
        "strided": True,
        "kv_heads": 2,
        "scale": 0.3,
        "mode": "bwd",
        "kv_dtype": "fp8",
        "softcap": 30.0,
        "sinks": True,
        "alibi": True,
        "chunk": 11,
        "head_dim_v": 16,
        "mla": True,
    }
    while len(cases) < count:
        fields = {name: value for name, value in options.items() if chosen.random() < 0.4}
        q_lens, kv_lens = ([chosen.choice([0, 1, 3, 16, 37]) for _ in range(3)] for _ in range(2))
        lengths = chosen.choice(
            [{"kv_len": max(kv_lens)}, {"kv_lens": kv_lens}, {"q_lens": q_lens, "kv_lens": kv_lens}]
        )
        dtype, page = chosen.choice(["fp16", "bf16", "fp32"]), chosen.choice([0, 0, 1, 16])
        try:
            cases.append(Case(3, 4, max(q_lens), 32, dtype, page=page, **lengths, **fields))
        except InputError:
            continue
    return cases


RIGHT = [
    *(case.id for case in SUITES["correctness"](False) if case.features & SERVING and (case.page or case.causal)),
    *(case.id for case in combinations(24)),
    *dict.fromkeys(case for _, case in FAULTS),
]


@pytest.fixture(scope="module")
def results(examine):
    cells = [*FAULTS, *(("attention", case) for case in dict.fromkeys(RIGHT))]
    return {cell[1:]: result for cell, result in examine([(KERNELS, *cell) for cell in cells]).items()}


def test_a_right_kernel_passes_each_variant_alone_and_combined(results):
    failed = {
        case: results["attention", case]["reason"] for case in RIGHT if results["attention", case]["status"] != "ok"
    }
    assert not failed, "\n".join(f"{case}: {reason}" for case, reason in failed.items())


@pytest.mark.parametrize(("cell", "words"), FAULTS.items(), ids=[" ".join(cell) for cell in FAULTS])
def test_a_planted_fault_is_caught(results, cell, words):
    result = results[cell]
    assert (result["status"], words in result["reason"]) == ("wrong", True), result["reason"]
    assert words != UNNAMED or "it matches" not in result["reason"]
