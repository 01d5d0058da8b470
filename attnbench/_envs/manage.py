"""Listing, locking and removing environments."""

from __future__ import annotations

import shutil
from dataclasses import dataclass
from pathlib import Path

from attnbench import _cache as cache
from attnbench._build import source
from attnbench._cache import cache_dir
from attnbench._envs import catalog, conda_lock, overlays, pins, resolve, specs, venvs, wheel_lock
from attnbench._envs.specs import Spec
from attnbench._errors import InputError

# Source builds are not among them: they take the longest to make again.
_REBUILDABLE = ("envs", "overlays", "conda", "locks", "outcomes", "uv", "rattler")


@dataclass(frozen=True)
class Entry:
    name: str
    state: str
    torch: str
    triton: str
    description: str


def entries() -> list[Entry]:
    return [_entry(_spec(name)) for name in specs.names()]


def lockable(texts: list[str], *, upgrade: bool = False) -> list[Spec]:
    """The named specs, or else all with committed locks. Each comes after its base, whose pins it keeps."""
    chosen = [_spec(text) for text in texts] or [spec for spec in map(_spec, specs.names()) if spec.lock_file]
    renewed = [spec for spec in chosen if not (upgrade and texts and has_pin(spec))]
    if any(map(is_read_only, renewed)):
        raise InputError(
            "The shipped locks can be renewed only from a checkout that was installed with `pip install -e`. "
            "For newer versions, write a spec of your own."
        )
    return sorted(chosen, key=_depth)


def has_pin(spec: Spec) -> bool:
    """Specs that build on it share its pin, and so do not move it."""
    return spec.builds_triton and _is_shipped(spec)


def is_read_only(spec: Spec) -> bool:
    return _is_shipped(spec) and not specs.IN_CHECKOUT


def move_pin(spec: Spec, report: cache.Report) -> Path | None:
    with cache.cache_errors():
        return source.move_pin(spec.recipes["triton"], report)


def lock(spec: Spec, *, upgrade: bool, report: cache.Report) -> Path:
    if upgrade and spec.conda:
        conda_lock.cached_file(spec).unlink(missing_ok=True)
    return wheel_lock.renew(spec, upgrade=upgrade, report=report)


def removable(text: str) -> list[Path]:
    """With layers, those layers and not their base. Nothing outside the cache is ever named."""
    resolve.check(text)
    if not text.startswith(resolve.DOCKER):
        parsed = resolve.parse(text, Path())
        if parsed.layers:
            return [folder for layer in parsed.layers for folder in overlays.folders_of(layer)]
        if isinstance(spec := parsed.base, Spec) and spec.base:
            return [folder for package in spec.packages for folder in overlays.folders_of(package)]
        if isinstance(spec, Spec):
            return [folder] if (folder := venvs.folder_of(spec)) else []
    raise InputError(f"{text} was not built by attnbench, so attnbench does not remove it.")


def remove_all(report: cache.Report) -> None:
    """With the downloads, whose files the environments share: only that frees the disk."""
    with cache.cache_errors():
        for kind in ("envs", "overlays", "conda"):
            for folder in filter(Path.is_dir, (cache_dir() / kind).glob("*")):
                cache.remove(folder, report)
        for folder in filter(Path.exists, (cache_dir() / kind for kind in _REBUILDABLE)):
            shutil.rmtree(folder)


def _spec(text: str) -> Spec:
    first, *layers = catalog.split(text, Path())
    found = None if layers or text.startswith(resolve.DOCKER) else catalog.find(first, Path())
    if not isinstance(found, Spec) or found.base:
        raise InputError(
            f"{text} has no lock. Only a name, or a file that describes a whole environment, can be locked."
        )
    return found


def _is_shipped(spec: Spec) -> bool:
    return bool(spec.lock_file and spec.lock_file.parent == specs.LOCK_DIR)


def _depth(spec: Spec) -> int:
    return 1 + _depth(spec.parent) if spec.parent else 0


def _entry(spec: Spec) -> Entry:
    try:
        wheels, folder = wheel_lock.find(spec), venvs.folder_of(spec)
    except InputError:
        return Entry(spec.name, "stale lock", "", "", spec.description)
    versions = pins.versions_by_slot(wheels or {})
    state = "not locked" if folder is None else "built" if cache.is_ready(folder) else "not built"
    triton = "source" if spec.builds_triton else versions.get("triton", "")
    return Entry(spec.name, state, versions.get("torch", ""), triton, spec.description)
