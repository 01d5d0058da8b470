"""How far a time may be off, by the scatter of its own samples. Some kernels take one of two times at random."""

from __future__ import annotations

import statistics

from attnbench._model.result import BURSTS, Result, Round

# Between two events, the samples of even the shortest kernel scatter by this much either way.
RESOLUTION_US = 1.0
_NORMAL_DECILE_RANGE = 2.56


def variance(before: Result, after: Result) -> float:
    """Of the log of the ratio of their times on a GPU."""
    return sum(sum(map(_of_round, side.rounds)) / len(side.rounds) ** 2 for side in (before, after))


def _of_round(taken: Round) -> float:
    """By deciles, since the rarer of two times may be the usual one in another run.

    A burst counts as one sample, since such a kernel may keep to one of them for a whole burst.
    """
    if len(taken.samples_us) < 2:
        return 0.0
    low, *_, high = statistics.quantiles(taken.samples_us, n=10, method="inclusive")
    scatter = max(high - low - RESOLUTION_US, 0.0) / _NORMAL_DECILE_RANGE / taken.typical_us
    return scatter**2 / (taken.bursts or (BURSTS if taken.process is None else 1))
