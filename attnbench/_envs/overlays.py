"""Lays packages over an environment, in folders of their own, and leaves it untouched."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from attnbench import _cache as cache
from attnbench._envs import inventory, pins, requirements, sites
from attnbench._envs.environment import Environment, Promise
from attnbench._envs.inventory import Inventory
from attnbench._envs.pins import Pins, ResolverInput
from attnbench._envs.requirements import PROMISED_MODULES
from attnbench._envs.specs import Indexes
from attnbench._errors import InputError
from attnbench._privacy import without_credentials, without_secrets

# Each requirement that an overlay was made for, one a line, so that it can be found again and removed.
_LABEL = ".attnbench-requirements"


def brings_torch(layer: str | Path) -> bool:
    if isinstance(layer, str):
        return requirements.name_of(layer) == "torch"
    return _is_torch_wheel(layer) or any(
        path.is_file() for path in (layer / "torch" / "__init__.py", layer / "torch_version.py")
    )


def folders_of(layer: str | Path) -> list[Path]:
    """The overlays in the cache that were made from this layer, over any base."""
    if isinstance(layer, Path) and not _is_torch_wheel(layer):
        return [] if layer.is_dir() else [sites.wheel_folder(layer)]
    wanted = without_credentials(layer if isinstance(layer, str) else f"torch @ {layer.as_uri()}")
    labels = sites.overlay_folder().parent.glob(f"*/{_LABEL}")
    return [label.parent for label in labels if wanted in label.read_text(encoding="utf-8").splitlines()]


def lay_path(environment: Environment, path: Path, report: cache.Report) -> Environment:
    if _is_torch_wheel(path):
        # torch finds CUDA's libraries beside itself, so it needs its dependencies in the same folder.
        return lay_packages(environment, [f"torch @ {path.as_uri()}"], report, key=sites.wheel_folder(path).name)
    found = inventory.take(environment)
    site = sites.site_of(path, report)
    sites.require_effect(path, site, found.python)
    return _lay(environment, site, found, report)


def lay_packages(
    environment: Environment,
    packages: Sequence[str],
    report: cache.Report,
    *,
    indexes: Indexes | None = None,
    prereleases: bool = False,
    key: str = "",
) -> Environment:
    found = inventory.take(environment)
    python = ["--python", environment.python]
    request = ResolverInput(
        packages, python, indexes or Indexes(), prereleases, without=_held(environment, packages, found)
    )
    shown = without_secrets(", ".join(packages))

    def fill(folder: Path) -> None:
        report(f"Installing {shown} over {environment.name}")
        chosen = _choose(request, found, own_numpy=environment.isolated, doing=f"find {shown}")
        pins.install(chosen, [*python, "--target", folder], request.indexes, doing=f"install {shown}")
        (folder / _LABEL).write_text(without_credentials("\n".join(packages)), encoding="utf-8")

    *places, sdists = dataclasses.astuple(request.indexes)
    asked = (packages, places, prereleases, sorted(request.without), key, *sdists)
    folder = sites.overlay_folder("packages", asked, found.python, found.versions, environment.isolated)
    return _lay(environment, cache.ensure(folder, fill, report), found, report)


def _is_torch_wheel(path: Path) -> bool:
    return path.suffix == ".whl" and path.name.startswith("torch-")


def _held(environment: Environment, packages: Sequence[str], found: Inventory) -> set[str]:
    """What no dependency may replace: the versions under test change only when the user names them."""
    named = requirements.slots(packages)
    held = {"torch", "triton"} & set(found.by_slot) - named
    chosen_triton = any(
        "triton" in (modules := sites.modules_in(site)) and "torch" not in modules for site in environment.overlays
    )
    return held - {"triton"} if "torch" in named and not chosen_triton else held


def _choose(request: ResolverInput, found: Inventory, *, own_numpy: bool, doing: str) -> Pins:
    """The named packages, and those of their dependencies that the base lacks."""
    named = requirements.slots(request.packages)
    preferred = {name: version for name, version in found.versions.items() if requirements.slot_of(name) not in named}
    chosen = pins.choose(request, preferred, doing=doing)
    # In the user's own environment, other packages may rely on its NumPy.
    if own_numpy and "numpy" not in named and "numpy" not in chosen:
        versions = found.by_slot | pins.versions_by_slot(chosen)
        if requirements.needs_old_numpy(versions):
            chosen |= pins.choose(ResolverInput([requirements.OLD_NUMPY], request.python), {}, doing=doing)
    if "torch" in named:  # it finds CUDA's libraries beside itself, so none may be left to the base
        return chosen
    return {name: pin for name, pin in chosen.items() if preferred.get(name) != pin.version}


def _lay(environment: Environment, site: Path, found: Inventory, report: cache.Report) -> Environment:
    if os.pathsep in str(site):
        raise InputError(
            f"{site} cannot be laid over an environment: PYTHONPATH would split it at the {os.pathsep!r}. "
            "Rename that folder, or use a link to it."
        )
    modules = sites.modules_in(site)
    metadata = sites.triton_metadata(site, found.versions, report) if "triton" in modules else None
    # The folder is promised, and not the version: a local build often leaves `__version__` behind its wheel's name.
    promises = {module: Promise(folder=site / module) for module in PROMISED_MODULES if module in modules}
    return dataclasses.replace(
        environment,
        overlays=(site, *([metadata] if metadata else []), *environment.overlays),
        promises={**environment.promises, **promises},
    )
