import itertools
import json
from dataclasses import replace
from pathlib import Path

import pytest

from attnbench._compare.codegen import changes, first_differing_stage, regressions
from attnbench._model.result import KernelEvidence

RECORDED = json.loads((Path(__file__).parents[1] / "triton" / "recorded" / "evidence.json").read_text())
RELEASES = [f"3.{minor}" for minor in range(1, 10)]


def recorded(release, kernel="base_ptr", target="sm90", dim=64):
    return [KernelEvidence(**each) for each in RECORDED[f"{kernel} {target} D={dim} {release}"]]


def varied(counts=None, **fields):
    (kernel,) = recorded("3.9")
    return [replace(kernel, instructions=kernel.instructions | (counts or {}), **fields)]


@pytest.mark.parametrize(("old", "new"), list(itertools.combinations(RELEASES, 2)))
def test_no_upgrade_harms_the_control_and_the_annotated_stride_suffers_from_3_4(old, new):
    assert regressions(recorded(old), recorded(new)) == []
    lost = ["fwd: loads are no longer pipelined (asynchronous copies 8 -> 0)"] * (old < "3.4" <= new)
    assert regressions(recorded(old, "int_unit_stride"), recorded(new, "int_unit_stride")) == lost


def test_serialised_wgmma():
    old, new = recorded("3.4", dim=128), recorded("3.3", dim=128)
    assert regressions(old, new) == ["fwd: ptxas now serialises its wgmma instructions"]
    assert regressions(new, old) == []
    assert regressions([replace(old[0], registers=None)], new) == []  # that side's log was lost


def test_new_spills():
    old, new = (recorded(release, target="sm80", dim=128) for release in ("3.3", "3.4"))
    assert regressions(old, new) == ["fwd: register spills grew from 0 to 84 bytes"]
    assert regressions(new, old) == []


@pytest.mark.parametrize(
    ("was", "now", "matters"), [(0, 28, False), (400, 500, False), (400, 800, True), (None, 99, False)]
)
def test_spills_must_grow_clearly(was, now, matters):
    assert bool(regressions(varied(spill_bytes=was), varied(spill_bytes=now))) == matters


def test_tma_in_place_of_async_copies_is_no_loss():
    assert regressions(recorded("3.3"), recorded("3.3", "tma_experimental_make")) == []


def test_amd_loses_its_vector_loads():
    (loss,) = regressions(recorded("3.9", target="gfx942"), recorded("3.9", "int_unit_stride", "gfx942"))
    assert "no longer vectorised" in loss


@pytest.mark.parametrize(
    ("counts", "words"),
    [
        ({"wgmma": 0}, "no longer uses tensor cores"),
        ({"wgmma": 0, "mma": 64}, "fell back from wgmma"),
        ({"async_copy": 4, "blocking_load": 1}, "some loads are no longer pipelined"),
        ({"async_copy": 0, "tma_store": 1}, "loads are no longer pipelined"),
    ],
)
def test_losses(counts, words):
    (loss,) = regressions(varied(), varied(counts))
    assert words in loss
    assert regressions(varied(counts), varied()) == []


def test_drift_is_evidence_and_no_regression():
    new = varied({"async_copy": 4}, registers=255, config={**varied()[0].config, "BM": "64"})
    assert regressions(varied(), new) == []
    assert changes(varied(), new) == ["fwd: config BM 128 -> 64", "fwd: registers 114 -> 255", "fwd: async_copy 8 -> 4"]
    assert changes(varied(), varied(registers=116)) == []
    fewer_spills = varied(spill_bytes=4), varied(spill_bytes=0)
    assert (changes(*fewer_spills), changes(*fewer_spills, slower=True)) == (["fwd: spilled bytes 4 -> 0"], [])


def test_pairing():
    helper, other = varied({"wgmma": 0}, name="helper"), varied(name="other")
    assert regressions(varied() + helper, helper + varied()) == []
    assert regressions(varied(), helper)  # renamed
    assert regressions(varied() + other, varied() + helper) == []
    assert changes(varied() + other, varied() + helper) == ["other: no longer launched", "helper: newly launched"]
    templates = [varied({"wgmma": count}, name=f"triton_tem_fused_{count}") for count in (8, 0)]
    assert regressions(templates[0] + other, templates[1] + other)


def test_first_differing_stage():
    assert first_differing_stage(recorded("3.6"), recorded("3.9")) == "ttgir"
    assert first_differing_stage(recorded("3.3", "int_unit_stride"), recorded("3.4", "int_unit_stride")) == "ttir"
    assert first_differing_stage(varied(), varied(code_hash="other")) == "machine code"
    assert first_differing_stage(varied(), varied()) == first_differing_stage(varied(), []) == ""
