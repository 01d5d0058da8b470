"""From a request to an exact revision, whose files can be had when a build needs them."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urljoin

import filelock

from attnbench._build import catalog, git, trees
from attnbench._build.catalog import RECIPES, Request, pinned_commit
from attnbench._build.git import GitError, Remote, Repository
from attnbench._build.pins import Pin
from attnbench._build.recipe import BuildError
from attnbench._cache import Report, sources_dir
from attnbench._errors import InputError
from attnbench._files import user_path
from attnbench._privacy import without_secrets

_URL = re.compile(r"[a-z][a-z+]*://|[\w.-]+@[\w.-]+:")


@dataclass(frozen=True)
class Source:
    revision: str  # a commit, or the hash of a folder's or an archive's content
    date: str  # the commit's; empty for plain files
    export: Callable[[Path, Sequence[str]], None]  # writes a private copy to a new folder, with these submodules


def fetch(request: Request, report: Report) -> Source:
    request = request.with_variables()
    recipe = RECIPES[request.recipe]
    ref = request.ref or ("" if local_path(request) else pinned_commit(request))
    date = catalog.date_of_built(recipe.name, ref)
    if date is None:
        source = _resolve(request, ref, report)
    else:
        # Built before, so the source may never be needed again.
        source = Source(ref, date, lambda tree, nested: _resolve(request, ref, report).export(tree, nested))
    what = f"commit {source.revision[:12]} of {source.date}" if source.date else f"files with hash {source.revision}"
    pinned = ", the pin" if source.revision == pinned_commit(request) else ""
    report(f"{recipe.name}: {what}{pinned}, from {origin_of(request)}")
    return source


def move_pin(request: Request, report: Report) -> Path | None:
    """To the head of the source's main branch. Gives the file that holds the pin, or None where no pin applies."""
    request = request.with_variables()
    if request.ref:
        raise InputError(
            f"{request.recipe} is built at {request.ref}, and not at its pin. To move the pin, leave out @REF and "
            f"unset {request.variable('REF')}."
        )
    if path := existing_path(request):
        report(f"{request.recipe}: {path} is built as it stands, and has no pin. Run `git pull` in it.")
        return None
    remote = remote_of(request, report)
    commit = remote.fetch("refs/heads/main") or remote.fetch("HEAD")
    if not commit:
        raise no_such_ref(origin_of(request), "main")
    date = remote.copy.date(commit)
    file = catalog.save_pin(request, commit, date)
    report(f"{request.recipe}: the pin is now commit {commit} of {date}, the head of {origin_of(request)}")
    return file


def origin_of(request: Request) -> str:
    return without_secrets(request.source or RECIPES[request.recipe].pin.url)


def local_path(request: Request) -> Path | None:
    return user_path(request.source).absolute() if request.source and not _URL.match(request.source) else None


def existing_path(request: Request) -> Path | None:
    path = local_path(request)
    if path and not path.exists():
        raise BuildError(f"The source of {request.recipe}, {path}, does not exist.\n{_source_fix(request)}")
    return path


def remote_of(request: Request, report: Report) -> Remote:
    return Remote(request.source or RECIPES[request.recipe].pin.url, _source_fix(request), report)


def local_commit(repository: Repository, ref: str) -> str:
    """In a clone, most branches exist only as the remote's."""
    commit = repository.commit(ref) or repository.commit(f"origin/{ref}")
    if not commit:
        raise no_such_ref(str(repository.path), ref)
    return commit


def no_such_ref(origin: str, ref: str) -> InputError:
    return InputError(f"{origin} has no branch, tag or commit {ref!r}. Name one that it has.")


def _source_fix(request: Request) -> str:
    name = RECIPES[request.recipe].pin.name
    return f"Set {request.variable('SOURCE')} to a mirror's URL, or to a local clone, folder or archive of {name}."


def _resolve(request: Request, ref: str, report: Report) -> Source:
    path = existing_path(request)
    if path is None:
        return _from_remote(request, ref, report)
    try:
        return _from_path(path, request, ref, report)
    except OSError as error:
        raise BuildError(f"Cannot read the source of {request.recipe}: {error}") from None


