"""Reads `pip freeze` output, or any requirements file, as a spec."""

from __future__ import annotations

import itertools
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from attnbench._envs import requirements
from attnbench._envs.requirements import Address
from attnbench._envs.spec_file import located
from attnbench._envs.specs import DEFAULT_PYTHON, MAX_FILE_BYTES, Indexes, Spec
from attnbench._errors import InputError
from attnbench._files import read_text
from attnbench._parsing import MAX_DEPTH, TOO_DEEP
from attnbench._privacy import without_secrets

_OPTION = re.compile(r"(--[a-z-]+|-[a-z])=?(.*)")
_EDITABLE = re.compile(r"(?:-e|--editable)[\s=]*(.+)")
_LONG_NAMES = {"-r": "--requirement", "-i": "--index-url", "-f": "--find-links"}
_SWITCHES = {"--pre", "--require-hashes", "--prefer-binary"}
# These change how pip installs, and not what.
_HARMLESS = {"--trusted-host", "--require-hashes", "--prefer-binary", "--only-binary", "--no-binary"}
# pip freeze writes this above an editable package that has no address but its folder.
_EDITABLE_NAME = re.compile(r"# Editable .*\(([\w.-]+)==")


def patch_releases(python: str) -> tuple[str, ...]:
    """The two ends of a series such as 3.12, or the one release that is named."""
    return (python,) if python.count(".") > 1 else (f"{python}.0", f"{python}.99")


@dataclass
class Listing:
    """What the lines of a requirements file add up to."""

    # Those that the environment may turn out to have. A marker is settled when the lock says which.
    pythons: tuple[str, ...] = patch_releases(DEFAULT_PYTHON)
    packages: dict[str, list[Requirement]] = field(default_factory=dict)  # by distribution
    indexes: list[str] = field(default_factory=list)
    find_links: list[str] = field(default_factory=list)
    prereleases: bool = False
    left_out: list[str] = field(default_factory=list)
    ruled_out: dict[str, str] = field(default_factory=dict)  # lines of the toolchain whose marker is false, by slot
    files: set[Path] = field(default_factory=set)

    def add_lines(self, lines: Iterable[tuple[str, str]], files: tuple[Path, ...]) -> None:
        """Each line comes with its place, for errors. `files` is the chain of includes that led here."""
        above = ""
        for where, text in lines:
            line = re.sub(r"(^|\s)#.*|\s--hash[=\s]\S+", "", text).strip()
            if len(line) > requirements.MAX_CHARACTERS:
                raise InputError(f"{where} is over {requirements.MAX_CHARACTERS:,} characters, which is the limit.")
            if editable := _EDITABLE.fullmatch(line):
                name = f"{named[1]} @ " if (named := _EDITABLE_NAME.match(above)) else ""
                self._add_line(name + editable[1].strip("'\""), where, files[-1].parent, editable=True)
            elif _OPTION.fullmatch(line):
                self._add_options(line, where, files)
            elif line:
                self._add_line(line, where, files[-1].parent)
            above = text if text.startswith("# Editable") or line else above

    def add_file(self, path: Path, including: tuple[Path, ...] = ()) -> None:
        if path.resolve() in including:
            raise InputError(f"{path} includes itself. Remove that -r line.")
        if len(including) > MAX_DEPTH:
            raise InputError(f"With its -r lines, {including[0]} {TOO_DEEP}")
        if path.resolve() not in self.files:
            self.files.add(path.resolve())
            self.add_lines(_logical_lines(path), (*including, path.resolve()))

    def spec(self, name: str, path: Path, *, conda: tuple[str, ...] = (), channels: tuple[str, ...] = ()) -> Spec:
        tritons = [each for name in sorted(requirements.TRITON_PROVIDERS) for each in self.packages.get(name, ())]
        for first, second in itertools.combinations(tritons, 2):
            if canonicalize_name(first.name) != canonicalize_name(second.name) and self._applies(first, second):
                raise InputError(
                    f"{path} lists {first.name} and {second.name}, which overwrite each other, so it does not say "
                    "which Triton ran. Remove all but one."
                )
        filled = set(map(requirements.slot_of, self.packages))
        return Spec(
            name=name,
            packages=tuple(str(each) for listed in self.packages.values() for each in listed),
            frozen=True,
            indexes=Indexes(extra=tuple(self.indexes), find_links=tuple(self.find_links)),
            prereleases=self.prereleases,
            conda=conda,
            channels=channels or Spec.channels,
            left_out=tuple(self.left_out),
            ruled_out=tuple(line for slot, line in self.ruled_out.items() if slot not in filled),
        )

    def _applies(self, *together: Requirement) -> bool:
        return any(all(requirements.holds(each.marker, python) for each in together) for python in self.pythons)

    def _add_line(self, line: str, where: str, folder: Path, *, editable: bool = False) -> None:
        # In an address, a semicolon starts a marker only beside a space.
        text, *marker = re.split(r"\s;\s*|;\s+" if "://" in line else r";\s*", line, maxsplit=1)
        address = requirements.address_in(text.strip(), folder, editable=editable)
        if address is None:
            self._add_package(requirements.parse(line, where), where)
        elif address.is_on_the_web and address.is_wheel:
            named = text if "@" in text.partition("://")[0] else f"{address.name} @ {address.location}"
            self._add_package(requirements.parse(" ; ".join([named, *marker]), where), where)
        elif self._applies(requirements.parse("; ".join(["any", *marker]), where)):
            if address.in_toolchain:
                raise _not_pinnable(address, where)
            self.left_out.append(address.name if address.certain else without_secrets(address.location))
        elif address.in_toolchain:
            self.ruled_out[requirements.slot_of(address.name)] = without_secrets(line)

    def _add_package(self, requirement: Requirement, where: str) -> None:
        name = canonicalize_name(requirement.name)
        if name in ("attnbench", "pkg-resources"):  # neither is on an index; the second is a quirk of Debian's venvs
            return
        if not self._applies(requirement):
            if requirements.in_toolchain(name):
                self.ruled_out[requirements.slot_of(name)] = without_secrets(str(requirement))
            return
        listed = self.packages.setdefault(name, [])
        if requirement not in listed:
            rivals = (each for each in listed if _exclusive(each, requirement) and self._applies(each, requirement))
            if rival := next(rivals, None):
                raise InputError(f"{where}: {name} is already listed as {rival}, and cannot be both. Keep one.")
            listed.append(requirement)

    def _add_options(self, line: str, where: str, files: tuple[Path, ...]) -> None:
        """One line may hold several."""
        try:
            words = shlex.split(line.replace("\\", "/"))
        except ValueError:
            raise InputError(f"{where}: a quote is not closed. Close it.") from None
        while words:
            if not (found := _OPTION.fullmatch(word := words.pop(0))):
                raise InputError(f"{where}: {word!r} follows an option. Quote a path, or give a package its own line.")
            option, value = _LONG_NAMES.get(found[1], found[1]), found[2]
            if option not in _SWITCHES and not value and words:
                value = words.pop(0)
            self._add_option(option, value, where, files)

    def _add_option(self, option: str, value: str, where: str, files: tuple[Path, ...]) -> None:
        folder = files[-1].parent
        if option == "--requirement":
            self.add_file(folder / value, files)
        elif option in ("--index-url", "--extra-index-url"):
            self.indexes.append(located(value, folder))
        elif option == "--find-links":
            self.find_links.append(located(value, folder))
        elif option == "--pre":
            self.prereleases = True
        elif option not in _HARMLESS:
            raise InputError(f"{where}: {option} is not supported. Install the file, and give `pip freeze`'s output.")


