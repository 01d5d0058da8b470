"""What an environment holds, read from its folders without importing any of it."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from attnbench._envs.environment import Environment
from attnbench._envs.requirements import slot_of
from attnbench._errors import InputError

# The version of a distribution's stand-in, which hides it from importlib.metadata.
SHADOWED = "0+shadowed"

_PROBE = "import json, sys; print(); print(json.dumps([sys.version_info[:2], [p for p in sys.path if p]]))"
# A cold network file system can take this long to start Python.
_PROBE_SECONDS = 60


@dataclass(frozen=True)
class Inventory:
    python: tuple[int, int]
    versions: dict[str, str]  # by distribution, in the order of the search path

    @property
    def by_slot(self) -> dict[str, str]:
        found = reversed(self.versions.items())
        return {slot_of(name): version for name, version in found if version != SHADOWED}


def take(environment: Environment) -> Inventory:
    python, path = probe(environment.python, isolated=environment.isolated)
    return Inventory(python, distributions([*environment.overlays, *path]))


def probe(python: str, *, isolated: bool = False) -> tuple[tuple[int, int], list[Path]]:
    """The interpreter's version and search path."""
    command = [python, *(["-I"] if isolated else []), "-c", _PROBE]
    fix = "Give the path of a working Python interpreter, venv or conda prefix."
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=_PROBE_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"{python} does not start: {getattr(error, 'strerror', 'it hangs')}. {fix}") from error
    try:
        (major, minor), path = json.loads(done.stdout.strip().rpartition("\n")[2])
    except (ValueError, TypeError) as error:
        said = done.stderr.strip().rpartition("\n")[2] or "no answer"
        raise InputError(f"{python} does not run Python code ({said}). {fix}") from error
    return (major, minor), [Path(entry) for entry in path]


def distributions(folders: Iterable[Path]) -> dict[str, str]:
    """The first of each name wins, as in importlib.metadata."""
    found: dict[str, str] = {}
    for folder in folders:
        for info in sorted([*folder.glob("*.dist-info"), *folder.glob("*.egg-info")]):
            name, _, rest = info.stem.partition("-")
            if _is_version(version := rest.partition("-")[0]):
                found.setdefault(canonicalize_name(name), version)
    return found


def _is_version(text: str) -> bool:
    try:
        Version(text)
    except InvalidVersion:
        return False
    return True
