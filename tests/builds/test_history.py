from __future__ import annotations

from pathlib import Path

import pytest

from attnbench._build.catalog import Request
from attnbench._build.source import commits_between, fetch
from attnbench._errors import InputError
from tests.builds.standin import commit, git, make_standin


def test_commits_run_from_good_to_bad_whichever_is_newer(tmp_path: Path) -> None:
    commits = make_standin(tmp_path / "triton", ("3.2.0", "broken", "3.4.0", "3.6.0"))
    request = Request("triton", str(tmp_path / "triton"))
    assert commits_between(request, "v3.2.0", "v3.4.0") == commits[:3]
    assert commits_between(request, "", "broken") == commits[:0:-1]
    assert commits_between(request, "main", "v3.6.0") == commits[-1:]


def test_a_shallow_copy_is_deepened(tmp_path: Path) -> None:
    commits = make_standin(tmp_path / "triton", ("3.2.0", "3.4.0", "3.6.0"))
    request = Request("triton", (tmp_path / "triton").as_uri(), "main")
    fetch(request, lambda _: None)
    assert commits_between(request, "v3.2.0", "main") == commits


def test_merged_branches_count_as_one_commit(tmp_path: Path) -> None:
    request, base = Request("triton", str(tmp_path)), commit(tmp_path, "Base")
    git(tmp_path, "switch", "--create", "side")
    side = commit(tmp_path, "Side")
    git(tmp_path, "switch", "main")
    before = commit(tmp_path, "Before the merge")
    with pytest.raises(InputError, match=f"Neither of side and main descends.*{base[:12]}"):
        commits_between(request, "side", "main")
    git(tmp_path, "merge", "side", "--message", "Merge")
    merge = git(tmp_path, "rev-parse", "HEAD")
    assert commits_between(request, base, "main") == [base, before, merge]
    assert commits_between(request, "side", "main") == [side, merge]


def test_plain_files_have_no_history(tmp_path: Path) -> None:
    with pytest.raises(InputError, match="no commits to search"):
        commits_between(Request("triton", str(tmp_path)), "a", "b")
