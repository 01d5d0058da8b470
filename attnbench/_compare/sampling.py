"""How far a change may be off, by the range of its own samples. Some kernels take one of two times at random."""

from __future__ import annotations

import math
import statistics
from typing import NamedTuple

from attnbench._model.result import Result, Round

# Between two events, the samples of even the shortest kernel scatter by this much either way.
RESOLUTION_US = 1.0


class Spread(NamedTuple):
    """In logs. The two are kept apart, since a tail of slow calls is no reason to doubt a slowdown."""

    down: float = 0.0
    up: float = 0.0


def of_ratio(before: Result, after: Result) -> Spread:
    old, new = _of_result(before), _of_result(after)
    return Spread(math.hypot(new.down, old.up), math.hypot(new.up, old.down))


def _of_result(result: Result) -> Spread:
    downs, ups = zip(*map(_of_round, result.rounds), strict=True)
    return Spread(statistics.fmean(downs), statistics.fmean(ups))


def _of_round(taken: Round) -> Spread:
    """As far as its deciles, since the rarer of two times may be the usual one in another run. One outlier is none."""
    samples, typical = sorted(taken.samples_us), taken.typical_us
    cut = max(len(samples) // 10, 1)
    kept = samples[cut:-cut] or [typical]
    low, high = min(kept[0] + RESOLUTION_US, typical), max(kept[-1] - RESOLUTION_US, typical)
    return Spread(math.log(typical / low), math.log(high / typical))
