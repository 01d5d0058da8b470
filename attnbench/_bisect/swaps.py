"""An end with one component replaced. Nothing is changed in place: all is laid over it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from attnbench._bisect.ends import End, Ptxas, whole_path
from attnbench._build.catalog import Request
from attnbench._build.source import fetch
from attnbench._cache import Report
from attnbench._envs import inventory, overlays, requirements, sites, source_builds
from attnbench._envs.environment import Environment
from attnbench._errors import ExecutionError
from attnbench._triton.inspection.identity import ptxas_variables

# What must come along from the folder that holds a package. torch finds CUDA's libraries beside itself.
_COMPANIONS = {"torch": ("torchgen", "functorch", "nvidia"), "triton": ()}
# Before this release, Triton's interpreter fails with NumPy 2.4.
_FIRST_TRITON_FOR_ANY_NUMPY = (3, 7)


def with_package_of(other: End, package: str, host: End, report: Report) -> Environment:
    """The other end's very files where they fit, which needs no network and serves for local builds too."""
    if not getattr(other.seen, package):
        raise ExecutionError(f"{other.name} has no {package}")
    if package in _COMPANIONS and other.python == host.python:
        return _linked(host.environment, package, whole_path(getattr(other.seen, f"{package}_path")), report)
    release = other.release_of(package)
    if not release or (package == "triton" and (other.built_commit or other.seen.triton_commit)):
        raise ExecutionError(f"its build is for Python {other.python}, and {host.name} has {host.python}")
    return with_release(package, release, host, report)


def with_release(package: str, release: Version, host: End, report: Report) -> Environment:
    environment = host.environment
    if package == "torch" and host.seen.triton:  # or torch would bring its own
        environment = _linked(environment, "triton", whole_path(host.seen.triton_path), report)
    return overlays.lay_packages(environment, [f"{package}=={release}"], report)


def with_build(request: Request, environment: Environment, report: Report) -> Environment:
    return source_builds.add_triton(environment, request, fetch(request, report), source_builds.Settings(report))


def with_ptxas(ptxas: Ptxas, environment: Environment) -> Environment:
    return replace(environment, variables={**environment.variables, **ptxas_variables(str(ptxas.path))})


def with_numpy_for_interpreter(environment: Environment, report: Report) -> Environment:
    """An older Triton's interpreter needs an older NumPy, or else checks nothing."""
    found = inventory.take(environment).by_slot
    if not {"triton", "numpy"} <= found.keys():
        return environment
    if requirements.needs_old_numpy(found):
        return overlays.lay_packages(environment, [requirements.OLD_NUMPY], report)
    fits = requirements.parse(requirements.NUMPY, "NumPy").specifier.contains(found["numpy"], prereleases=True)
    if not fits and Version(found["triton"]).release < _FIRST_TRITON_FOR_ANY_NUMPY:
        return overlays.lay_packages(environment, [requirements.NUMPY], report)
    return environment


def _linked(environment: Environment, package: str, folder: Path, report: Report) -> Environment:
    distributions = requirements.TRITON_PROVIDERS if package == "triton" else {package}
    patterns = [*_COMPANIONS[package], *(f"{name.replace('-', '_')}-[0-9]*.dist-info" for name in distributions)]
    links = {package: folder} | {path.name: path for pattern in patterns for path in folder.parent.glob(pattern)}
    return overlays.lay_path(environment, sites.linked(links, report), report)
