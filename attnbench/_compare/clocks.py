"""What the recorded clocks say of a run. A GPU may slow itself by a third under load, and give no reason."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator

from attnbench._model.result import Round
from attnbench._model.run import Run

# A sound GPU reads 10 % low after an odd long burst, which makes a scatter of under 1 %. One that sags has over 20 %.
_STEADY_SCATTER = 0.02
_LOW_CLOCK = 0.95  # of the top one
# Back to back, the clock follows the power limit, and moves a time by this much.
_SUSTAINED_SCATTER = 0.04


def scatter(run: Run) -> float:
    """How far the clock may have moved its times, as a standard deviation of their logs.

    It is of the whole run, since the clock is read after a burst, and has often recovered by then.
    """
    if run.method.sustained:
        return _SUSTAINED_SCATTER
    clocks = _clocks(run) or [1]
    top = max(clocks)
    return math.sqrt(statistics.fmean(math.log(top / clock) ** 2 for clock in clocks))


def warnings(run: Run) -> Iterator[str]:
    if run.method.sustained:
        return
    rounds = _rounds(run)
    if throttled := [each for each in rounds if each.throttle]:
        reasons = ", ".join(sorted({reason for each in throttled for reason in each.throttle}))
        yield f"{len(throttled)} of {len(rounds)} rounds stayed throttled when taken again ({reasons})."
    if scatter(run) > _STEADY_SCATTER:
        clocks = _clocks(run)
        top = max(clocks)
        share = f"{sum(clock < _LOW_CLOCK * top for clock in clocks)} of {len(rounds)} rounds"
        yield f"the clock sagged in {share}, from {top} to as little as {min(clocks)} MHz, so any time may be too long."


def _clocks(run: Run) -> list[int]:
    return [each.sm_mhz for each in _rounds(run) if each.sm_mhz]


def _rounds(run: Run) -> list[Round]:
    return [each for result in run.results for each in result.rounds]
