"""Reads `pip freeze` output, or any requirements file, as a spec."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name

from attnbench._envs import requirements
from attnbench._envs.spec_file import located
from attnbench._envs.specs import DEFAULT_PYTHON, Indexes, Spec
from attnbench._envs.user_text import read_text, redact
from attnbench._errors import InputError

_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[\s=]*(.*)")
_LONG_NAMES = {"-r": "--requirement", "-e": "--editable", "-i": "--index-url", "-f": "--find-links"}
# These change how pip installs, and not what.
_HARMLESS = {"--trusted-host", "--require-hashes", "--prefer-binary", "--only-binary", "--no-binary"}
_LOCAL = re.compile(r"([\w.-]+)(\[.*\])?\s*@\s*(file:|\w+\+)|[./~]|\w+\+\w+://|file:")
_CRUCIAL = {"torch", *requirements.TRITON_PROVIDERS}
_LOCKED_HOST = {"python_version": DEFAULT_PYTHON, "python_full_version": f"{DEFAULT_PYTHON}.0", "sys_platform": "linux"}


@dataclass
class Listing:
    """What the lines of a requirements file add up to."""

    packages: dict[str, str] = field(default_factory=dict)  # by distribution
    indexes: list[str] = field(default_factory=list)
    find_links: list[str] = field(default_factory=list)
    prereleases: bool = False
    left_out: list[str] = field(default_factory=list)

    def add_lines(self, lines: Iterable[tuple[str, str]], files: tuple[Path, ...]) -> None:
        """Each line comes with its place, for errors. `files` is the chain of includes that led here."""
        for where, text in lines:
            line = re.sub(r"(^|\s)#.*|\s--hash[=\s]\S+", "", text).strip()
            if option := _OPTION.fullmatch(line):
                self._add_option(_LONG_NAMES.get(option[1], option[1]), option[2], where, files)
            elif _LOCAL.match(line):
                self._leave_out(line, where)
            elif line:
                self._add_package(line, where)

    def add_file(self, path: Path, including: tuple[Path, ...] = ()) -> None:
        if path.resolve() in including:
            raise InputError(f"{path} includes itself. Remove that -r line.")
        self.add_lines(_logical_lines(path), (*including, path.resolve()))

    def spec(self, name: str, path: Path, *, conda: tuple[str, ...] = (), channels: tuple[str, ...] = ()) -> Spec:
        providers = sorted(requirements.TRITON_PROVIDERS & set(self.packages))
        if len(providers) > 1:
            raise InputError(
                f"{path} lists {' and '.join(providers)}, which overwrite each other, so it does not say which "
                "Triton ran. Remove all but one."
            )
        return Spec(
            name=name,
            packages=tuple(self.packages.values()),
            frozen=True,
            indexes=Indexes(extra=tuple(self.indexes), find_links=tuple(self.find_links)),
            prereleases=self.prereleases,
            conda=conda,
            channels=channels or Spec.channels,
            left_out=tuple(self.left_out),
        )

    def _add_package(self, line: str, where: str) -> None:
        requirement = requirements.parse(line, where)
        if requirement.marker and not requirement.marker.evaluate(_LOCKED_HOST):
            return
        name = canonicalize_name(requirement.name)
        if name in ("attnbench", "pkg-resources"):  # neither is on an index; the second is a quirk of Debian's venvs
            return
        if self.packages.setdefault(name, str(requirement)) != str(requirement):
            raise InputError(f"{where}: {name} is already listed as {redact(self.packages[name])}. Keep one.")

    def _add_option(self, option: str, value: str, where: str, files: tuple[Path, ...]) -> None:
        folder = files[-1].parent
        if option == "--requirement":
            self.add_file(folder / value, files)
        elif option == "--editable":
            self._leave_out(value, where)
        elif option in ("--index-url", "--extra-index-url"):
            self.indexes.append(located(value, folder))
        elif option == "--find-links":
            self.find_links.append(located(value, folder))
        elif option == "--pre":
            self.prereleases = True
        elif option not in _HARMLESS:
            raise InputError(f"{where}: {option} is not supported. Install the file, and give `pip freeze`'s output.")

    def _leave_out(self, line: str, where: str) -> None:
        """A package from a folder or a repository has no wheel to pin."""
        named = re.match(r"([\w.-]+)(?:\[.*\])?\s*@", line) or re.search(r"egg=([\w.-]+)", line)
        name = canonicalize_name(named[1] if named else Path(line.removesuffix("/python")).name.partition("-")[0])
        if name in _CRUCIAL or name == "pytorch":
            raise InputError(
                f"{where}: {name} came from {redact(line)}, which no index holds. Give the path of that "
                "environment's interpreter, or list versions with `pip list --format=freeze`."
            )
        self.left_out.append(name if named else redact(line))


def read(path: Path, name: str) -> Spec:
    listing = Listing()
    listing.add_file(path)
    if "torch" not in listing.packages:
        raise InputError(f"{path} does not list torch. Run `pip freeze` in the environment that has it.")
    return listing.spec(name, path)


def _logical_lines(path: Path) -> Iterable[tuple[str, str]]:
    pending = ""
    for number, line in enumerate([*read_text(path).split("\n"), ""], start=1):
        if line.rstrip().endswith("\\") and not line.lstrip().startswith("#"):
            pending += line.rstrip()[:-1] + " "
        else:
            yield f"{path}, line {number}", pending + line
            pending = ""
