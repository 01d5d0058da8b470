"""From a source to a proven wheel in the cache."""

from __future__ import annotations

import contextlib
import json
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import filelock
from packaging.requirements import InvalidRequirement, Requirement

from attnbench import _cache as cache
from attnbench import _privacy as privacy
from attnbench._build import catalog
from attnbench._build.catalog import RECIPES, Built, Request
from attnbench._build.compilers import (
    DRIVER,
    Compilers,
    Interpreter,
    extend_path,
    has_driver,
    inspect,
    job_count,
    plain_variables,
)
from attnbench._build.log import Log
from attnbench._build.recipe import BuildError, Recipe, is_amd
from attnbench._build.source import Source
from attnbench._build.trees import content_hash, list_files
from attnbench._cache import Report
from attnbench._errors import AttnbenchError, InputError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# Pinned: FlashAttention's scripts import wheel.bdist_wheel and xformers' imports distutils, both on their way out.
BUILD_TOOLS = ("build==1.3.0", "setuptools==80.9.0", "wheel==0.45.1", "ninja==1.13.0")
_LOCKED_PROGRAMS = ("cmake", "ninja")

# The environment may hold a sound copy of the same package, which would pass the proof in the wheel's place.
_ORIGIN_CHECK = """
import os, sys
origin = os.path.realpath(sys.modules[{module!r}].__file__)
if not origin.startswith(os.path.realpath({site!r}) + os.sep):
    raise ImportError("the wheel has no {module}; it came from " + origin)
"""


class Uv(Protocol):
    def __call__(self, arguments: Sequence[str | Path], *, doing: str) -> str:
        """Runs uv with the user's indexes and certificates."""


@dataclass(frozen=True)
class WheelBuilder:
    folder: Path
    interpreter: Interpreter
    compilers: Compilers
    uv: Uv
    log: Log

    @property
    def _tools(self) -> Path:
        return self.folder / "tools"

    def install_requirements(self, project: Path, extra: Iterable[str]) -> None:
        provided = ("torch", *(_LOCKED_PROGRAMS if self.compilers.prefix else ()))
        wanted = [*map(Requirement, (*BUILD_TOOLS, *extra)), *_declared_requirements(project)]
        needed = [str(requirement) for requirement in wanted if requirement.name.lower() not in provided]
        self._install(f"get the build requirements of {self.log.subject}", self._tools, *needed)

    def compile(self, project: Path, kind: str, flags: Mapping[str, str]) -> Path:
        result, temporary = self.folder / "result", self.folder / "tmp"
        temporary.mkdir()
        variables = self.compilers.variables(kind, self.interpreter) | {
            "PYTHONPATH": str(self._tools),
            "TMPDIR": str(temporary),  # a killed nvcc leaves gigabytes there
            "GIT_CEILING_DIRECTORIES": str(self.folder),  # build scripts run git, and the cache may lie in a checkout
            **flags,
        }
        extend_path(variables, "PATH", last=[self._tools / "bin"])
        options = ["--wheel", "--no-isolation", "--skip-dependency-check", "--outdir", str(result), str(project)]
        self.log.run("did not compile", [self.interpreter.path, "-m", "build", *options], variables, self.folder)
        return next(result.glob("*.whl"))

    def unpack_and_prove(self, wheel: Path, site: Path, recipe: Recipe) -> None:
        self._install(f"unpack {wheel.name}", site, "--no-deps", "--no-cache", "--link-mode=copy", wheel)
        variables = plain_variables() | {"PYTHONPATH": str(site)}
        stub = self.compilers.driver_stub
        if recipe.links_torch and stub and not has_driver():
            # Under the driver's name only here, in a folder that goes with the build.
            (self.folder / "driver").mkdir()
            (self.folder / "driver" / DRIVER).symlink_to(stub)
            extend_path(variables, "LD_LIBRARY_PATH", last=[self.folder / "driver"])
        script = self.folder / "proof.py"
        script.write_text(recipe.proof + _ORIGIN_CHECK.format(module=recipe.module, site=str(site)))
        self.log.run("compiled, but does not load", [self.interpreter.path, script], variables, self.folder)

    def _install(self, doing: str, target: Path, *arguments: str | Path) -> None:
        command = ["pip", "install", "--python", str(self.interpreter.path), "--target", str(target)]
        try:
            self.uv([*command, *arguments], doing=doing)
        except AttnbenchError as error:
            raise BuildError(str(error)) from None


def _declared_requirements(project: Path) -> list[Requirement]:
    file = project / "pyproject.toml"
    try:
        content = tomllib.loads(file.read_text()) if file.exists() else {}
        return [Requirement(text) for text in content.get("build-system", {}).get("requires", ())]
    except (tomllib.TOMLDecodeError, InvalidRequirement) as error:
        raise BuildError(f"The source's pyproject.toml is not valid: {error}") from None


@dataclass(frozen=True)
class Toolchain:
    """The locked compilers."""

    digest: str
    install: Callable[[], Path]  # gives their prefix, and is called only to compile


@dataclass(frozen=True)
class _Plan:
    recipe: Recipe
    source: Source
    target: str
    flags: Mapping[str, str]
    interpreter: Interpreter
    kind: str  # of device code: "cuda", "rocm", or empty for none
    toolchain: Toolchain | None


