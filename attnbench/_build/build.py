"""From a source to a proven wheel in the cache."""

from __future__ import annotations

import contextlib
import json
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import filelock

from attnbench import _privacy as privacy
from attnbench._build import store
from attnbench._build.catalogue import RECIPES
from attnbench._build.compilers import Compilers
from attnbench._build.interpreter import Interpreter, inspect
from attnbench._build.jobs import job_count
from attnbench._build.log import Log
from attnbench._build.recipe import BuildError, Recipe, Report, is_amd
from attnbench._build.request import Request
from attnbench._build.source import Source
from attnbench._build.store import Built
from attnbench._build.trees import content_hash, list_files
from attnbench._build.wheel_builder import Uv, WheelBuilder
from attnbench._errors import InputError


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
    entry = store.entry_for(request.recipe, identity)
    if built := store.read(entry):
        return built
    try:
        with _turn(report):
            return store.read(entry) or _build(plan, entry, identity, uv, report)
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
    store.builds_dir().mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(store.builds_dir() / "lock")
    try:
        turn = lock.acquire(blocking=False)
    except filelock.Timeout:
        report(f"Waiting for another build in {store.builds_dir()}")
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
        (wheel.parent / store.RECORD).write_text(json.dumps(record, indent=1))
        shutil.rmtree(entry, ignore_errors=True)  # a damaged one
        wheel.parent.rename(entry)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    report(f"{recipe.name}: built and proven in {seconds} s")
    return Built(entry / wheel.name, entry / store.SITE, plan.source.revision)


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
    builder.unpack_and_prove(wheel, wheel.with_name(store.SITE), recipe)
    return wheel