def _exclusive(first: Requirement, second: Requirement) -> bool:
    """Both lines hold, as in pip. The resolver finds the contradictions that are less plain."""
    both = first.specifier & second.specifier
    pinned = [each.version for each in both if each.operator == "==" and "*" not in each.version]
    unmet = pinned and not any(both.contains(version, prereleases=True) for version in pinned)
    return bool(unmet or (first.url and second.url and first.url != second.url))


def _not_pinnable(address: Address, where: str) -> InputError:
    """A package from a folder or a repository has no wheel on an index."""
    if "triton" in address.name and address.location.startswith("git+"):
        fix = (
            "Remove the line, and give a spec with this file as its `base` and the address and the ref under "
            "[recipes.triton]; or use triton-main@REF."
        )
    elif address.is_wheel or "triton" in address.name:
        fix = "Give a version in its place, and lay the wheel or the built folder over this file with FILE+PATH."
    else:
        fix = "Give the path of that environment's interpreter, or list versions with `pip list --format=freeze`."
    doubt = "" if address.certain else " If it is another package, write NAME @ ADDRESS."
    return InputError(f"{where}: {address.name} came from {address.location}, which no index holds. {fix}{doubt}")


def read(path: Path, name: str) -> Spec:
    listing = Listing()
    listing.add_file(path)
    if "torch" not in listing.packages:
        raise InputError(f"{path} does not list torch. Run `pip freeze` in the environment that has it.")
    return listing.spec(name, path)


def _logical_lines(path: Path) -> Iterable[tuple[str, str]]:
    pending: list[str] = []
    for number, line in enumerate([*read_text(path, MAX_FILE_BYTES).split("\n"), ""], start=1):
        if line.rstrip().endswith("\\") and not line.lstrip().startswith("#"):
            pending.append(line.rstrip()[:-1])
        else:
            yield f"{path}, line {number}", " ".join([*pending, line])
            pending = []
