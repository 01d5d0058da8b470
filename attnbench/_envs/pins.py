"""Hash-pinned wheels: choosing them with uv, and installing exactly them."""

from __future__ import annotations

import functools
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.tags import Tag, compatible_tags, cpython_tags
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from attnbench._cache import cache_dir
from attnbench._envs import mirrors, requirements
from attnbench._envs.specs import DEFAULT_PYTHON, Indexes
from attnbench._errors import ExecutionError, InputError
from attnbench._privacy import without_credentials
from attnbench._programs import run_guarded

# The oldest glibc that torch's wheels run on, so a lock made on a new host installs on an old one.
_GLIBC_MINOR = 28
PLATFORM = f"x86_64-manylinux_2_{_GLIBC_MINOR}"

_PIN = re.compile(r"^([a-z0-9][\w.-]*)(?:==(\S+)| @ (\S+)).*(?:\n +--hash=.*)*", re.MULTILINE)

# These would change what is installed, or where, without changing the lock's hash.
_IGNORED_VARIABLES = re.compile(
    r"UV_(CONSTRAINT|OVERRIDE|EXCLUDE|TORCH_BACKEND|RESOLUTION|PRERELEASE|PYTHON|SYSTEM_PYTHON|MANAGED_PYTHON"
    r"|REQUIRE_HASHES|NO_VERIFY_HASHES|VENV_SEED)|PYTHONPATH|PYTHONHOME"
)
_OUT_OF_REACH = re.compile(r"Failed to fetch|Request failed|error sending request|network was disabled|40[13] ")
_FIXES = (
    ("No space left", "Free some space, or set ATTNBENCH_CACHE to a larger disk."),
    ("(?i)certificate", "Set SSL_CERT_FILE, or pip's `cert`, to your network's CA bundle."),
    ("(?i)hash mismatch", "The index serves other files than the lock names. Check the mirror, or lock it again."),
    (_OUT_OF_REACH.pattern, "Check the network and the index (pip's `index-url`), or use `current`, which needs none."),
)


@dataclass(frozen=True)
class Pin:
    version: str
    text: str  # as in a requirements file, with its hashes


Pins = dict[str, Pin]  # by distribution


@dataclass(frozen=True)
class ResolverInput:
    """What the resolver is asked."""

    packages: Sequence[str]
    python: Sequence[str]  # uv's options that say which Python and platform
    indexes: Indexes = field(default_factory=Indexes)
    prereleases: bool = False
    frozen: bool = False
    without: Collection[str] = ()  # slots that are filled in another way
    consistent: bool = False


def portable(python_version: str) -> list[str]:
    return ["--python", sys.executable, "--python-version", python_version, "--python-platform", PLATFORM]


@functools.cache
def supported_tags(python_version: str) -> list[Tag]:
    """Of the wheels that a built environment takes, best first."""
    major, minor = Version(python_version).release[:2]
    systems = [f"manylinux_2_{each}" for each in range(_GLIBC_MINOR, 4, -1)]
    platforms = [f"{each}_x86_64" for each in (*systems, "manylinux2014", "manylinux2010", "manylinux1", "linux")]
    name = f"cp{major}{minor}"
    return [*cpython_tags((major, minor), [name], platforms), *compatible_tags((major, minor), name, platforms)]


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


def choose(wanted: ResolverInput, preferred: Mapping[str, str], *, doing: str) -> Pins:
    """Resolve, keeping each preferred version that the requirements allow."""
    files = {
        "packages.in": "\n".join(wanted.packages),
        "overrides.in": "\n".join(_overrides(wanted)),
        "pins.txt": "".join(f"{name}=={version}\n" for name, version in preferred.items() if version),
    }
    arguments = ["pip", "compile", "packages.in", "--overrides=overrides.in", "--output-file=pins.txt"]
    arguments += ["--generate-hashes", *_formats(wanted.indexes)]
    arguments += ["--no-header", "--no-annotate", "--emit-index-annotation"]
    arguments += [*wanted.python, *(["--prerelease=allow"] if wanted.prereleases else [])]
    output = run_uv(arguments, doing=doing, indexes=wanted.indexes, files=files)
    if wanted.indexes.first:
        _require_own_index(wanted.indexes.first, output, doing)
    return parse(output)


def install(pins: Pins, where: Sequence[str | Path], indexes: Indexes, *, doing: str) -> None:
    if pins:
        options = ["--requirements=pins.txt", "--require-hashes", "--no-deps", *_formats(indexes)]
        run_uv(["pip", "install", *options, *where], doing=doing, indexes=indexes, files={"pins.txt": render(pins)})


def _formats(indexes: Indexes) -> list[str]:
    return ["--only-binary=:all:", *(f"--no-binary={name}" for name in indexes.sdists)]


