"""Reads a conda environment.yml as a spec."""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path
from typing import Any

import yaml

from attnbench._envs.freeze_file import Listing, patch_releases
from attnbench._envs.specs import DEFAULT_CHANNELS, DEFAULT_PYTHON, Spec
from attnbench._errors import InputError
from attnbench._files import read_text
from attnbench._parsing import MAX_DEPTH, TOO_DEEP
from attnbench._privacy import without_secrets

_TORCH = re.compile(r"pytorch(-cpu|-gpu)?")
_ONE_PYTHON = re.compile(r"python\s*={0,2}\s*(3\.\d+(?:\.\d+)?)(?:\.?\*)?(?:[= ][\w*]+)?")
_ANY_PYTHON = [f"3.{minor}" for minor in range(8, 21)]
# A large export has a thousand entries, and PyYAML reads about a megabyte a second.
_MAX_BYTES = 1 << 20
_MAX_VALUES = 20_000
_CHARACTERS_A_VALUE = 100  # so that aliases of one long string count too


def read(path: Path, name: str) -> Spec:
    document = _load(path)
    conda = [entry for entry in document["dependencies"] if isinstance(entry, str)]
    names = [re.split(r"[\s=<>!~\[]", entry.rpartition("::")[2])[0] for entry in conda]
    if "python" not in names:
        conda.append(f"python={DEFAULT_PYTHON}")
    listing = Listing(_pythons(conda))
    for entry in document["dependencies"]:
        if isinstance(entry, dict) and set(entry) == {"pip"}:
            lines = _strings(entry["pip"], "pip", path)
            listing.add_lines([(f"{path}, under pip", line) for line in lines], (path.resolve(),))
        elif not isinstance(entry, str):
            shown = without_secrets(repr(entry))[:200]
            raise InputError(f"{path}: {shown} is neither a conda package nor a `pip:` list.")
    if "torch" not in listing.packages and not any(map(_TORCH.fullmatch, names)):
        raise InputError(f"{path} does not list torch. Add `pytorch` to its dependencies, or `torch` under `pip:`.")
    spec = listing.spec(name, path, conda=tuple(conda), channels=_channels(document, conda, path))
    variables = document.get("variables") or {}
    if not isinstance(variables, dict) or not all(isinstance(value, str) for value in variables.values()):
        raise InputError(f"{path}: `variables` must map names to values.")
    return dataclasses.replace(spec, variables=variables)


def _pythons(conda: list[str]) -> tuple[str, ...]:
    """Where the file names no one series, the solver chooses, and may choose any."""
    named = next(filter(None, (_ONE_PYTHON.fullmatch(entry.rpartition("::")[2].strip()) for entry in conda)), None)
    return tuple(python for series in ([named[1]] if named else _ANY_PYTHON) for python in patch_releases(series))


def _require_small(text: str, path: Path) -> None:
    """Counts values as they are once every alias is written out, without building any."""
    count = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, Loader=yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = count - before
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // _CHARACTERS_A_VALUE
        count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > MAX_DEPTH:
            raise InputError(f"{path} {TOO_DEEP}")
        if count > _MAX_VALUES:
            raise InputError(f"{path} holds over {_MAX_VALUES:,} values, aliases included, which is the limit.")


def _load(path: Path) -> dict[str, Any]:
    text = read_text(path, _MAX_BYTES)
    try:
        _require_small(text, path)
        # BaseLoader builds only strings, lists and dicts, so `VERSION: 3.10` stays 3.10.
        document = yaml.load(text, Loader=yaml.BaseLoader)
    except yaml.YAMLError as error:
        # Its own text quotes a piece of the line, and a password that is cut off can no longer be recognised.
        mark = getattr(error, "problem_mark", None)
        cause = f"line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else error
        raise InputError(f"{path} is not valid YAML: {cause}") from None
    if not isinstance(document, dict) or not isinstance(document.get("dependencies"), list):
        raise InputError(f"{path} has no `dependencies` list. Write one with `conda env export`.")
    return document


def _strings(value: object, key: str, path: Path) -> list[str]:
    if value and not (isinstance(value, list) and all(isinstance(item, str) for item in value)):
        raise InputError(f"{path}: `{key}` must be a list of strings.")
    return value if isinstance(value, list) else []


def _channels(document: dict[str, Any], conda: list[str], path: Path) -> tuple[str, ...]:
    listed = _strings(document.get("channels"), "channels", path) or list(DEFAULT_CHANNELS)
    listed += [entry.partition("::")[0] for entry in conda if "::" in entry]
    # `defaults` is a setting of the conda program, and not a channel. Its packages are in `main`.
    named = ["main" if channel == "defaults" else channel for channel in listed if channel != "nodefaults"]
    return tuple(dict.fromkeys(named)) or DEFAULT_CHANNELS
