"""Running other programs, and asking an interpreter what it is."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from attnbench._errors import InputError

_WATCHDOG = Path(__file__).with_name("_watchdog.py")
# A cold network file system can take this long to start Python, and nvidia-smi to wake the GPUs of a large host.
_ANSWER_WITHIN_S = 60
# It reads torch's version file, since importing torch would add seconds to every use of a cached wheel.
_PROBE = """
import sys
sys.path[:] = filter(None, sys.path)
import contextlib, importlib.util, json, os, runpy, sysconfig
folder, torch = "", {}
with contextlib.suppress(Exception):  # a torch that is missing or broken is the worker's to report
    folder = os.path.dirname(importlib.util.find_spec("torch").origin)
    torch = runpy.run_path(os.path.join(folder, "version.py"))
facts = {name: str(torch.get(name) or "") for name in ("cuda", "hip", "git_version")}
facts.update(abi=sysconfig.get_config_var("SOABI"), torch=str(torch.get("__version__", "")), torch_folder=folder)
print()
print(json.dumps([sys.version_info[:2], sys.path, facts]))
"""


@dataclass(frozen=True)
class Interpreter:
    path: Path
    version: tuple[int, int]
    search_path: list[Path]
    abi: str
    torch: str  # empty if there is none
    git_version: str
    cuda: str
    hip: str
    torch_folder: str


def run_program(
    command: Sequence[str | Path],
    variables: Mapping[str, str] | None = None,
    *,
    folder: Path | None = None,
    stdin: str = "",
    timeout: float | None = None,
) -> subprocess.CompletedProcess[str]:
    """Raises OSError if it does not start, and TimeoutError, which is one, if it does not end."""
    options: dict[str, Any] = {"env": variables, "cwd": folder, "input": stdin, "timeout": timeout}
    try:
        return subprocess.run(command, capture_output=True, errors="replace", check=False, **options)
    except subprocess.TimeoutExpired:
        raise TimeoutError(errno.ETIMEDOUT, f"no answer in {timeout} s") from None


def output_of(command: Sequence[str | Path], variables: Mapping[str, str] | None = None) -> str:
    """Empty if the program is missing or hangs."""
    try:
        return run_program(command, variables, timeout=_ANSWER_WITHIN_S).stdout
    except OSError:
        return ""


def last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2]


def probe(python: str | Path, *, isolated: bool = False) -> Interpreter:
    fix = "Give the path of a working Python interpreter, venv or conda prefix."
    try:
        done = run_program([python, *(["-I"] if isolated else []), "-c", _PROBE], timeout=_ANSWER_WITHIN_S)
    except OSError as error:
        raise InputError(f"{python} does not start: {error.strerror}. {fix}") from error
    try:
        (major, minor), search_path, facts = json.loads(last_line(done.stdout))
    except (ValueError, TypeError) as error:
        said = last_line(done.stderr) or "no answer"
        raise InputError(f"{python} does not run Python code ({said}). {fix}") from error
    return Interpreter(Path(python), (major, minor), list(map(Path, search_path)), **facts)


@contextlib.contextmanager
def guarded(
    command: Sequence[str | Path], variables: Mapping[str, str], output: IO[bytes], folder: Path | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Leaving the block kills the command and all its descendants, and waits for that."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": subprocess.STDOUT}
    with _watchdog(command, env=variables, cwd=folder, **streams) as watchdog:
        yield watchdog


def run_guarded(
    command: Sequence[str | Path], variables: Mapping[str, str], *, folder: Path | None = None, stdin: str = ""
) -> subprocess.CompletedProcess[str]:
    """`run_program` for an installer, which as an orphan would go on writing where the next build has begun."""
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with _watchdog(command, env=variables, cwd=folder, errors="replace", **streams) as watchdog:
        output, errors = watchdog.communicate(stdin)
    return subprocess.CompletedProcess(command, watchdog.returncode, output, errors)


@contextlib.contextmanager
def _watchdog(command: Sequence[str | Path], **options: Any) -> Iterator[subprocess.Popen[Any]]:
    theirs, ours = os.pipe()
    wrapped: list[str | Path] = [sys.executable, "-I", "-S", _WATCHDOG, str(theirs), *command]
    with (
        os.fdopen(theirs, "rb"),
        os.fdopen(ours, "wb") as lifeline,
        subprocess.Popen(wrapped, pass_fds=[theirs], start_new_session=True, **options) as watchdog,
    ):
        try:
            yield watchdog
        finally:
            lifeline.close()
            watchdog.wait()
