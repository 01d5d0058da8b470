from __future__ import annotations

import dataclasses
import shutil
import socket
import tarfile
import time
from pathlib import Path

import pytest

from attnbench._build import catalog
from attnbench._build import git as git_program
from attnbench._build.catalog import RECIPES, Request
from attnbench._build.recipe import BuildError
from attnbench._build.source import Source, fetch
from attnbench._errors import InputError
from tests.builds.files import snapshot, write
from tests.builds.standin import commit, git


@pytest.fixture
def repository(tmp_path: Path) -> Path:
    """Tag v1 holds `one`; main holds `two`."""
    folder = write(tmp_path / "upstream", {"file": "one", ".gitignore": "*.o\n"})
    commit(folder, "One", "2026-03-04")
    git(folder, "tag", "--annotate", "v1", "--message", "One")
    commit(write(folder, {"file": "two"}), "Two", "2026-05-06")
    return folder


def get(source: object = "", ref: str = "") -> Source:
    return fetch(Request("triton", str(source), ref), lambda _: None)


def exported(source: Source, tmp_path: Path, *nested: str) -> dict[str, bytes]:
    shutil.rmtree(tmp_path / "export", ignore_errors=True)
    source.export(tmp_path / "export/tree", nested)
    return snapshot(tmp_path / "export/tree")


def pin(monkeypatch: pytest.MonkeyPatch, repository: Path, ref: str) -> str:
    recipe, pinned = RECIPES["triton"], git(repository, "rev-parse", f"{ref}^{{commit}}")
    monkeypatch.setattr(recipe, "pin", dataclasses.replace(recipe.pin, url=repository.as_uri(), commit=pinned))
    return pinned


