"""--base REF: a copy of the user's repository at that commit, which the baseline runs. Their checkout is only read."""

from __future__ import annotations

import contextlib
import filecmp
import itertools
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from attnbench._build.git import GitError, Repository
from attnbench._envs.environment import Environment
from attnbench._errors import ExecutionError, InputError
from attnbench._model.programs import BASE_VARIABLE
from attnbench._suites.kernel_files import Kernel, hashed
from attnbench._suites.programs import SOURCE_FOLDERS, scratch

# Bytecode would stand in for the source that it was made from.
_NOT_LINKED = ("__pycache__", ".pytest_cache", "attnbench-runs")
_TOOLCHAINS = ("python/triton/__init__.py", "torch/__init__.py")
_SHORT = 12
_WITHOUT_BYTECODE = {"PYTHONDONTWRITEBYTECODE": "1"}  # which would be written into the checkout


@dataclass(frozen=True)
class Base:
    ref: str
    root: Path
    tree: Path
    versions: tuple[str, str]  # of the base and of the working tree, for a reader

    def moved(self, word: str) -> str:
        """A path into the repository, as one into the copy."""
        return re.sub(f"{re.escape(str(self.root))}(?=/|$)", lambda _: str(self.tree), self._without_links(word))

    def _without_links(self, word: str) -> str:
        """Those that lead into the repository, as in a shell's $PWD. The path may follow `--option=`."""
        option, slash, rest = word.partition("/")
        path = Path(slash + rest)
        for above in [*reversed(path.parents), path] if slash and option[-1:] in ("", "=") else ():
            if (real := Path(os.path.realpath(above))).is_relative_to(self.root):
                return word if real == above else option + str(real / path.relative_to(above))
        return word

    def for_side(self, environment: Environment, index: int) -> Environment:
        environment = replace(environment, variables={**environment.variables, **_WITHOUT_BYTECODE})
        if index:
            return environment
        variables = {**environment.variables, BASE_VARIABLE: json.dumps([str(self.root), str(self.tree)])}
        return replace(environment, variables=variables, overlays=tuple(map(self._overlay, environment.overlays)))

    def _copy_of(self, path: Path) -> Path | None:
        copy = Path(self.moved(str(path.resolve())))
        return copy if copy.exists() and copy.resolve() != path.resolve() else None

    def _overlay(self, site: Path) -> Path:
        """One that is a folder of the repository, or that links to a package in it."""
        links = {link: self._copy_of(link) for link in site.iterdir() if link.is_symlink()}
        if self._copy_of(site) or not any(links.values()):
            return self._copy_of(site) or site
        folder = Path(tempfile.mkdtemp(dir=self.tree.parent))
        for link, copy in links.items():
            (folder / link.name).symlink_to(copy or link.resolve())
        return folder

    def kernel(self, kernel: Kernel) -> Kernel:
        file, *others = kernel.files
        if others or not file.path.is_relative_to(self.root):
            raise InputError(
                f"With --base, --kernel names one file inside {self.root}, and {kernel.argument} does not."
            )
        self.add([file.path])
        old = hashed(Path(self.moved(str(file.path))), file.function, Path(self.moved(str(file.root))))
        return replace(kernel, files=(old, file))

    def require_imported(self, files: Mapping[str, str]) -> None:
        """`files` has a process's top-level modules. An installed copy would be the same on both sides."""
        folders = {top / name for top in (self.root, Path.cwd().resolve()) for name in SOURCE_FOLDERS}
        for folder, file in itertools.product(sorted(folders), map(Path, files.values())):
            loaded = file.parent if file.name == "__init__.py" else file
            own = folder / loaded.name
            is_installed = "site-packages" in loaded.parts or not loaded.resolve().is_relative_to(self.root)
            if is_installed and own.exists() and own.resolve() != loaded.resolve() and self._edits(own, loaded):
                raise ExecutionError(
                    f"The program imports {loaded.stem} from {loaded.parent}, so neither side has your edits to it. "
                    f"Add --with {os.path.relpath(own if own.is_dir() else folder)}, or use `pip install -e`."
                )

    def _edits(self, own: Path, installed: Path) -> bool:
        """Whether the working tree changes a file that the installed copy has too."""
        for file in own.rglob("*.py") if own.is_dir() else [own]:
            old = Path(self.moved(str(file)))
            if (installed / file.relative_to(own)).is_file() and old.is_file() and not filecmp.cmp(old, file):
                return True
        return False

    def add(self, paths: Iterable[Path]) -> None:
        """A script or a test that is newer than the base serves for both sides."""
        for path in (each.resolve() for each in paths if os.path.exists(each)):  # noqa: PTH110 (a word may be too long)
            if path.is_relative_to(self.root) and not (copy := Path(self.moved(str(path)))).exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                if path.is_dir():
                    shutil.copytree(path, copy, symlinks=True, ignore=shutil.ignore_patterns(*_NOT_LINKED))
                else:
                    shutil.copy(path, copy)


@contextlib.contextmanager
def exported(ref: str) -> Iterator[Base]:
    try:
        root = Path(Repository(Path.cwd()).run("rev-parse", "--show-toplevel")).resolve()
    except GitError as error:
        raise InputError(f"--base needs a git repository, and this folder is in none ({error}).") from None
    repository = Repository(root)
    if ref.startswith("-") or not (commit := repository.commit(ref)):
        raise InputError(f"--base: {root} has no commit {ref!r}. In CI, fetch it first (`fetch-depth: 0`).")
    if any((root / place).is_file() for place in _TOOLCHAINS):
        raise InputError("--base cannot change torch or Triton. Compare two environments, as in triton-main@REF.")
    head = repository.commit("HEAD")[:_SHORT]
    with scratch() as folder:
        tree = folder / root.name
        _export(repository, commit, tree)
        base = Base(ref, root, tree, (commit[:_SHORT], head if repository.is_clean() else f"{head} with edits"))
        Path(base.moved(str(Path.cwd().resolve()))).mkdir(parents=True, exist_ok=True)
        yield base


def _export(repository: Repository, commit: str, tree: Path) -> None:
    """With its submodules, and with links to what git ignores, such as built extensions and data."""
    repository.export(commit, tree)
    for entry in repository.run("ls-tree", "-r", "-z", commit).split("\0"):
        description, _, path = entry.partition("\t")
        if description.startswith("160000") and (submodule := Repository(repository.path / path)).has_work_tree:
            if not submodule.commit(pinned := description.split()[2]):
                raise InputError(f"--base needs {pinned[:_SHORT]} of the submodule {path}. Fetch it there.")
            _export(submodule, pinned, tree / path)
    ignored = repository.run("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    for path in filter(None, ignored.split("\0")):
        if (link := tree / path).name not in _NOT_LINKED and link.parent.is_dir() and not os.path.lexists(link):
            link.symlink_to(repository.path / path)
