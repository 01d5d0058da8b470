"""Which package a requirements line stands for, when it gives a folder, a file or a repository."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from attnbench._envs import syntax
from attnbench._envs.requirements import TRITON_PROVIDERS

_ARCHIVE = r"\.(?:whl|zip|tgz|tar(?:\.\w+)?)"
_ADDRESS = re.compile(rf"[./~]|[a-z][\w+]*://|file:|\w+\+[\w.-]+@|[\w.-]+[/\\]|[a-zA-Z]:[/\\]|\S+{_ARCHIVE}(\[.*\])?$")
_NAMED = re.compile(r"(?!git@)([\w.-]+)\s*(?:\[[^]]*\])?\s*@\s*(.+)")
# Left out, each of these would be replaced by another build, and that one would be measured.
_TOOLCHAIN = re.compile(r"(py)?torch|nvidia-(cuda-|cublas|cudnn-cu).*")
_SIGNS_OF_A_CHECKOUT = {"triton": ("python/triton/language", "triton/language"), "torch": ("torch/csrc",)}


@dataclass(frozen=True)
class Address:
    location: str
    name: str
    certain: bool  # or else the name is that of the folder or the repository

    @property
    def is_wheel(self) -> bool:
        return re.split(r"[?#]", self.location)[0].endswith(".whl")

    @property
    def is_on_the_web(self) -> bool:
        return bool(re.match(r"https?://", self.location))

    @property
    def in_toolchain(self) -> bool:
        """Forks of Triton have names such as triton-cpu and intel-xpu-backend-for-triton."""
        fork = not self.certain and "triton" in self.name.split("-") and self.name != "triton-kernels"
        return fork or in_toolchain(self.name)


def in_toolchain(name: str) -> bool:
    return name in TRITON_PROVIDERS or bool(_TOOLCHAIN.fullmatch(name))


def read(text: str, folder: Path, *, editable: bool = False) -> Address | None:
    """None for a requirement that an index meets."""
    if named := _NAMED.fullmatch(text):
        return Address(named[2], canonicalize_name(named[1]), certain=True)
    if not editable and not _ADDRESS.match(text):
        return None
    location = re.sub(r"\[[\w, -]*\]$", "", text)
    place = unquote(re.split(r"[?#]", location)[0]).replace("\\", "/")
    if egg := re.search(r"[#&]egg=([\w.-]+)", location):
        return Address(location, _without_version(egg[1]), certain=True)
    if place.endswith(".whl"):
        return Address(location, _without_version(PurePosixPath(place).name), certain=True)
    if inner := re.search(r"[#&]subdirectory=([^&]+)", location):
        place = f"{_repository(place)}/{inner[1]}"
    elif "://" in place and not place.startswith("file:"):
        place = _repository(place)
    if name := _name_of_project(place, folder):
        return Address(location, name, certain=True)
    last = PurePosixPath(_repository(place).rstrip("/").removesuffix("/python")).name
    return Address(location, _without_version(re.sub(rf"({_ARCHIVE}|\.git)$", "", last)), certain=False)


def _name_of_project(place: str, folder: Path) -> str:
    """Empty unless it is a folder here. pip starts at the working folder, and conda at the file's."""
    paths = (syntax.existing_path(re.sub(r"^(git\+)?file:(//)?", "", place), start) for start in (folder, Path()))
    for path in filter(None, paths):
        for name, signs in _SIGNS_OF_A_CHECKOUT.items():
            if any((path / sign).is_dir() for sign in signs):
                return name
        if any((path / script).is_file() for script in ("pyproject.toml", "setup.py")):
            return canonicalize_name(Path(str(path.resolve()).removesuffix("/python")).name)
    return ""


def _repository(address: str) -> str:
    """Without the ref, which git's form puts after an @, and a forge's after /archive/."""
    start = found.end() if (found := re.match(r"[\w+]+://[^/]*|[\w+]+@", address)) else 0
    return address[:start] + re.split(r"@|(?:/-)?/(?:archive|tarball|zipball)/", address[start:])[0]


def _without_version(name: str) -> str:
    return canonicalize_name(re.split(r"-v?\d", name)[0])
