"""The versions that lie between the ends, in order from the good end to the bad."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from packaging.version import Version

from attnbench._bisect import swaps
from attnbench._bisect.ends import End, Ptxas
from attnbench._bisect.swaps import Report
from attnbench._envs.releases import releases
from attnbench._errors import ExecutionError

_BUNDLED_PTXAS = "triton/backends/nvidia/bin/ptxas*"


def between(versions: Iterable[Version], good: Version, bad: Version) -> list[Version]:
    """Without the ends. Either may be the newer."""
    return sorted({each for each in versions if min(good, bad) < each < max(good, bad)}, reverse=bad < good)


def last_patches(versions: list[Version]) -> set[Version]:
    """The named environments pin these, so their wheels are the likeliest to be cached."""
    return set({version.release[:2]: version for version in sorted(versions)}.values())


def releases_between(package: str, good: End, bad: End, host: End) -> list[Version]:
    first, last = good.release_of(package), bad.release_of(package)
    if not first or not last:
        raise ExecutionError(f"an end has no {package}, or one whose version cannot be placed among the releases")
    return between(releases(package, python=host.python), first, last) if first != last else []


def ptxas_between(good: End, bad: End, host: End, report: Report) -> list[Ptxas]:
    """Those that the Triton releases between the ends bundle, for any target."""
    found: dict[Version, Ptxas] = {}
    for release in releases_between("triton", good, bad, host):
        site = swaps.with_release("triton", release, host, report).overlays[0]
        for path in sorted(site.glob(_BUNDLED_PTXAS)):
            if version := _ptxas_version(path):
                found.setdefault(Version(version), Ptxas(version, path))
    return [found[version] for version in between(found, Version(good.seen.ptxas), Version(bad.seen.ptxas))]


def _ptxas_version(path: Path) -> str:
    banner = subprocess.run([path, "--version"], capture_output=True, errors="replace", check=False).stdout
    match = re.search(r"\bV(\d+(?:\.\d+)+)", banner)
    return match[1] if match else ""
