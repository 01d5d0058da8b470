"""Where run files go, and what may be there already."""

from __future__ import annotations

import contextlib
import datetime
import fcntl
import itertools
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from attnbench import _privacy as privacy
from attnbench._cache import cache_dir
from attnbench._errors import ExecutionError, InputError
from attnbench._model import storage
from attnbench._model.run import Run
from attnbench._suites.selection import Selection

RUNS_FOLDER = Path("attnbench-runs")


def run_paths(names: Sequence[str], folder: Path | None, *, aside: bool = False) -> list[Path]:
    """Numbered in the order given, so that a shell's `*` puts the baseline first. `aside` spares the current folder."""
    if folder is None:
        stamp = datetime.datetime.now().strftime("%Y%m%d-%H%M%S")
        folder = _new_folder((cache_dir() / "runs" if aside else RUNS_FOLDER) / stamp)
    stems = (re.sub(r"[^\w.+@=-]+", "_", privacy.without_secrets(name))[-80:].strip("_.") for name in names)
    return [folder / f"{number:0{len(str(len(names)))}}-{stem}.json" for number, stem in enumerate(stems, 1)]


def _new_folder(wanted: Path) -> Path:
    for attempt in itertools.count(1):
        folder = wanted if attempt == 1 else wanted.with_name(f"{wanted.name}-{attempt}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            if not wanted.parent.is_dir():
                raise
        else:
            break
    return folder


def latest(names: Sequence[str], flag: str) -> list[Path]:
    """The newest files of just these environments in the default place."""
    for folder in sorted(RUNS_FOLDER.glob("*"), reverse=True):
        if set(paths := run_paths(names, folder)) == set(folder.glob("[0-9]*-*.json")):
            return paths
    raise InputError(f"Nothing to resume: {RUNS_FOLDER}/ holds no run of {' and '.join(names)}. Name it with {flag}.")


def replaced_run(path: Path) -> Run | None:
    """What writing a run there would replace. Anything else is the user's own, and is refused."""
    if not path.is_file() or not path.stat().st_size:
        return None
    try:
        return storage.load_run(path)
    except InputError:
        raise InputError(
            f"{path} is there already, and is no run file that this attnbench reads. Choose another name, or remove it."
        ) from None


def version_of(path: Path) -> tuple[int, int] | None:
    """It changes with every save, so that an old file is never announced as this run's."""
    return (path.stat().st_ino, path.stat().st_mtime_ns) if path.is_file() else None


def make_way(path: Path, say: Callable[[str], None]) -> None:
    """Hours of work must not be lost by forgetting --resume. The copy is hidden from a shell's `*`."""
    old = replaced_run(path)
    if old and old.results and not old.complete:
        kept = shutil.copy(path, path.with_name(f".{path.name}.interrupted"))
        say(f"Starting afresh, without --resume. The interrupted run in {path} is kept as {kept}")
    elif old and old.results:
        say(f"Replacing the run in {path}")


def require_writable(path: Path | None, inputs: Sequence[Path | None] = ()) -> None:
    """Before the work, so that none of it is lost."""
    if path is None:
        return
    nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
    if nearest.is_dir() == (nearest == path) or not os.access(nearest, os.W_OK):
        problem = "it is a folder" if path.is_dir() else f"{nearest} is not a writable folder or file"
        raise InputError(f"Cannot write {path}: {problem}. Choose another place.")
    if path.exists() and any(other and other.exists() and path.samefile(other) for other in inputs):
        raise InputError(f"{path} is one of the inputs, and would be overwritten. Choose another name.")


def require_run_file(path: Path, selection: Selection, *, resume: bool) -> None:
    require_writable(path, selection.kernel_paths)
    if not resume:  # which reads it anyway, and says what is wrong with it
        replaced_run(path)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps a second run out. The lock is on a file beside it, since each save replaces the run file."""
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
