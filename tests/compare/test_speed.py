import math
import random
from collections import Counter

import pytest

from attnbench._compare.findings import Kind
from attnbench._compare.speed import Judge, critical_value
from attnbench._runner.rounds import Schedule
from tests.model.builders import result

JUDGE = Judge(0.02, cells=40, gpu=True, interleaved=True)


def verdict(before, after, judge=JUDGE):
    return judge.weigh(result(times=before), result(times=after))[0]


@pytest.mark.parametrize(
    ("risk", "freedom", "published"),
    [(0.05, 1, 12.706), (0.05, 2, 4.303), (0.01, 11, 3.106), (0.001, 10, 4.587), (0.001, 30, 3.646)],
)
def test_critical_values_match_the_tables(risk, freedom, published):
    assert critical_value(risk, freedom) == pytest.approx(published, abs=1e-3)


@pytest.mark.parametrize(
    ("factor", "expected"),
    [(1.0, None), (1.005, None), (1.018, Kind.INCONCLUSIVE), (1.03, Kind.SLOWER), (0.9, Kind.FASTER)],
)
def test_steady_rounds(factor, expected):
    assert verdict([500] * 3, [500 * factor] * 3) is expected


def test_drift_that_hits_both_sides_cancels():
    assert verdict([500, 550, 600], [501, 549, 601]) is None


def test_a_disturbed_round_opens_the_verdict_and_more_rounds_close_it():
    assert JUDGE.is_open(result(times=[500] * 3), result(times=[500, 700, 500]))
    assert verdict([500] * 3, [500, 700, 500]) is Kind.INCONCLUSIVE
    assert verdict([500] * 7, [500, 700, 500, 501, 499, 500, 500]) is None


def test_a_change_needs_confirming_and_no_change_does_not():
    assert JUDGE.is_open(result(times=[500] * 3), result(times=[512] * 3))
    assert not JUDGE.is_open(result(times=[500] * 5), result(times=[512] * 5))
    assert not JUDGE.is_open(result(times=[500] * 3), result(times=[500] * 3))


def test_a_change_below_the_timers_resolution_is_none():
    assert verdict([5.0] * 3, [5.25] * 3) is None


def test_intervals_widen_for_stored_runs_for_many_cells_and_on_a_cpu():
    def width(judge):
        _, change = judge.weigh(result(times=[500]), result(times=[500]))
        return change.high - change.low

    others = [Judge(0.02, 40, True, False), Judge(0.02, 4000, True, True), Judge(0.02, 40, False, True)]
    assert all(width(judge) > 1.3 * width(JUDGE) for judge in others)


def simulated(time_us, scatter, factor=1.0):
    """The verdicts of 200 cells, each with as many rounds as the schedule gives it. `scatter` is one side's."""
    rng, judge = random.Random(0), Judge(0.02, cells=200, gpu=True, interleaved=True)
    schedule, verdicts = Schedule(sides=2, rounds=0, gpu=True, threshold=0.02), Counter()
    for _ in range(judge.cells):
        sides = [
            [time_us * each * math.exp(rng.gauss(0, scatter)) for _ in range(schedule.most)] for each in (1, factor)
        ]
        for rounds in range(schedule.sure, schedule.most + 1):
            results = [result(times=side[:rounds]) for side in sides]
            if not judge.is_open(*results):
                break
        verdicts[judge.weigh(*results)[0]] += 1
    return verdicts


@pytest.mark.parametrize("scatter", [0.002, 0.01, 0.03])
def test_noise_alone_is_not_called_a_change(scatter):
    assert not {Kind.SLOWER, Kind.FASTER} & set(simulated(500, scatter))


# As an H200 shows it: the shorter the call, the more its launches count.
SCATTERS = [(23, 0.015), (86, 0.011), (313, 0.006)]


@pytest.mark.parametrize(("time_us", "scatter"), SCATTERS)
def test_unchanged_cells_are_settled_however_many_there_are(time_us, scatter):
    assert simulated(time_us, scatter)[None] >= 190


@pytest.mark.parametrize(("time_us", "scatter"), SCATTERS)
def test_half_as_much_again_as_the_threshold_hardly_ever_passes_for_unchanged(time_us, scatter):
    assert simulated(time_us, scatter, 1 + 1.5 * max(0.02, 1 / time_us))[None] <= 2


def test_single_runs_of_a_short_call_may_differ_by_the_pace_of_their_launches():
    stored = Judge(0.02, cells=40, gpu=True, interleaved=False)
    assert verdict([45.0], [47.2], stored) is Kind.INCONCLUSIVE
    assert verdict([450], [472], stored) is Kind.SLOWER


def test_the_times_shown_agree_with_the_change():
    _, change = JUDGE.weigh(result(times=[400, 474, 700]), result(times=[390, 484, 600]))
    assert change.ratio < 1
    assert change.after_us < change.before_us


@pytest.mark.parametrize(
    ("rounds", "after", "expected"),
    [(1, 145, Kind.INCONCLUSIVE), (1, 222, Kind.INCONCLUSIVE), (1, 300, Kind.SLOWER), (5, 145, Kind.SLOWER)],
)
def test_one_round_on_a_cpu_may_have_had_a_busy_neighbour(rounds, after, expected):
    """The first figures are of one environment against itself."""
    assert verdict([89] * rounds, [after] * rounds, Judge(0.02, cells=1, gpu=False, interleaved=True)) is expected
