"""Where attnbench keeps what it can rebuild: folders that are built once, by one process, and used only when whole."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock
import platformdirs

from attnbench._errors import ExecutionError
from attnbench._files import user_path

Report = Callable[[str], None]

_READY = ".attnbench-ready"
# 64 bits: no collision in any real cache, and short enough for the 127 bytes of a #! line.
DIGEST_LENGTH = 16


def cache_dir() -> Path:
    chosen = os.environ.get("ATTNBENCH_CACHE")
    return user_path(chosen).absolute() if chosen else platformdirs.user_cache_path("attnbench")


def builds_dir() -> Path:
    return cache_dir() / "builds"


def sources_dir() -> Path:
    """Clones and downloads. No finished build needs it."""
    return cache_dir() / "sources"


def digest(*parts: object) -> str:
    return text_digest(json.dumps(parts, sort_keys=True, default=str))


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:DIGEST_LENGTH]


def is_ready(folder: Path) -> bool:
    return (folder / _READY).is_file()


def ensure(
    folder: Path, fill: Callable[[Path], None], report: Report, ready: Callable[[Path], object] = is_ready
) -> Path:
    """Fill `folder` unless it is ready. A ready one is only read, so the cache may be read-only.

    Environments hold their own path, so they cannot be built aside and renamed. A mark written last does that job.
    """
    if ready(folder):
        return folder
    with cache_errors(), exclusive(folder.with_name(f"{folder.name}.busy"), folder, report):
        if not ready(folder):
            _fill(folder, fill)
    return folder


def remove(folder: Path, report: Report) -> bool:
    if not folder.exists():
        return False
    with cache_errors(), exclusive(folder.with_name(f"{folder.name}.busy"), folder, report):
        (folder / _READY).unlink(missing_ok=True)
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(folder)
    return True


@contextlib.contextmanager
def cache_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ExecutionError(
            f"Cannot build in {cache_dir()}: {error}. Set ATTNBENCH_CACHE to a writable folder with free space."
        ) from error


def _fill(folder: Path, fill: Callable[[Path], None]) -> None:
    if folder.exists():
        shutil.rmtree(folder)  # left by a build that was killed
    folder.mkdir()
    try:
        fill(folder)
        (folder / _READY).touch()
    finally:
        if not is_ready(folder):
            shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def exclusive(lock_file: Path, folder: Path, report: Report) -> Iterator[None]:
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(lock_file)
    try:
        held = lock.acquire(blocking=False)
    except filelock.Timeout:
        report(f"Waiting for another attnbench that is building in {folder}")
        held = lock.acquire()
    with held:
        yield
