"""Splits `BASE+LAYER+LAYER`, and finds what the base stands for: a spec, or an interpreter that is already there."""

from __future__ import annotations

import dataclasses
import os
import re
import sys
from pathlib import Path

from attnbench._envs import bug_report, freeze_file, project_file, spec_file, specs
from attnbench._envs.requirements import TRITON_PROVIDERS, name_of
from attnbench._envs.specs import Spec
from attnbench._errors import ExecutionError, InputError, suggestion
from attnbench._files import MAX_BYTES, existing_path, read_text
from attnbench._parsing import MAX_DEPTH, TOO_DEEP, parse_toml, without_log_times

# The labels that torch and Triton builds carry after a version's plus sign. No package has such a name.
_LOCAL_LABEL = re.compile(r"(cpu|xpu|(cu|rocm|nv)\d\w*|git[0-9a-f]{6,}|[0-9a-f]{7,}|\d\w*)([._-]\w+)*", re.IGNORECASE)
_EXACT_VERSION = re.compile(r".*==\s*[\w.!]+|(torch|triton)-[\d.]+")

CURRENT = "current"

_RELEASE = re.compile(r"(torch|triton)-(\d+\.\d+)(\.\d+(?:\.post\d+)?)?")
_DEFAULT = "pytorch"
_SPEC_SIGN = re.compile(r"\A(?:(?!\[).*\n)*?[ \t]*format[ \t]*=")
_LOCK_SIGN = re.compile(r"^\[\[packages?\]\]", re.MULTILINE)
_SIGNS_OF_A_PROGRAM = (b"\x7fELF", b"#!", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"MZ")


def split(text: str, folder: Path) -> list[str]:
    """The base, then each layer. Relative paths start at `folder`."""
    pieces, parts = text.strip().split("+"), []
    while pieces:
        count = _length_of_path(pieces, folder) or _length_of_requirement(pieces)
        parts.append("+".join(pieces[:count]).strip())
        pieces = pieces[count:]
    if not all(parts):
        raise InputError(f"{text!r} has an empty part. Write ENV, ENV+REQUIREMENT or ENV+PATH.")
    return parts


def looks_like_path(text: str) -> bool:
    if re.match(r"[\w.\[\], -]+@", text):
        return False
    return "/" in text or text.startswith((".", "~")) or text.endswith((".whl", ".toml", ".txt", ".yml", ".yaml"))


def _length_of_path(pieces: list[str], folder: Path) -> int:
    return next((n for n in range(len(pieces), 1, -1) if pieces[0] and existing_path("+".join(pieces[:n]), folder)), 0)


def _length_of_requirement(pieces: list[str]) -> int:
    if len(pieces) == 1:
        return 1
    first, second = pieces[:2]
    if re.search(r"://[^/@]*$", first) and (login := re.match(r"[^/@\s]*@", "+".join(pieces[1:]))):
        inside = login[0].count("+") + 1  # of the password
        return inside + _length_of_requirement(["+".join(pieces[: inside + 1]), *pieces[inside + 1 :]])
    has_label = _EXACT_VERSION.fullmatch(first) and _LOCAL_LABEL.fullmatch(second)
    has_scheme = re.search(r"(^|@\s*)git$", first) and "://" in second
    cuts_a_wheel_name = "/" in first and not first.endswith(".whl") and re.fullmatch(r"[\w.]+(-[\w.]+){3}\.whl", second)
    return 2 if has_label or has_scheme or cuts_a_wheel_name else 1


def find(text: str, folder: Path, within: tuple[Path, ...] = ()) -> Spec | Path:
    """A name wins over a file of that name, which `./NAME` reaches. `within` holds the specs that led here."""
    if text == CURRENT:
        return Path(sys.executable)
    name, at, ref = text.partition("@")
    if name in specs.names():
        spec = _load(specs.SPEC_DIR / f"{name}.toml", name, within)
        return _at_ref(spec, ref) if at else spec
    if release := _RELEASE.fullmatch(text):
        wanted = f"{release[1]}=={release[2]}{release[3] or '.*'}"
        parent = _load(specs.SPEC_DIR / f"{_DEFAULT}.toml", _DEFAULT, ())
        return _inherit(Spec(text, f"{_DEFAULT} with {wanted}", packages=(wanted,)), parent)
    if path := existing_path(text, folder):
        return _from_path(path, text if not within else str(path), within)
    raise _unknown(text)


def _unknown(text: str) -> InputError:
    if looks_like_path(text):
        return InputError(f"{text} does not exist. Give the path of an interpreter, a venv or an environment file.")
    if re.fullmatch(r"(torch|triton)(==.*|-.*\+.*)", text):
        package, version = re.split("==|-", text, maxsplit=1)
        return InputError(f"Unknown environment {text!r}. Write {_DEFAULT}+{package}=={version}.")
    return InputError(f"Unknown environment {text!r}. {suggestion(text, [CURRENT, *specs.names()])}")


