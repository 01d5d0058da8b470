"""Decides whether a cell's time changed. The unit is the round, since processes vary more than samples do."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass

from attnbench._diff.findings import Change, Kind
from attnbench._diff.student import critical_value
from attnbench._records.result import Result

DEFAULT_THRESHOLD = 0.02
# The chance that any interval of a whole diff misses its true value.
FAMILY_RISK = 0.05
# A few rounds can agree by luck, so the usual noise counts as this many rounds' worth of evidence.
_PRIOR_FREEDOM = 10
# From this many rounds on, the highest and lowest fifth are drawn in: one disturbed round must not decide.
_TRIMMED_FROM = 5
# Two events on a GPU cannot tell times apart that are closer than this.
_RESOLUTION_US = 0.5


@dataclass(frozen=True)
class _Noise:
    """Standard deviations of the log of a ratio of times."""

    per_round: float  # the least that is believed, however well the rounds agree
    interleaved: float  # lasts through a comparison, so that no number of rounds removes it
    apart: float  # the same, between runs made at different times


_GPU_NOISE = _Noise(per_round=0.004, interleaved=0.0, apart=0.01)
# Each environment's processes share one memory layout, and a CPU's time depends on it and on its neighbours.
_CPU_NOISE = _Noise(per_round=0.05, interleaved=0.04, apart=0.12)


@dataclass(frozen=True)
class Judge:
    threshold: float
    cells: int  # in the whole diff: the more there are, the wider each interval
    gpu: bool
    interleaved: bool

    def change(self, before: Result, after: Result) -> Change:
        noise = _GPU_NOISE if self.gpu else _CPU_NOISE
        old, new = ({each.index: math.log(each.median_us) for each in side.rounds} for side in (before, after))
        paired = [new[index] - old[index] for index in old if index in new] if self.interleaved else []
        if paired:
            centre, variance, rounds = _summary(paired, noise.per_round)
            variance += noise.interleaved**2
        else:
            first, second = (_summary(list(side.values()), noise.per_round / math.sqrt(2)) for side in (old, new))
            centre, variance, rounds = (
                second[0] - first[0],
                first[1] + second[1] + noise.apart**2,
                min(len(old), len(new)),
            )
        margin = critical_value(FAMILY_RISK / max(self.cells, 1), _PRIOR_FREEDOM + rounds - 1) * math.sqrt(variance)
        ratio, low, high = (math.exp(min(centre + offset, 700)) for offset in (0, -margin, margin))
        return Change(ratio, low, high, rounds, before.time_us or 0.0, after.time_us or 0.0)

    def verdict(self, change: Change) -> Kind | None:
        """None means unchanged: the whole interval lies inside the threshold."""
        limit = self._limit(change)
        if change.low >= 1 / limit and change.high <= limit:
            return None
        if change.ratio > limit and change.low > math.sqrt(limit):
            return Kind.SLOWER
        if change.ratio < 1 / limit and change.high < 1 / math.sqrt(limit):
            return Kind.FASTER
        return Kind.INCONCLUSIVE

    def is_open(self, before: Result, after: Result) -> bool:
        """Whether another round could change the verdict."""
        change = self.change(before, after)
        verdict, limit = self.verdict(change), self._limit(change)
        near_threshold = verdict is not None and change.low < limit and change.high > 1 / limit
        return verdict is Kind.INCONCLUSIVE or (near_threshold and change.rounds < _TRIMMED_FROM)

    def _limit(self, change: Change) -> float:
        return 1 + max(self.threshold, _RESOLUTION_US / change.before_us)


def _summary(values: list[float], least_deviation: float) -> tuple[float, float, int]:
    """A trimmed mean, its variance by Yuen's method, and the number of values."""
    count = len(values)
    cut = count // _TRIMMED_FROM
    kept = sorted(values)[cut : count - cut]
    drawn_in = [kept[0]] * cut + kept + [kept[-1]] * cut
    middle = statistics.fmean(drawn_in)
    squares = sum((value - middle) ** 2 for value in drawn_in)
    seen = squares / (len(kept) * (len(kept) - 1)) if len(kept) > 1 else 0.0
    return statistics.fmean(kept), max(seen, least_deviation**2 / count), count
