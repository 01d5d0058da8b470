"""Checksums of Triton's cache. Evidence is read from its files, so a damaged one can mislead with no error at all."""

from __future__ import annotations

import contextlib
import json
import shutil
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

from attnbench._files import write_whole
from attnbench._triton.inspection import durations

Index = dict[str, list[int]]  # "entry/file": its size, its time of change, and its checksum


def drop_damaged(cache: Path) -> int:
    """Removes the entries that changed since they were recorded, and counts them. Raises OSError if it cannot."""
    try:
        index = _read(cache)
    except ValueError:  # whatever damaged the index may have damaged anything
        damaged, index = {entry.name for entry in cache.glob("*/")}, {}
    else:
        damaged = {_entry(name) for name, record in index.items() if not _intact(cache / name, record)}
        # No run lived to record these, and a machine that goes down loses what it had not yet written.
        booted = time.time() - time.monotonic()
        damaged |= {_entry(name) for name, changed in _unrecorded(cache, index) if changed < booted}
        if not damaged:
            return 0
    _write(cache, {name: record for name, record in index.items() if _entry(name) not in damaged})
    present = [cache / entry for entry in damaged if (cache / entry).is_dir()]
    for entry in present:
        with contextlib.suppress(FileNotFoundError):  # another run got there first
            shutil.rmtree(entry)
    return len(present)


def drop_unrecorded(cache: Path) -> None:
    with contextlib.suppress(OSError, ValueError):  # where nothing can be removed, nothing was added
        for entry in {_entry(name) for name, _ in _unrecorded(cache, _read(cache))}:
            shutil.rmtree(cache / entry, ignore_errors=True)


def record_new(cache: Path) -> None:
    with contextlib.suppress(OSError, ValueError):  # the next run records them, or starts afresh
        index = _read(cache)
        if new := {name: _record(cache / name) for name, _ in _unrecorded(cache, index)}:
            _write(cache, index | new)


def _entry(name: str) -> str:
    return name.partition("/")[0]


def _unrecorded(cache: Path, index: Index) -> Iterator[tuple[str, float]]:
    for file in cache.glob("*/*"):
        name = f"{file.parent.name}/{file.name}"
        with contextlib.suppress(FileNotFoundError):
            if name not in index and "tmp.pid" not in name and file.is_file():  # Triton's name for its drafts
                yield name, file.stat().st_mtime


def _record(file: Path) -> list[int]:
    status = file.stat()
    return [status.st_size, status.st_mtime_ns, zlib.crc32(file.read_bytes())]


def _intact(file: Path, record: list[int]) -> bool:
    """As git does, it reads only a file whose size or time has changed."""
    if file.name == durations.FILE:  # each compilation of a binary replaces it
        return True
    try:
        status = file.stat()
        return [status.st_size, status.st_mtime_ns] == record[:2] or _record(file)[2:] == record[2:]
    except OSError:
        return False


def _read(cache: Path) -> Index:
    try:
        index = json.loads(cache.with_suffix(".json").read_bytes())
    except FileNotFoundError:
        return {}
    if not isinstance(index, dict) or not all(isinstance(record, list) for record in index.values()):
        raise ValueError("not an index")
    if any(_entry(name) in ("", ".", "..") for name in index):  # the names say what is removed
        raise ValueError("not an index of this folder")
    return index


def _write(cache: Path, index: Index) -> None:
    write_whole(cache.with_suffix(".json"), json.dumps(index))
