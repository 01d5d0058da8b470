import os

import pytest

from attnbench._envs.environment import Environment
from attnbench._runner.guards import cache_index
from attnbench._runner.guards.scratch import Scratch
from attnbench._triton.inspection import durations


@pytest.fixture
def cache(write, tmp_path):
    for entry in "AB":
        write(f"triton/{entry}/fwd.ptx", "mma.sync")
    cache_index.record_new(tmp_path / "triton")
    return tmp_path / "triton"


def left_after_check(cache):
    cache_index.drop_damaged(cache)
    return sorted(entry.name for entry in cache.iterdir())


@pytest.mark.parametrize("content", ["", "mma", "xxxxxxxx", None])
def test_only_the_damaged_entry_goes(cache, content):
    file = cache / "A" / "fwd.ptx"
    file.unlink()
    if content is not None:
        file.write_text(content)
        os.utime(file, (1, 1))
    cache_index.record_new(cache)  # as another run may, which must not vouch for it
    assert left_after_check(cache) == ["B"]


def test_a_restored_copy_with_other_times_is_kept(cache):
    os.utime(cache / "A" / "fwd.ptx", (1, 1))
    assert left_after_check(cache) == ["A", "B"]


def test_a_new_compile_time_is_no_damage(cache, write):
    for seconds in ("2.90", "1.3"):
        write(f"triton/A/{durations.FILE}", seconds)
        cache_index.record_new(cache)
    assert left_after_check(cache) == ["A", "B"]


def test_an_unrecorded_entry_is_trusted_only_if_the_machine_has_not_gone_down_since(cache, write):
    write("triton/new/fwd.ptx", "")
    os.utime(write("triton/old/fwd.ptx", ""), (1, 1))
    assert left_after_check(cache) == ["A", "B", "new"]


@pytest.mark.parametrize("index", ["", "[]", '{"../x": [0, 0, 0]}', '{"A/fwd.ptx": 1}'])
def test_a_damaged_index_vouches_for_nothing(cache, index):
    cache.with_suffix(".json").write_text(index)
    assert left_after_check(cache) == []


def test_what_was_compiled_while_tmpdir_failed_is_not_kept(monkeypatch, write, tmp_path):
    monkeypatch.setenv("ATTNBENCH_CACHE", str(tmp_path))
    (tmp_path / "tmp").mkdir()
    cache = write("compiled/toolchain/triton_cache_dir/earlier/fwd.cubin", "whole").parents[1]
    cache_index.record_new(cache)
    scratch = Scratch(Environment("env", "python", variables={"TMPDIR": str(tmp_path / "tmp")}))
    scratch.open("toolchain")
    write(cache / "new" / "fwd.cubin", "cut")
    (tmp_path / "tmp").rmdir()
    assert scratch.moved_from_faulty(scratch.current)
    scratch.close()
    assert left_after_check(cache) == ["earlier"]
