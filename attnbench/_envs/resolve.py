"""From what the user typed to a ready environment."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from attnbench._build.catalog import Request
from attnbench._build.source import fetch
from attnbench._envs import (
    catalog,
    gpu,
    inventory,
    overlays,
    requirements,
    sites,
    source_builds,
    specs,
    venvs,
    wheel_lock,
)
from attnbench._envs.environment import Environment
from attnbench._envs.needs import Needs, reachable
from attnbench._envs.source_builds import Settings
from attnbench._envs.specs import Spec
from attnbench._errors import ExecutionError, InputError
from attnbench._files import existing_path
from attnbench._privacy import without_secrets
from attnbench._programs import probe

DOCKER = "docker:"

_IMAGE = re.compile(r"[A-Za-z0-9][\w.:/@-]*")


@dataclass(frozen=True)
class ParsedEnv:
    """A local ENV, understood and checked, with nothing built yet."""

    base: Spec | Path  # a path is an interpreter
    layers: tuple[str | Path, ...]  # requirements and paths, lowest first
    below: ParsedEnv | None = None  # what a spec with a `base` of this kind lies on

    @property
    def recipes(self) -> dict[str, Request]:
        own = self.base.recipes if isinstance(self.base, Spec) else {}
        return {**(self.below.recipes if self.below else {}), **own}

    @property
    def source_of_torch(self) -> Spec | None:
        """The spec whose lock holds the torch that will be loaded, if one does."""
        if isinstance(self.base, Path) or any(map(overlays.brings_torch, self.layers)):
            return None
        if self.below:
            return None if any(map(overlays.brings_torch, self.base.packages)) else self.below.source_of_torch
        return self.base


def check(text: str) -> None:
    """Raise InputError for all that can be known to be wrong without a network or a build."""
    if not _image(text):
        parse(text, Path())


def resolve(
    text: str,
    *,
    report: Callable[[str], None],
    target: str = "",
    host_toolchain: bool = False,
    retry: bool = False,
    needs: Needs | None = None,
) -> Environment:
    """Build whatever is missing.

    `target` has third-party kernels built for that GPU, present or not. `retry` repeats builds that failed before.
    A caller that gives no `needs` may not use the GPU at all, so a driver that is too old does not stop it.
    """
    gpu.check_target(target)
    if image := _image(text):
        return Environment(text, "python3", image=image)
    parsed = parse(text, Path())
    if not target and (needs is None or needs.gpu) and (problem := _driver_problem(parsed, report)):
        if needs:
            raise ExecutionError(problem)
        report(problem)
        needs = Needs(gpu=False)
    settings = Settings(report, target, host_toolchain, retry, needs or Needs())
    environment = _build(parsed, settings)
    if settings.needs.files and parsed.recipes.keys() - {"triton"} and (target or gpu.detect_target()):
        # What a file imports in turn shows only once the packages and the layers are there.
        wider = dataclasses.replace(settings.needs, modules=_imported(settings.needs, environment))
        if wider != settings.needs:
            environment = _build(parsed, dataclasses.replace(settings, needs=wider))
    for package in settings.needs.packages:
        if package not in inventory.take(environment).versions:
            environment = overlays.lay_packages(environment, [package], report)
    return dataclasses.replace(environment, name=without_secrets(text))


def build_order(texts: Sequence[str]) -> list[str]:
    """Checks them all. What may stop at once comes first: a driver that is too old, then a source out of reach."""

    def rank(text: str) -> tuple[bool, bool]:
        if _image(text):
            return True, True
        parsed = parse(text, Path())
        return not _driver_problem(parsed), "triton" not in parsed.recipes

    return sorted(texts, key=rank)


def parse(text: str, folder: Path) -> ParsedEnv:
    first, *layers = catalog.split(text, folder)
    base = catalog.find(first, folder)
    below = None
    if isinstance(base, Path):
        if first != catalog.CURRENT:
            probe(base)
    else:
        source_builds.check(base)
        if base.base:
            below = parse(base.base, base.folder)
        else:
            wheel_lock.find(base)
    return ParsedEnv(base, tuple(_layer(layer, text, folder) for layer in layers), below)


def _driver_problem(parsed: ParsedEnv, report: Callable[[str], None] | None = None) -> str:
    """With `report`, a spec that has no lock yet gets one, which takes only the index's metadata."""
    spec = parsed.source_of_torch
    if not spec or not (driver := gpu.driver_version()):
        return ""
    if report:
        wheel_lock.ensure(spec, report)
    return gpu.driver_problem(spec, driver)


