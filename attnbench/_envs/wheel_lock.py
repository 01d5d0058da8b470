"""The lock of a spec's wheels: where it lies, whether it is fresh, and how it is made."""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from attnbench import _cache as cache
from attnbench._cache import cache_dir
from attnbench._envs import conda_lock, pins, requirements
from attnbench._envs.pins import Pins, ResolverInput
from attnbench._envs.specs import LOCK_DIR, Spec
from attnbench._errors import InputError
from attnbench._files import read_text, write_whole
from attnbench._privacy import without_credentials, without_secrets

_STAMP = re.compile(r"^# spec: (\w+)", re.MULTILINE)


def find(spec: Spec) -> Pins | None:
    """The spec's pins, or None if it is yet to be locked. Needs no network."""
    stamp = _stamp(spec)
    if spec.lock_file and (spec.lock_file.exists() or spec.lock_file.parent == LOCK_DIR):
        text = read_text(spec.lock_file) if spec.lock_file.exists() else ""
        if _STAMP.findall(text) != [stamp]:
            raise InputError(
                f"{spec.lock_file} does not match its spec: the spec or its base has changed since it was locked. "
                f"Run `attnbench env lock {spec.name}`."
            )
        return _parse(spec, text)
    cached = cached_file(spec)
    return _parse(spec, read_text(cached)) if cached.exists() else None


def ensure(spec: Spec, report: cache.Report) -> Pins:
    if spec.parent:
        ensure(spec.parent, report)
    found = find(spec)
    if found is None:
        found = _choose(spec, {}, report)
        with cache.cache_errors():
            _write(spec, cached_file(spec), found)
    return found


def renew(spec: Spec, *, upgrade: bool, report: cache.Report) -> Path:
    """Lock the spec again. Without `upgrade`, only what the spec now rules out moves."""
    if spec.parent:
        ensure(spec.parent, report)
    path = spec.lock_file or cached_file(spec)
    kept = pins.parse(read_text(path)) if path.exists() and not upgrade else {}
    chosen = _choose(spec, kept, report)
    try:
        _write(spec, path, chosen)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Copy the spec to a writable folder.") from error
    return path


def cached_file(spec: Spec) -> Path:
    return cache_dir() / "locks" / f"{_stamp(spec)}.lock"


def _packages(spec: Spec) -> list[str]:
    inherited = _packages(spec.parent) if spec.parent else []
    if spec.builds_triton:
        inherited = [text for text in inherited if requirements.name_of(text) not in requirements.TRITON_PROVIDERS]
    return requirements.swapped(inherited, spec.packages)


def _stamp(spec: Spec) -> str:
    """Covers all that decides the pins, the parent's pins included, and nothing else."""
    parent = cache.digest(pins.render(find(spec.parent) or {})) if spec.parent else ""
    indexes = list(map(without_credentials, (spec.indexes.first, *spec.indexes.extra, *spec.indexes.find_links)))
    flags = (spec.prereleases, spec.frozen, spec.builds_triton, *[True] * spec.consistent)  # as stored stamps have it
    return cache.digest(
        sorted(_packages(spec)), indexes, flags, spec.conda, spec.channels, parent, *spec.indexes.sdists
    )


def _choose(spec: Spec, kept: Pins, report: cache.Report) -> Pins:
    report(f"Locking {spec.name}")
    conda = conda_lock.for_spec(spec, report)
    packages = _settled(spec, conda.versions["python"], report)
    named = requirements.slots(packages)
    without = {*conda.slots} - named | ({"triton"} if spec.builds_triton else set())
    python = pins.portable(conda.python_version)
    wanted = ResolverInput(packages, python, spec.indexes, spec.prereleases, spec.frozen, without, spec.consistent)
    preferred = {name: pin.version for name, pin in (kept | _inherited_pins(spec)).items()}

    def with_numpy(*numpy: str) -> Pins:
        asked = dataclasses.replace(wanted, packages=[*packages, *numpy])
        return pins.with_addresses(pins.choose(asked, preferred, doing=f"lock {spec.name}"), _private_addresses(spec))

    if "numpy" in named | without:
        return with_numpy()
    # torch does not require NumPy, but Triton's interpreter does.
    chosen = with_numpy(requirements.NUMPY)
    if requirements.needs_old_numpy(dict(conda.slots) | pins.versions_by_slot(chosen)):
        return with_numpy(requirements.OLD_NUMPY)
    return chosen


def _settled(spec: Spec, python: str, report: cache.Report) -> list[str]:
    """The packages whose markers hold for the Python that was locked."""
    listed = [Requirement(text) for text in _packages(spec)]
    kept = [each for each in listed if requirements.holds(each.marker, python)]
    filled = {requirements.slot_of(canonicalize_name(each.name)) for each in kept}
    for each in listed:
        name = canonicalize_name(each.name)
        if requirements.in_toolchain(name) and requirements.slot_of(name) not in filled:
            report(without_secrets(f"Left out of {spec.name}, since its marker does not hold: {each}"))
        each.marker = None
    return list(map(str, kept))


def _inherited_pins(spec: Spec) -> Pins:
    """Keeping them makes the spec differ from its parent in what it names, and in nothing else."""
    own = {requirements.name_of(text) for text in spec.packages}
    inherited = (find(spec.parent) if spec.parent else None) or {}
    return {name: pin for name, pin in inherited.items() if name not in own}


def _write(spec: Spec, path: Path, chosen: Pins) -> None:
    """A lock is committed, so a wheel's address goes in without its credentials. The spec gives them back."""
    hidden = list(map(without_credentials, _private_addresses(spec)))
    write_whole(path, conda_lock.HEADER.format(_stamp(spec)) + pins.render(pins.with_addresses(chosen, hidden)))


def _parse(spec: Spec, text: str) -> Pins:
    return pins.with_addresses(pins.parse(text), _private_addresses(spec))


def _private_addresses(spec: Spec) -> list[str]:
    given = (Requirement(text).url or "" for text in _packages(spec))
    return [address for address in given if address != without_credentials(address)]
