"""What an environment is asked to hold. The noxfile imports this module, so it needs the standard library alone."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from attnbench._build.catalog import Request

_PACKAGE = Path(__file__).resolve().parent
_CHECKOUT_SPECS = _PACKAGE.parents[1] / "envs"
_WHEEL_SPECS = _PACKAGE / "shipped"
IN_CHECKOUT = not _WHEEL_SPECS.is_dir()
SPEC_DIR = _CHECKOUT_SPECS if IN_CHECKOUT else _WHEEL_SPECS
LOCK_DIR = SPEC_DIR / "locks"

# Every Triton from 3.1 on has a wheel for it.
DEFAULT_PYTHON = "3.12"
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
DEFAULT_CHANNELS = ("conda-forge",)
# Of a file that describes an environment. Room for a thousand packages with forty hashes each.
MAX_FILE_BYTES = 4 << 20


@dataclass(frozen=True)
class Indexes:
    """Where a spec finds wheels, beyond the user's own settings."""

    first: str = ""  # asked before any other, and must supply one of the spec's packages
    extra: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    sdists: tuple[str, ...] = ()  # packages that are published with no wheel, and whose build may be run


@dataclass(frozen=True)
class Spec:
    name: str
    description: str = ""
    parent: Spec | None = None  # its packages and its pins carry over, unless swapped
    base: str = ""  # in place of a parent: an ENV that is used as it is, with the packages laid over it
    folder: Path = Path()  # relative paths in `base` start here
    packages: tuple[str, ...] = ()
    frozen: bool = False  # the packages overrule whatever they require of each other
    consistent: bool = False  # not even a Triton among them overrules what torch requires
    notes: tuple[str, ...] = ()  # on how the user's file was read
    left_out: tuple[str, ...] = ()  # listed in the user's file, but with no wheel to pin
    ruled_out: tuple[str, ...] = ()  # its lines that choose a part of the toolchain, under a marker that is false
    indexes: Indexes = Indexes()
    prereleases: bool = False
    conda: tuple[str, ...] = ()  # conda packages, Python among them; empty for the committed Python lock
    channels: tuple[str, ...] = DEFAULT_CHANNELS
    backends: tuple[str, ...] = ()  # third-party CUDA backends that the packages provide
    recipes: Mapping[str, Request] = field(default_factory=dict)  # by name
    variables: Mapping[str, str] = field(default_factory=dict)
    lock_file: Path | None = None  # where `env lock` writes; None for the cache

    @property
    def builds_triton(self) -> bool:
        return "triton" in self.recipes


def names() -> list[str]:
    """The shipped environments, with numbers in numeric order."""
    found = (path.stem for path in SPEC_DIR.glob("*.toml"))
    return sorted(found, key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(4), name))
