"""Requirements, and what swapping one package for another means."""

from __future__ import annotations

import re
from collections.abc import Iterable

from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from attnbench._errors import InputError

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


def holds(marker: Marker | None, python: str) -> bool:
    """In a built environment, with a Python such as 3.12.4."""
    versions = dict.fromkeys(("python_full_version", "implementation_version"), python)
    versions["python_version"] = ".".join(python.split(".")[:2])
    try:
        return not marker or marker.evaluate(_BUILT_HOST | versions)
    except (UndefinedComparison, UndefinedEnvironmentName, KeyError) as error:
        raise InputError(f"The marker `{marker}` cannot be evaluated: {error}. Correct it, or remove it.") from None


def name_of(text: str) -> str:
    return canonicalize_name(Requirement(text).name)


def slot_of(distribution: str) -> str:
    """Distributions in one slot replace each other."""
    return "triton" if distribution in TRITON_PROVIDERS else distribution


def swapped(old: Iterable[str], new: Iterable[str]) -> list[str]:
    replacements = list(new)
    taken = {slot_of(name_of(text)) for text in replacements}
    return [text for text in old if slot_of(name_of(text)) not in taken] + replacements


def needs_old_numpy(versions: dict[str, str]) -> bool:
    """Whether these versions, by slot, pair Triton with a NumPy that makes its interpreter wrong."""
    if "triton" not in versions or "numpy" not in versions:
        return False
    return Version(versions["triton"]).release < _FIRST_TRITON_FOR_NUMPY_2 and Version(versions["numpy"]).major >= 2