def _from_remote(request: Request, ref: str, report: Report) -> Source:
    remote, pin = remote_of(request, report), RECIPES[request.recipe].pin
    if not request.source and ref == pin.commit and (submodule := _pinned_submodule(pin, remote)):
        return _from_commit(submodule, ref, remote)
    commit = remote.fetch(ref)
    if not commit and not request.ref:
        raise BuildError(
            f"{origin_of(request)} lacks the pinned commit {ref}. "
            f"Name a branch, tag or commit that it has, in {request.variable('REF')}."
        )
    if not commit:
        raise no_such_ref(origin_of(request), ref)
    return _from_commit(remote.copy, commit, remote)


def _from_path(path: Path, request: Request, ref: str, report: Report) -> Source:
    repository = Repository(path)
    if repository.exists and (ref or not repository.has_work_tree or repository.is_clean()):
        return _from_commit(repository, local_commit(repository, ref or "HEAD"), remote_of(request, report))
    if path.is_dir():
        files = trees.list_files(path)
        source = Source(trees.content_hash(path, files), "", lambda tree, _: trees.copy_files(path, files, tree))
    elif trees.is_archive(path):
        source = Source(trees.file_hash(path), "", lambda tree, _: trees.unpack(path, tree))
    else:
        raise InputError(f"{path} is not a tar or zip archive.\n{_source_fix(request)}")
    if ref and ref != source.revision:
        raise InputError(f"{path} is not a git repository, so it has no {ref!r}. Give a clone, or leave the ref out.")
    return source


def _from_commit(repository: Repository, commit: str, origin: Remote) -> Source:
    return Source(commit, repository.date(commit), functools.partial(_export, repository, commit, origin))


def _export(repository: Repository, commit: str, origin: Remote, tree: Path, nested: Sequence[str]) -> None:
    repository.export(commit, tree)
    for path in nested:
        if submodule := repository.submodule(commit, path):
            url, wanted = submodule
            holder = Repository(repository.path / path)
            if not holder.commit(wanted):
                holder = _fetch_submodule(
                    urljoin(f"{origin.url}/", url) if url.startswith(".") else url, wanted, origin
                )
            holder.export(wanted, tree / path)


def _fetch_submodule(url: str, commit: str, origin: Remote) -> Repository:
    remote = Remote(url, f"The source needs it as a submodule. {origin.fix} Include the submodule.", origin.report)
    if not remote.fetch(commit):
        raise BuildError(f"{url} lacks the commit {commit}.\n{remote.fix}")
    return remote.copy


def _pinned_submodule(pin: Pin, remote: Remote) -> Repository | None:
    """The submodule, cloned now if need be. None means that the pin is to be fetched into the cache."""
    checkout, path = Repository(catalog.CHECKOUT), f"submodules/{pin.name}"
    submodule = Repository(checkout.path / path)
    if not checkout.has_work_tree or not submodule.path.is_dir():
        return None
    # One that is there already stays at whatever commit the user left it.
    if not submodule.exists and not remote.copy.commit(pin.commit):
        remote.look_up("HEAD")
        remote.report(f"Cloning {path}")
        sources_dir().mkdir(parents=True, exist_ok=True)
        try:
            with filelock.FileLock(sources_dir() / "submodules.lock"):
                # --checkout overrides `update = none`, which keeps pip and uv from cloning them all.
                git.over_network("-C", checkout.path, "submodule", "update", "--init", "--checkout", "--depth=1", path)
        except GitError as error:
            remote.report(f"Could not clone {path} ({error}), so the pin goes into the cache")
    return submodule if submodule.commit(pin.commit) else None


def commits_between(request: Request, good_ref: str, bad_ref: str, report: Report = lambda _: None) -> list[str]:
    """From the good commit to the bad, both included, along first parents. Either may be the newer.

    An empty ref stands for what the request would build by itself: the pin, or a local repository's HEAD.
    """
    request = request.with_variables()
    refs = [Request(request.recipe, ref=ref).ref or request.ref for ref in (good_ref, bad_ref)]
    repository, (good, bad) = _commits_of(request, refs, report)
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


def _commits_of(request: Request, refs: list[str], report: Report) -> tuple[Repository, list[str]]:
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
