"""Decides whether a cell's time changed. The unit is the round, since processes vary more than samples do."""

from __future__ import annotations

import functools
import math
import statistics
from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass

from attnbench._compare import sampling
from attnbench._compare.drift import SHORT_US, Drift
from attnbench._compare.findings import Change, Kind
from attnbench._grouping import grouped
from attnbench._model.result import Result, Round
from attnbench._model.run import Run

DEFAULT_THRESHOLD = 0.02
# The chance that any interval of a whole diff misses its true value.
FAMILY_RISK = 0.05
# The same for one cell's own interval, which decides whether it is unchanged.
_CELL_RISK = 0.05
# Three noisy rounds agree by luck in one cell of a hundred, so a change must last for this many.
_CONFIRMING_ROUNDS = 5
# Where rounds share processes, in so many of those, by whether there is a GPU.
_CONFIRMING_PROCESSES = {True: 3, False: 2}
# No process has moved a time so far by itself, so a change beyond this stands even where a budget left it unconfirmed.
_PLAIN_CHANGE = 1.1
# An interval that spans this share of the threshold leaves open only changes that lie near it.
_NARROW = 0.6
# Of every so many rounds, the highest and the lowest are drawn in: one disturbed round must not decide.
_ROUNDS_PER_TRIM = 7
# Each process launches kernels at a pace of its own, which moves a short call by this share, up to the resolution.
_LAUNCH_SCATTER = 0.02
# In logs: a million-fold. Two rounds that disagree give an interval beyond any float.
_WIDEST = 14.0
_NO_SPREAD = sampling.Spread()

# A kernel may follow the controls' drift less, or more, by this share of it. So a large drift settles nothing.
_UNSHARED_DRIFT = 0.5

# Beyond this many degrees of freedom the quantiles hardly move, and the series gets long.
_MOST_FREEDOM = 200

# A sound GPU reads 10 % low after an odd long burst, which makes a scatter of under 1 %. One that sags has over 20 %.
_STEADY_SCATTER = 0.02
_LOW_CLOCK = 0.95  # of the top one
# Back to back, the clock follows the power limit, and moves a time by this much.
_SUSTAINED_SCATTER = 0.04


@dataclass(frozen=True)
class _Noise:
    """Standard deviations of the log of a ratio of times."""

    per_round: float  # added to what the rounds show, since a few may agree by luck
    per_process: float  # the same, for what the rounds of one process share
    interleaved: float  # lasts through a comparison, so that no number of rounds removes it
    apart: float  # the same, between runs made at different times


_GPU_NOISE = _Noise(per_round=0.0035, per_process=0.002, interleaved=0.0, apart=0.01)
# Each environment's processes share one memory layout, and a CPU's time depends on it and on its neighbours.
_CPU_NOISE = _Noise(per_round=0.085, per_process=0.085, interleaved=0.04, apart=0.15)
# A neighbour on the core's other thread can make a whole round 2.5 times as long, which fewer than so many cannot show.
_FEW_CPU_ROUNDS, _NEIGHBOUR_SCATTER = 3, 0.55


def threshold_us(threshold: float, time_us: float) -> float:
    return max(threshold * time_us, sampling.RESOLUTION_US)


