"""git repositories, here and elsewhere. git never prompts, and never hangs on a host that is out of reach."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import filelock

from attnbench._build.recipe import BuildError
from attnbench._cache import Report, sources_dir, text_digest
from attnbench._privacy import without_secrets
from attnbench._programs import guarded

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

COMMIT = re.compile(r"[0-9a-f]{40}")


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


@dataclass(frozen=True)
class Remote:
    url: str
    fix: str  # what the user can do when it is out of reach
    report: Report

    @property
    def copy(self) -> Repository:
        return Repository(sources_dir() / f"{text_digest(self.url)}.git")

    def fetch(self, ref: str) -> str:
        """Brings one commit into the copy, and returns it; or an empty string if the ref names none."""
        if COMMIT.fullmatch(ref) and self._holds(ref):
            return ref
        commit = self.look_up(ref) or ref
        if COMMIT.fullmatch(commit):
            # A server may refuse to send a commit by its hash, and the whole history is then the only way.
            with contextlib.suppress(BuildError):
                if not self._holds(commit):
                    shallow = [] if self._has_history() else ["--depth=1"]
                    self._download(commit[:12], *shallow, self.url, f"{commit}:refs/kept/{commit}")
                return commit
        elif not re.fullmatch(r"[0-9a-f]{4,39}|.*[~^].*", ref):  # neither a short hash nor the like of main~3
            return ""
        self.fetch_history()
        return self.copy.commit(commit)

    def look_up(self, ref: str) -> str:
        """Asks what a branch or tag names today. It is the first contact, so it has little time to answer."""
        with self._reaching():
            listing = over_network("ls-remote", self.url, ref, f"{ref}^{{}}", timeout=ANSWER_WITHIN_S)
        found = {name: commit for commit, name in re.findall(r"^([0-9a-f]{40})\t(\S+)$", listing, re.MULTILINE)}
        names = (
            f"{prefix}{ref}{peeled}" for prefix in ("", "refs/", "refs/tags/", "refs/heads/") for peeled in ("^{}", "")
        )
        return next((found[name] for name in names if name in found), "")

    def fetch_history(self) -> None:
        self.look_up("HEAD")
        deepen = ["--unshallow"] if (self.copy.path / "shallow").exists() else []
        self._download(
            "the history", *deepen, "--prune", self.url, "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"
        )

    def _has_history(self) -> bool:
        return self.copy.exists and bool(self.copy.run("for-each-ref", "--count=1", "refs/heads"))

    def _holds(self, commit: str) -> bool:
        """Reachable from a ref, and so whole: an interrupted fetch may leave a commit without its files."""
        return bool(self.copy.commit(commit) and self.copy.run("for-each-ref", "--count=1", "--contains", commit))

    def _download(self, what: str, *arguments: str) -> None:
        self.report(f"Fetching {what} from {without_secrets(self.url)}")
        self.copy.path.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self.copy.path.with_suffix(".lock")), self._reaching():
            for stale in self.copy.path.rglob("*.lock"):  # of a git that was killed
                stale.unlink()
            self.copy.run("init", "--quiet", "--bare")
            over_network("-C", self.copy.path, "-c", "gc.auto=0", "fetch", "--quiet", "--no-tags", *arguments)
            (self.copy.path / "FETCH_HEAD").unlink(missing_ok=True)  # it holds the address, with any token in it

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except GitError as error:
            raise BuildError(f"Cannot fetch {self.url}: {error}.\n{self.fix}") from None
