"""Reads a project's uv.lock, pylock.toml or pyproject.toml as a spec."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging.markers import InvalidMarker, Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from attnbench._envs import pins, requirements
from attnbench._envs.freeze_file import Listing, patch_releases
from attnbench._envs.spec_file import located
from attnbench._envs.specs import DEFAULT_PYTHON, PYTHONS, Spec
from attnbench._errors import ExecutionError, InputError
from attnbench._files import read_text
from attnbench._parsing import parse_toml

Table = Mapping[str, Any]

UV_LOCK = "uv.lock"
_ONLY_IN_UV = ("override-dependencies", "constraint-dependencies", "exclude-newer", "exclude-newer-package")
_EXPORT = ("export", "--frozen", "--offline", "--no-hashes", "--no-annotate", "--no-header", "--no-emit-workspace")


def read(text: str, table: Table, path: Path, name: str) -> Spec | None:
    """None if it is none of these files."""
    if "lock-version" in table:
        return _pylock(table, path, name)
    if "package" in table:
        return _uv_lock(text, table, path, name)
    if not table.keys() & {"project", "tool", "build-system", "dependency-groups"}:
        return None
    if not (lock := path.with_name(UV_LOCK)).is_file():
        return _pyproject(table, path, name)
    text = read_text(lock)
    spec = _uv_lock(text, parse_toml(text, str(lock)), lock, name)
    return dataclasses.replace(spec, notes=(*spec.notes, f"its versions are those of {UV_LOCK}"))


def _uv_lock(text: str, table: Table, path: Path, name: str) -> Spec:
    if "version" not in table:
        raise InputError(f"{path} is not uv's lock. Export it as a requirements file, and give that.")
    project, packages = _Project(table, path), _tables(table, "package", path)
    try:
        # Only uv can walk its graph of markers and extras. An older one needs a project file beside it.
        files = {UV_LOCK: text}
        roots = (each for each in packages if "." in _table(each, "source", path).values())
        if root := next(roots, None):  # the file beside it may be missing, or another project's
            files["pyproject.toml"] = f'[project]\nname = {json.dumps(str(root.get("name")))}\nversion = "0"'
        elif (beside := path.with_name("pyproject.toml")).is_file():
            files[beside.name] = read_text(beside)
        exported = pins.run_uv([*_EXPORT, "--no-default-groups"], doing=f"read {path}", files=files)
    except ExecutionError as error:
        raise InputError(f"{error}\nRun `uv export` in the project, and give its output.") from None
    by_pin = {(each.get("name"), each.get("version")): each for each in packages}
    for line in exported.splitlines():
        pinned = re.match(r"([\w.-]+)==([^\s;]+)\s*;?(.*)", line)
        if pinned and (package := by_pin.get((pinned[1], pinned[2]))):
            project.add_locked(package, _table(package, "source", path).get("registry"), pinned[3])
        else:
            project.add(line)
    return project.spec(name, "`uv export --extra NAME` writes a file with the extra or group that has it")


def _pylock(table: Table, path: Path, name: str) -> Spec:
    if not str(table["lock-version"]).startswith("1."):
        raise InputError(f"{path} has lock-version {table['lock-version']!r:.20}, and attnbench reads 1.0.")
    packages = _tables(table, "packages", path)
    torches = [each for each in packages if each.get("name") == "torch"]
    # pip locks for the Python that runs it, and does not say which that was.
    fitting = [python for python in PYTHONS if any(_wheel_for(python, each, path) for each in torches)]
    project = _Project(table, path, fitting or PYTHONS)
    for package in packages:
        marker = _without_extras(str(package.get("marker", "")), table, project.python, path)
        if marker is None:
            continue
        if kind := next((key for key in ("vcs", "directory", "archive") if key in package), ""):
            place = _table(package, kind, path)
            address = str(place.get("url") or f"./{place.get('path', '')}")
            project.add(f"{package.get('name')} @ {'git+' if kind == 'vcs' else ''}{address}", marker)
        elif "index" in package or not (wheel := _wheel_for(project.python, package, path)):
            project.add_locked(package, package.get("index"), marker)
        elif re.match("https?://", wheel):  # the user's index may hold another build of that version
            project.add(f"{package.get('name')} @ {wheel}", marker)
        else:
            project.add_locked(package, Path(unquote(wheel.removeprefix("file://"))).parent, marker)
    return project.spec(name, "Export the lock with the extra or group that has it")


def _wheel_for(python: str, package: Table, path: Path) -> str:
    """The address of the one that an installer would take in a built environment, or an empty string."""
    by_tag: dict[Tag, str] = {}
    for wheel in _tables(package, "wheels", path):
        address = str(wheel.get("url") or wheel.get("path"))
        with contextlib.suppress(InvalidWheelFilename):
            by_tag |= dict.fromkeys(parse_wheel_filename(pins.file_name(address))[3], address)
    return next((by_tag[tag] for tag in pins.supported_tags(python) if tag in by_tag), "")


def _without_extras(marker: str, table: Table, python: str, path: Path) -> str | None:
    """Settles a marker that asks about extras or groups, as for a plain install. None if it is false."""
    if not re.search(r"\b(extras|dependency_groups)\b", marker):
        return marker
    chosen: Any = {"extras": set(), "dependency_groups": set(map(str, table.get("default-groups") or ()))}
    try:
        return "" if Marker(marker).evaluate(requirements.marker_values(f"{python}.0") | chosen, "lock_file") else None
    except (InvalidMarker, UndefinedComparison, UndefinedEnvironmentName, KeyError, TypeError) as error:
        raise InputError(f"{path}: the marker {marker[:80]!r} cannot be read: {error}.") from None


def _pyproject(table: Table, path: Path, name: str) -> Spec:
    declared, uv = _table(table, "project", path), _table(_table(table, "tool", path), "uv", path)
    project, lines = _Project(declared, path), declared.get("dependencies")
    if not isinstance(lines, list):
        raise InputError(f"{path} has no `dependencies` under [project]. Give the project's lock, or `pip freeze`.")
    if unread := next((key for key in _ONLY_IN_UV if uv.get(key)), ""):
        raise InputError(f"{path} has {unread}, which only uv applies. Run `uv lock`, and give the same file again.")
    for tool in ("poetry", "pdm"):
        if _table(_table(table, "tool", path), tool, path).get("source"):
            raise InputError(f"{path} names indexes that only {tool} reads. Give the output of `{tool} export`.")
    sources = {canonicalize_name(key): value for key, value in _table(uv, "sources", path).items()}
    for line in map(str, lines):
        package = canonicalize_name(re.split(r"[^\w.-]", line.strip())[0])
        if package in sources and requirements.in_toolchain(package):
            raise InputError(f"{path} names a source for {package}. Run `uv lock`, and give the same file again.")
        project.add(f"{package} @ ./{package}" if package in sources else line)
    for index in _tables(uv, "index", path):
        project.add_index("" if index.get("explicit") else index.get("url"), flat=index.get("format") == "flat")
    for key in ("index-url", "extra-index-url", "find-links"):
        for address in uv[key] if isinstance(uv.get(key), list) else [uv.get(key)]:
            project.add_index(address, flat=key == "find-links")
    spec = project.spec(name, "Run `uv lock` if another package brings it, or `uv export --extra NAME` for an extra")
    return dataclasses.replace(spec, frozen=False, consistent=True)


class _Project:
    """Turns a project's entries into the lines of a requirements file."""

    def __init__(self, table: Table, path: Path, pythons: Sequence[str] = PYTHONS) -> None:
        self._path, self.python = path, _python(str(table.get("requires-python", "")), pythons, path)
        self._listing = Listing(patch_releases(self.python))

    def add(self, line: str, marker: str = "") -> None:
        self._listing.add_lines([(str(self._path), f"{line} ; {marker}" if marker.strip() else line)], (self._path,))

    def add_locked(self, package: Table, index: object, marker: str) -> None:
        name = package.get("name")
        if not package.get("wheels"):  # as a folder's package is, it is left out, or refused if it is the toolchain
            self.add(f"{name} @ ./{name}-{package.get('version')}.tar.gz", marker)
            return
        before = sum(map(len, self._listing.packages.values()))
        self.add(f"{name}=={package.get('version')}", marker)
        if sum(map(len, self._listing.packages.values())) > before:  # its marker holds
            self.add_index(index)

    def add_index(self, address: object, *, flat: bool = False) -> None:
        if address and not pins.is_uvs_default(place := located(str(address), self._path.parent)):
            flat = flat or ("://" not in place and any(Path(place).glob("*.whl")))
            known = self._listing.find_links if flat else self._listing.indexes
            known += [] if place in known else [place]

    def spec(self, name: str, fix: str) -> Spec:
        if "torch" not in self._listing.packages:
            raise InputError(f"{self._path} does not list torch among what it always installs. {fix}.")
        conda = () if self.python == DEFAULT_PYTHON else (f"python={self.python}",)
        return self._listing.spec(name, self._path, conda=conda)


