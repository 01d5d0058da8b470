"""A repository elsewhere, and our partial copy of it in the cache."""

from __future__ import annotations

import contextlib
import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

import filelock

from attnbench._build import git
from attnbench._build.git import GitError
from attnbench._build.git import Repository
from attnbench._build.recipe import BuildError
from attnbench._build.recipe import Report
from attnbench._build.store import sources_dir
from attnbench._privacy import without_secrets

COMMIT = re.compile(r"[0-9a-f]{40}")


@dataclass(frozen=True)
class Remote:
    url: str
    way_out: str  # what the user can do when it is out of reach
    report: Report

    @property
    def copy(self) -> Repository:
        return Repository(sources_dir() / f"{hashlib.sha256(self.url.encode()).hexdigest()[:16]}.git")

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
            listing = git.over_network("ls-remote", self.url, ref, f"{ref}^{{}}", timeout=git.ANSWER_WITHIN_S)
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
            git.over_network("-C", self.copy.path, "-c", "gc.auto=0", "fetch", "--quiet", "--no-tags", *arguments)
            (self.copy.path / "FETCH_HEAD").unlink(missing_ok=True)  # it holds the address, with any token in it

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except GitError as error:
            raise BuildError(f"Cannot fetch {self.url}: {error}.\n{self.way_out}") from None
