import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from attnbench._cache import ensure
from attnbench._errors import ExecutionError


def test_ctrl_c_leaves_nothing(cache):
    def fill(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ensure(cache / "env", fill, print)
    assert not (cache / "env").exists()


def test_what_a_kill_left_is_built_anew(cache):
    (cache / "env" / "half").mkdir(parents=True)
    folder = ensure(cache / "env", lambda folder: (folder / "whole").touch(), print)
    assert [path.name for path in folder.glob("[!.]*")] == ["whole"]


def test_a_second_builder_waits_and_takes_the_firsts_result(cache):
    filling, waiting, fills = threading.Event(), threading.Event(), []

    def fill(folder):
        filling.set()
        fills.append(waiting.wait(30))

    with ThreadPoolExecutor() as pool:
        first = pool.submit(ensure, cache / "env", fill, print)
        filling.wait(30)
        assert ensure(cache / "env", fill, lambda line: waiting.set()) == first.result()
    assert fills == [True]


def test_a_cache_that_cannot_be_written_names_the_variable(cache):
    cache.touch()
    with pytest.raises(ExecutionError, match="ATTNBENCH_CACHE"):
        ensure(cache / "env", print, print)
