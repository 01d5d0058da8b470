import json
from pathlib import Path

import pytest

pytestmark = pytest.mark.integration

SCRIPT = Path(__file__).with_name("simulated_gpu.py")


@pytest.fixture(scope="module")
def rounds(python_with_torch):
    return json.loads(python_with_torch(SCRIPT))


@pytest.mark.parametrize(("name", "device_us", "host_us"), [("slow to launch", 30, 500), ("long", 24000, 50)])
def test_launching_is_recorded_apart_from_the_time_and_from_setting_up(rounds, name, device_us, host_us):
    assert (rounds[name]["typical_us"], rounds[name]["host_us"]) == pytest.approx((device_us, host_us))


def test_a_long_call_is_timed_without_throttling_the_gpu(rounds):
    taken = rounds["long"]
    assert (taken["typical_us"], taken["retaken"], taken["throttle"]) == (pytest.approx(24000), 0, [])
    assert taken["seconds"] < 0.6  # simulated ones: it never waited for the GPU to recover


def test_the_spin_counts_towards_the_pause_before_a_burst(rounds):
    taken = rounds["usual"]
    assert (taken["bursts"], len(taken["samples_us"])) == (3, 48)
    pauses_s = 3 * sum(taken["samples_us"]) / 1e6
    assert taken["slept_s"] < 0.7 * pauses_s
    assert taken["slept_s"] + sum(taken["spins_s"]) >= pauses_s
    assert rounds["slow to launch"]["slept_s"] == 0


def test_throttling_that_an_earlier_cell_caused_is_waited_out(rounds):
    taken = rounds["after a throttling one"]
    assert (taken["typical_us"], taken["sm_mhz"], taken["throttle"]) == (pytest.approx(15), 1980, [])


def test_throttling_that_never_ends_is_recorded(rounds):
    taken = rounds["always throttled"]
    assert (taken["retaken"], taken["sm_mhz"], taken["throttle"]) == (3, 1800, ["power cap"])


def test_a_burst_that_the_host_queued_too_late_is_taken_again(rounds):
    taken = rounds["slower to launch after idling"]
    assert (max(taken["samples_us"]), taken["retaken"]) == (pytest.approx(14), 1)
    assert rounds["slow to launch"]["retaken"] == 0


@pytest.mark.parametrize("name", ["synchronises", "fills the launch queue"])
def test_a_call_that_waits_for_the_device_has_its_spin_lengthened_only_once(rounds, name):
    usual, longer, *later = rounds[name]["spins_s"]
    assert (rounds[name]["retaken"], later) == (1, [longer, longer])
    assert longer > usual


def test_one_long_stall_of_the_host_does_not_become_the_length_of_every_spin(rounds):
    taken = rounds["stopped for a second"]
    assert (max(taken["samples_us"]), taken["retaken"]) == (pytest.approx(14), 1)
    assert max(taken["spins_s"]) < 0.05


@pytest.mark.parametrize("name", ["stalls in every burst", "stalls while sizing the bursts"])
def test_stalls_of_the_host_stay_out_of_the_time(rounds, name):
    assert rounds[name]["typical_us"] == pytest.approx(14)


def test_the_spin_grows_again_for_a_host_that_is_only_slow(rounds):
    taken = rounds["far slower after idling"]
    assert (max(taken["samples_us"]), taken["retaken"]) == (pytest.approx(14), 2)
