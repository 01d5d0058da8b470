from types import SimpleNamespace

import pytest

from attnbench._runner.profiling import Span, wall_seconds, worker_seconds
from attnbench._runner.time_left import TimeLeft, Timing


@pytest.fixture
def clock():
    return SimpleNamespace(now=0.0)


def expecting(clock, jobs, timings=None, **queues):
    left = TimeLeft(jobs, lambda: clock.now)
    left.expect({name: (name[0], steps) for name, steps in queues.items()}, timings or {})
    return left


def test_the_longest_process_counts_however_many_cores_are_free(clock):
    assert expecting(clock, 16, a=[10, 10], b=[1]).seconds() == 20
    assert expecting(clock, 1, a=[10, 10], b=[1]).seconds() == 21


def test_a_backend_that_is_slower_than_guessed_raises_only_its_own_estimate(clock):
    left = expecting(clock, 1, a=[3, 10], b=[10])
    with left.step("a"):
        clock.now += 9
    assert left.seconds() == 20 + 10


def test_a_step_that_is_overdue_is_not_nearly_done(clock):
    left = expecting(clock, 1, a=[1])
    with left.step("a"):
        clock.now += 200
        assert left.seconds() == 60


def test_rounds_count_at_the_pace_of_those_taken(clock):
    left = expecting(clock, 1, {"a": Timing(1090)})
    for _ in range(990):
        with left.round("a"):
            clock.now += 1
    assert left.seconds() == pytest.approx(100, rel=0.02)


def test_cells_that_cannot_be_timed_leave_no_rounds(clock):
    left = expecting(clock, 1, {"compiled": Timing(1000, later_s=60), "native": Timing(100)})
    for _ in range(25):
        left.prepared("compiled", to_be_timed=False)
        left.prepared("native", to_be_timed=True)
    assert left.seconds() == pytest.approx(4 + 1, abs=0.05)


def test_work_done_at_once_shares_the_wall_time():
    spans = [Span(0, 4, {"compiling": 3, "checking": 1}, "a"), Span(2, 6, {"timing": 4}, "b")]
    assert wall_seconds(spans, 0, 7) == {"compiling": 2.25, "checking": 0.75, "timing": 3, "other": 1}
    assert worker_seconds(spans) == {"a": {"compiling": 3, "checking": 1}, "b": {"timing": 4}}
