"""A made-up toolchain, in which a whole bisection takes milliseconds. Only installing and running are replaced."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from attnbench._bisect import bisection, ends, swaps
from attnbench._build.recipe import BuildError
from attnbench._cache import builds_dir
from attnbench._compare.comparison import Rules
from attnbench._envs import inventory, pins
from attnbench._envs.environment import Environment
from attnbench._model.case import Case
from attnbench._model.migration import typed
from attnbench._model.result import Check, Result, Round, Status
from attnbench._model.run import Run
from attnbench._model.toolchain import Fingerprint
from attnbench._runner import scheduler
from attnbench._runner.progress import Progress
from attnbench._suites.selection import Selection

CASE = Case(2, 4, 1024, 64)
BUNDLES = {
    "3.2.0": "12.4.99",
    "3.3.0": "12.4.99",
    "3.3.1": "12.4.99",
    "3.4.0": "12.8.93",
    "3.5.0": "12.8.93",
    "3.5.1": "12.8.93",
    "3.6.0": "12.9.86",
    "3.7.0": "13.1.80",
    "3.9.0": "13.4.59",
}
RELEASES = {"triton": list(BUNDLES), "torch": ["2.8.0", "2.9.0", "2.9.1", "2.10.0", "2.11.0"], "numpy": ["2.3.5"]}


def working(**fields) -> Result:
    return Result(
        "triton", CASE, Status.OK, **{"target": "sm90", "checks": [Check.COMPILED, Check.INTERPRETED]} | fields
    )


def failing(reason="the call is gone", status=Status.ERROR, **fields) -> Result:
    return Result("triton", CASE, status, typed(reason), target="sm90", **fields)


def on_a_gpu(result: Result) -> Result:
    return replace(result, target="", checks=[Check.EXECUTED] if result.checks else [])


def timed(*times_us) -> Result:
    rounds = [Round([time], index) for index, time in enumerate(times_us)]
    return Result("triton", CASE, Status.OK, checks=[Check.EXECUTED, Check.TIMED], rounds=rounds)


@dataclass(frozen=True)
class Loaded:
    """Each is a tuple of numbers, so that a test can compare it."""

    triton: tuple[int, ...]
    ptxas: tuple[int, ...]
    torch: tuple[int, ...]
    kernel: str  # its text


class World:
    """An ENV is `TRITON`, `TRITON,TORCH` or `triton-main@COMMIT`. `behave` gives the result of what is loaded."""

    def __init__(self, monkeypatch, folder: Path) -> None:
        self.behave = lambda loaded: working()
        self.platform = "cpu"
        self.commits: dict[str, str] = {}  # the release that each builds into, or "broken"
        self.executions: list[list[Loaded]] = []
        self.selections: list[Selection] = []
        self.builds: list[str] = []
        self.interrupt_at = -1
        self._folder = folder
        monkeypatch.setenv("ATTNBENCH_CACHE", str(folder / "cache"))
        monkeypatch.setattr(ends, "prepared", lambda texts, *_: list(map(self._named, texts)))
        monkeypatch.setattr(ends, "triton_recipe", lambda text: self._recipe(text) if "@" in text else None)
        monkeypatch.setattr(pins, "releases", lambda package, python: list(map(Version, RELEASES[package])))
        monkeypatch.setattr(inventory, "take", lambda _: inventory.Inventory((3, 12), {}))
        monkeypatch.setattr(scheduler, "execute", self._execute)
        monkeypatch.setattr(swaps, "with_package_of", self._with_package_of)
        monkeypatch.setattr(swaps, "with_release", self._with_release)
        monkeypatch.setattr(swaps, "with_build", lambda request, base, _: self._built(request.ref, base))

    _recipe = staticmethod(ends.triton_recipe)

    def bisect(self, good, bad, *, rules=None, fresh=False, **chosen):
        selection = Selection(**{"cases": (CASE,)} | chosen)
        return bisection.bisect(good, bad, selection, rules or Rules(), Progress(), fresh=fresh)

    def _named(self, text: str) -> Environment:
        base = Environment(text, "python", variables={"torch": text.partition(",")[2] or "2.11.0"}, lock_hash="lock")
        if "@" in text:
            return self._built(text.partition("@")[2], base)
        return _having(base, triton=text.partition(",")[0])

    def _built(self, commit: str, base: Environment) -> Environment:
        self.builds.append(commit)
        if self.commits[commit] == "broken":
            raise BuildError("release.cpp:3: error: not declared", repeatable=True)
        return replace(_having(base, triton=self.commits[commit]), sources={"triton": commit})

    def _with_package_of(self, donor, package, host, report) -> Environment:
        sources = (donor if package == "triton" else host).environment.sources
        return replace(_having(host.environment, **{package: getattr(donor.seen, package)}), sources=sources)

    def _with_release(self, package, release, host, report) -> Environment:
        site = self._folder / f"{package}-{release}"
        if package == "triton":
            ptxas = site / "triton/backends/nvidia/bin/ptxas"
            ptxas.parent.mkdir(parents=True, exist_ok=True)
            ptxas.write_text(f"#!/bin/sh\necho 'Cuda compilation tools, V{BUNDLES[str(release)]}'\n")
            ptxas.chmod(0o755)
        return replace(_having(host.environment, **{package: str(release)}), overlays=(site,), sources={})

    def _execute(self, environments, selection, paths, progress, threshold=0.02, earlier=(), **_) -> list[Run]:
        if len(self.executions) == self.interrupt_at:
            self.interrupt_at = -1
            raise KeyboardInterrupt
        self.selections.append(selection)
        self.executions.append([])
        return [self._run(environment, selection, side) for side, environment in enumerate(environments)]

    def _run(self, environment: Environment, selection: Selection, side: int) -> Run:
        seen, kernel = self._fingerprint(environment), next(iter(selection.kernels), None)
        numbers = (Version(version).release for version in (seen.triton, seen.ptxas, seen.torch))
        loaded = Loaded(*numbers, kernel.file_for(side).path.read_text() if kernel else "")
        self.executions[-1].append(loaded)
        backend = kernel.name if kernel else "triton"
        seen.declared = [backend]
        results = [replace(self.behave(loaded), backend=backend, case=case) for case in selection.cases]
        return Run(seen, results, comparison="interleaved")

    def _fingerprint(self, environment: Environment) -> Fingerprint:
        triton, commit = environment.variables["triton"], environment.sources.get("triton", "")
        # A ptxas is known by the folder of the release that bundles it.
        ptxas_path = environment.variables.get("TRITON_PTXAS_PATH", f"{self._folder}/triton-{triton}/ptxas")
        return Fingerprint(
            name=environment.name,
            python="3.12.0",
            numpy="2.3.5",
            torch=environment.variables["torch"],
            triton=triton,
            triton_hash=commit or triton,
            triton_path=str(builds_dir() / commit) if commit else "",
            ptxas=BUNDLES[ptxas_path.rpartition("/triton-")[2].partition("/")[0]],
            ptxas_path=ptxas_path,
            platform=self.platform,
        )


def _having(environment: Environment, **versions: str) -> Environment:
    return replace(environment, variables={**environment.variables, **versions})
