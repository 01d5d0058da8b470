"""Sources that are plain files: folders and archives."""

from __future__ import annotations

import hashlib
import os
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path

from attnbench._build.git import Repository
from attnbench._build.recipe import BuildError
from attnbench._programs import run_program

HASH_CHARS = 16
_CHUNK_BYTES = 1 << 20


def list_files(folder: Path) -> list[Path]:
    """Relative to the folder. Leftovers of the user's own builds are no part of the source."""
    repository = Repository(folder)
    if repository.has_work_tree:
        names = repository.run("ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
    else:
        has_script = (folder / "setup.py").exists()
        names = [path.name for path in folder.iterdir() if not _is_leftover(path.name, has_script)]
    files = []
    for name in sorted(set(filter(None, names))):
        path = folder / name
        if path.is_symlink() or path.is_file():
            files.append(Path(name))
        elif path.is_dir():
            files += [name / inner for inner in list_files(path)]
    return files


def _is_leftover(name: str, beside_script: bool) -> bool:
    return name == "__pycache__" or (beside_script and (name in ("build", "dist") or name.endswith(".egg-info")))


def content_hash(folder: Path, files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        path = folder / file
        content = path.readlink() if path.is_symlink() else file_hash(path)
        digest.update(os.fsencode(f"{file}\0{content}\0"))
    return f"sha256-{digest.hexdigest()[:HASH_CHARS]}"


def file_hash(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            digest.update(chunk)
    return f"sha256-{digest.hexdigest()[:HASH_CHARS]}"


def copy_files(folder: Path, files: Iterable[Path], tree: Path) -> None:
    tree.mkdir(parents=True)
    for file in files:
        (tree / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / file, tree / file, follow_symlinks=False)


def is_archive(file: Path) -> bool:
    return file.is_file() and (tarfile.is_tarfile(file) or zipfile.is_zipfile(file))


def unpack(archive: Path, tree: Path) -> None:
    """An archive's single top folder, if it has one, becomes the tree."""
    outer = tree.with_name(f"{tree.name}.unpacked")
    outer.mkdir(parents=True)
    try:
        if tarfile.is_tarfile(archive):
            _unpack_tar(archive, outer)
        else:
            unzip(archive, outer)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise BuildError(f"Cannot unpack {archive}: {error}. Download it again, or give an unpacked folder.") from None
    entries = list(outer.iterdir())
    wrapped = len(entries) == 1 and entries[0].is_dir() and not entries[0].is_symlink()
    (entries[0] if wrapped else outer).rename(tree)


def _unpack_tar(archive: Path, folder: Path) -> None:
    if hasattr(tarfile, "data_filter"):
        with tarfile.open(archive) as tar:
            tar.extractall(folder, filter="data")
        return
    # Debian 12's Python has no filter, and would write outside the folder. The tar program refuses to.
    command = ["tar", "--extract", "--no-same-owner", "--no-same-permissions", f"--file={archive.absolute()}"]
    done = run_program(command, folder=folder)
    if done.returncode:
        raise tarfile.TarError(" ".join(done.stderr.splitlines()[:2]))


def unzip(archive: Path, folder: Path, renamed: Callable[[str], str] = str) -> None:
    with zipfile.ZipFile(archive) as zipped:
        for member in zipped.infolist():
            member.filename = renamed(member.filename)
            path = Path(zipped.extract(member, folder))
            if member.external_attr >> 16 & 0o111:
                path.chmod(0o755)  # zipfile drops the mode, and Triton runs the ptxas in its wheel
