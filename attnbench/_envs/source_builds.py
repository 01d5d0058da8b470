"""Adds what a spec's recipes build to its environment."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
from dataclasses import dataclass
from pathlib import Path

import attnbench
from attnbench import _cache as cache
from attnbench._build.build import Toolchain, build
from attnbench._build.catalog import RECIPES, Request
from attnbench._build.recipe import BuildError
from attnbench._build.source import Source, fetch
from attnbench._cache import cache_dir
from attnbench._envs import conda_lock, gpu, inventory, overlays, sites, venvs
from attnbench._envs.environment import Environment
from attnbench._envs.needs import Needs
from attnbench._envs.pins import run_uv
from attnbench._envs.specs import Spec
from attnbench._errors import ExecutionError
from attnbench._files import write_whole
from attnbench._programs import probe

HOST_TOOLCHAIN = "ATTNBENCH_HOST_TOOLCHAIN"


@dataclass(frozen=True)
class Outcome:
    revision: str = ""
    site: str = ""
    error: str = ""


def _last_outcome(file: Path) -> Outcome | None:
    try:
        outcome = Outcome(**json.loads(file.read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError):
        return None
    return outcome if outcome.error or Path(outcome.site).is_dir() else None


def _save_outcome(file: Path, outcome: Outcome) -> Outcome:
    with contextlib.suppress(OSError):  # an image's cache is read-only
        write_whole(file, json.dumps(dataclasses.asdict(outcome)))
    return outcome


@dataclass(frozen=True)
class Settings:
    report: cache.Report
    target: str = ""  # by default, this machine's GPU
    host_toolchain: bool = False
    retry: bool = False  # pay no heed to how a build ended before
    needs: Needs = dataclasses.field(default_factory=Needs)


def check(spec: Spec) -> None:
    for name, request in spec.recipes.items():
        RECIPES[name].all_flags(request.with_variables().options, "sm90")


def add_triton(environment: Environment, request: Request, source: Source, settings: Settings) -> Environment:
    """A failure is raised: no other Triton may stand in for this one."""
    file = _outcome_file(environment, request, "")
    outcome = _last_outcome(file)
    if settings.retry or not outcome or outcome.revision != source.revision:
        outcome = _save_outcome(file, _build(environment, request, source, "", settings))
    laid = overlays.lay_path(environment, Path(outcome.site), settings.report)
    return dataclasses.replace(laid, sources={**laid.sources, "triton": outcome.revision})


def add_kernels(environment: Environment, spec: Spec, settings: Settings, *, torch_is_swapped: bool) -> Environment:
    """Declare and build the third-party backends that the target can run. A failure costs only its own."""
    chosen = [request for name, request in spec.recipes.items() if name != "triton"]
    target = (chosen or spec.backends) and (settings.target or gpu.detect_target())
    if not target:
        return environment
    if target.startswith("sm"):
        environment = dataclasses.replace(environment, backends=(*environment.backends, *spec.backends))
    requests = [request for request in chosen if RECIPES[request.recipe].runs_on(target)]
    requests = [request for request in requests if settings.needs.wants(RECIPES[request.recipe])]
    if requests and (torch_is_swapped or any("torch" in sites.modules_in(site) for site in environment.overlays)):
        settings.report(
            f"Leaving out {', '.join(request.recipe for request in requests)}: recipes cannot build against a torch "
            "that is laid over. To have them, name that torch and the recipes in a spec whose base is `pytorch`."
        )
        return environment
    for request in requests:
        environment = _add(environment, request.recipe, _outcome(environment, request, target, settings), settings)
    return environment


def _add(environment: Environment, recipe: str, outcome: Outcome, settings: Settings) -> Environment:
    backends = RECIPES[recipe].backends
    declared = dataclasses.replace(environment, backends=(*environment.backends, *backends))
    if outcome.error:
        settings.report(f"Going on without {recipe}: {outcome.error}")
        failures = {**declared.build_failures, **dict.fromkeys(backends, outcome.error)}
        return dataclasses.replace(declared, build_failures=failures)
    return dataclasses.replace(
        declared,
        overlays=(Path(outcome.site), *declared.overlays),
        sources={**declared.sources, recipe: outcome.revision},
        build_failures={name: error for name, error in declared.build_failures.items() if name not in backends},
    )


def _outcome(environment: Environment, request: Request, target: str, settings: Settings) -> Outcome:
    file = _outcome_file(environment, request, target)
    last = None if settings.retry else _last_outcome(file)
    try:
        source = fetch(request, settings.report)
    except BuildError as error:
        if not (last and last.site):
            return Outcome(error=str(error))
        settings.report(f"{request.recipe}: its source is out of reach, so its last build serves ({last.revision})")
        return last
    if last and last.revision == source.revision:
        again = f"\nThat was an earlier build. `attnbench env build {environment.name}` tries again."
        return dataclasses.replace(last, error=last.error + again) if last.error else last
    try:
        return _save_outcome(file, _build(environment, request, source, target, settings))
    except BuildError as error:
        return _save_outcome(file, Outcome(source.revision, error=str(error)))
    except ExecutionError as error:  # the compilers could not be installed, which says nothing of the source
        return Outcome(error=str(error))


def _build(environment: Environment, request: Request, source: Source, target: str, settings: Settings) -> Outcome:
    on_host = settings.host_toolchain or _host_variable()
    toolchain = None if on_host else locked_toolchain(settings.report)
    python = Path(environment.python)
    built = build(request, source, python=python, target=target, toolchain=toolchain, uv=run_uv, report=settings.report)
    return Outcome(built.revision, str(built.site))


def _host_variable() -> bool:
    return os.environ.get(HOST_TOOLCHAIN, "").lower() not in ("", "0", "false", "no", "off")


def _outcome_file(environment: Environment, request: Request, target: str) -> Path:
    """--host-toolchain stays out, so that later runs use what `env build --host-toolchain` made."""
    packages, request = environment.lock_hash or _foreign_identity(environment), request.with_variables()
    flags = RECIPES[request.recipe].all_flags(request.options, target)
    asked = (request.recipe, request.source, request.ref, flags, target, _host_variable())
    return cache_dir() / "outcomes" / f"{cache.digest(attnbench.__version__, environment.python, packages, asked)}.json"


def _foreign_identity(environment: Environment) -> object:
    """The user may upgrade or rebuild their own torch at any time."""
    python = probe(environment.python)
    changed = [file.stat().st_mtime_ns for folder in python.search_path for file in folder.glob("torch/version.py")]
    return python.version, inventory.distributions(python.search_path).get("torch"), changed


def locked_toolchain(report: cache.Report) -> Toolchain:
    """A conda prefix with nvcc, g++, cmake and ninja in bin/, and CUDA's headers in targets/x86_64-linux/."""
    lock = conda_lock.shipped("toolchain")

    def install() -> Path:
        venvs.require_supported_host()
        return conda_lock.install(lock, "the build toolchain", report)

    return Toolchain(lock.digest, install)
