"""Reads a spec from its TOML file."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attnbench._build.catalog import Request
from attnbench._envs import requirements
from attnbench._envs.specs import DEFAULT_PYTHON, LOCK_DIR, MAX_FILE_BYTES, SPEC_DIR, Indexes, Spec
from attnbench._errors import InputError
from attnbench._files import read_text, user_path
from attnbench._parsing import check_keys, parse_toml, take_format

FORMAT = 1

_KEYS = {
    "description": str,
    "base": str,
    "python": str,
    "packages": list,
    "index": str,
    "sdists": list,
    "prereleases": bool,
    "backends": list,
    "variables": dict,
    "recipes": dict,
}
_RECIPE_KEYS = {"source": str, "ref": str, "options": dict}


def read(path: Path, name: str) -> Spec:
    """The spec as written: its `base` is not yet followed."""
    table = parse_toml(read_text(path, MAX_FILE_BYTES), str(path))
    if "format" not in table:
        raise InputError(f"{path} is not an environment spec: one starts with `format = {FORMAT}`.")
    take_format(table, FORMAT, str(path))
    check_keys(table, _KEYS, str(path))
    packages = tuple(str(requirements.parse(text, str(path))) for text in table.get("packages", ()))
    sdists = tuple(requirements.parse(text, f"{path}: sdists").name for text in table.get("sdists", ()))
    spec = Spec(
        name=name,
        description=table.get("description", ""),
        base=table.get("base", ""),
        folder=path.parent,
        packages=packages,
        indexes=Indexes(first=located(table.get("index", ""), path.parent), sdists=sdists),
        prereleases=table.get("prereleases", False),
        conda=conda_python(table.get("python", ""), path),
        backends=tuple(table.get("backends", ())),
        recipes={key: _recipe(key, value, path) for key, value in table.get("recipes", {}).items()},
        variables=_strings(table.get("variables", {}), f"{path}: variables"),
        lock_file=_lock_file(path, table),
    )
    _check_sense(spec, table, path)
    return spec


def conda_python(version: str, path: Path) -> tuple[str, ...]:
    if version and not re.fullmatch(r"3\.\d+(\.\d+)?", version):
        raise InputError(f'{path}: python = "{version}" is not a version. Write it as "{DEFAULT_PYTHON}".')
    return (f"python={version}",) if version else ()


def located(address: str, folder: Path) -> str:
    """A URL as it is, or a path that no longer depends on the working folder."""
    if not address or "://" in address or re.match(r"[\w.-]+@[\w.-]+:", address):
        return address
    return str((folder / user_path(address)).resolve())


def _strings(table: Mapping[str, Any], where: str) -> dict[str, str]:
    for key, value in table.items():
        if not isinstance(value, str | int):
            raise InputError(f"{where}: {key} must be a quoted string, not {value!r}.")
    return {key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in table.items()}


def _recipe(name: str, table: object, path: Path) -> Request:
    where = f"{path}: recipes.{name}"
    if not isinstance(table, dict):
        raise InputError(f"{where} must be a table. Write [recipes.{name}] on a line of its own.")
    check_keys(table, _RECIPE_KEYS, where)
    options = _strings(table.get("options", {}), f"{where}.options")
    return Request(name, located(table.get("source", ""), path.parent), table.get("ref", ""), options)


def _lock_file(path: Path, table: Mapping[str, Any]) -> Path | None:
    if path.resolve().parent != SPEC_DIR:
        return path.with_suffix(".lock")
    # Nightly wheels are deleted within weeks, and a vendor's index is not mirrored: a committed lock would rot.
    return None if "index" in table else LOCK_DIR / f"{path.stem}.lock"


def _check_sense(spec: Spec, table: Mapping[str, Any], path: Path) -> None:
    slots = [requirements.slot_of(requirements.name_of(text)) for text in spec.packages]
    if not spec.base and not slots:
        raise InputError(f'{path} holds nothing. Give it `base = "pytorch"`, or `packages = ["torch"]`.')
    slots += ["triton"] if spec.builds_triton else []
    if twice := next((slot for slot in slots if slots.count(slot) > 1), None):
        raise InputError(f"{path} chooses {twice} twice. Keep one.")
    if bad := next((name for name in table.get("variables", {}) if not re.fullmatch(r"\w+", name)), None):
        raise InputError(f"{path}: {bad!r} cannot name a variable. Use letters, digits and underscores.")
