"""One step of `git bisect run`. The ends fix the finding to follow, and are run only for the first step."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from attnbench._bisect import ends, swaps, wording
from attnbench._bisect.bisection import of_ends
from attnbench._bisect.checkout import Checkout
from attnbench._bisect.records import Component, Judgement, Mark
from attnbench._bisect.steps import Ends, StepRunner, Trial
from attnbench._compare.comparison import Rules
from attnbench._envs.environment import Environment
from attnbench._errors import InputError
from attnbench._runner.progress import Progress
from attnbench._suites.kernel_files import read_kernel
from attnbench._suites.selection import Selection

EXIT_CODES = {Mark.GOOD: 0, Mark.BAD: 1, Mark.SKIP: 125}


@dataclass(frozen=True)
class Predicate:
    selection: Selection
    rules: Rules
    progress: Progress
    fresh: bool

    def of_triton(self, names: Sequence[str]) -> Judgement:
        """Builds the checked-out Triton. `names` holds both ends, or else the one environment for all commits."""
        checkout, say = Checkout(), self.progress.say
        request, environments = checkout.triton(), self._resolve(names)
        if len(names) == 1:
            [base] = environments
            environments = [
                replace(swaps.with_build(checkout.triton(commit), base, say), name=wording.short(commit))
                for commit in checkout.first_marks()
            ]
        runner = self._runner(environments, self.selection)
        if len(names) == 2:
            self._require_triton_at_fault(runner)
        # With its own ptxas: a commit that only moves to another ptxas is a culprit like any other.
        build = functools.partial(swaps.with_build, request, runner.good.environment, say)
        return runner.test(
            Trial("predicate", runner.good, Component.TRITON_WHEEL, checkout.head, build), remember=False
        )

    def of_environment(self, name: str, names: Sequence[str]) -> Judgement:
        """For a Triton that the user has just built, by their own means."""
        *environments, tested = self._resolve([*names, name])
        runner = self._runner(environments, self.selection)
        trial = Trial("predicate", runner.good, Component.TRITON_WHEEL, tested.name, lambda: tested)
        return runner.test(trial, remember=False)

    def of_kernel(self, name: str, arguments: Sequence[str]) -> Judgement:
        checkout, [environment] = Checkout(), ends.prepared([name], self.progress.say)  # its kernels are read later
        commits, kernels = checkout.first_marks(), {}
        for argument in arguments:
            good, bad = (checkout.kernel_at(commit, argument, self.progress.say) for commit in commits)
            kernels[argument] = replace(good, argument=argument, files=good.files + bad.files)
        selection = replace(self.selection, kernels=tuple(kernels.values()), backends=())
        selection.validate(sides=2)
        runner = self._runner([replace(environment, name=wording.short(commit)) for commit in commits], selection)
        argument = next(text for text, kernel in kernels.items() if kernel.name == runner.regression.finding.backend)
        try:
            [file] = read_kernel(argument).files
        except InputError as error:  # it is sound at both ends, so the fault is this commit's
            return Judgement(Mark.SKIP, str(error))
        trial = Trial("predicate", runner.good, Component.KERNEL, checkout.head, lambda: environment, kernel=file)
        return runner.test(trial, remember=False)

    def _resolve(self, names: Sequence[str]) -> list[Environment]:
        return ends.prepared(names, self.progress.say, self.selection.needs)

    def _runner(self, environments: Sequence[Environment], selection: Selection) -> StepRunner:
        opening = Ends(environments, selection, self.rules, self.progress, self.fresh)
        bisection = of_ends(opening)
        if not bisection.finding:
            opening.journal.close()
            raise InputError("\n".join([bisection.verdict, *bisection.notes, "Choose other ends, or other cases."]))
        self.progress.say(f"Following {wording.followed(bisection.finding)}")
        return StepRunner(opening, bisection.finding)

    def _require_triton_at_fault(self, runner: StepRunner) -> None:
        """Otherwise every commit would pass, and git would name the last one."""
        take = functools.partial(swaps.with_package_of, runner.bad, "triton", runner.good, self.progress.say)
        version = ends.versions(Component.TRITON, runner.good, runner.bad)[1]
        judgement = runner.test(Trial("swap", runner.good, Component.TRITON_WHEEL, version, take))
        if judgement.mark is not Mark.BAD:
            raise InputError(
                f"The bad end's Triton does not bring the regression to the good end ({judgement.reason}). "
                "Run bisect without --predicate to find the component."
            )