def _imported(needs: Needs, environment: Environment) -> frozenset[str] | None:
    path = [*environment.overlays, *probe(environment.python, isolated=environment.isolated).search_path]
    path += map(Path, filter(None, environment.variables.get("PYTHONPATH", "").split(os.pathsep)))
    found = [reachable(file, root, path) for file, root in needs.files]
    return None if None in found else frozenset().union(*filter(None, found))


def _image(text: str) -> str:
    if not text.startswith(DOCKER):
        return ""
    image = text.removeprefix(DOCKER)
    if "+" in image:
        raise InputError(f"{text}: nothing can be laid over an image. Build an image that holds the package.")
    if not _IMAGE.fullmatch(image):
        raise InputError(f"{text!r} names no image. Write docker:NAME or docker:NAME:TAG.")
    return image


def _layer(text: str, whole: str, folder: Path) -> str | Path:
    if path := existing_path(text, folder):
        sites.check(path)
        return path
    if "://" in text and catalog.looks_like_path(text):
        raise InputError(f"{whole}: an address needs its package's name, as in 'triton @ {text}'.")
    if catalog.looks_like_path(text):
        raise InputError(f"{whole}: {text} does not exist. Give a folder, a wheel or a requirement.")
    if release := re.fullmatch(r"(torch|triton)-(\d[\d.]*)", text):
        raise InputError(f"{whole}: there is no folder {text}. For the release, write {'=='.join(release.groups())}.")
    # As a requirement, it would install whatever a stranger has published under that name.
    if text.partition("@")[0] in (catalog.CURRENT, *specs.names()):
        raise InputError(
            f"{whole}: {text} is an environment, and cannot be a layer. Put it first, as in "
            f"{text}+REQUIREMENT, or compare the two with a space between them."
        )
    requirement = requirements.parse(text, whole)
    if requirement.marker:
        raise InputError(f"{whole}: a marker could leave the layer empty. Remove the part from `;` on.")
    return str(requirement)


def _build(parsed: ParsedEnv, settings: Settings, *, torch_is_swapped: bool = False) -> Environment:
    base = parsed.base
    if isinstance(base, Path):
        environment = Environment(str(base), str(base))
    else:
        swapped = torch_is_swapped or any(map(overlays.brings_torch, parsed.layers))
        environment = _from_spec(base, parsed.below, settings, torch_is_swapped=swapped)
    for layer in parsed.layers:
        if isinstance(layer, Path):
            environment = overlays.lay_path(environment, layer, settings.report)
        else:
            environment = overlays.lay_packages(environment, [layer], settings.report)
    return environment


def _from_spec(spec: Spec, below: ParsedEnv | None, settings: Settings, *, torch_is_swapped: bool) -> Environment:
    report = settings.report
    for note in spec.notes:
        report(f"{spec.name}: {note}")
    if spec.left_out:
        report(f"Left out of {spec.name}, having no wheel to pin: {', '.join(spec.left_out)}")
    for line in spec.ruled_out:
        report(f"Left out of {spec.name}, since its marker does not hold: {line}")
    if not below:
        venvs.require_supported_host()
    # Before anything is installed, so that a source out of reach costs no download.
    triton = fetch(spec.recipes["triton"], report) if spec.builds_triton else None
    if below:
        swapped = torch_is_swapped or any(map(overlays.brings_torch, spec.packages))
        environment = _build(below, settings, torch_is_swapped=swapped)
        if spec.packages:
            environment = overlays.lay_packages(
                environment, spec.packages, report, indexes=spec.indexes, prereleases=spec.prereleases
            )
    else:
        environment = venvs.ensure(spec, report)
    environment = dataclasses.replace(
        environment, name=spec.name, variables={**environment.variables, **spec.variables}
    )
    if triton:
        environment = source_builds.add_triton(environment, spec.recipes["triton"], triton, settings)
    return source_builds.add_kernels(environment, spec, settings, torch_is_swapped=torch_is_swapped)
