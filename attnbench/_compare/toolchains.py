"""What differs between two environments, and what a reader must be told about them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from attnbench._compare import speed
from attnbench._compare.findings import Difference
from attnbench._model.message import Message
from attnbench._model.run import Run
from attnbench._model.toolchain import Fingerprint
from attnbench._model.wording import Note, Part
from attnbench._parsing import parse_version
from attnbench._text import counted

_PLAIN_PARTS = ("ptxas", "cuda", "cudnn", "driver", "python", "numpy", "image")
# Their version is Triton's, which has a row of its own.
_OWN_KERNELS = ("triton", "triton_tma", "gluon")
# The shipped environments that put another Triton under torch, which is their purpose.
_TRITON_PRESET = re.compile(r"triton-(?:main\b|(\d+\.\d+))")
_PINNED_MAIN = re.compile(r"triton-main(?:\+|$)")


def differences(old: Fingerprint, new: Fingerprint) -> list[Difference]:
    found = [
        _build(
            "triton", (old.triton, old.triton_commit, old.triton_hash), (new.triton, new.triton_commit, new.triton_hash)
        ),
        _build("torch", (old.torch, old.torch_commit), (new.torch, new.torch_commit)),
        *(Difference(Part.TOOL(name=name), getattr(old, name), getattr(new, name)) for name in _PLAIN_PARTS),
        _build("device", (old.device, old.device_id), (new.device, new.device_id)),
        *_of(Part.BACKEND, old.backends, new.backends, (name for name in new.backends if name not in _OWN_KERNELS)),
        *_of(Part.BUILD, old.builds, new.builds, new.builds),
        *_of(Part.SOURCE, old.kernel_sources, new.kernel_sources, new.kernel_sources),
        *_edited_modules(old, new),
        *with_absent(Part.OVERLAY, old.overlays, new.overlays),
        *with_absent(Part.VARIABLE, old.variables, new.variables),
    ]
    return [each for each in found if each.before != each.after]


def _build(name: str, old: tuple[str, ...], new: tuple[str, ...]) -> Difference:
    """By version, or where two builds share one, by the first mark that tells them apart."""
    marks = [(a, b) for a, b in zip(old[1:], new[1:], strict=True) if a != b]
    if old[0] != new[0] or not marks:
        return Difference(Part.TOOL(name=name), old[0], new[0])
    return Difference(Part.TOOL(name=name), f"{old[0]} ({marks[0][0][:12]})", f"{new[0]} ({marks[0][1][:12]})")


def _of(part: Part, old: dict[str, str], new: dict[str, str], names: Iterable[str]) -> Iterator[Difference]:
    """Of those names that the old side has too."""
    return (Difference(part(name=name), old[name], new[name]) for name in names if name in old)


def with_absent(part: Part, old: dict[str, str], new: dict[str, str]) -> Iterator[Difference]:
    return (Difference(part(name=name), old.get(name, ""), new.get(name, "")) for name in sorted(old | new))


def _edited_modules(old: Fingerprint, new: Fingerprint) -> list[Difference]:
    """The first in each package. Only those that both sides loaded count: one may have failed half-way."""
    found: dict[str, Difference] = {}
    for backend, modules in sorted(new.kernel_modules.items()):
        for each in _of(Part.MODULE, old.kernel_modules.get(backend, {}), modules, sorted(modules)):
            if each.before != each.after:
                found.setdefault(package_of(each.part), each)
    return list(found.values())


def package_of(part: Message) -> str:
    return part.values["name"].partition(".")[0]


def imported_packages(*sides: Fingerprint) -> dict[str, set[str]]:
    """For each user's kernel, those that it loaded on any side."""
    packages: dict[str, set[str]] = {}
    for seen in sides:
        for backend, modules in seen.kernel_modules.items():
            packages.setdefault(backend, set()).update(name.partition(".")[0] for name in modules)
    return packages


def remarks(run: Run, label: str) -> list[str]:
    """On one run alone."""
    notes = [f"{label}: {note}" for note in (*run.notes, *speed.clock_warnings(run))]
    seen = run.environment
    if seen.triton and not _has_presets_triton(seen) and not _satisfies(seen.triton, seen.triton_required):
        notes.append(f"{label}: torch {seen.torch} asks for Triton {seen.triton_required}, and has {seen.triton}.")
    if reused := sum(bool(result.reused) for result in run.results):
        notes.append(f"{label}: {Note.REUSED(cells=counted(reused, 'unchanged cell'))}")
    if not run.complete:
        notes.append(f"{label}: the run is incomplete. `--resume` continues it.")
    return notes


def outdated_main(*sides: Fingerprint) -> str:
    """A shipped pin ages, and then a comparison with it is back to front."""
    for main, other in (sides, sides[::-1]):
        pinned = _PINNED_MAIN.match(main.name) and "triton" in main.builds
        pin, release = parse_version(main.triton), parse_version(other.triton)
        if pinned and "triton" not in other.builds and pin and release and pin.release < release.release:
            return (
                f"{main.name} is pinned at Triton {main.triton}, older than {other.name}'s {other.triton}. "
                "`attnbench env lock --upgrade triton-main` moves it to upstream's head."
            )
    return ""


def _has_presets_triton(seen: Fingerprint) -> bool:
    preset = _TRITON_PRESET.match(seen.name)
    if not preset or not seen.lock_hash:
        return False
    return f"{seen.triton}.".startswith(f"{preset[1]}.") if preset[1] else "triton" in seen.builds


def _satisfies(version: str, requirement: str) -> bool:
    try:
        # A build from source has a local part of its own, and is still that release.
        return SpecifierSet(requirement.partition("+")[0]).contains(version.partition("+")[0], prereleases=True)
    except (InvalidSpecifier, ValueError):
        return True
