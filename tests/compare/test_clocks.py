import pytest

from attnbench._compare.comparison import Rules, diff_runs
from attnbench._model.run import Method
from tests.model.builders import result, run
from tests.report.records import render_run

STEADY = [1980] * 286 + [1965, 1935, 1860, 1785]
# As an H200 read while it ran a third slower, and gave no reason.
SAGGING = [1980, 1980, 1830, 1395, 1980, 1860, 1980, 1200, 1980, 1710, 435, 1980]


def measured(time_us, clocks, throttle=(), comparison="", method=None):
    results = [result(case=f"1x2x{128 * (place + 1)}x64-fp16-fwd", times=[time_us] * 5) for place in range(len(clocks))]
    for each, clock in zip(results, clocks, strict=True):
        for taken in each.rounds:
            taken.sm_mhz, taken.throttle = clock, list(throttle)
    return run("env", results, comparison=comparison, method=method)


def diff(*runs):
    found = diff_runs(runs, Rules())
    return {finding.kind.value for finding in found.findings}, " ".join(found.comparisons[0].notes)


def test_a_sagging_clock_is_no_regression_between_stored_runs():
    kinds, notes = diff(measured(500, STEADY), measured(750, SAGGING))
    assert kinds == {"inconclusive"}
    assert "env #2: the clock sagged in 30 of 60 rounds, from 1980 to as little as 435 MHz" in notes


def test_a_steady_clock_excuses_nothing():
    kinds, notes = diff(measured(500, STEADY), measured(550, STEADY))
    assert (kinds, "sagged" in notes) == ({"slower"}, False)


def test_interleaved_rounds_share_their_clock():
    kinds, notes = diff(*(measured(time_us, SAGGING, comparison="together") for time_us in (500, 550)))
    assert (kinds, "sagged" in notes) == ({"slower"}, True)


def test_stored_sustained_runs_are_allowed_the_power_limits_scatter():
    kinds, notes = diff(*(measured(time_us, SAGGING, method=Method(sustained=True)) for time_us in (500, 550)))
    assert (kinds, "sagged" in notes) == ({"inconclusive"}, False)


@pytest.mark.parametrize("clocks", [[1965], [None]])
def test_a_single_run_tells_of_throttled_samples_that_it_kept(clocks):
    assert "5 of 5 rounds stayed throttled when taken again (heat)" in render_run(
        measured(500, clocks, ["heat"]), "markdown", []
    ).replace("\\", "")