def test_the_pin_is_fetched_with_its_date_and_then_needs_no_network(
    repository: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    pinned, said = pin(monkeypatch, repository, "v1"), list[str]()
    assert fetch(Request("triton"), said.append).revision == pinned
    assert f"commit {pinned[:12]} of 2026-03-04, the pin" in said[-1]
    shutil.rmtree(repository)
    assert exported(get(), tmp_path)["file"] == b"one"


def test_a_checkout_clones_only_the_submodule_that_is_needed(
    repository: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    pinned, names = pin(monkeypatch, repository, "v1"), ("triton", "other")
    section = '[submodule "{0}"]\npath = submodules/{0}\nurl = {1}\nupdate = none\n'
    checkout = write(
        tmp_path / "checkout", {".gitmodules": "".join(section.format(n, repository.as_uri()) for n in names)}
    )
    commit(checkout, "Start")
    for name in names:
        (checkout / "submodules" / name).mkdir(parents=True)
        git(checkout, "update-index", "--add", "--cacheinfo", f"160000,{pinned},submodules/{name}")
    monkeypatch.setattr(catalog, "CHECKOUT", checkout)
    assert exported(get(), tmp_path)["file"] == b"one"
    assert (checkout / "submodules/triton/file").read_text() == "one"
    assert not list((checkout / "submodules/other").iterdir())


def test_a_source_out_of_reach_stops_with_the_cause_and_the_way_out() -> None:
    with pytest.raises(BuildError, match=r"(?s)Cannot fetch .*triton\.git: .*connect.*Set ATTNBENCH_SOURCE_TRITON"):
        get()


def test_a_host_that_never_answers_is_given_up(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(git_program, "ANSWER_WITHIN_S", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        started = time.monotonic()
        with pytest.raises(BuildError, match="no answer"):
            get(f"http://127.0.0.1:{silent.getsockname()[1]}/triton.git")
    assert time.monotonic() - started < 10


def test_a_password_in_the_address_is_not_shown(closed_address: str) -> None:
    with pytest.raises(BuildError) as caught:
        get(closed_address.replace("://", "://me:secret@"))
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("remote", [False, True])
def test_refs_of_every_kind(repository: Path, tmp_path: Path, remote: bool) -> None:
    source, first = repository.as_uri() if remote else repository, git(repository, "rev-parse", "HEAD~1")
    assert exported(get(source, "main"), tmp_path)["file"] == b"two"
    assert {get(source, ref).revision for ref in ("v1", first, first[:8], "main~1")} == {first}
    for missing in ("nonesuch", "0" * 40):
        with pytest.raises(InputError, match=f"no branch, tag or commit '{missing}'"):
            get(source, missing)


def test_a_branch_is_looked_up_every_time_and_never_taken_stale(repository: Path) -> None:
    get(repository.as_uri(), "main")
    newer = commit(repository, "Three")
    assert get(repository.as_uri(), "main").revision == newer
    shutil.rmtree(repository)
    with pytest.raises(BuildError, match="Cannot fetch"):
        get(repository.as_uri(), "main")


def test_a_mirror_without_the_pin_is_no_reason_to_build_something_else(repository: Path) -> None:
    with pytest.raises(BuildError, match=r"lacks the pinned commit.*ATTNBENCH_REF_TRITON"):
        get(repository.as_uri())


def test_a_local_repository_is_taken_as_it_stands_and_left_untouched(repository: Path, tmp_path: Path) -> None:
    before = snapshot(write(repository, {"old.o": "ignored"}))
    clean = get(repository)
    assert (clean.revision, clean.date) == (git(repository, "rev-parse", "HEAD"), "2026-05-06")
    assert exported(get(repository, "v1"), tmp_path)["file"] == b"one"
    assert snapshot(repository) == before

    edited = get(write(repository, {"file": "edited", "new": "file"}))
    assert edited.revision != clean.revision
    assert exported(edited, tmp_path) == {".gitignore": b"*.o\n", "file": b"edited", "new": b"file"}


def test_submodules_come_at_their_own_commits_and_only_on_request(repository: Path, tmp_path: Path) -> None:
    outer = write(tmp_path / "outer", {"top": ""})
    commit(outer, "Start")
    for path in ("csrc/needed", "unused"):
        git(outer, "-c", "protocol.file.allow=always", "submodule", "add", "../upstream", path)
    commit(outer, "Add submodules")
    commit(write(repository, {"file": "later"}), "Three")
    from_afar = exported(get(outer.as_uri(), "main"), tmp_path, "csrc/needed")
    assert from_afar["csrc/needed/file"] == b"two"
    assert "unused/file" not in from_afar
    shutil.rmtree(repository)
    shutil.rmtree(tmp_path / "cache")
    assert exported(get(outer), tmp_path, "csrc/needed") == from_afar


def test_a_folder_is_known_by_its_content_without_build_leftovers(tmp_path: Path) -> None:
    folder = write(tmp_path / "plain", {"setup.py": "", "src/build/kept.py": "a"})
    first = get(folder).revision
    assert get(write(folder, {"build/stale.o": "", "x.egg-info/PKG-INFO": ""})).revision == first
    assert set(exported(get(folder), tmp_path)) == {"setup.py", "src/build/kept.py"}
    assert get(write(folder, {"src/build/kept.py": "b"})).revision != first


@pytest.fixture(params=["this Python", "a Python without tar filters"])
def any_python(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    if request.param != "this Python":
        monkeypatch.delattr(tarfile, "data_filter", raising=False)


@pytest.mark.usefixtures("any_python")
@pytest.mark.parametrize("kind", ["gztar", "xztar", "zip"])
def test_an_archive_loses_its_top_folder(tmp_path: Path, kind: str) -> None:
    write(tmp_path / "packed", {"triton-1.0/setup.py": "script"})
    archive = shutil.make_archive(str(tmp_path / "source"), kind, tmp_path / "packed")
    assert exported(get(archive), tmp_path) == {"setup.py": b"script"}


@pytest.mark.usefixtures("any_python")
def test_an_archive_cannot_write_outside_its_folder(tmp_path: Path) -> None:
    with tarfile.open(tmp_path / "bad.tar", "w") as tar:
        tar.addfile(tarfile.TarInfo("../../escaped"))
    with pytest.raises(BuildError, match="Cannot unpack"):
        exported(get(tmp_path / "bad.tar"), tmp_path)
    assert not (tmp_path / "escaped").exists()


def test_bad_sources_are_named(tmp_path: Path) -> None:
    folder = write(tmp_path / "plain", {"notes.txt": "text"})
    with pytest.raises(BuildError, match=r"(?s)missing, does not exist.*ATTNBENCH_SOURCE_TRITON"):
        get(tmp_path / "missing")
    with pytest.raises(InputError, match="not a tar or zip archive"):
        get(folder / "notes.txt")
    with pytest.raises(InputError, match="not a git repository, so it has no 'main'"):
        get(folder, "main")
    with pytest.raises(InputError, match="cannot begin with a dash"):
        get(folder, "--all")


def test_variables_fill_in_what_the_request_leaves_open(repository: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("ATTNBENCH_SOURCE_TRITON", str(repository))
    monkeypatch.setenv("ATTNBENCH_REF_TRITON", "v1")
    assert (get().date, get(ref="main").date) == ("2026-03-04", "2026-05-06")
