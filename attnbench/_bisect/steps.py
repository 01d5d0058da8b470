"""Runs the ends, and then the followed cell in one combination of versions after another."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from attnbench import _cache as cache
from attnbench import _privacy as privacy
from attnbench._bisect import swaps
from attnbench._bisect.ends import End, Ptxas, as_loaded_for
from attnbench._bisect.journal import Journal
from attnbench._bisect.records import Component, Judgement, Mark, Step
from attnbench._bisect.regression import Regression, regressions, result_of
from attnbench._bisect.wording import tested
from attnbench._build.recipe import BuildError
from attnbench._cache import cache_dir
from attnbench._compare.comparison import Rules, diff_runs
from attnbench._compare.findings import Finding
from attnbench._envs.environment import Environment
from attnbench._errors import AttnbenchError, InputError
from attnbench._model.message import Message
from attnbench._model.run import Run
from attnbench._model.toolchain import Fingerprint
from attnbench._model.wording import Explaining
from attnbench._runner import resuming, scheduler
from attnbench._runner.guards import faults
from attnbench._runner.guards.edits import EditedError
from attnbench._runner.progress import Progress
from attnbench._suites.kernel_files import Kernel, KernelFile, is_unchanged
from attnbench._suites.selection import Selection
from attnbench._text import clipped

# An installer or a compiler can say much more. The cause comes first, and the fix or the log last.
_REASON_CHARACTERS = 300


class KernelEditedError(InputError):
    """Steps made before and after an edit cannot be compared."""


@dataclass(frozen=True)
class Trial:
    """An end with one component replaced."""

    stage: str
    host: End
    component: Component
    version: str
    make: Callable[[], Environment]
    ptxas: Ptxas | None = None  # what Triton is held to
    kernel: KernelFile | None = None  # in place of the host's


class EndRuns:
    """The two ends, run on the whole selection and compared."""

    def __init__(
        self, environments: Sequence[Environment], selection: Selection, rules: Rules, progress: Progress, fresh: bool
    ) -> None:
        self.environments, self.selection, self.progress = environments, selection, progress
        self.journal = Journal(environments, selection, rules.threshold)
        if fresh:
            self.journal.close()
        runs = self.journal.ends()
        if runs:
            progress.say("Resuming: the ends were checked before, and nothing has changed (--fresh starts again)")
        else:
            progress.say(f"Checking the ends, {environments[0].name} and {environments[1].name}")
            try:
                runs = self._run(rules.threshold)
            finally:
                self.require_unedited_kernels()
            self.journal.begin(runs)
        self.diff = diff_runs(runs, rules)
        self.regressions = regressions(self.diff.findings, rules.fail_on)

    def _run(self, threshold: float) -> list[Run]:
        drafts = [] if self.selection.program else self.journal.drafts()  # a program runs in one piece
        places: Sequence[Path | None] = drafts or [None, None]
        execute = functools.partial(
            scheduler.execute, self.environments, self.selection, places, self.progress, threshold, every_overlay=True
        )
        with contextlib.suppress(InputError):  # the drafts are damaged, or an end now loads something else
            if earlier := resuming.load(drafts):
                self.progress.say(f"Resuming from {sum(len(run.results) for run in earlier)} result(s)")
                return execute(earlier)
        return execute()

    def require_unedited_kernels(self) -> None:
        for file in (file for kernel in self.selection.kernels for file in kernel.files):
            if not is_unchanged(file):
                raise KernelEditedError(f"{file.path} was edited during the bisection. Run the command again.")


class StepRunner:
    def __init__(self, end_runs: EndRuns, finding: Finding) -> None:
        self._end_runs, self._progress = end_runs, end_runs.progress
        runs = end_runs.diff.runs
        self._kernel = next((each for each in end_runs.selection.kernels if each.name == finding.backend), None)
        self.regression = Regression(finding, result_of(runs[0], finding), result_of(runs[1], finding))
        seen = [as_loaded_for(self.regression.good, run.environment) for run in runs]
        self.good, self.bad = (
            End(environment, seen[side], self._kernel.file_for(side) if self._kernel else None)
            for side, environment in enumerate(end_runs.environments)
        )
        self.notes: list[Message] = [
            Explaining.TORCHS_PTXAS(side=end.name, version=end.seen.ptxas, tritons=run.environment.ptxas)
            for end, run in zip((self.good, self.bad), runs, strict=True)
            if end.seen.ptxas != run.environment.ptxas
        ]
        self.steps: list[Step] = []

    @property
    def selection(self) -> Selection:
        """The followed cell alone, for the two ends."""
        return replace(
            self.regression.narrowed(self._end_runs.selection), kernels=(self._kernel,) if self._kernel else ()
        )

    @property
    def needs_interpreter(self) -> bool:
        return self.regression.about_numerics and bool(self.regression.finding.target)

    def test(self, trial: Trial, *, remember: bool = True) -> Judgement:
        finding, journal = self.regression.finding, self._end_runs.journal
        followed = (finding.kind, finding.backend, finding.case.id, finding.target)
        key = cache.digest(followed, trial.host is self.good, trial.component, trial.version, trial.ptxas)
        recalled = journal.recall(key) if remember else None
        judgement = recalled or self._judge(trial)
        self._end_runs.require_unedited_kernels()
        if remember:
            journal.remember(key, judgement)
        held = trial.ptxas.version if trial.ptxas and trial.component is not Component.PTXAS else ""
        tried = (trial.stage, trial.component, trial.version, trial.host.name, held)
        self.steps.append(Step(*tried, judgement.mark, judgement.reason, resumed=recalled is not None))
        self._progress.say(f"{tested(self.steps[-1])}: {judgement.mark.value}{' (resumed)' if recalled else ''}")
        return judgement

    def _judge(self, trial: Trial) -> Judgement:
        try:
            runs = self._run(trial, self._environment(trial))
        except (faults.MachineError, EditedError):
            self._end_runs.require_unedited_kernels()
            raise
        except BuildError as error:
            _require_sound_machine(error)
            # A build can take an hour to fail, so that is remembered, unless a compiler says that it was killed.
            repeatable = error.repeatable and not faults.TOOL_KILLED.search(str(error))
            return Judgement(Mark.SKIP, f"it cannot be built: {_brief(error)}", repeatable=repeatable)
        except AttnbenchError as error:
            return Judgement(Mark.SKIP, f"it cannot be run: {_brief(error)}", repeatable=False)
        if unexpected := _unexpected_component(trial, runs[-1].environment):
            return Judgement(Mark.SKIP, f"it loaded another {unexpected} than it was given", failed_otherwise=True)
        return self.regression.judge(runs)

    def _environment(self, trial: Trial) -> Environment:
        environment = trial.make()
        if self.needs_interpreter and trial.component.package == "triton":
            environment = swaps.with_numpy_for_interpreter(environment, self._progress.say)
        if trial.ptxas:
            environment = swaps.with_ptxas(trial.ptxas, environment)
        return replace(environment, name=f"{trial.host.name} with {trial.component.value} {trial.version}")

    def _run(self, trial: Trial, environment: Environment) -> list[Run]:
        """Times drift, so the good end is timed again beside every step."""
        regression, selection = self.regression, self.regression.narrowed(self._end_runs.selection)
        if self._kernel:
            files = [*([self.good.kernel] if regression.timed else []), trial.kernel or trial.host.kernel]
            kernel = Kernel(self._kernel.name, self._kernel.argument, tuple(filter(None, files)))
            selection = replace(selection, kernels=(kernel,))
        if not regression.needs_good_end:
            return scheduler.execute([environment], replace(selection, rounds=0), [None], self._progress)
        both = [self.good.environment, environment]
        if not regression.timed:
            return scheduler.execute(both, replace(selection, rounds=1), [None, None], self._progress)
        return scheduler.execute(both, selection, [None, None], self._progress, regression.threshold)


def _require_sound_machine(error: BuildError) -> None:
    """Otherwise a version would be remembered as one that cannot be built."""
    full = faults.line_with(faults.NO_SPACE, str(error)) or faults.folder_fault(cache_dir(), for_libraries=False)
    if full:
        raise faults.MachineError(full, "Free some space, or set ATTNBENCH_CACHE, and run the command again.")
    faults.require_no_sign(str(error))


def _unexpected_component(trial: Trial, seen: Fingerprint) -> str:
    """A step proves something only if it changed one thing."""
    host = trial.host.seen
    if trial.ptxas and seen.ptxas != trial.ptxas.version:
        return "ptxas"
    if trial.stage == "predicate":  # it tests whatever the user has
        return ""
    if trial.component.package != "triton" and host.triton and seen.triton_hash != host.triton_hash:
        return "Triton"
    return "torch" if trial.component is not Component.TORCH and seen.torch != host.torch else ""


def _brief(error: AttnbenchError) -> str:
    return clipped(" ".join(privacy.shareable(str(error)).split()), _REASON_CHARACTERS)
