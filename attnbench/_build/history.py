"""The commits that a bisection searches."""

from __future__ import annotations

from attnbench._errors import InputError
from attnbench._build.git import Repository
from attnbench._build.moved_pins import pinned_commit
from attnbench._build.recipe import Report
from attnbench._build.request import Request
from attnbench._build.source import existing_path
from attnbench._build.source import local_commit
from attnbench._build.source import no_such_ref
from attnbench._build.source import origin_of
from attnbench._build.source import remote_of


def commits_between(request: Request, good_ref: str, bad_ref: str, report: Report = lambda _: None) -> list[str]:
    """From the good commit to the bad, both included, along first parents. Either may be the newer.

    An empty ref stands for what the request would build by itself: the pin, or a local repository's HEAD.
    """
    request = request.with_variables()
    refs = [Request(request.recipe, ref=ref).ref or request.ref for ref in (good_ref, bad_ref)]
    repository, (good, bad) = _resolve(request, refs, report)
    if good == bad:
        return [good]
    if line := _descent(repository, good, bad):
        return line
    if line := _descent(repository, bad, good):
        return line[::-1]
    bases = repository.run("rev-list", "--boundary", f"{good}...{bad}").split()
    base = next((commit[1:13] for commit in bases if commit.startswith("-")), "")
    fix = f" Try their common ancestor, {base}, as one end." if base else ""
    raise InputError(f"Neither of {good_ref or good} and {bad_ref or bad} descends from the other.{fix}")


def _resolve(request: Request, refs: list[str], report: Report) -> tuple[Repository, list[str]]:
    if path := existing_path(request):
        repository = Repository(path)
        if not repository.exists:
            raise InputError(f"{path} is not a git repository, so it has no commits to search. Give a clone.")
        return repository, [local_commit(repository, ref or "HEAD") for ref in refs]
    remote = remote_of(request, report)
    remote.fetch_history()
    commits = []
    for ref in (ref or pinned_commit(request) for ref in refs):
        commits.append(remote.fetch(ref))
        if not commits[-1]:
            raise no_such_ref(origin_of(request), ref)
    return remote.copy, commits


def _descent(repository: Repository, older: str, newer: str) -> list[str]:
    """Empty unless `older` is an ancestor. If it lies on a merged branch, the line goes on from the merge."""
    descendants = set(repository.run("rev-list", "--ancestry-path", f"{older}..{newer}").split())
    line = repository.run("rev-list", "--first-parent", "--reverse", f"{older}..{newer}").split()
    return [older, *(commit for commit in line if commit in descendants)] if descendants else []
