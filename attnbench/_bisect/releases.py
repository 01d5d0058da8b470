"""Where a search gets its versions: the package index, or for Triton a folder, on a host with no network."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from attnbench._bisect import swaps
from attnbench._bisect.ends import End, Ptxas
from attnbench._cache import Report
from attnbench._envs import inventory, overlays, pins, sites
from attnbench._envs.environment import Environment
from attnbench._envs.requirements import TRITON_PROVIDERS
from attnbench._errors import ExecutionError, InputError
from attnbench._parsing import parse_version
from attnbench._programs import output_of
from attnbench._triton.inspection.identity import ptxas_version

_BUNDLED_PTXAS = "triton/backends/nvidia/bin/ptxas*"


class Releases:
    def __init__(self, folder: Path | None = None) -> None:
        """The folder is read at once, so that a mistake in it is told before anything is run."""
        self.folder = folder
        self._local = _tritons_in(folder) if folder else []

    def between(self, package: str, good: End, bad: End, host: End) -> list[Version]:
        first, last = good.release_of(package), bad.release_of(package)
        if not first or not last:
            raise ExecutionError(f"an end has no {package}, or one whose version cannot be placed among the releases")
        if first == last:
            return []
        local = self.folder and package == "triton"
        return between(self._fitting(host) if local else pins.releases(package, python=host.python), first, last)

    def lay(self, package: str, release: Version, host: End, report: Report) -> Environment:
        if self.folder and package == "triton":
            return overlays.lay_path(host.environment, self._fitting(host)[release], report)
        return swaps.with_release(package, release, host, report)

    def ptxas_between(self, good: End, bad: End, host: End, report: Report) -> list[Ptxas]:
        """Those that the Triton releases between the ends bundle, for any target."""
        found: dict[Version, Ptxas] = {}
        for release in self.between("triton", good, bad, host):
            site = self.lay("triton", release, host, report).overlays[0]
            for path in sorted(site.glob(_BUNDLED_PTXAS)):
                if version := ptxas_version(output_of([path, "--version"])):
                    found.setdefault(Version(version), Ptxas(version, path))
        return [found[version] for version in between(found, Version(good.seen.ptxas), Version(bad.seen.ptxas))]

    def _fitting(self, host: End) -> dict[Version, Path]:
        """A version that is there only for another Python stays, so that it is a skip and not passed over unseen."""
        major, minor = Version(host.python).release
        by_fit = sorted(self._local, key=lambda each: sites.fits(each[1], (major, minor)))
        return dict(by_fit)


def between(versions: Iterable[Version], good: Version, bad: Version) -> list[Version]:
    """Without the ends. Either may be the newer."""
    return sorted({each for each in versions if min(good, bad) < each < max(good, bad)}, reverse=bad < good)


def last_patches(versions: list[Version]) -> set[Version]:
    """The named environments pin these, so their wheels are the likeliest to be cached."""
    return set({version.release[:2]: version for version in sorted(versions)}.values())


def _tritons_in(folder: Path) -> list[tuple[Version, Path]]:
    try:
        found = [(version, path) for path in sorted(folder.absolute().iterdir()) if (version := _version_of(path))]
    except OSError as error:
        raise InputError(f"--releases: cannot read {folder}: {error.strerror}. Give a folder of Tritons.") from None
    if not found:
        raise InputError(f"--releases: {folder} holds no Triton. Put a wheel or an unpacked folder there for each.")
    builds: dict[str, tuple[Version, Path]] = {}
    for version, path in found:
        other, place = builds.setdefault(version.public, (version, path))
        if other != version:
            raise InputError(
                f"--releases: {place.name} and {path.name} are both builds of {version.public}, so their order is "
                "not known. Keep one, or search commits with triton-main@COMMIT for each end."
            )
    return [(Version(version.public), path) for version, path in found]


def _version_of(path: Path) -> Version | None:
    """None for all that is no Triton, since a folder of wheels holds other packages too."""
    if path.suffix == ".whl":
        try:
            name, version, *_ = parse_wheel_filename(path.name)
        except InvalidWheelFilename:
            if "triton" not in path.name:
                return None
            raise InputError(
                f"--releases: {path.name} has no wheel's name. Give it the one that it came with."
            ) from None
        return version if name in TRITON_PROVIDERS else None
    package = next((each for each in (path / "triton", path) if (each / "runtime" / "jit.py").is_file()), None)
    if not package:
        return None
    named = (version for name, version in inventory.distributions([path]).items() if name in TRITON_PROVIDERS)
    return parse_version(next(named, "") or sites.describe_triton(package)[0])