@dataclass(frozen=True)
class Judge:
    threshold: float
    cells: int  # in the whole diff: the more there are, the wider each interval
    gpu: bool
    interleaved: bool
    clock_scatter: float = 0.0  # which paired rounds share, and others do not
    drift: Drift | None = None  # measured, in place of the noise that is assumed between runs of different times
    cut_short: bool = False  # so a change may lack the rounds that would have confirmed it
    fixed_rounds: bool = False  # by the user, however open a verdict is

    def weigh(self, before: Result, after: Result) -> tuple[Kind | None, Change]:
        """The verdict, which is None if the time is unchanged, and the change with its interval for the whole diff."""
        before_us = before.time_us or 0.0
        estimate = self._log_ratio(before, after, before_us)
        # Too few rounds cannot show what the samples do. Where more may come, they will.
        few, final = self.gpu and estimate.rounds < _CONFIRMING_ROUNDS, self.fixed_rounds or not self.interleaved
        spread = sampling.of_ratio(before, after) if few and (final or self.cut_short) else _NO_SPREAD
        low, high = estimate.interval(FAMILY_RISK / max(self.cells, 1), spread)
        ratio = _bounded_exp(estimate.centre)
        # Not the other side's own median, which under drift can lie on the wrong side of this one.
        change = Change(ratio, low, high, estimate.rounds, before_us, before_us * ratio)
        limit = 1 + threshold_us(self.threshold, before_us) / before_us
        slower, faster = ratio > limit and low > math.sqrt(limit), ratio < 1 / limit and high < 1 / math.sqrt(limit)
        plain = change.rounds > 1 and max(low, 1 / high) > _PLAIN_CHANGE
        if (slower or faster) and self.cut_short and not (plain or self._confirmed(change, after)):
            return Kind.INCONCLUSIVE, change
        if slower or faster:
            return Kind.SLOWER if slower else Kind.FASTER, change
        # Any cell can raise a false alarm, but only one that has changed can be missed: no allowance for the others.
        own_low, own_high = estimate.interval(_CELL_RISK, spread if final else _NO_SPREAD)
        return (None if own_low >= 1 / limit and own_high <= limit else Kind.INCONCLUSIVE), change

    def is_open(self, before: Result, after: Result, most_rounds: int = 0) -> bool:
        """Whether another round could change the verdict."""
        verdict, change = self.weigh(before, after)
        if verdict is Kind.INCONCLUSIVE:
            return self.gpu or not most_rounds or self._may_become_a_change(change, most_rounds)
        return verdict is not None and not self._confirmed(change, after)

    def _confirmed(self, change: Change, after: Result) -> bool:
        short = self.gpu and change.before_us < SHORT_US
        processes = _CONFIRMING_ROUNDS if short else _CONFIRMING_PROCESSES[self.gpu]
        return change.rounds >= _CONFIRMING_ROUNDS and len(_by_process(after)) >= processes

    def is_noisy(self, before: Result, after: Result) -> bool:
        """Whether the cell's own interval is still wide beside the threshold."""
        before_us = before.time_us or 0.0
        low, high = self._log_ratio(before, after, before_us).interval(_CELL_RISK)
        return high - low > _NARROW * threshold_us(self.threshold, before_us) / before_us

    def _may_become_a_change(self, change: Change, rounds: int) -> bool:
        """A CPU's noise is above any usual threshold, so that only a large change can be settled there."""
        variance = (_CPU_NOISE.per_round**2 + _CPU_NOISE.per_process**2) / rounds + _CPU_NOISE.interleaved**2
        return abs(math.log(change.ratio)) > math.sqrt(variance) or self.threshold > 2 * math.sqrt(variance)

    def _log_ratio(self, before: Result, after: Result, before_us: float) -> _Estimate:
        noise = _GPU_NOISE if self.gpu else _CPU_NOISE
        old, new = ({each.index: math.log(each.typical_us) for each in side.rounds} for side in (before, after))
        paired = {index: new[index] - old[index] for index in old if index in new} if self.interleaved else {}
        if paired:
            shared = self.gpu and any(each.process is not None for each in after.rounds)
            seen = _without_order(paired) if shared else _estimate(list(paired.values()))
            groups = [values for each in _by_process(after) if (values := [paired[i] for i in each if i in paired])]
            processes = _effective_count(groups)
        else:
            seen, groups = _estimate(list(new.values())).minus(_estimate(list(old.values()))), []
            processes = min(_effective_count(_by_process(side)) for side in (before, after))
        launches = min(_LAUNCH_SCATTER, sampling.RESOLUTION_US / before_us)
        # The launches' scatter counts as one more process, so it fades as the real ones come to show it.
        assumed = noise.per_round**2 / seen.rounds + noise.per_process**2 / processes + (launches / processes) ** 2
        if not self.gpu and seen.rounds < _FEW_CPU_ROUNDS:
            assumed += _NEIGHBOUR_SCATTER**2
        measured, shift = [(seen.variance, seen.freedom)], 0.0
        if paired:
            assumed += noise.interleaved**2
        elif self.drift:
            shift, clocks = self.drift.shift, _clock_gap(before, after)
            measured.append((self.drift.scatter**2 * (1 + 1 / self.drift.cells), self.drift.cells - 1))
            assumed += (_UNSHARED_DRIFT * shift) ** 2 + clocks**2 + self.clock_scatter**2
            if any(kernel.autotuned for side in (before, after) for kernel in side.evidence):
                assumed += noise.apart**2  # no control shows what another choice of config costs
        else:
            assumed += noise.apart**2 + self.clock_scatter**2
        if 1 < len(groups) < seen.rounds:  # processes may disagree by more than was assumed
            between = statistics.variance(map(statistics.fmean, groups)) / len(groups)
            measured.append((max(between - assumed - seen.variance, 0.0), len(groups) - 1))
        variance = assumed + sum(each for each, _ in measured)
        # Satterthwaite: the more of the variance that was estimated from few values, the wider the t.
        doubt = max(sum(each**2 / freedom for each, freedom in measured), variance**2 / _MOST_FREEDOM)
        return _Estimate(seen.centre - shift, variance, int(variance**2 / doubt), seen.rounds)