def _python(required: str, preferred: Sequence[str], path: Path) -> str:
    """The default if the project allows it, and else the newest that it does."""
    try:
        allowed = SpecifierSet(required)
    except InvalidSpecifier:
        raise InputError(f'{path}: requires-python is {required[:40]!r}. Write it as ">=3.10".') from None
    named = [each.version for each in allowed if each.operator == "==" and "*" not in each.version]
    for series in sorted((DEFAULT_PYTHON, *reversed(PYTHONS)), key=lambda series: series not in preferred):
        releases: Iterable[str] = (*patch_releases(series), *(each for each in named if each.startswith(f"{series}.")))
        if any(map(allowed.contains, releases)):
            return series
    raise InputError(f"{path} requires Python {required[:40]}, and attnbench has {PYTHONS[0]} to {PYTHONS[-1]}.")


def _table(table: Table, key: str, path: Path) -> Table:
    if not isinstance(value := table.get(key, {}), dict):
        raise InputError(f"{path}: `{key}` must be a table.")
    return value


def _tables(table: Table, key: str, path: Path) -> list[Table]:
    values = table.get(key, [])
    if not isinstance(values, list) or not all(isinstance(each, dict) for each in values):
        raise InputError(f"{path}: each of `{key}` must be a table.")
    return values
