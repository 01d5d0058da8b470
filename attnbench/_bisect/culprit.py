"""Follows a finding: first to a component by swapping, then along that component's versions."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from attnbench._bisect import ends, search, swaps
from attnbench._bisect.ends import End
from attnbench._bisect.records import Component, Judgement, Mark, Span
from attnbench._bisect.releases import Releases, last_patches
from attnbench._bisect.search import Blame
from attnbench._bisect.steps import KernelEditedError, StepRunner, Trial
from attnbench._build.catalog import Request
from attnbench._build.source import commits_between
from attnbench._cache import Report
from attnbench._compare.findings import Kind
from attnbench._envs.environment import Environment
from attnbench._errors import AttnbenchError

_NIGHTLY = re.compile(r"\d(\.dev|a|rc)\d")


class CulpritSearch:
    def __init__(self, runner: StepRunner, recipe: Request | None, report: Report, releases: Releases) -> None:
        """`recipe` is how an end built its Triton."""
        self._runner, self._recipe, self._report, self._versions = runner, recipe, report, releases
        self._good, self._bad = runner.good, runner.bad
        results = (runner.regression.good, runner.regression.bad)
        self._compiled = any(result.evidence or result.target for result in results)
        # On a GPU, a library may launch Triton kernels that leave no evidence.
        self._assembled = self._compiled or runner.good.seen.platform != "cpu"

    def differing(self) -> list[Component]:
        """The likeliest first, since the swaps stop at the first that proves something."""
        compiler = [Component.TRITON, Component.PTXAS] if self._assembled else [Component.TRITON]
        order = [*compiler, Component.TORCH] if self._compiled else [Component.TORCH, *compiler]
        # For the interpreter, a swap of Triton may take NumPy along, so NumPy is cleared before it.
        order.insert(0 if self._runner.needs_interpreter else len(order), Component.NUMPY)
        return [each for each in (Component.KERNEL, *order) if ends.differs(each, self._good, self._bad)]

    def swap(self, component: Component, into: Mark) -> Judgement:
        host, other = (self._good, self._bad) if into is Mark.GOOD else (self._bad, self._good)
        version = ends.versions(component, host, other)[1]
        trial = self._trial("swap", host, component, version, lambda: host.environment)
        if component is Component.KERNEL:
            trial = replace(trial, kernel=other.kernel)
        elif component is Component.PTXAS:
            trial = replace(trial, ptxas=other.ptxas)
        else:
            take = functools.partial(swaps.with_package_of, other, component.package, host, self._report)
            trial = replace(trial, make=take)
        return self._runner.test(trial)

    def stands(self, blame: Blame) -> bool:
        """Whether the host still gives its own result. If it does not, any swap would have seemed to turn that.

        A compiler repeats itself, and a time is taken beside the good end's. A program or a GPU may do neither.
        """
        runner, host = self._runner, self._good if blame.host is Mark.GOOD else self._bad
        finding = runner.regression.finding
        may_vary = finding.kind is Kind.BROKE and (runner.selection.program or not finding.target)
        if not may_vary or any((step.base, step.mark) == (host.name, blame.host) for step in runner.steps):
            return True
        trial = Trial("control", host, blame.component, host.names_of(blame.component)[0], lambda: host.environment)
        return runner.test(trial, remember=False).mark is blame.host

    def search(self, blame: Blame) -> Span:
        component, host = blame.component, self._good if blame.host is Mark.GOOD else self._bad
        span = Span(*ends.versions(component, self._good, self._bad))
        try:
            if component is Component.PTXAS:
                span = self._assemblers(span, host)
            elif component.package == "triton":
                if not (self._good.built_commit and self._bad.built_commit):
                    span = self._releases(span, component, host)
                span = self._commits(span, component, host)
            elif component is not Component.KERNEL:
                span = self._releases(span, component, host)
        except KernelEditedError:
            raise
        except AttnbenchError as error:  # the versions could not be listed; what was proved so far still stands
            span.unsearched = f"The versions between the two could not be listed. {error}"
        span.unsearched = span.unsearched or self._unreleased(span, component)
        return span

    def _unreleased(self, span: Span, component: Component) -> str:
        """A bound that is no release has neighbours which no index holds."""
        bounds = (span.last_good, span.first_bad)
        if any(end.seen.triton_commit in bounds and not end.built_commit for end in (self._good, self._bad)):
            return (
                "An end's Triton was built from a commit. To search the commits, give triton-main@COMMIT for each end."
            )
        nightly = component is Component.TORCH and any(_NIGHTLY.search(name) for name in bounds)
        return "An end's torch is no release, and only torch's releases are searched." if nightly else ""

    def _releases(self, span: Span, component: Component, host: End) -> Span:
        package = component.package
        found = self._versions.between(package, self._good, self._bad, host)
        makers = [functools.partial(self._versions.lay, package, each, host, self._report) for each in found]
        trials = [self._trial("search", host, component, str(found[at]), make) for at, make in enumerate(makers)]
        return self._narrow(span, trials, first={str(each) for each in last_patches(found)})

    def _assemblers(self, span: Span, host: End) -> Span:
        found = self._versions.ptxas_between(self._good, self._bad, host, self._report)
        trials = [
            Trial("search", host, Component.PTXAS, each.version, lambda: host.environment, each) for each in found
        ]
        return self._narrow(span, trials)

    def _commits(self, span: Span, component: Component, host: End) -> Span:
        """Where a bound is a source build. A release stands for its tag, which is then tested like any commit."""
        bounds, built = (span.last_good, span.first_bad), {self._good.built_commit, self._bad.built_commit}
        if not self._recipe or not built & set(bounds):
            return span
        good, bad = (name if name in built else f"v{name}" for name in bounds)
        trials = []
        for commit in commits_between(self._recipe, good, bad, self._report):
            request = replace(self._recipe, ref=commit)
            build = functools.partial(swaps.with_build, request, host.environment, self._report)
            trials.append(self._trial("search", host, component, commit, build))
        return self._narrow(span, [trial for trial in trials if trial.version not in built])

    def _narrow(self, span: Span, trials: Sequence[Trial], first: Collection[str] = ()) -> Span:
        names = [span.last_good, *(trial.version for trial in trials), span.first_bad]
        places = {place for place, name in enumerate(names) if name in first}
        good, bad = search.narrow(len(names), lambda place: self._test(trials[place - 1]), places)
        return Span(names[good], names[bad], names[good + 1 : bad])

    def _test(self, trial: Trial) -> Mark:
        judgement = self._runner.test(trial)
        if judgement.failed_otherwise and trial.component is Component.TRITON and trial.ptxas:
            # The failure may be of our making: not every Triton works with every ptxas.
            judgement = self._runner.test(replace(trial, ptxas=None))
        return judgement.mark

    def _trial(
        self, stage: str, host: End, component: Component, version: str, make: Callable[[], Environment]
    ) -> Trial:
        """Another Triton would bring its own ptxas, so it is held to the host's."""
        held = host.ptxas if component is Component.TRITON and self._assembled else None
        return Trial(stage, host, component, version, make, held)
