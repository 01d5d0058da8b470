"""Notices a kernel's source changing during a run, so that no result is recorded under another version's hash."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from attnbench._backends._user import file_hash
from attnbench._errors import ExecutionError
from attnbench._suites.kernel_files import KernelFile, is_unchanged, sources_of


class EditedError(ExecutionError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} was edited during the run. The results so far are all from before the edit. "
            "Run the command again, or undo the edit and continue with --resume."
        )


class EditWatch:
    def __init__(self, kernels: Iterable[KernelFile], *, sees_workers_files: bool) -> None:
        self._kernels = {kernel: sources_of(kernel) for kernel in kernels}
        self._sees_workers_files = sees_workers_files
        self._hashes: dict[str, str] = {}
        self._stamps: dict[object, object] = {}
        self._generated: set[str] = set()
        self._started_ns = time.time_ns()
        self._lock = threading.Lock()

    def require_unedited(self, loaded: Mapping[str, str]) -> None:
        """`loaded` has a hash of each file that a worker has newly imported, which finds what no reading could."""
        with self._lock:
            for kernel, files in self._kernels.items():
                stamp = list(map(_stamp, files))
                if stamp != self._stamps.get(kernel) and not is_unchanged(kernel):
                    raise EditedError(f"{kernel.path}, or a file that it imports," if files[1:] else str(kernel.path))
                self._stamps[kernel] = stamp
            for file, content in loaded.items():
                # Written since the run began, and before its first import: by the kernel, which may do so again.
                if file not in self._hashes and _stamp(Path(file))[2:] > (self._started_ns,):
                    self._generated.add(file)
                if file not in self._generated and self._hashes.setdefault(file, content) != content:
                    raise EditedError(file)
            for file, content in self._hashes.items() if self._sees_workers_files else ():
                # One that is gone was a temporary file, or else fails to import and says so.
                if (mark := _stamp(Path(file))) and mark != self._stamps.get(file):
                    if file_hash(Path(file)) not in (content, ""):
                        raise EditedError(file)
                    self._stamps[file] = mark


def _stamp(file: Path) -> tuple[int, ...]:
    try:
        status = file.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_ctime_ns
