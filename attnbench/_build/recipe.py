"""What a recipe is. Each file in install/ defines a subclass and names an instance of it `RECIPE`."""

from __future__ import annotations

import abc
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from attnbench._build.pins import Pin
from attnbench._errors import ExecutionError, InputError, suggestion


class BuildError(ExecutionError):
    """A source could not be had, did not compile, or gave a wheel that does not load."""

    def __init__(self, message: str, *, repeatable: bool = False) -> None:
        super().__init__(message)
        self.repeatable = repeatable  # the source's own fault, and not the network's or the machine's


@dataclass(frozen=True)
class Option:
    default: str
    choices: Collection[str]
    several: bool = False  # the value is a list, with commas


class Recipe(abc.ABC):
    name: str
    pin: Pin
    backends: tuple[str, ...] = ()  # that its wheel provides
    serves: tuple[str, ...] = ()  # other recipes' backends that call its kernels
    imported_as: tuple[str, ...] = ()  # the wheel's top-level modules
    imported_by: tuple[str, ...] = ()  # other recipes whose packages use it, if it is there
    options: Mapping[str, Option] = {}
    requirements: tuple[str, ...] = ()  # to build it, beyond those in the source's pyproject.toml
    gib_per_job: float  # the peak memory of one compiler process
    links_torch = True  # and is compiled for one target
    own_files: Path | None = None  # a folder of ours that goes into the build, and so into the cache's key

    module: str  # importing it must load the wheel's own files
    proof: str  # Python that fails unless the native library loads and holds its operators

    @abc.abstractmethod
    def runs_on(self, target: str) -> bool:
        """Whether its wheel can run on a target such as sm90 or gfx942."""

    @abc.abstractmethod
    def flags(self, options: Mapping[str, str], target: str) -> dict[str, str]:
        """The variables that steer the upstream build script."""

    @abc.abstractmethod
    def prepare(self, tree: Path, flags: Mapping[str, str]) -> Path:
        """Checks and readies a private copy of the source, and returns the folder that holds its build script."""

    def submodules(self, target: str) -> tuple[str, ...]:
        """The source's own submodules that the build reads."""
        return ()

    def includes_aten(self, target: str) -> bool:
        """Whether it uses torch's full headers, and not only the stable ones, which still compile as C++17."""
        return False

    def places(self) -> dict[str, str]:
        """Variables that only say where the build keeps things, and so stay out of the cache's key."""
        return {}

    def all_flags(self, options: Mapping[str, str], target: str) -> dict[str, str]:
        """Options in capitals go to the build script as they are, and win over the recipe's."""
        variables = {name: value for name, value in options.items() if name.isupper()}
        chosen = {name: option.default for name, option in self.options.items()}
        for name, value in options.items():
            if name not in variables:
                self._check_option(name, value)
                chosen[name] = value
        return self.flags(chosen, target) | variables

    def _check_option(self, name: str, value: str) -> None:
        if name not in self.options:
            hint = suggestion(name, self.options) if self.options else "It takes only build variables, in capitals."
            raise InputError(f"The recipe {self.name} has no option {name!r}. {hint}")
        option = self.options[name]
        for word in value.split(",") if option.several else [value]:
            if word not in option.choices:
                raise InputError(f"{self.name}'s option {name} cannot be {word!r}. {suggestion(word, option.choices)}")

    def locate(self, tree: Path, *candidates: str) -> Path:
        """The first of the paths that exists: upstream layouts change."""
        for candidate in candidates:
            if (tree / candidate).exists():
                return tree / candidate
        raise BuildError(
            f"The source given for {self.name} has no {' or '.join(candidates)}. "
            f"Give the top folder of {self.pin.name}, with its submodules checked out."
        )


def sm(target: str) -> int:
    """The compute capability as one number, or 0 for a target that is not NVIDIA's."""
    match = re.fullmatch(r"sm(\d{2,3})", target)
    return int(match[1]) if match else 0


def is_amd(target: str) -> bool:
    return re.fullmatch(r"gfx[0-9a-f]{3,4}", target) is not None
