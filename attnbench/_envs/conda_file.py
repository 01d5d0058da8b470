"""Reads a conda environment.yml as a spec."""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path
from typing import Any

import yaml

from attnbench._envs.freeze_file import Listing
from attnbench._envs.specs import DEFAULT_CHANNELS, DEFAULT_PYTHON, Spec
from attnbench._envs.user_text import read_text, redact
from attnbench._errors import InputError

_TORCH = re.compile(r"pytorch(-cpu|-gpu)?")


def read(path: Path, name: str) -> Spec:
    document = _load(path)
    conda, listing = [], Listing()
    for entry in document["dependencies"]:
        if isinstance(entry, str):
            conda.append(entry)
        elif isinstance(entry, dict) and set(entry) == {"pip"}:
            lines = _strings(entry["pip"], "pip", path)
            listing.add_lines([(f"{path}, under pip", line) for line in lines], (path.resolve(),))
        else:
            raise InputError(f"{path}: {redact(repr(entry))} is neither a conda package nor a `pip:` list.")
    names = [re.split(r"[\s=<>!~\[]", entry.rpartition("::")[2])[0] for entry in conda]
    if "torch" not in listing.packages and not any(map(_TORCH.fullmatch, names)):
        raise InputError(f"{path} does not list torch. Add `pytorch` to its dependencies, or `torch` under `pip:`.")
    if "python" not in names:
        conda.append(f"python={DEFAULT_PYTHON}")
    spec = listing.spec(name, path, conda=tuple(conda), channels=_channels(document, conda, path))
    variables = document.get("variables") or {}
    if not isinstance(variables, dict) or not all(isinstance(value, str) for value in variables.values()):
        raise InputError(f"{path}: `variables` must map names to values.")
    return dataclasses.replace(spec, variables=variables)


def _load(path: Path) -> dict[str, Any]:
    try:
        # BaseLoader builds only strings, lists and dicts, so `VERSION: 3.10` stays 3.10.
        document = yaml.load(read_text(path), Loader=yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {redact(str(error))}") from error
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
