"""A package's releases, as the user's index holds them."""

from __future__ import annotations

from packaging.utils import canonicalize_name
from packaging.version import Version

from attnbench._envs import pins
from attnbench._envs.specs import DEFAULT_PYTHON
from attnbench._envs.uv_program import NoSolutionError, run_uv


def releases(package: str, *, python: str = DEFAULT_PYTHON) -> list[Version]:
    """Every final release with a wheel for that Python, oldest first. Yanked ones are left out.

    uv cannot list versions, but it alone knows the user's indexes and credentials. So it is asked for the newest,
    then for the newest below that, and so on.
    """
    found = [_newest(package, package, python)]
    try:
        while True:
            found.append(_newest(package, f"{package}<{found[-1]}", python))
    except NoSolutionError:
        return found[::-1]


def _newest(package: str, requirement: str, python: str) -> Version:
    options = ["--no-deps", "--only-binary=:all:", "--prerelease=disallow", "--no-header", *pins.portable(python)]
    output = run_uv(
        ["pip", "compile", "one.in", *options], doing=f"list the releases of {package}", files={"one.in": requirement}
    )
    return Version(Version(pins.parse(output)[canonicalize_name(package)].version).public)
