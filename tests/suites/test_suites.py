import itertools

import pytest

from attnbench._model.case import FEATURES
from attnbench._runner.workloads import reduction
from attnbench._suites.suites import SUITES


@pytest.mark.parametrize("gpu", [False, True])
def test_the_default_suite_has_both_passes_masks_types_and_head_sizes(gpu):
    cases = SUITES["smoke"](gpu)
    wanted = set(itertools.product(("fwd", "bwd"), (False, True), (64, 128)))
    assert {(case.mode, case.causal, case.head_dim) for case in cases} == wanted
    assert {case.dtype for case in cases} == {"fp16", "bf16"}
    assert not any(case.features for case in cases)


def test_the_correctness_suite_has_every_feature_in_both_passes():
    cases = SUITES["correctness"](True)
    for mode, left_out in (("fwd", set()), ("bwd", {"paged", "fp8_kv", "mla"})):
        assert {feature for case in cases if case.mode == mode for feature in case.features} == set(FEATURES) - left_out
    assert {1, 19, 511} <= {case.seq_len for case in cases}
    assert {64, 80, 96, 128, 256} <= {case.head_dim for case in cases}


@pytest.mark.parametrize("name", SUITES)
def test_no_case_stands_twice_and_some_suit_thunderkittens(name):
    cases = SUITES[name](True)
    assert len(set(cases)) == len(cases)
    assert name == "serving" or any(
        case.seq_len % 768 == 0 and case.dtype == "bf16" and case.backward for case in cases
    )


def test_serving_has_every_served_variant_and_is_small_enough_for_the_interpreter_once_reduced():
    cases = SUITES["serving"](True)
    assert set(FEATURES) - {feature for case in cases for feature in case.features} == {
        "top_left",
        "bias",
        "dropout",
        "strided",
    }
    for case in cases:
        small = reduction.reduced(case)
        assert small.features == case.features
        assert small.batch <= 6 and small.kv_len <= 512
        assert {q_len for q_len, _ in small.lengths if q_len < 9} == {q_len for q_len, _ in case.lengths if q_len < 9}