def build(
    request: Request, source: Source, *, python: Path, target: str, toolchain: Toolchain | None, uv: Uv, report: Report
) -> Built:
    """Without a toolchain, the host's compilers are used."""
    plan = _plan(request.with_variables(), source, python, target, toolchain)
    identity = _identity(plan)
    entry = catalog.build_folder(request.recipe, identity)
    if built := catalog.built_in(entry):
        return built
    try:
        with _turn(report):
            return catalog.built_in(entry) or _build(plan, entry, identity, uv, report)
    except OSError as error:
        raise BuildError(f"{request.recipe} could not be built in {entry.parent}: {error}") from error


def _plan(request: Request, source: Source, python: Path, target: str, toolchain: Toolchain | None) -> _Plan:
    recipe = RECIPES[request.recipe]
    if not recipe.runs_on(target):
        raise InputError(f"{recipe.name} does not run on the target {target!r}. Choose another, such as sm90.")
    flags = recipe.all_flags(request.options, target)
    if sys.platform != "linux":
        raise BuildError(f"{recipe.name} can be built on Linux only. Use a released wheel, or the Docker image.")
    interpreter = inspect(python)
    kind = "" if not recipe.links_torch else "rocm" if is_amd(target) else "cuda"
    if kind and not (interpreter.hip if kind == "rocm" else interpreter.cuda):
        found = f"torch {interpreter.torch}" if interpreter.torch else "no torch"
        raise BuildError(f"{recipe.name} for {target} needs a {kind} build of torch, but {python} has {found}.")
    # The locked toolchain has no hipcc.
    return _Plan(recipe, source, target, flags, interpreter, kind, None if kind == "rocm" else toolchain)


def _identity(plan: _Plan) -> dict[str, object]:
    """All that decides what is in the wheel."""
    python, own = plan.interpreter, plan.recipe.own_files
    identity: dict[str, object] = {
        "revision": plan.source.revision,
        "flags": plan.flags,
        "python": python.abi,
        "compilers": plan.toolchain.digest if plan.toolchain else Compilers(None).versions(plan.kind),
        "packaging": content_hash(own, list_files(own)) if own else "",
    }
    if plan.kind:
        identity |= {"target": plan.target, "torch": [python.torch, python.git_version, python.cuda, python.hip]}
    return identity


@contextlib.contextmanager
def _turn(report: Report) -> Iterator[None]:
    """One build at a time, since each counts on all the free memory."""
    cache.builds_dir().mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(cache.builds_dir() / "lock")
    try:
        turn = lock.acquire(blocking=False)
    except filelock.Timeout:
        report(f"Waiting for another build in {cache.builds_dir()}")
        turn = lock.acquire()
    with turn:
        yield


def _build(plan: _Plan, entry: Path, identity: Mapping[str, object], uv: Uv, report: Report) -> Built:
    recipe, started = plan.recipe, time.monotonic()
    # A killed build may have left this behind. Only the holder of the lock uses it.
    scratch = entry.with_name("scratch")
    shutil.rmtree(scratch, ignore_errors=True)
    log = Log(entry.with_suffix(".log"), recipe.name, report)
    identity = {**identity, "flags": {name: privacy.variable(name, value) for name, value in plan.flags.items()}}
    log.path.write_text(json.dumps(identity, indent=1) + "\n")
    try:
        wheel = _make(plan, scratch, uv, log)
        seconds = round(time.monotonic() - started)
        record = {**identity, "wheel": wheel.name, "date": plan.source.date, "seconds": seconds}
        (wheel.parent / catalog.RECORD).write_text(json.dumps(record, indent=1))
        shutil.rmtree(entry, ignore_errors=True)  # a damaged one
        wheel.parent.rename(entry)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    report(f"{recipe.name}: built and proven in {seconds} s")
    return Built(entry / wheel.name, entry / catalog.SITE, plan.source.revision)


def _make(plan: _Plan, scratch: Path, uv: Uv, log: Log) -> Path:
    recipe, tree = plan.recipe, scratch / "source"
    jobs = job_count(recipe.gib_per_job)
    scratch.mkdir()
    plan.source.export(tree, recipe.submodules(plan.target))
    project = recipe.prepare(tree, plan.flags)
    if recipe.includes_aten(plan.target) and plan.interpreter.aten_needs_cxx20:
        script = project / "setup.py"  # it has no variable for the standard
        script.write_bytes(script.read_bytes().replace(b"-std=c++17", b"-std=c++20"))
    compilers = Compilers(plan.toolchain.install() if plan.toolchain else None)
    compilers.check(plan.kind, plan.interpreter)
    log.report(f"{recipe.name}: building with {jobs} job{'s' * (jobs > 1)}; the log is {log.path}")
    builder = WheelBuilder(scratch, plan.interpreter, compilers, uv, log)
    builder.install_requirements(project, recipe.requirements)
    wheel = builder.compile(project, plan.kind, {"MAX_JOBS": str(jobs), **recipe.places(), **plan.flags})
    builder.unpack_and_prove(wheel, wheel.with_name(catalog.SITE), recipe)
    return wheel
