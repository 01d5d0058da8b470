"""Dropout is checked by its mask and its statistics."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.integration

KERNELS = Path(__file__).with_name("dropout_kernels.py")
REASONS = {
    "too_few": "dropout drops 22.",
    "unscaled": "out is wrong",
    "forgetful": "dq is wrong",
    "same_in_each_sequence": "not independent from one sequence to the next",
    "same_in_each_head": "not independent from one head to the next",
    "same_in_each_block_of_rows": "not independent between rows that are 96 apart",
    "same_in_each_block_of_8_rows": "not independent between rows that are 16 apart",
    "same_in_each_block_of_keys": "not independent between keys that are 64 apart",
    "batch_plus_head": "from one sequence to the next, with the heads shifted by 1",
    "row_plus_key": "from one row to the next, with the keys shifted by 1",
    "rows_a_head_size_apart": "from one row to the next, with the keys shifted by 64",
    "same_in_each_call": "the same in every call",
}


def results(attnbench, case, *names):
    kernels = [word for name in names for word in ("--kernel", f"{name}={KERNELS}:{name}")]
    run = attnbench("run", "--env", "pytorch", *kernels, "--case", case, "--device", "cpu", "--format", "json")
    return {result["backend"]: result for result in run.json["results"]}


@pytest.fixture(scope="module")
def small(attnbench_once):
    return results(attnbench_once, "2x4x200x64-fp16-bwd-dropout=0.25", "right", "shared_by_four_rows", *REASONS)


def test_a_fair_mask_passes(small):
    assert (small["right"]["status"], small["right"].get("notes", [])) == ("ok", [])


def test_a_mask_that_nearby_rows_share_passes_with_a_note(small):
    result = small["shared_by_four_rows"]
    assert result["status"] == "ok"
    assert result["notes"] == ["the dropout mask is not independent between rows that are 2 apart"]


@pytest.mark.parametrize(("fault", "reason"), REASONS.items())
def test_a_fault_is_named(small, fault, reason):
    assert small[fault]["status"] == "wrong"
    assert reason in small[fault]["reason"]


def test_a_large_mask_may_have_its_rate_rounded_to_a_byte_and_is_still_compared_across_heads(attnbench):
    large = results(attnbench, "1x2x1100x256-fp16-fwd-dropout=0.102", "by_bytes", "same_in_each_head")
    assert large["by_bytes"]["status"] == "ok"
    assert "from one head to the next" in large["same_in_each_head"]["reason"]


def test_a_shared_mask_is_found_though_few_weights_are_dropped(attnbench):
    few = results(attnbench, "1x2x64x64-fp16-fwd-dropout=0.05", "same_in_each_head")
    assert "from one head to the next" in few["same_in_each_head"]["reason"]


def test_a_mask_may_drop_every_weight(attnbench):
    selection = ("--backend", "naive", "--case", "1x1x3x16-fp16-fwd-causal-dropout=0.999", "--device", "cpu")
    assert attnbench("run", "--env", "pytorch", *selection).code == 0


# A case that is too large to be checked whole would take minutes, so this takes the same corners of a small one.
CORNERS = """
import torch
from attnbench._model.case import Case
from attnbench._model.protocol import Failed
from attnbench._worker import dropout, reference

corners = reference.corner_pieces(Case(3, 4, 100, 64))
for seed in (lambda piece: piece.sequence, lambda piece: piece.kv_heads[0]):
    masks = {each: torch.rand(1, 1, 100, 100, generator=torch.manual_seed(seed(each))) > 0.1 for each in corners}
    try:
        dropout.require_random(masks, 0.1)
    except Failed as error:
        print(error.failure.reason)
"""


def test_the_corners_of_a_large_case_show_a_mask_shared_by_heads_or_by_sequences(python_with_torch):
    reasons = python_with_torch("-c", CORNERS)
    assert [line.split()[-4] for line in reasons.splitlines()] == ["head", "sequence"]
