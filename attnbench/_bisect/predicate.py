"""One step of `git bisect run`. The ends fix the finding to follow, and are run only for the first step."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from attnbench import _cache as cache
from attnbench._bisect import ends, swaps, wording
from attnbench._bisect.bisection import of_ends
from attnbench._bisect.journal import journals_dir
from attnbench._bisect.records import Component, Judgement, Mark
from attnbench._bisect.steps import EndRuns, StepRunner, Trial
from attnbench._build.catalog import Request
from attnbench._build.git import GitError, Repository
from attnbench._cache import Report
from attnbench._compare.comparison import Rules
from attnbench._envs.environment import Environment
from attnbench._errors import InputError
from attnbench._runner.progress import Progress
from attnbench._suites.kernel_files import Kernel, read_kernel
from attnbench._suites.selection import Selection

EXIT_CODES = {Mark.GOOD: 0, Mark.BAD: 1, Mark.SKIP: 125}


class Checkout:
    def __init__(self) -> None:
        try:
            self.root = Path(Repository(Path.cwd()).run("rev-parse", "--show-toplevel"))
        except GitError:
            raise InputError("--predicate tests a git checkout, and this folder is in none. Run it there.") from None
        self._repository = Repository(self.root)

    @property
    def head(self) -> str:
        return self._repository.commit("HEAD")

    def first_marks(self) -> tuple[str, str]:
        """The good and the bad commit that the bisection began with. git's own refs move as it goes on."""
        folder = Path(self._repository.run("rev-parse", "--absolute-git-dir"))
        with contextlib.suppress(FileNotFoundError, ValueError):
            log = (folder / "BISECT_LOG").read_text(errors="replace")
            bad, good = (folder / "BISECT_TERMS").read_text(errors="replace").split()
            marks = [re.search(rf"^# {re.escape(term)}: \[(\w+)\]", log, re.MULTILINE) for term in (good, bad)]
            if marks[0] and marks[1]:
                return marks[0][1], marks[1][1]
        raise InputError(f"No bisection with both ends is under way in {self.root}. Run `git bisect start BAD GOOD`.")

    def triton(self, commit: str = "") -> Request:
        """By default as it is checked out, with any edit that was made to get it to build."""
        if not any((self.root / place).is_file() for place in ("setup.py", "python/setup.py")):
            raise InputError(f"{self.root} has no setup.py, so it is not Triton. For a kernel, use --predicate kernel.")
        edited = self._repository.run("status", "--porcelain", "--untracked-files=no")
        return Request("triton", str(self.root), commit or ("" if edited else self.head))

    def kernel_at(self, commit: str, argument: str, report: Report) -> Kernel:
        tree = self._export(commit, self._untracked(argument), report)
        try:
            with _inside(tree / Path.cwd().relative_to(self.root)):
                kernel = read_kernel(argument.replace(f"{self.root}/", f"{tree}/"))
        except InputError as error:
            raise InputError(f"At commit {commit[:12]}: {error}") from None
        if len(kernel.files) > 1 or not kernel.files[0].path.is_relative_to(tree.resolve()):
            raise InputError(f"--predicate kernel needs one file inside {self.root}, and {argument} is not that.")
        return kernel

    def _untracked(self, argument: str) -> list[str]:
        """A file that only adapts the repository's code to attnbench is in no commit, and serves for all."""
        names = self._repository.run("ls-files", "-z", "--others", "--exclude-standard", "--", ":/*.py").split("\0")
        return [name for name in names if name and Path(name).name in argument]

    def _export(self, commit: str, added: Sequence[str], report: Report) -> Path:
        def fill(tree: Path) -> None:
            self._repository.export(commit, tree)
            for name in (name for name in added if not (tree / name).exists()):
                (tree / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.root / name, tree / name)

        contents = {name: (self.root / name).read_bytes() for name in added}
        tree = cache.ensure(journals_dir() / f"tree-{cache.digest(commit, contents)}", fill, report)
        tree.touch()  # in use, so not to be swept
        return tree


@contextlib.contextmanager
def _inside(folder: Path) -> Iterator[None]:
    before = Path.cwd()
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)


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
        end_runs = EndRuns(environments, selection, self.rules, self.progress, self.fresh)
        bisection = of_ends(end_runs)
        if not bisection.finding:
            end_runs.journal.close()
            raise InputError("\n".join([bisection.verdict, *bisection.notes, "Choose other ends, or other cases."]))
        self.progress.say(f"Following {wording.followed(bisection.finding)}")
        return StepRunner(end_runs, bisection.finding)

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
