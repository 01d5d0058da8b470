"""Running a command so that nothing of it outlives attnbench, and nothing of it can prompt."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

_WARDEN = Path(__file__).with_name("warden.py")


@contextlib.contextmanager
def guarded(
    command: Sequence[str | Path], variables: Mapping[str, str], output: IO[bytes], folder: Path | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Leaving the block kills the command and all its descendants, and waits for that."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": subprocess.STDOUT}
    with _warden(command, env=variables, cwd=folder, **streams) as warden:
        yield warden


def run_guarded(
    command: Sequence[str | Path], variables: Mapping[str, str], *, folder: Path | None = None, stdin: str = ""
) -> subprocess.CompletedProcess[str]:
    """`subprocess.run` for an installer, which as an orphan would go on writing where the next build has begun."""
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with _warden(command, env=variables, cwd=folder, errors="replace", **streams) as warden:
        output, errors = warden.communicate(stdin)
    return subprocess.CompletedProcess(command, warden.returncode, output, errors)


@contextlib.contextmanager
def _warden(command: Sequence[str | Path], **options: Any) -> Iterator[subprocess.Popen[Any]]:
    theirs, ours = os.pipe()
    wrapped: list[str | Path] = [sys.executable, "-I", "-S", _WARDEN, str(theirs), *command]
    with (
        os.fdopen(theirs, "rb"),
        os.fdopen(ours, "wb") as lifeline,
        subprocess.Popen(wrapped, pass_fds=[theirs], start_new_session=True, **options) as warden,
    ):
        try:
            yield warden
        finally:
            lifeline.close()
            warden.wait()
