"""Locks of conda packages: one `CHANNEL/SUBDIR/FILE SHA256` a line, with no host, so they work behind any mirror."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from attnbench import _cache as cache
from attnbench._cache import cache_dir
from attnbench._envs import conda_program
from attnbench._envs.specs import LOCK_DIR, SPEC_DIR, Spec
from attnbench._errors import InputError
from attnbench._privacy import without_credentials

LAYERS = ("python", "toolchain")

_HEADER = "# Written by `attnbench env lock`. Edit the spec, not this file.\n# spec: {}\n"
_SLOTS = {"pytorch": "torch", "triton": "triton", "torchtriton": "triton", "numpy": "numpy"}


@dataclass(frozen=True)
class CondaLock:
    files: Mapping[str, str]  # the SHA-256 of each CHANNEL/SUBDIR/FILE

    @property
    def digest(self) -> str:
        return cache.digest(self.files)

    @property
    def versions(self) -> dict[str, str]:
        parts = (path.rpartition("/")[2].rsplit("-", 2) for path in self.files)
        return {name: version for name, version, _build in parts}

    @property
    def python_version(self) -> str:
        return ".".join(self.versions["python"].split(".")[:2])

    @property
    def slots(self) -> dict[str, str]:
        """The versions of torch, Triton and NumPy, where conda supplies them."""
        return {_SLOTS[name]: version for name, version in self.versions.items() if name in _SLOTS}

    @property
    def prefix(self) -> Path:
        return cache_dir() / "conda" / self.digest


def layer_source(layer: str) -> Path:
    return SPEC_DIR / "conda" / f"{layer}.yml"


def layer_file(layer: str) -> Path:
    return LOCK_DIR / f"conda-{layer}.lock"


def shipped(layer: str) -> CondaLock:
    text = layer_file(layer).read_text(encoding="utf-8")
    if not text.startswith(_HEADER.format(_layer_stamp(layer))):
        raise InputError(f"{layer_source(layer)} has changed since it was locked. Run `attnbench env lock --conda`.")
    return _parse(text)


def write_layer(layer: str, files: Iterable[tuple[str, str]]) -> Path:
    cache.write_atomically(layer_file(layer), _HEADER.format(_layer_stamp(layer)) + _render(files))
    return layer_file(layer)


def find(spec: Spec) -> CondaLock | None:
    if not spec.conda:
        return shipped("python")
    path = cached_file(spec)
    if not path.exists():
        return None
    # A channel's credentials are in the spec, and not in the lock.
    channels = {without_credentials(channel.rstrip("/")): channel.rstrip("/") for channel in spec.channels}
    files = {}
    for file, sha256 in _parse(path.read_text(encoding="utf-8")).files.items():
        channel, *rest = file.rsplit("/", 2)
        files["/".join([channels.get(channel, channel), *rest])] = sha256
    return CondaLock(files)


def for_spec(spec: Spec, report: cache.Report) -> CondaLock:
    """A spec with conda packages of its own is solved on first use, by rattler, since users have no conda-lock."""
    if found := find(spec):
        return found
    report(f"Locking the conda packages of {spec.name}")
    files = conda_program.solve(spec.conda, spec.channels, doing=f"lock the conda packages of {spec.name}")
    with cache.cache_errors():
        cache.write_atomically(cached_file(spec), _render((_public(file), files[file]) for file in files))
    return CondaLock(files)


def install(lock: CondaLock, what: str, report: cache.Report) -> Path:
    def fill(prefix: Path) -> None:
        report(f"Installing {what} ({len(lock.files)} conda packages)")
        conda_program.install(lock.files, prefix, doing=f"install {what}")

    return cache.ensure(lock.prefix, fill, report)


def cached_file(spec: Spec) -> Path:
    return cache_dir() / "locks" / f"conda-{cache.digest(spec.conda, spec.channels)}.lock"


def _public(file: str) -> str:
    channel, *rest = file.rsplit("/", 2)
    return "/".join([without_credentials(channel), *rest])


def _layer_stamp(layer: str) -> str:
    return cache.digest(re.sub(r"#.*", "", layer_source(layer).read_text(encoding="utf-8")).split())


def _render(files: Iterable[tuple[str, str]]) -> str:
    return "".join(f"{path} {sha256}\n" for path, sha256 in sorted(files))


def _parse(text: str) -> CondaLock:
    return CondaLock(dict(re.findall(r"^([^#\s]\S*) ([0-9a-f]{64})$", text, re.MULTILINE)))
