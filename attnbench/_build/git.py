"""git, as a program that never prompts and never hangs on a host that is out of reach."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from attnbench._build.process import guarded
from attnbench._build.recipe import BuildError

# A firewall that drops packets would keep git waiting for minutes.
ANSWER_WITHIN_S = 15
_SETTINGS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GIT_OPTIONAL_LOCKS": "0",  # or `git status` would rewrite the user's index
    "GIT_LFS_SKIP_SMUDGE": "1",
    "GIT_HTTP_LOW_SPEED_LIMIT": "1",  # give up on a transfer that stands still
    "GIT_HTTP_LOW_SPEED_TIME": "120",
    "LC_ALL": "C",
}
# Set when attnbench runs under a git hook, and meant for that repository.
_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")


class GitError(BuildError):
    """Its message is git's own reason."""


def _variables(**extra: str) -> dict[str, str]:
    if not shutil.which("git"):
        raise BuildError("git is not installed. Install it, or give the source as an archive.")
    return {name: value for name, value in os.environ.items() if name not in _INHERITED} | _SETTINGS | extra


def _reason(output: str) -> str:
    lines = [line.strip() for line in output.splitlines() if line.strip()] or ["git failed"]
    first = next((line for line in lines if line.startswith(("fatal:", "error:", "ssh:"))), lines[-1])
    return first.removeprefix("fatal: ").removeprefix("error: ").rstrip(".")


def over_network(*arguments: str | Path, timeout: float | None = None) -> str:
    with tempfile.TemporaryFile() as output:
        try:
            with guarded(["git", *arguments], _variables(), output) as process:
                status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise GitError(f"no answer in {timeout} s") from None
        output.seek(0)
        text = output.read().decode(errors="replace")
    if status:
        raise GitError(_reason(text))
    return text


@dataclass(frozen=True)
class Repository:
    """One on this machine, bare or not."""

    path: Path

    @property
    def has_work_tree(self) -> bool:
        return (self.path / ".git").exists()

    @property
    def exists(self) -> bool:
        return self.has_work_tree or ((self.path / "HEAD").is_file() and (self.path / "objects").is_dir())

    def run(self, *arguments: str, **variables: str) -> str:
        command = ["git", "-C", str(self.path), *arguments]
        done = subprocess.run(command, env=_variables(**variables), stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode:
            raise GitError(f"git failed in {self.path}: {_reason(done.stderr.decode(errors='replace'))}")
        return os.fsdecode(done.stdout).rstrip("\n")

    def commit(self, ref: str) -> str:
        """The commit that a ref names, or an empty string."""
        if not self.exists:
            return ""
        self.run("rev-parse", "--git-dir")  # a repository that git refuses is not one that lacks the ref
        try:
            return self.run("rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}")
        except GitError:
            return ""

    def date(self, commit: str) -> str:
        return self.run("show", "--no-patch", "--no-show-signature", "--format=%cs", commit)

    def is_clean(self) -> bool:
        return not self.run("status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none")

    def export(self, commit: str, tree: Path) -> None:
        """Through an index of its own, so the repository is only read. `git archive` would drop marked files."""
        tree.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            settings = [f"--work-tree={tree}", "-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false"]
            command = ["read-tree", "--reset", "-u", "--no-recurse-submodules", commit]
            self.run(*settings, *command, GIT_INDEX_FILE=f"{folder}/index")

    def submodule(self, commit: str, path: str) -> tuple[str, str] | None:
        """The URL and the commit of the submodule at a path, if there is one."""
        entry = self.run("ls-tree", commit, "--", path).split()
        if entry[1:2] != ["commit"]:
            return None
        listing = self.run("config", "--blob", f"{commit}:.gitmodules", "--list").splitlines()
        settings = {key: value for key, _, value in (line.partition("=") for line in listing)}
        sections = [
            key.removesuffix(".path") for key, value in settings.items() if key.endswith(".path") and value == path
        ]
        url = settings.get(f"{sections[0]}.url") if sections else None
        return (url, entry[2]) if url else None
