"""Running other programs."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

_WATCHDOG = Path(__file__).with_name("_watchdog.py")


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
    """`subprocess.run` for an installer, which as an orphan would go on writing where the next build has begun."""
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
