"""Rounds that share processes, with noise as an H200 shows it."""

import itertools
import math
import random
from collections import Counter

import pytest

from attnbench._compare.comparison import Rules, diff_runs
from attnbench._compare.findings import Kind
from attnbench._model.result import Round
from attnbench._model.wording import Note
from attnbench._runner.rounds import Schedule
from tests.model.builders import result, run

SCHEDULE, CELLS = Schedule(sides=2, rounds=0, gpu=True, threshold=0.02), 1000
# The time, and the scatter of a ratio by burst and by process, and what going first adds.
NOISE = [(28, 0.012, 0.012, 0.005), (50, 0.01, 0.01, 0.013), (180, 0.006, 0.002, 0.007), (500, 0.003, 0.001, 0.001)]


def sides(time_us, *processes):
    """Each process is a list of ratios."""
    before, after = result(times=[1]), result(times=[1])
    before.rounds, after.rounds = [], []
    for ratios in processes:
        first = len(after.rounds)
        for index, ratio in enumerate(ratios, first):
            before.rounds.append(Round([time_us], index, process=first))
            after.rounds.append(Round([time_us * ratio], index, process=first))
    return [before, after]


def verdict(results):
    return SCHEDULE.judge(CELLS).weigh(*results)[0]


def simulated(noise, factor, cells):
    (time_us, by_burst, by_process, by_order), rng, verdicts = noise, random.Random(0), Counter()
    for _ in range(cells):
        processes = []
        for index in itertools.count():
            if index % (2 if time_us < 100 else 4) == 0:
                processes.append([])
                own = rng.gauss(0, by_process)
            processes[-1].append(factor * math.exp(own + rng.gauss(0, by_burst) + by_order * (-1) ** index))
            if SCHEDULE.next_round(results := sides(time_us, *processes), CELLS) is None:
                break
        verdicts[verdict(results)] += 1
    return verdicts


@pytest.mark.parametrize("noise", NOISE)
def test_unchanged_cells_are_settled(noise):
    assert simulated(noise, 1.0, 60) == {None: 60}


@pytest.mark.parametrize("noise", NOISE)
def test_half_as_much_again_as_the_threshold_never_passes_for_unchanged(noise):
    verdicts = simulated(noise, 1 + 1.5 * max(0.02, 1 / noise[0]), 20)
    assert not verdicts[None]
    assert verdicts[Kind.SLOWER] >= 15


def test_a_change_needs_three_processes():
    assert SCHEDULE.next_round(sides(500, [1.1] * 4, [1.1] * 4), CELLS) == 8
    assert SCHEDULE.next_round(sides(500, [1.1] * 2, [1.1] * 2, [1.1]), CELLS) is None


def test_a_short_calls_change_needs_five_processes():
    """The first three are those of one backend against itself, on an H200."""
    lucky = [[1.006, 1.029, 1.045, 1.034], [1.083, 1.065], [1.052, 1.054]]
    assert verdict(sides(38, *lucky)) is not Kind.SLOWER
    assert SCHEDULE.next_round(sides(38, *[[1.1] * 4] * 4), CELLS) == 16
    assert SCHEDULE.next_round(sides(38, *[[1.1] * 2] * 5), CELLS) is None


def test_a_change_that_a_budget_left_unconfirmed_is_inconclusive():
    def kinds(*processes):
        runs = [run("env", [each]) for each in sides(500, *processes)]
        runs[1].notes.append(Note.BUDGET_SPENT_TIMING(seconds=1, unsettled="1 cell"))
        return [finding.kind for finding in diff_runs(runs, Rules()).findings]

    assert kinds([1.1] * 2) == kinds([1.4]) == [Kind.INCONCLUSIVE]
    assert kinds([1.4] * 2) == [Kind.SLOWER]
    assert kinds([1.1] * 2, [1.1] * 2, [1.1]) == [Kind.SLOWER]


@pytest.mark.parametrize(("rounds", "expected"), [(3, None), (20, 4)])
def test_a_resumed_run_may_fix_the_number_of_rounds(rounds, expected):
    assert Schedule(2, rounds, True, 0.02).next_round(sides(500, [1.1] * 4), CELLS) == expected


def test_what_one_process_has_of_its_own_is_no_change():
    assert verdict(sides(500, [1.08] * 4, [1.0] * 2, [1.0])) is Kind.INCONCLUSIVE


def test_the_order_of_the_sides_is_no_noise():
    assert verdict(sides(500, [1.03, 0.97] * 2)) is None
    assert verdict(sides(500, [1.03, 1.03, 0.97, 0.97])) is Kind.INCONCLUSIVE


def test_only_noise_gets_more_than_ten_rounds():
    assert SCHEDULE.next_round(sides(500, [1.019] * 2, [1.019] * 4, [1.019] * 4), CELLS) is None
    assert SCHEDULE.next_round(sides(50, [1.02] * 2, [0.99] * 4, [1.02] * 4), CELLS) == 10


@pytest.mark.parametrize("options", [{"threshold": 0.005}, {"rounds": 5}, {"sides": 1}])
def test_a_narrow_threshold_fixed_rounds_and_a_single_run_keep_fresh_processes(options):
    assert SCHEDULE.shares_processes
    assert not Schedule(**vars(SCHEDULE) | options).shares_processes


def of_two_times(rng, bursts):
    """As SDPA's flash kernel at 2x8x2240x64 on an H200, where some calls take one wave of programs less."""
    return [rng.gauss(112 if rng.random() < 0.3 else 133, 1) for _ in range(16 * bursts)]


def test_a_kernel_that_takes_one_of_two_times_gets_the_bursts_that_settle_it():
    rng, verdicts = random.Random(0), Counter()
    for _ in range(40):
        results = sides(1)
        for index in itertools.count():
            bursts = SCHEDULE.bursts(results, index, shared=True)
            for each in results:
                each.rounds.append(Round(of_two_times(rng, bursts), index, process=index // 4 * 4, bursts=bursts))
            if SCHEDULE.next_round(results, CELLS) is None:
                break
        verdicts[verdict(results)] += 1
    assert verdicts == {None: 40}


@pytest.mark.parametrize(
    ("schedule", "samples", "shared", "bursts"),
    [
        (SCHEDULE, [112, 133] * 8, True, 8),
        (SCHEDULE, [112, 133] * 8, False, 8),
        (SCHEDULE, [132, 133] * 8, True, 1),
        (SCHEDULE, [132, 133] * 8, False, 3),
        (SCHEDULE, [133] * 15 + [400], True, 1),
        (SCHEDULE, [13, 14] * 8, True, 1),
        (SCHEDULE, [4000], True, 1),
        (Schedule(sides=2, rounds=5, gpu=True, threshold=0.02), [112, 133] * 8, False, 3),
        (Schedule(sides=2, rounds=0, gpu=False, threshold=0.02), [112, 133] * 8, True, 1),
    ],
)
def test_both_sides_get_more_bursts_where_the_samples_of_earlier_rounds_scatter(schedule, samples, shared, bursts):
    results = sides(1)
    for each in results:
        each.rounds.append(Round(samples))
    assert schedule.bursts(results, 1, shared=shared) == bursts
    assert schedule.bursts(results, 0, shared=shared) == (1 if shared else 3)


@pytest.mark.parametrize(("taken", "wanted"), [(1, 1), (2, 3), (4, 6)])
def test_a_burst_of_fewer_calls_says_less(taken, wanted):
    results = sides(1)
    for each in results:
        each.rounds.append(Round([984, 1016] * 8, bursts=taken))
    assert SCHEDULE.bursts(results, 1, shared=True) == wanted
