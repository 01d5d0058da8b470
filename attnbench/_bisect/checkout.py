"""The repository in which `git bisect run` has started us."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from attnbench import _cache as cache
from attnbench._bisect.journal import journals_dir
from attnbench._bisect.swaps import Report
from attnbench._build.api import Request
from attnbench._build.git import GitError, Repository
from attnbench._errors import InputError
from attnbench._suites.kernel_files import Kernel, read_kernel


class Checkout:
    def __init__(self) -> None:
        try:
            self.root = Path(Repository(Path.cwd()).run("rev-parse", "--show-toplevel"))
        except GitError:
            raise InputError("--predicate tests a git checkout, and this folder is in none. Run it there.") from None
        self._repository = Repository(self.root)

    @property
    def head(self) -> str:
        return self._repository.commit("HEAD")

    def first_marks(self) -> tuple[str, str]:
        """The good and the bad commit that the bisection began with. git's own refs move as it goes on."""
        folder = Path(self._repository.run("rev-parse", "--absolute-git-dir"))
        with contextlib.suppress(FileNotFoundError, ValueError):
            log = (folder / "BISECT_LOG").read_text(errors="replace")
            bad, good = (folder / "BISECT_TERMS").read_text(errors="replace").split()
            marks = [re.search(rf"^# {re.escape(term)}: \[(\w+)\]", log, re.MULTILINE) for term in (good, bad)]
            if marks[0] and marks[1]:
                return marks[0][1], marks[1][1]
        raise InputError(f"No bisection with both ends is under way in {self.root}. Run `git bisect start BAD GOOD`.")

    def triton(self, commit: str = "") -> Request:
        """By default as it is checked out, with any edit that was made to get it to build."""
        if not any((self.root / place).is_file() for place in ("setup.py", "python/setup.py")):
            raise InputError(f"{self.root} has no setup.py, so it is not Triton. For a kernel, use --predicate kernel.")
        edited = self._repository.run("status", "--porcelain", "--untracked-files=no")
        return Request("triton", str(self.root), commit or ("" if edited else self.head))

    def kernel_at(self, commit: str, argument: str, report: Report) -> Kernel:
        tree = self._export(commit, self._untracked(argument), report)
        try:
            with _inside(tree / Path.cwd().relative_to(self.root)):
                kernel = read_kernel(argument.replace(f"{self.root}/", f"{tree}/"))
        except InputError as error:
            raise InputError(f"At commit {commit[:12]}: {error}") from None
        if len(kernel.files) > 1 or not kernel.files[0].path.is_relative_to(tree.resolve()):
            raise InputError(f"--predicate kernel needs one file inside {self.root}, and {argument} is not that.")
        return kernel

    def _untracked(self, argument: str) -> list[str]:
        """A file that only adapts the repository's code to attnbench is in no commit, and serves for all."""
        names = self._repository.run("ls-files", "-z", "--others", "--exclude-standard", "--", ":/*.py").split("\0")
        return [name for name in names if name and Path(name).name in argument]

    def _export(self, commit: str, added: Sequence[str], report: Report) -> Path:
        def fill(tree: Path) -> None:
            self._repository.export(commit, tree)
            for name in (name for name in added if not (tree / name).exists()):
                (tree / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.root / name, tree / name)

        contents = {name: (self.root / name).read_bytes() for name in added}
        tree = cache.ensure(journals_dir() / f"tree-{cache.digest(commit, contents)}", fill, report)
        tree.touch()  # in use, so not to be swept
        return tree


@contextlib.contextmanager
def _inside(folder: Path) -> Iterator[None]:
    before = Path.cwd()
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)
