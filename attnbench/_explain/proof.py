"""Who: the component, by bisect's swaps, and each one's share of a slowdown."""

from __future__ import annotations

import math

from attnbench._bisect import ends
from attnbench._bisect.culprit import CulpritSearch
from attnbench._bisect.records import Component, Judgement, Mark
from attnbench._bisect.regression import Regression
from attnbench._bisect.releases import Releases
from attnbench._bisect.search import Blame, blame
from attnbench._bisect.steps import StepRunner
from attnbench._cache import Report
from attnbench._compare.findings import Kind
from attnbench._explain.records import Checked, Proof, Remedy
from attnbench._model.wording import Cause

_COMPILER = (Component.TRITON, Component.PTXAS)


class Swaps:
    def __init__(self, runner: StepRunner, report: Report) -> None:
        self._runner, self._search = runner, CulpritSearch(runner, None, report, Releases())
        self._made: dict[tuple[Component, Mark], Judgement] = {}
        self._same_code = same_machine_code(runner.regression)
        # Triton stays: it also launches the code, and interprets it.
        cleared = [Component.PTXAS] if self._same_code else []
        self._differing = [each for each in self._search.differing() if each not in cleared]

    def prove(self) -> Proof:
        runner, both = self._runner, _COMPILER if {*_COMPILER} <= {*self._differing} else ()
        for component in both:
            self._swap(component, Mark.GOOD)
        found = blame(self._differing, lambda component, into: self._swap(component, into).mark)
        proof = Proof(same_code=self._same_code, steps=runner.steps)
        if isinstance(found, Blame) and not self._search.stands(found):
            proof.unsteady = found.host
        elif isinstance(found, Blame):
            proof.component, proof.host = found.component, found.host
            proof.versions = ends.versions(found.component, runner.good, runner.bad)
        for component in (each for each in self._differing if runner.regression.timed):
            if (component in both or (component, Mark.GOOD) in self._made) and (
                share := self._share(component)
            ) is not None:
                proof.shares[component.value] = share
        return proof

    def other_ptxas(self, proof: Proof, say: Report) -> tuple[str, Remedy | None]:
        """The setting that gives the bad side the good side's ptxas, if that is worth a try, and how it did."""
        regression, ptxas = self._runner.regression, self._runner.good.ptxas
        causes = regression.finding.causes if regression.finding.kind is Kind.CODEGEN else []
        after_ptx = regression.timed or any(each.made_from(Cause.SPILLS_GREW, Cause.SERIALISED) for each in causes)
        blamed = proof.component in (Component.PTXAS, Component.TRITON_WHEEL)
        if not (ptxas and Component.PTXAS in self._differing and (after_ptx or blamed)):
            return "", None
        setting = f"ptxas {ptxas.version}"
        if {*self._differing} == {*_COMPILER} and self._swap(Component.TRITON, Mark.GOOD).mark is Mark.BAD:
            return setting, None  # that swap was this very pairing
        say(f"Trying {setting} on the bad side")
        judgement = self._swap(Component.PTXAS, Mark.BAD)
        works = judgement.mark is Mark.GOOD
        return setting, Remedy("", setting, Checked.CELL, against_good=judgement.change) if works else None

    def _swap(self, component: Component, into: Mark) -> Judgement:
        if (component, into) not in self._made:
            self._made[component, into] = self._search.swap(component, into)
        return self._made[component, into]

    def _share(self, component: Component) -> float | None:
        """Where the good side does not run with it, what the bad side gains without it."""
        whole = self._runner.regression.finding.change
        assert whole
        for into in (Mark.GOOD, Mark.BAD):
            if change := self._swap(component, into).change:
                part = math.log(change.ratio) / math.log(whole.ratio)
                return part if into is Mark.GOOD else 1 - part
        return None


def same_machine_code(regression: Regression) -> bool:
    good, bad = (sorted(kernel.code_hash for kernel in each.evidence) for each in (regression.good, regression.bad))
    return good == bad and bool(good) and all(good)