@dataclass(frozen=True)
class _Estimate:
    centre: float
    variance: float  # of the centre
    freedom: int
    rounds: int

    def minus(self, other: _Estimate) -> _Estimate:
        freedom, rounds = min(self.freedom, other.freedom), min(self.rounds, other.rounds)
        return _Estimate(self.centre - other.centre, self.variance + other.variance, freedom, rounds)

    def interval(self, risk: float, spread: sampling.Spread = _NO_SPREAD) -> tuple[float, float]:
        """Of the ratio whose log this is."""
        margin = critical_value(risk, self.freedom) * math.sqrt(self.variance)
        down, up = (math.hypot(margin, each) for each in spread)
        return _bounded_exp(self.centre - down), _bounded_exp(self.centre + up)


def _by_process(result: Result) -> list[list[int]]:
    """The indices of its rounds."""
    groups = grouped(result.rounds, lambda each: each.index if each.process is None else each.process)
    return [[each.index for each in rounds] for rounds in groups.values()]


def _effective_count(groups: Sequence[Sized]) -> float:
    """Kish's: a process with most of the rounds counts for more than its like."""
    return sum(map(len, groups)) ** 2 / sum(len(each) ** 2 for each in groups)


def _clock_gap(before: Result, after: Result) -> float:
    clocks = [each.sm_mhz for each in (*before.rounds, *after.rounds) if each.sm_mhz] or [1]
    return math.log(max(clocks) / min(clocks))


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


def _without_order(paired: dict[int, float]) -> _Estimate:
    """The side that goes first reads up to 2 % longer in a short call's single burst. Odd and even rounds differ so."""
    even, odd = ([value for index, value in paired.items() if index % 2 == parity] for parity in (0, 1))
    if min(len(even), len(odd)) < 2:
        return _estimate([*even, *odd])
    half = (statistics.median(even) - statistics.median(odd)) / 2
    seen = _estimate([*(value - half for value in even), *(value + half for value in odd)])
    return _Estimate(seen.centre, seen.variance * seen.freedom / (seen.freedom - 1), seen.freedom - 1, seen.rounds)


def critical_value(risk: float, freedom: int) -> float:
    """The t that is exceeded, in either direction, with probability `risk`."""
    return _solve(risk, min(freedom, _MOST_FREEDOM))


@functools.cache
def _solve(risk: float, freedom: int) -> float:
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        angle = (low + high) / 2
        low, high = (angle, high) if 1 - _central_mass(angle, freedom) > risk else (low, angle)
    return math.sqrt(freedom) * math.tan(high)


def _central_mass(angle: float, freedom: int) -> float:
    """P(|T| < sqrt(freedom) * tan(angle)), by the finite series for whole degrees of freedom."""
    odd = freedom % 2
    total, term = 0.0, math.cos(angle) if odd else 1.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    return 2 / math.pi * (angle + math.sin(angle) * total) if odd else math.sin(angle) * total


def clock_scatter(old: Run, new: Run, *, controlled: bool) -> float:
    """How far the clocks may have moved a ratio of their times, as a standard deviation of its log.

    Where control backends show the drift, it matters only if a clock sagged: they may have run at another moment.
    """
    scatters = [_clock_scatter(run) for run in (old, new)]
    if controlled:
        return math.hypot(*(each for each in scatters if each > _STEADY_SCATTER))
    tops = [max(clocks) for run in (old, new) if (clocks := _clocks(run))] or [1]
    return math.hypot(*scatters, math.log(max(tops) / min(tops)))


def _clock_scatter(run: Run) -> float:
    """Of the whole run, since the clock is read after a burst, and has often recovered by then."""
    if run.method.sustained:
        return _SUSTAINED_SCATTER
    clocks = _clocks(run) or [1]
    top = max(clocks)
    return math.sqrt(statistics.fmean(math.log(top / clock) ** 2 for clock in clocks))


def clock_warnings(run: Run) -> Iterator[str]:
    if run.method.sustained:
        return
    rounds = _rounds(run)
    if throttled := [each for each in rounds if each.throttle]:
        reasons = ", ".join(sorted({reason for each in throttled for reason in each.throttle}))
        yield f"{len(throttled)} of {len(rounds)} rounds stayed throttled when taken again ({reasons})."
    if _clock_scatter(run) > _STEADY_SCATTER:
        clocks = _clocks(run)
        top = max(clocks)
        share = f"{sum(clock < _LOW_CLOCK * top for clock in clocks)} of {len(rounds)} rounds"
        yield f"the clock sagged in {share}, from {top} to as little as {min(clocks)} MHz, so any time may be too long."


def _clocks(run: Run) -> list[int]:
    return [each.sm_mhz for each in _rounds(run) if each.sm_mhz]


def _rounds(run: Run) -> list[Round]:
    return [each for result in run.results for each in result.rounds]
