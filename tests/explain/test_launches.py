"""The kernels that slow down on Hopper, as far as they can be explained with no GPU: recorded, dumped and scripted."""

from types import SimpleNamespace

import pytest

from attnbench._bisect.regression import Regression
from attnbench._compare.findings import Finding, Kind
from attnbench._envs.resolve import resolve
from attnbench._explain import code, faults, launches, reproducing, script
from attnbench._model.case import parse_case
from attnbench._suites.selection import Selection
from attnbench._triton.fake_cuda.targets import TARGETS
from attnbench._triton.inspection import loops

pytestmark = [pytest.mark.integration, pytest.mark.slow]


@pytest.mark.parametrize(("backend", "mode"), [("triton", "fwd"), ("flex", "bwd"), ("gluon", "fwd"), ("triton", "bwd")])
def test_a_launch_has_its_hot_loop_and_compiles_as_a_script_on_both_sides(backend, mode):
    case = parse_case(f"2x16x3072x64-bf16-{mode}")
    good, bad = (
        SimpleNamespace(environment=resolve(name, report=print)) for name in ("torch-2.11", "torch-2.11+triton==3.9.0")
    )
    regression = Regression(Finding(Kind.CODEGEN, backend, case, "", "sm90"), None, None)
    selection = Selection(cases=(case,), backends=(backend,), device="cpu", targets=("sm90",), timeout_s=600)
    runner = SimpleNamespace(regression=regression, selection=selection, good=good, bad=bad)
    with launches.opened(runner, 0.02, []) as opened:
        every = list(faults._comparable(opened, opened.record(case)))
        assert every[0].bad.count == (mode == "fwd")  # a backward cell does not time the forward kernel
        fault = max((each for each in every if each.bad.count), key=lambda each: each.after.instructions["wgmma"])
        for side, launch, recorded in ((0, fault.good, fault.before), (1, fault.bad, fault.after)):
            assert opened.compiled(side, [launch])[0].evidence[0].code_hash == recorded.code_hash
        found = code.compare(opened, fault)
        assert all(loops.counts(loop)[loops.MATRIX] for loop in found.loops)
        assert found.first_pass or found.later_stage
        text = script.write(fault.bad, fault.good, script.compiles(TARGETS["sm90"], aborts=False), [], [])
        endings = reproducing._run(opened, text, together=True)
        for ending in endings:
            assert ending.stdout == "It compiles, and fits.\n", ending.stderr
