"""Keeps a second run from writing to a run file that is in use."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from attnbench._errors import ExecutionError


@contextlib.contextmanager
def held(path: Path) -> Iterator[None]:
    """The lock is on a file beside it, since each save replaces the run file. However we end, the system lifts it."""
    if path.exists() and not path.is_file():  # such as /dev/null
        yield
        return
    lock = path.resolve().with_name(f".{path.resolve().name}.lock")
    lock.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with lock.open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ExecutionError(f"Another run is writing {path}. Wait for it, or choose another name.") from None
            except OSError:
                pass  # some cluster file systems have no locks, and a run there must still be possible
            if not os.fstat(file.fileno()).st_nlink:  # its last holder removed it as we opened it
                continue
            try:
                yield
            finally:
                with contextlib.suppress(OSError):
                    lock.unlink()
            return