def _at_ref(spec: Spec, ref: str) -> Spec:
    if not spec.builds_triton:
        raise InputError(f"{spec.name} is not built from source, so it takes no @REF. Use triton-main@{ref}.")
    if not re.fullmatch(r"\w[\w./-]*", ref):
        raise InputError(f"{spec.name}@{ref}: write a branch, a tag or a commit after the @.")
    triton = dataclasses.replace(spec.recipes["triton"], ref=ref)
    return dataclasses.replace(spec, recipes={**spec.recipes, "triton": triton})


def _load(path: Path, name: str, within: tuple[Path, ...]) -> Spec:
    if path.resolve() in within:
        raise InputError(f"{path} is its own base. Give it another `base`.")
    if len(within) > MAX_DEPTH:
        raise InputError(f"The `base` of {within[0]} {TOO_DEEP}")
    spec = spec_file.read(path, name)
    if not spec.base:
        return spec
    if spec.base.startswith("docker:"):
        raise InputError(f"{path}: an image cannot be a base. Build another image, or use a local environment.")
    first, *layers = split(spec.base, path.parent)
    base = find(first, path.parent, (*within, path.resolve()))
    if isinstance(base, Spec) and not base.base and not layers:
        return _inherit(spec, base)
    if spec.conda:
        raise InputError(f"{path}: the base {spec.base!r} brings its own Python. Remove `python`.")
    return spec


def _inherit(spec: Spec, parent: Spec) -> Spec:
    """Third-party recipes take many minutes, so each spec lists its own. A source-built Triton does carry over."""
    has_own_triton = spec.builds_triton or any(name_of(text) in TRITON_PROVIDERS for text in spec.packages)
    triton = {"triton": parent.recipes["triton"]} if parent.builds_triton and not has_own_triton else {}
    indexes = spec.indexes if spec.indexes.first else parent.indexes
    return dataclasses.replace(
        spec,
        parent=parent,
        base="",
        frozen=parent.frozen,
        consistent=parent.consistent and not has_own_triton,
        notes=parent.notes,
        left_out=parent.left_out,
        ruled_out=parent.ruled_out,
        indexes=dataclasses.replace(indexes, sdists=(*parent.indexes.sdists, *spec.indexes.sdists)),
        prereleases=spec.prereleases or parent.prereleases,
        conda=(*spec.conda, *(one for one in parent.conda if not (spec.conda and re.match(r"python\b[^-]", one)))),
        channels=parent.channels,
        backends=tuple(dict.fromkeys((*parent.backends, *spec.backends))),
        recipes={**triton, **spec.recipes},
        variables={**parent.variables, **spec.variables},
    )


def _from_path(path: Path, name: str, within: tuple[Path, ...]) -> Spec | Path:
    if path.is_dir():
        return _interpreter_in(path)
    if not path.is_file():
        raise InputError(f"{path} is a pipe or a device, and an ENV is read more than once. Save it to a file.")
    suffix = path.suffix.lower()
    if suffix == ".toml":
        return _project(path, name) or _load(path, name, within)
    if suffix in (".yml", ".yaml"):
        return _conda_file(path, name)
    if suffix == ".whl":
        raise InputError(f"{path} is a wheel. Lay it over an environment: {_DEFAULT}+{name}.")
    if not _is_program(path):
        return _text_file(path, name)
    if not os.access(path, os.X_OK):
        raise InputError(f"{path} is not executable. Give the path of a Python interpreter.")
    return path


def _read(path: Path) -> str:
    """A project's lock lists every wheel of every platform."""
    return read_text(path, MAX_BYTES if "lock" in path.name else specs.MAX_FILE_BYTES)


def _project(path: Path, name: str) -> Spec | None:
    text = _read(path)
    if _SPEC_SIGN.search(text):
        return None
    return project_file.read(text, parse_toml(text, str(path)), path, name)


def _text_file(path: Path, name: str) -> Spec:
    text = without_log_times(_read(path))
    if bug_report.is_one(text):
        return bug_report.read(text, path, name)
    return (_LOCK_SIGN.search(text) and _project(path, name)) or freeze_file.read(path, name)


def _conda_file(path: Path, name: str) -> Spec:
    try:
        from attnbench._envs import conda_file
    except ModuleNotFoundError as error:
        raise ExecutionError(f"Reading {path} needs PyYAML: run `pip install pyyaml`.") from error
    return conda_file.read(path, name)


def _is_program(path: Path) -> bool:
    """By content, since every file on a Windows share or a USB stick is marked executable."""
    try:
        with path.open("rb") as file:
            return file.read(4).startswith(_SIGNS_OF_A_PROGRAM)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _interpreter_in(folder: Path) -> Path:
    candidates = [folder / name for name in ("bin/python", "bin/python3", "python", "python3")]
    if python := next((path for path in candidates if path.is_file()), None):
        return python
    if candidates[0].is_symlink():
        raise InputError(f"{candidates[0]} points to {candidates[0].readlink()}, which is gone. Create the venv again.")
    raise InputError(
        f"{folder} has no bin/python, so it is no venv or conda prefix. "
        f"To lay its packages over an environment, write {CURRENT}+{folder}."
    )
