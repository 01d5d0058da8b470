"""Running a command so that nothing of it outlives attnbench, and nothing of it can prompt."""

from __future__ import annotations

import contextlib
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

_WARDEN = Path(__file__).with_name("warden.py")


@contextlib.contextmanager
def guarded(
    command: Sequence[str | Path], variables: Mapping[str, str], output: IO[bytes], folder: Path | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Leaving the block kills the command and all its descendants, and waits for that."""
    with subprocess.Popen(
        [sys.executable, "-I", "-S", _WARDEN, *command],
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=subprocess.STDOUT,
        env=variables,
        cwd=folder,
        start_new_session=True,
    ) as warden:
        try:
            yield warden
        finally:
            assert warden.stdin
            warden.stdin.close()
            warden.wait()
