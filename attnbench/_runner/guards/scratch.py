"""Where one environment's workers compile, and where they move when that place fails."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import re
import shutil
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

from attnbench._cache import cache_dir
from attnbench._envs.environment import Environment
from attnbench._model.message import Message
from attnbench._model.wording import Note
from attnbench._runner.guards import cache_index, faults

_CACHE_VARIABLES = (
    *("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "CUDA_CACHE_PATH"),
    "FLASHINFER_WORKSPACE_BASE",
)
_OTHER_PLACES = (Path("/tmp"), Path("/var/tmp"), Path("/dev/shm"))
_FIX = "Free some space, or set ATTNBENCH_CACHE and TMPDIR to folders with room, where programs can be written and run."


@dataclass(frozen=True)
class Folders:
    cache: Path
    temporary: Path | None  # a container has its own

    @property
    def variables(self) -> dict[str, str]:
        caches = {name: str(self.cache / name.lower()) for name in _CACHE_VARIABLES}
        return caches | ({"TMPDIR": str(self.temporary)} if self.temporary else {})

    @property
    def triton(self) -> Path:
        return Path(self.variables["TRITON_CACHE_DIR"])

    def cache_fault(self) -> str:
        parts = (self.cache / name.lower() for name in _CACHE_VARIABLES)
        locked = (f"{part} cannot be written" for part in parts if part.exists() and not os.access(part, os.W_OK))
        return faults.folder_fault(self.cache, for_libraries=True) or next(locked, "")

    def temporary_fault(self) -> str:
        return faults.folder_fault(self.temporary, for_libraries=False) if self.temporary else ""


class Scratch:
    current: Folders

    def __init__(self, environment: Environment) -> None:
        self.notes: list[Message] = []
        self._lock = threading.RLock()
        self._made: list[Path] = []
        self._full_disks: set[int] = set()
        self._lasting: Folders | None = None
        self._spare: Folders | None = None
        temporary = Path(environment.variables.get("TMPDIR") or os.environ.get("TMPDIR") or "/tmp").absolute()
        self._temporary = None if environment.image else temporary
        root = cache_dir() / "compiled"
        self._root = plain_path(root)
        self._places = [temporary, self._root, *_OTHER_PLACES]
        # What a container must be given. It sees nothing else, so its root is settled before it starts.
        self.writable, self.readable = [root], [self._root.parent] if self._root != root else []
        if environment.image:
            if fault := faults.folder_fault(self._root, for_libraries=True):
                self._root = self._new_folder(fault)
                self.writable, self.readable = [self._root], []
            self._places = [self._root]

    def open(self, toolchain: str) -> None:
        folders = self.current = self._lasting = Folders(self._root / toolchain, self._temporary)
        cache, temporary = folders.cache_fault(), folders.temporary_fault()
        if cache or temporary:
            self._move(folders, cache or temporary, cache=bool(cache), temporary=bool(temporary))
            folders = self.current
        try:
            if count := cache_index.drop_damaged(folders.triton):
                self.notes.append(Note.CACHE_ENTRIES_REMOVED(count=count, folder=folders.triton))
        except OSError as error:
            self._move(folders, f"{folders.triton} cannot be repaired ({error.strerror})", cache=True)

    def close(self) -> None:
        if self._lasting:
            cache_index.record_new(self._lasting.triton)
        for folder in self._made:
            shutil.rmtree(folder, ignore_errors=True)

    def moved_from_faulty(self, used: Folders) -> bool:
        cache, temporary = used.cache_fault(), used.temporary_fault()
        if cache or temporary:
            self._leave(used, cache or temporary, temporary=bool(temporary))
        return bool(cache or temporary)

    def move_from_full(self, used: Folders, cause: str) -> None:
        """For a write that failed although both folders have some room. The one with less is taken to be why."""
        disks = {folder: folder.stat().st_dev for folder in (used.cache, used.temporary or used.cache)}
        full = disks[min(disks, key=lambda folder: shutil.disk_usage(folder).free)]
        self._full_disks.add(full)
        temporary = used.temporary is not None and disks[used.temporary] == full
        self._leave(used, cause, temporary=temporary)

    def spare(self) -> Folders:
        """Folders that hold nothing from before this run. Inductor keeps its precompiled headers in TMPDIR."""
        with self._lock:
            if self._spare is None or self._spare.cache_fault() or self._spare.temporary_fault():
                folder = self._new_folder("there is no room to try a failure again without the compile cache")
                self._spare = Folders(folder / "cache", self._temporary and folder)
            return self._spare

    def discard(self, used: Folders) -> None:
        with self._lock:
            if used == self.current:
                self.current, self._spare = self.spare(), None
                self.notes.append(Note.CACHE_REMOVED(folder=used.cache))
                shutil.rmtree(used.cache, ignore_errors=True)

    def _leave(self, used: Folders, cause: str, *, temporary: bool) -> None:
        """On a full disk ptxas cuts its output short and reports success, so what is new in the cache goes too."""
        try:
            self._move(used, cause, cache=True, temporary=temporary)
        finally:
            cache_index.drop_unrecorded(used.triton)

    def _move(self, used: Folders, cause: str, *, cache: bool, temporary: bool = False) -> None:
        with self._lock:
            if used == self.current:  # or else another worker met the fault first
                folder = self._new_folder(cause)
                self.current = Folders(
                    folder / "cache" if cache else used.cache, folder if temporary else used.temporary
                )
                self._spare = None
                self.notes.append(Note.OTHER_FOLDER(reason=cause))

    def _new_folder(self, cause: str) -> Path:
        for place in filter(is_plain, self._places):
            with contextlib.suppress(OSError):
                if place.stat().st_dev not in self._full_disks and not faults.folder_fault(place, for_libraries=True):
                    self._made.append(Path(tempfile.mkdtemp(prefix="attnbench-", dir=place)))
                    return self._made[-1]
        raise faults.MachineError(f"{cause}, and no other folder will do", _FIX)


def is_plain(folder: Path) -> bool:
    return not re.search(r"""[\s'"\\]""", str(folder))


@functools.cache
def plain_path(folder: Path) -> Path:
    """The folder itself, or else a link to it, alone in a private folder that lasts as long as this process.

    Inductor pastes its cache's path into the C++ compiler's command, and then blames the CPU for the failure.
    """
    if is_plain(folder):
        return folder
    with contextlib.suppress(OSError):  # nothing can be made through a dangling link
        folder.mkdir(parents=True, exist_ok=True)
    link = Path(tempfile.mkdtemp(prefix="attnbench-"), "link")
    atexit.register(shutil.rmtree, link.parent, ignore_errors=True)
    link.symlink_to(folder, target_is_directory=True)
    return link
