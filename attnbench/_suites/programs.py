"""The command after `--`, or a capture in its place, checked before anything is built."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from attnbench._cache import cache_dir, cache_errors
from attnbench._errors import InputError
from attnbench._privacy import shareable
from attnbench._suites.captures import Capture

DEFAULT_MAX_BYTES = 4 << 30
SOURCE_FOLDERS = ("", "src", "python", "lib")
_PYTHON = re.compile(r"python(3(\.\d+)?)?")
_PYTEST = ("pytest", "py.test")
_FIRST_LINE_BYTES = 512
_ABANDONED_AFTER_S = 7 * 24 * 3600  # by a run that was killed
# With these, Python reads no PYTHONPATH or no sitecustomize, so neither the overlays nor the watch would take effect.
_ISOLATING = re.compile(r"-[bBdOqsuvP]*[EIS]\w*")


@dataclass(frozen=True)
class Program:
    command: tuple[str, ...] = ()  # as it was typed
    words: tuple[str, ...] = ()  # as it is started, with `python` for the environment's
    capture: Capture | None = None
    folder: Path = field(default_factory=Path.cwd)
    max_bytes: int = DEFAULT_MAX_BYTES
    # Empty, they select everything.
    backends: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()
    tests: tuple[str, ...] = ()  # pytest runs only these

    @property
    def id(self) -> str:
        return shlex.join(map(shareable, self.command))

    @property
    def is_pytest(self) -> bool:
        return self.words[:3] == ("python", "-m", "pytest")

    @property
    def is_unittest(self) -> bool:
        return self.words[:3] == ("python", "-m", "unittest")

    def folder_with(self, module: str) -> str:
        """The user's own that holds the module, as --with takes it. An environment of ours reads no PYTHONPATH."""
        searched = [*filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)), *SOURCE_FOLDERS]
        for folder in (self.folder / each for each in searched):
            if (folder / module / "__init__.py").is_file() or (folder / f"{module}.py").is_file():
                return shlex.quote(os.path.relpath(folder, self.folder))
        return ""

    @property
    def scripts(self) -> list[Path]:
        """The Python files that the command names."""
        named = (self.folder / word.partition("::")[0] for word in self.words)
        return [file for file in named if file.suffix == ".py" and os.path.isfile(file)]  # noqa: PTH113 (it may be too long)

    def selects(self, backend: str, case: str) -> bool:
        return backend in (self.backends or [backend]) and case in (self.cases or [case])


def scratch_dir() -> Path:
    return cache_dir() / "programs"


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """Not under TMPDIR, which is often memory: a program's tensors take gigabytes."""
    with cache_errors():
        scratch_dir().mkdir(parents=True, exist_ok=True)
        for folder in scratch_dir().iterdir():
            with contextlib.suppress(OSError):
                if time.time() - folder.stat().st_mtime > _ABANDONED_AFTER_S:
                    shutil.rmtree(folder, ignore_errors=True)
        new = tempfile.TemporaryDirectory(dir=scratch_dir(), ignore_cleanup_errors=True)
    with new:
        yield Path(new.name).resolve()


def read_command(command: Sequence[str]) -> Program:
    if len(command) == 1 and " " in command[0] and not Path(command[0]).exists():
        raise InputError(f"The command {command[0]!r} is one word. Leave out the quotes around it.")
    if not command or not command[0]:
        raise InputError("A command must follow `--`, such as `-- python model.py` or `-- pytest tests/`.")
    return Program(tuple(command), (*_start(command[0], command[1:]), *command[1:]))


def _start(first: str, rest: Sequence[str]) -> list[str]:
    if _PYTHON.fullmatch(first):
        _require_watchable(rest)
        return ["python"]
    if first in _PYTEST:
        return ["python", "-m", "pytest"]
    if _PYTHON.fullmatch(Path(first).name) or Path(first).name in _PYTEST:
        raise InputError(f"{first} would be the same on every side. Write `{Path(first).name}`, and name it as an ENV.")
    if first.startswith("PYTHONPATH="):
        raise InputError(f"{first} is not passed on. Give each of its folders to --with, before the `--`.")
    if re.match(r"\w+=", first):
        raise InputError(f"{first} sets a variable, which only a shell can do. Put it before `attnbench`.")
    script = first if Path(first).is_file() else shutil.which(first)
    if not script:
        raise InputError(f"There is no script {first}. A command starts with `python`, `pytest` or a script.")
    try:
        with Path(script).open("rb") as file:
            first_line = file.readline(_FIRST_LINE_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read the script {first}: {error.strerror}.") from None
    if script.endswith(".py") or re.match(rb"#!.*python", first_line):  # its own line would name one Python for all
        return ["python", script]
    if first_line.startswith(b"#!") and not os.access(script, os.X_OK):
        return [*os.fsdecode(first_line[2:]).split(), script]
    return [str(Path(script).absolute())] if os.access(script, os.X_OK) else ["sh", script]


def _require_watchable(arguments: Sequence[str]) -> None:
    for word in arguments:
        if _ISOLATING.fullmatch(word):
            raise InputError(f"With `python {word}`, the program's launches cannot be watched. Leave {word} out.")
        if word in ("-m", "-c", "-W", "-X", "-") or word.startswith(("-m", "-c")):
            return
        if not word.startswith("-"):
            if not Path(word).exists():
                raise InputError(f"There is no script {word} in {Path.cwd()}.")
            return
    raise InputError("`python` alone would wait for input. Give it a script, -m MODULE or -c CODE.")
