"""Hash-pinned wheels: choosing them, and installing exactly them."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import parse_wheel_filename

from attnbench._cache import digest
from attnbench._envs import requirements
from attnbench._envs.specs import Indexes
from attnbench._envs.uv_program import run_uv
from attnbench._errors import ExecutionError
from attnbench._privacy import without_credentials

# The oldest glibc that torch's wheels run on, so a lock made on a new host installs on an old one.
PLATFORM = "x86_64-manylinux_2_28"

_PIN = re.compile(r"^([a-z0-9][\w.-]*)(?:==(\S+)| @ (\S+)).*(?:\n +--hash=.*)*", re.MULTILINE)


@dataclass(frozen=True)
class Pin:
    version: str
    text: str  # as in a requirements file, with its hashes


Pins = dict[str, Pin]  # by distribution


@dataclass(frozen=True)
class Question:
    """What the resolver is asked."""

    packages: Sequence[str]
    python: Sequence[str]  # uv's options that say which Python and platform
    indexes: Indexes = field(default_factory=Indexes)
    prereleases: bool = False
    frozen: bool = False
    without: Collection[str] = ()  # slots that are filled in another way


def portable(python_version: str) -> list[str]:
    return ["--python", sys.executable, "--python-version", python_version, "--python-platform", PLATFORM]


def parse(text: str) -> Pins:
    return {found[1]: Pin(found[2] or _version_in(found[3]), found[0]) for found in _PIN.finditer(text)}


def render(pins: Pins) -> str:
    return "".join(f"{pins[name].text}\n" for name in sorted(pins))


def with_addresses(pins: Pins, addresses: Iterable[str]) -> Pins:
    """Each address replaces the one that leads to the same file, with other credentials or none."""
    by_place = {_place(without_credentials(address)): address for address in addresses}
    changed = dict(pins)
    for name, pin in pins.items():
        old = found[3] if (found := _PIN.match(pin.text)) else ""
        if old and (new := by_place.get(_place(without_credentials(old)))):
            changed[name] = Pin(pin.version, pin.text.replace(old, new, 1))
    return changed


def versions_by_slot(pins: Pins) -> dict[str, str]:
    return {requirements.slot_of(name): pin.version for name, pin in pins.items() if pin.version}


def pins_digest(pins: Pins) -> str:
    return digest(render(pins))


def choose(question: Question, preferred: Mapping[str, str], *, doing: str) -> Pins:
    """Resolve, keeping each preferred version that the requirements allow."""
    files = {
        "packages.in": "\n".join(question.packages),
        "overrides.in": "\n".join(_overrides(question)),
        "pins.txt": "".join(f"{name}=={version}\n" for name, version in preferred.items() if version),
    }
    arguments = ["pip", "compile", "packages.in", "--overrides=overrides.in", "--output-file=pins.txt"]
    arguments += [
        "--generate-hashes",
        *_formats(question.indexes),
        "--no-header",
        "--no-annotate",
        "--emit-index-annotation",
    ]
    arguments += [*question.python, *(["--prerelease=allow"] if question.prereleases else [])]
    output = run_uv(arguments, doing=doing, indexes=question.indexes, files=files)
    if question.indexes.first:
        _require_own_index(question.indexes.first, output, doing)
    return parse(output)


def install(pins: Pins, where: Sequence[str | Path], indexes: Indexes, *, doing: str) -> None:
    if pins:
        options = ["--requirements=pins.txt", "--require-hashes", "--no-deps", *_formats(indexes)]
        run_uv(["pip", "install", *options, *where], doing=doing, indexes=indexes, files={"pins.txt": render(pins)})


def _formats(indexes: Indexes) -> list[str]:
    return ["--only-binary=:all:", *(f"--no-binary={name}" for name in indexes.sdists)]


def _overrides(question: Question) -> list[str]:
    """torch pins its own Triton, under any of several names. A chosen Triton overrules that pin."""
    named = {requirements.name_of(text) for text in question.packages}
    chosen = [text for text in question.packages if requirements.name_of(text) in requirements.TRITON_PROVIDERS]
    dropped = set(question.without)
    if chosen or "triton" in dropped:
        dropped |= requirements.TRITON_PROVIDERS
    never = [f"{name}; sys_platform == 'never'" for name in sorted(dropped - named)]
    return [*(question.packages if question.frozen else chosen), *never]


def _require_own_index(index: str, output: str, doing: str) -> None:
    """After a 404 uv asks the next index, which would pass off a stable CUDA torch as a nightly or ROCm one."""
    used = {_place(address) for address in re.findall(r"# from (\S+)", output)}
    if _place(index) not in used:
        raise ExecutionError(f"Could not {doing}: {index} holds none of its packages. Check the spec's `index`.")


def _place(address: str) -> tuple[str | None, str]:
    parts = urlsplit(address)
    return parts.hostname, unquote(parts.path).rstrip("/")


def _version_in(address: str) -> str:
    name = unquote(urlsplit(address).path).rpartition("/")[2]
    return str(parse_wheel_filename(name)[1]) if name.endswith(".whl") else ""
