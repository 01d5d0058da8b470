"""Requirements and addresses: which package a line stands for, and what swapping it for another means."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from attnbench._errors import InputError
from attnbench._files import existing_path

# Each of these distributions installs the `triton` package, so only one may be present.
TRITON_PROVIDERS = frozenset(
    {
        "triton",
        "triton-nightly",
        "triton-rocm",
        "triton-xpu",
        "pytorch-triton",
        "pytorch-triton-rocm",
        "pytorch-triton-xpu",
        "fbtriton",
    }
)
PROMISED_MODULES = ("torch", "triton", "numpy")
# Of one requirement. Room for a signed address.
MAX_CHARACTERS = 4000

# Triton's interpreter fails with NumPy 2.4 before Triton 3.7. One NumPy for all keeps it out of the comparison.
NUMPY = "numpy<2.4"
# Before Triton 3.2, the interpreter is silently wrong with any NumPy 2.
OLD_NUMPY = "numpy<2"
_FIRST_TRITON_FOR_NUMPY_2 = (3, 2)
_BUILT_HOST = {
    "os_name": "posix",
    "sys_platform": "linux",
    "platform_system": "Linux",
    "platform_machine": "x86_64",
    "implementation_name": "cpython",
    "platform_python_implementation": "CPython",
}

_ARCHIVE = r"\.(?:whl|zip|tgz|tar(?:\.\w+)?)"
_ADDRESS = re.compile(rf"[./~]|[a-z][\w+]*://|file:|\w+\+[\w.-]+@|[\w.-]+[/\\]|[a-zA-Z]:[/\\]|\S+{_ARCHIVE}(\[.*\])?$")
_NAMED = re.compile(r"(?!git@)([\w.-]+)\s*(?:\[[^]]*\])?\s*@\s*(.+)")
# Left out, each of these would be replaced by another build, and that one would be measured.
_TOOLCHAIN = re.compile(r"(py)?torch|nvidia-(cuda-|cublas|cudnn-cu).*")
_SIGNS_OF_A_CHECKOUT = {"triton": ("python/triton/language", "triton/language"), "torch": ("torch/csrc",)}


def parse(text: str, where: str) -> Requirement:
    """A requirement that a wheel can meet. `where` starts the error message."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{where}: a requirement is over {MAX_CHARACTERS:,} characters, which is the limit.")
    try:
        requirement = Requirement(text)
    except (InvalidRequirement, RecursionError) as error:
        fix = "Write it as pip does, such as triton==3.4.0."
        raise InputError(f"{where}: {text!r} is not a requirement. {fix}") from error
    if requirement.url and not re.match(r"https?://", requirement.url):
        raise InputError(
            f"{where}: {text!r} cannot be pinned by a hash. "
            "Build a wheel of it, and lay that over the environment with ENV+PATH."
        )
    return requirement


def marker_values(python: str) -> dict[str, str]:
    """In a built environment, with a Python such as 3.12.4."""
    versions = dict.fromkeys(("python_full_version", "implementation_version"), python)
    return _BUILT_HOST | versions | {"python_version": ".".join(python.split(".")[:2])}


def holds(marker: Marker | None, python: str) -> bool:
    try:
        return not marker or marker.evaluate(marker_values(python))
    except (UndefinedComparison, UndefinedEnvironmentName, KeyError) as error:
        raise InputError(f"The marker `{marker}` cannot be evaluated: {error}. Correct it, or remove it.") from None


def name_of(text: str) -> str:
    return canonicalize_name(Requirement(text).name)


def slot_of(distribution: str) -> str:
    """Distributions in one slot replace each other."""
    return "triton" if distribution in TRITON_PROVIDERS else distribution


def slots(packages: Iterable[str]) -> set[str]:
    return {slot_of(name_of(text)) for text in packages}


def swapped(old: Iterable[str], new: Sequence[str]) -> list[str]:
    taken = slots(new)
    return [*(text for text in old if slot_of(name_of(text)) not in taken), *new]


def needs_old_numpy(versions: dict[str, str]) -> bool:
    """Whether these versions, by slot, pair Triton with a NumPy that makes its interpreter wrong."""
    if "triton" not in versions or "numpy" not in versions:
        return False
    return Version(versions["triton"]).release < _FIRST_TRITON_FOR_NUMPY_2 and Version(versions["numpy"]).major >= 2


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


def address_in(text: str, folder: Path, *, editable: bool = False) -> Address | None:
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
    paths = (existing_path(re.sub(r"^(git\+)?file:(//)?", "", place), start) for start in (folder, Path()))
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
