"""What an environment holds, read from its folders without importing any of it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from attnbench._envs.environment import Environment
from attnbench._envs.requirements import slot_of
from attnbench._parsing import parse_version
from attnbench._programs import probe

# The version of a distribution's stand-in, which hides it from importlib.metadata.
SHADOWED = "0+shadowed"


@dataclass(frozen=True)
class Inventory:
    python: tuple[int, int]
    versions: dict[str, str]  # by distribution, in the order of the search path

    @property
    def by_slot(self) -> dict[str, str]:
        found = reversed(self.versions.items())
        return {slot_of(name): version for name, version in found if version != SHADOWED}


def take(environment: Environment) -> Inventory:
    python = probe(environment.python, isolated=environment.isolated)
    return Inventory(python.version, distributions([*environment.overlays, *python.search_path]))


def distributions(folders: Iterable[Path]) -> dict[str, str]:
    """The first of each name wins, as in importlib.metadata."""
    found: dict[str, str] = {}
    for folder in folders:
        for info in sorted([*folder.glob("*.dist-info"), *folder.glob("*.egg-info")]):
            name, _, rest = info.stem.partition("-")
            if parse_version(version := rest.partition("-")[0]):
                found.setdefault(canonicalize_name(name), version)
    return found