def _overrides(wanted: ResolverInput) -> list[str]:
    """torch pins its own Triton, under any of several names. A chosen Triton overrules that pin."""
    named = {requirements.name_of(text) for text in wanted.packages}
    chosen = [text for text in wanted.packages if requirements.name_of(text) in requirements.TRITON_PROVIDERS]
    chosen = [] if wanted.consistent else chosen
    dropped = set(wanted.without)
    if chosen or "triton" in dropped:
        dropped |= requirements.TRITON_PROVIDERS
    never = [f"{name}; sys_platform == 'never'" for name in sorted(dropped - named)]
    return [*(wanted.packages if wanted.frozen else chosen), *never]


def _require_own_index(index: str, output: str, doing: str) -> None:
    """After a 404 uv asks the next index, which would pass off a stable CUDA torch as a nightly or ROCm one."""
    used = {_place(address) for address in re.findall(r"# from (\S+)", output)}
    if _place(index) not in used:
        raise ExecutionError(f"Could not {doing}: {index} holds none of its packages. Check the spec's `index`.")


def _place(address: str) -> tuple[str | None, str]:
    parts = urlsplit(address)
    return parts.hostname, unquote(parts.path).rstrip("/")


def file_name(address: str) -> str:
    return unquote(urlsplit(address).path).rpartition("/")[2]


def _version_in(address: str) -> str:
    name = file_name(address)
    return str(parse_wheel_filename(name)[1]) if name.endswith(".whl") else ""


def releases(package: str, *, python: str = DEFAULT_PYTHON) -> list[Version]:
    """Every final release with a wheel for that Python, oldest first. Yanked ones are left out.

    uv cannot list versions, but it alone knows the user's indexes and credentials. So it is asked for the newest,
    then for the newest below that, and so on.
    """
    found = [_newest(package, package, python)]
    try:
        while True:
            found.append(_newest(package, f"{package}<{found[-1]}", python))
    except NoSolutionError:
        return found[::-1]


def _newest(package: str, requirement: str, python: str) -> Version:
    options = ["--no-deps", "--only-binary=:all:", "--prerelease=disallow", "--no-header", *portable(python)]
    output = run_uv(
        ["pip", "compile", "one.in", *options], doing=f"list the releases of {package}", files={"one.in": requirement}
    )
    return Version(Version(parse(output)[canonicalize_name(package)].version).public)


def is_uvs_default(index: str) -> bool:
    """Whether it is the index that uv asks when nothing is set, and so the one that a user's mirror stands for."""
    return _place(index) == _place(_default_index())


@functools.cache
def _default_index() -> str:
    options = ["--emit-index-url", "--no-header", "--no-config", "--no-cache", "--offline", "--python", sys.executable]
    variables = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    done = run_guarded([_program(), "pip", "compile", "-", *options], variables)
    if done.returncode:
        raise _failure("ask for the default index", done.stderr.strip())
    return done.stdout.removeprefix("--index-url").strip()


class NoSolutionError(InputError):
    """The indexes answered, and hold no wheels that meet the requirements."""


def run_uv(
    arguments: Sequence[str | Path], *, doing: str, indexes: Indexes | None = None, files: Mapping[str, str] = {}
) -> str:
    """uv's output. `doing` completes the sentence "Could not ..." of an error."""
    for attempt in mirrors.attempts(indexes or Indexes()):
        done = _run(arguments, attempt, files)
        if not done.returncode:
            return done.stdout
    raise _failure(doing, done.stderr.strip() or f"uv ended with status {done.returncode}")


def _run(
    arguments: Sequence[str | Path], indexes: Indexes, files: Mapping[str, str]
) -> subprocess.CompletedProcess[str]:
    """In an empty folder holding `files`, where no project's settings can reach uv."""
    variables = mirrors.uv_variables(indexes)
    variables = {name: value for name, value in variables.items() if not _IGNORED_VARIABLES.fullmatch(name)}
    # Hard links need uv's cache on the environments' file system.
    variables["UV_CACHE_DIR"] = str(Path(os.environ.get("UV_CACHE_DIR") or cache_dir() / "uv").absolute())
    options = mirrors.uv_options() if arguments[0] == "pip" else []
    command = [_program(), *arguments, *options, "--no-python-downloads", "--color=never", "--no-progress"]
    with tempfile.TemporaryDirectory(prefix="attnbench-") as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        return run_guarded(command, variables, folder=Path(folder))


def _failure(doing: str, output: str) -> InputError | ExecutionError:
    message = f"Could not {doing}. uv said:\n{output}\n"
    flat = " ".join(output.split())  # uv wraps its lines
    if "No solution found" in flat and not _OUT_OF_REACH.search(flat):
        return NoSolutionError(message + "Choose versions that have wheels, or name the index that holds them.")
    return ExecutionError((message + next((fix for sign, fix in _FIXES if re.search(sign, flat)), "")).strip())


def _program() -> str:
    try:
        from uv import find_uv_bin

        return find_uv_bin()
    except (ImportError, FileNotFoundError) as error:
        raise ExecutionError(
            "Installing packages needs uv: run `pip install uv`. `current` and `current+FOLDER` work without it."
        ) from error
