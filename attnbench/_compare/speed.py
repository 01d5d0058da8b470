"""Decides whether a cell's time changed. The unit is the round, since processes vary more than samples do."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass

from attnbench._compare.findings import Change, Kind
from attnbench._compare.student import critical_value
from attnbench._model.result import Result

DEFAULT_THRESHOLD = 0.02
# The chance that any interval of a whole diff misses its true value.
FAMILY_RISK = 0.05
# The same for one cell's own interval, which decides whether it is unchanged.
_CELL_RISK = 0.05
# Three noisy rounds agree by luck in one cell of a hundred, so a change must last for this many.
_CONFIRMING_ROUNDS = 5
# Of every so many rounds, the highest and the lowest are drawn in: one disturbed round must not decide.
_ROUNDS_PER_TRIM = 7
# Between two events, the samples of even the shortest kernel scatter by this much either way.
_RESOLUTION_US = 1.0
# Each process launches kernels at a pace of its own, which moves a short call by this share, up to the resolution.
_LAUNCH_SCATTER = 0.02
# In logs: a million-fold. Two rounds that disagree give an interval beyond any float.
_WIDEST = 14.0


@dataclass(frozen=True)
class _Noise:
    """Standard deviations of the log of a ratio of times."""

    per_round: float  # added to what the rounds show, since a few may agree by luck
    interleaved: float  # lasts through a comparison, so that no number of rounds removes it
    apart: float  # the same, between runs made at different times


_GPU_NOISE = _Noise(per_round=0.004, interleaved=0.0, apart=0.01)
# Each environment's processes share one memory layout, and a CPU's time depends on it and on its neighbours.
_CPU_NOISE = _Noise(per_round=0.12, interleaved=0.04, apart=0.15)


@dataclass(frozen=True)
class Judge:
    threshold: float
    cells: int  # in the whole diff: the more there are, the wider each interval
    gpu: bool
    interleaved: bool
    clock_scatter: float = 0.0  # which paired rounds share, and others do not

    def weigh(self, before: Result, after: Result) -> tuple[Kind | None, Change]:
        """The verdict, which is None if the time is unchanged, and the change with its interval for the whole diff."""
        before_us = before.time_us or 0.0
        estimate = self._log_ratio(before, after, before_us)
        low, high = estimate.interval(FAMILY_RISK / max(self.cells, 1))
        ratio = _bounded_exp(estimate.centre)
        # Not the other side's own median, which under drift can lie on the wrong side of this one.
        change = Change(ratio, low, high, estimate.rounds, before_us, before_us * ratio)
        limit = 1 + max(self.threshold, _RESOLUTION_US / before_us)
        if ratio > limit and low > math.sqrt(limit):
            return Kind.SLOWER, change
        if ratio < 1 / limit and high < 1 / math.sqrt(limit):
            return Kind.FASTER, change
        # Any cell can raise a false alarm, but only one that has changed can be missed: no allowance for the others.
        own_low, own_high = estimate.interval(_CELL_RISK)
        return (None if own_low >= 1 / limit and own_high <= limit else Kind.INCONCLUSIVE), change

    def is_open(self, before: Result, after: Result) -> bool:
        """Whether another round could change the verdict."""
        verdict, change = self.weigh(before, after)
        return verdict is Kind.INCONCLUSIVE or (verdict is not None and change.rounds < _CONFIRMING_ROUNDS)

    def _log_ratio(self, before: Result, after: Result, before_us: float) -> _Estimate:
        noise = _GPU_NOISE if self.gpu else _CPU_NOISE
        old, new = ({each.index: math.log(each.typical_us) for each in side.rounds} for side in (before, after))
        paired = [new[index] - old[index] for index in old if index in new] if self.interleaved else []
        if paired:
            seen, lasting = _estimate(paired), noise.interleaved
        else:
            seen = _estimate(list(new.values())).minus(_estimate(list(old.values())))
            lasting = math.hypot(noise.apart, self.clock_scatter)
        launches = min(_LAUNCH_SCATTER, _RESOLUTION_US / before_us)
        # The launches' scatter counts as one more round, so it fades as the real ones come to show it.
        variance = seen.variance + noise.per_round**2 / seen.rounds + (launches / seen.rounds) ** 2 + lasting**2
        # Satterthwaite: the more of the variance that was estimated from few rounds, the wider the t.
        freedom = seen.freedom * (variance / max(seen.variance, variance / 100)) ** 2
        return _Estimate(seen.centre, variance, int(freedom), seen.rounds)


@dataclass(frozen=True)
class _Estimate:
    centre: float
    variance: float  # of the centre
    freedom: int
    rounds: int

    def minus(self, other: _Estimate) -> _Estimate:
        freedom, rounds = min(self.freedom, other.freedom), min(self.rounds, other.rounds)
        return _Estimate(self.centre - other.centre, self.variance + other.variance, freedom, rounds)

    def interval(self, risk: float) -> tuple[float, float]:
        """Of the ratio whose log this is."""
        margin = critical_value(risk, self.freedom) * math.sqrt(self.variance)
        return _bounded_exp(self.centre - margin), _bounded_exp(self.centre + margin)


def _bounded_exp(log: float) -> float:
    return math.exp(max(min(log, _WIDEST), -_WIDEST))


def _estimate(values: list[float]) -> _Estimate:
    """A trimmed mean, with its variance by Yuen's method."""
    cut = len(values) // _ROUNDS_PER_TRIM
    kept = sorted(values)[cut : len(values) - cut]
    drawn_in = [kept[0]] * cut + kept + [kept[-1]] * cut
    middle, freedom = statistics.fmean(drawn_in), max(len(kept) - 1, 1)
    variance = sum((value - middle) ** 2 for value in drawn_in) / (len(kept) * freedom)
    return _Estimate(statistics.fmean(kept), variance, freedom, len(values))
