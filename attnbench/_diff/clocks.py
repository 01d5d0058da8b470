"""What the recorded clocks say of a run. A card may slow itself by half under load, and give no reason."""

from __future__ import annotations

import math
import statistics

from attnbench._records.result import Round
from attnbench._records.run import Run

# After a long burst, a sound card may read 3 % below its top.
_LOWEST_STEADY = 0.95
# Back to back, the clock follows the power limit, and moves a time by this much.
_SUSTAINED_SCATTER = 0.04


def scatter(run: Run) -> float:
    """How far the clock may have moved its times, as a standard deviation of their logs.

    It is of the whole run, since the clock is read after a burst, and has often recovered by then.
    """
    if run.method.sustained:
        return _SUSTAINED_SCATTER
    clocks = [each.sm_mhz for each in _rounds(run) if each.sm_mhz] or [1]
    top = max(clocks)
    return math.sqrt(statistics.fmean(math.log(top / clock) ** 2 for clock in clocks))


def warning(run: Run) -> str:
    rounds = [] if run.method.sustained else _rounds(run)
    clocks = [each.sm_mhz for each in rounds if each.sm_mhz]
    top = max(clocks, default=0)
    slowed = [each for each in rounds if each.throttle or (each.sm_mhz or top) < _LOWEST_STEADY * top]
    if not slowed:
        return ""
    reasons = sorted({reason for each in slowed for reason in each.throttle})
    signs = ", ".join([*reasons, *[f"from {top} to {min(clocks, default=0)} MHz"] * (len(set(clocks)) > 1)])
    return f"the card slowed itself in {len(slowed)} of {len(rounds)} rounds ({signs}), so any time may be too long."


def _rounds(run: Run) -> list[Round]:
    return [each for result in run.results for each in result.rounds]
