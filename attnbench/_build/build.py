"""From a source to a proven wheel in the cache."""

from __future__ import annotations

import json
import shutil
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from packaging.requirements import InvalidRequirement, Requirement

from attnbench import _cache as cache
from attnbench import _privacy as privacy
from attnbench._build import catalog
from attnbench._build.catalog import RECIPES, Built, Request
from attnbench._build.compilers import DRIVER, Compilers, extend_path, has_driver, job_count, plain_variables
from attnbench._build.log import Log
from attnbench._build.recipe import BuildError, Recipe, is_amd
from attnbench._build.source import Source
from attnbench._build.trees import content_hash, list_files
from attnbench._cache import Report
from attnbench._errors import AttnbenchError, InputError
from attnbench._files import write_whole
from attnbench._parsing import parse_toml
from attnbench._programs import Interpreter, probe
from attnbench._text import counted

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
class Toolchain:
    """The locked compilers."""

    digest: str
    install: Callable[[], Path]  # gives their prefix, and is called only to compile


@dataclass
class WheelBuilder:
    """The steps of one build, in a scratch folder. The environment that it is for is only read."""

    recipe: Recipe
    source: Source
    target: str
    flags: Mapping[str, str]
    interpreter: Interpreter
    kind: str  # of device code: "cuda", "rocm", or empty for none
    toolchain: Toolchain | None
    uv: Uv
    report: Report
    scratch: Path = field(default_factory=lambda: cache.builds_dir() / "scratch")

    @property
    def identity(self) -> dict[str, object]:
        """All that decides what is in the wheel."""
        python, own = self.interpreter, self.recipe.own_files
        identity: dict[str, object] = {
            "revision": self.source.revision,
            "flags": self.flags,
            "python": python.abi,
            "compilers": self.toolchain.digest if self.toolchain else Compilers(None).versions(self.kind),
            "packaging": content_hash(own, list_files(own)) if own else "",
        }
        if self.kind:
            torch = [python.torch, python.git_version, python.cuda, python.hip]
            identity |= {"target": self.target, "torch": torch}
        return identity

    def fill(self, entry: Path) -> None:
        """One build at a time, since each counts on all the free memory."""
        with cache.exclusive(entry.with_name("lock"), entry.parent, self.report):
            shutil.rmtree(self.scratch, ignore_errors=True)  # a killed build may have left it
            try:
                self._build(entry)
            except OSError as error:
                raise BuildError(f"{self.recipe.name} could not be built in {entry.parent}: {error}") from error
            finally:
                shutil.rmtree(self.scratch, ignore_errors=True)

    def _build(self, entry: Path) -> None:
        name, started = self.recipe.name, time.monotonic()
        log = Log(entry.with_suffix(".log"), name, self.report)
        identity = self.identity | {"flags": {key: privacy.variable(key, value) for key, value in self.flags.items()}}
        log.path.write_text(json.dumps(identity, indent=1) + "\n")
        jobs = job_count(self.recipe.gib_per_job)
        project = self._prepare()
        compilers = Compilers(self.toolchain.install() if self.toolchain else None)
        compilers.check(self.kind, self.interpreter)
        self.report(f"{name}: building with {counted(jobs, 'job')}; the log is {log.path}")
        wheel = self._compile(project, entry, compilers, jobs, log)
        self._unpack_and_prove(wheel, entry / catalog.SITE, compilers, log)
        seconds = round(time.monotonic() - started)
        record = {**identity, "wheel": wheel.name, "date": self.source.date, "seconds": seconds}
        write_whole(entry / catalog.RECORD, json.dumps(record, indent=1))
        self.report(f"{name}: built and proven in {seconds} s")

    def _prepare(self) -> Path:
        self.scratch.mkdir()
        self.source.export(self.scratch / "source", self.recipe.submodules(self.target))
        project = self.recipe.prepare(self.scratch / "source", self.flags)
        aten = Path(self.interpreter.torch_folder, "include/ATen/ATen.h")
        if self.recipe.includes_aten(self.target) and aten.exists() and b"#error C++20" in aten.read_bytes():
            script = project / "setup.py"  # it has no variable for the standard
            script.write_bytes(script.read_bytes().replace(b"-std=c++17", b"-std=c++20"))
        return project

    def _compile(self, project: Path, result: Path, compilers: Compilers, jobs: int, log: Log) -> Path:
        tools, temporary = self.scratch / "tools", self.scratch / "tmp"
        provided = ("torch", *(_LOCKED_PROGRAMS if compilers.prefix else ()))
        wanted = [*map(Requirement, (*BUILD_TOOLS, *self.recipe.requirements)), *_declared_requirements(project)]
        needed = [str(requirement) for requirement in wanted if requirement.name.lower() not in provided]
        self._install(f"get the build requirements of {self.recipe.name}", tools, *needed)
        temporary.mkdir()
        variables = compilers.variables(self.kind, self.interpreter) | {
            "PYTHONPATH": str(tools),
            "TMPDIR": str(temporary),  # a killed nvcc leaves gigabytes there
            "GIT_CEILING_DIRECTORIES": str(self.scratch),  # build scripts run git, and the cache may lie in a checkout
            "MAX_JOBS": str(jobs),
            **self.recipe.places(),
            **self.flags,
        }
        extend_path(variables, "PATH", last=[tools / "bin"])
        options = ["--wheel", "--no-isolation", "--skip-dependency-check", "--outdir", str(result), str(project)]
        log.run("did not compile", [self.interpreter.path, "-m", "build", *options], variables, self.scratch)
        return next(result.glob("*.whl"))

    def _unpack_and_prove(self, wheel: Path, site: Path, compilers: Compilers, log: Log) -> None:
        self._install(f"unpack {wheel.name}", site, "--no-deps", "--no-cache", "--link-mode=copy", wheel)
        variables = plain_variables() | {"PYTHONPATH": str(site)}
        if self.recipe.links_torch and (stub := compilers.driver_stub) and not has_driver():
            # Under the driver's name only here, in a folder that goes with the build.
            (self.scratch / "driver").mkdir()
            (self.scratch / "driver" / DRIVER).symlink_to(stub)
            extend_path(variables, "LD_LIBRARY_PATH", last=[self.scratch / "driver"])
        script = self.scratch / "proof.py"
        script.write_text(self.recipe.proof + _ORIGIN_CHECK.format(module=self.recipe.module, site=str(site)))
        log.run("compiled, but does not load", [self.interpreter.path, script], variables, self.scratch)

    def _install(self, doing: str, target: Path, *arguments: str | Path) -> None:
        command = ["pip", "install", "--python", str(self.interpreter.path), "--target", str(target)]
        try:
            self.uv([*command, *arguments], doing=doing)
        except AttnbenchError as error:
            raise BuildError(str(error)) from None


