import math
import random

import pytest

from attnbench._diff.findings import Kind
from attnbench._diff.speed import Judge
from attnbench._diff.student import critical_value
from tests.records.builders import result

JUDGE = Judge(0.02, cells=40, gpu=True, interleaved=True)


def verdict(before, after, judge=JUDGE):
    return judge.verdict(judge.change(result(times=before), result(times=after)))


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
        change = judge.change(result(times=[500]), result(times=[500]))
        return change.high - change.low

    others = [Judge(0.02, 40, True, False), Judge(0.02, 4000, True, True), Judge(0.02, 40, False, True)]
    assert all(width(judge) > 1.3 * width(JUDGE) for judge in others)


@pytest.mark.parametrize("noise", [0.002, 0.01, 0.03])
def test_noise_alone_is_not_called_a_change(noise):
    rng, judge = random.Random(0), Judge(0.02, cells=200, gpu=True, interleaved=True)
    verdicts = []
    for _ in range(200):
        sides = [[500 * math.exp(rng.gauss(0, noise)) for _ in range(10)] for _ in range(2)]
        open_at = [judge.is_open(*(result(times=side[:count]) for side in sides)) for count in range(3, 10)]
        rounds = 3 + [*open_at, False].index(False)
        verdicts.append(verdict(sides[0][:rounds], sides[1][:rounds], judge))
    assert not {Kind.SLOWER, Kind.FASTER} & set(verdicts)


def test_the_times_shown_agree_with_the_change():
    change = JUDGE.change(result(times=[400, 474, 700]), result(times=[390, 484, 600]))
    assert change.ratio < 1
    assert change.after_us < change.before_us
