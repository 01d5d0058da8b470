"""What is marked as worse, on the runs that an H200 recorded and on listings made by hand."""

from dataclasses import replace
from pathlib import Path

import pytest

from attnbench._bisect.regression import Regression, result_of
from attnbench._compare.comparison import Rules, diff_runs
from attnbench._compare.findings import Kind
from attnbench._explain import code, proof
from attnbench._model.result import KernelEvidence
from attnbench._model.storage import load_run
from attnbench._triton.inspection import loops, passes

RECORDED = Path(__file__).parents[1] / "fixtures" / "h200"


def worse(figures):
    return [each.name for each in figures if each.worse]


def test_nothing_that_improved_is_blamed_for_a_recorded_slowdown():
    runs = [load_run(RECORDED / f"all-backends-{version}.json") for version in ("3.6", "3.9")]
    slower = [each for each in diff_runs(runs, Rules()).findings if each.kind is Kind.SLOWER]
    fell = 0
    for finding in slower:
        good, bad = (result_of(run, finding) for run in runs)
        assert not proof.same_machine_code(Regression(finding, good, bad))
        assert proof.same_machine_code(Regression(finding, good, good))
        for old, new in zip(good.evidence, bad.evidence, strict=True):
            fell += new.registers < old.registers
            # None of them lost a block on an SM or spills much more, so these figures explain nothing.
            assert worse(code.figures(new.name, old, new, "sm90")) == []
    assert fell


@pytest.mark.parametrize(
    ("after", "marked"),
    [
        ({"registers": 128}, []),
        ({"registers": 129}, ["registers", "occupancy, in warps on an SM"]),
        ({"shared_bytes": 120_000}, ["bytes of shared memory", "occupancy, in warps on an SM"]),
        ({"spill_bytes": 0}, []),
        ({"spill_bytes": 400}, ["spilled bytes"]),
    ],
)
def test_a_size_is_worse_only_where_it_costs(after, marked):
    old = KernelEvidence("fwd", {"num_warps": "8"}, registers=100, spill_bytes=4, shared_bytes=50_000)
    assert worse(code.figures("fwd", old, replace(old, **after), "sm90")) == marked


def listing(text):
    lines = (each.strip() for each in text.split(";"))
    return "\n".join(each if each.endswith(":") else f"  /*0000*/  {each} ;" for each in lines)


def test_the_hot_loop_is_the_unmasked_inner_one_with_its_retries():
    text = """MOV R0, R1; .L_outer:; .L_masked:; HGMMA.64 R2; FSEL R2; FSEL R3; FSEL R4; FSEL R5; FSEL R6;
        @P0 BRA `(.L_masked); .L_hot:; @!P1 BRA `(.L_retry); .L_back:; HGMMA.64 R2; @P0 BRA `(.L_hot);
        HGMMA.64 R9; @P2 BRA `(.L_outer); EXIT;
        .L_retry:; SYNCS.PHASECHK.TRANS64 P1; BRA `(.L_back); .L_end:; BRA `(.L_end)"""
    found = loops.hot_loop(listing(text))
    assert [loops.opcode(each) for each in found] == ["BRA", "HGMMA.64", "BRA", "SYNCS.PHASECHK.TRANS64", "BRA"]
    assert loops.hot_loop(listing("MOV R0, R1; EXIT; .L_end:; BRA `(.L_end)")) == []


def test_a_loop_is_judged_only_where_a_turn_does_the_same_work():
    loop = ["HGMMA.64 R2", "MUFU.EX2 R1", *["FMUL R1"] * 200, "BAR.SYNC 0"]
    assert worse(code.loop_figures("fwd", loop, [*loop, "WARPGROUP.DEPBAR.LE gsb0", "FMUL R1"])) == ["hot loop: waits"]
    assert worse(code.loop_figures("fwd", loop, loop[:-1])) == []
    assert worse(code.loop_figures("fwd", loop, loop * 2)) == []


def dump(*stages):
    """Each stage is a pass's name, and the ops in the loop before it."""
    aliases = '#loc1 = loc("/x/triton/language/standard.py":9:1)\n#loc2 = loc("/my/k.py":7:2)\n'
    aliases += "#loc3 = loc(callsite(#loc1 at #loc2))"
    return "".join(
        f"// -----// IR Dump Before {name} (flag) ('builtin.module' operation) //----- //\nmodule {{\n  scf.for %i {{\n"
        + "".join(f"    %0 = {op} %1 : tensor<4xf32> loc(#loc3)\n" for op in ops.split())
        + f"  }}\n}}\n{aliases}\n"
        for name, ops in stages
    )


def test_the_first_pass_is_that_of_a_difference_which_lasts():
    good = dump(
        ("Inliner", "tt.dot"),
        ("CSE", "tt.dot math.exp"),
        ("Layouts", "tt.dot"),
        ("Lower", "tt.dot triton_gpu.local_load"),
    )
    stages = [("Inliner", "tt.dot"), ("CSE", "tt.dot"), ("New", "tt.dot"), ("Layouts", "tt.dot ttg.convert_layout")]
    bad = dump(*stages, ("Lower", "tt.dot ttg.local_load ttg.convert_layout"))
    found = passes.divergence(passes.snapshots(good), passes.snapshots(bad))
    assert found == passes.Divergence("New", {"ttg.convert_layout": (0, 1)}, ["k.py:7"])
    assert passes.divergence(passes.snapshots(good), passes.snapshots(good)) is None