def _declared_requirements(project: Path) -> list[Requirement]:
    file = project / "pyproject.toml"
    try:
        content = parse_toml(file.read_text(), "it") if file.exists() else {}
        return [Requirement(text) for text in content.get("build-system", {}).get("requires", ())]
    except (InputError, InvalidRequirement) as error:
        raise BuildError(f"The source's pyproject.toml is not valid: {error}") from None


def build(
    request: Request, source: Source, *, python: Path, target: str, toolchain: Toolchain | None, uv: Uv, report: Report
) -> Built:
    """Without a toolchain, the host's compilers are used."""
    recipe = RECIPES[request.recipe]
    if not recipe.runs_on(target):
        raise InputError(f"{recipe.name} does not run on the target {target!r}. Choose another, such as sm90.")
    flags = recipe.all_flags(request.with_variables().options, target)
    kind = "" if not recipe.links_torch else "rocm" if is_amd(target) else "cuda"
    interpreter = _interpreter(python, recipe, target, kind)
    locked = None if kind == "rocm" else toolchain  # it has no hipcc
    builder = WheelBuilder(recipe, source, target, flags, interpreter, kind, locked, uv, report)
    entry = cache.builds_dir() / f"{recipe.name}-{cache.text_digest(json.dumps(builder.identity, sort_keys=True))}"
    built = catalog.built_in(cache.ensure(entry, builder.fill, report, ready=catalog.built_in))
    assert built
    return built


def _interpreter(python: Path, recipe: Recipe, target: str, kind: str) -> Interpreter:
    if sys.platform != "linux":
        raise BuildError(f"{recipe.name} can be built on Linux only. Use a released wheel, or the Docker image.")
    try:
        interpreter = probe(python.absolute(), isolated=True)  # not resolved: that would lead out of a venv
    except InputError as error:
        raise BuildError(f"Cannot build for {python}, which does not run. {error}") from None
    if kind and not (interpreter.hip if kind == "rocm" else interpreter.cuda):
        found = f"torch {interpreter.torch}" if interpreter.torch else "no torch"
        raise BuildError(f"{recipe.name} for {target} needs a {kind} build of torch, but {python} has {found}.")
    return interpreter
