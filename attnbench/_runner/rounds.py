"""Which rounds of timing a cell still needs. It looks at results alone, so a resumed run decides as the first did."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from attnbench._compare import speed
from attnbench._compare.drift import SHORT_US
from attnbench._compare.findings import Kind
from attnbench._model.result import BURSTS, Check, Result, Round, Status
from attnbench._model.wording import Note

_FIRST_ROUNDS = 3
_MOST_ROUNDS = {True: 14, False: 5}  # by whether there is a GPU: on a CPU, more rounds settle little
# Where rounds share processes on a GPU. A round is then mostly one burst, and a pair cancels the order of the sides.
_FIRST_SHARED_ROUNDS, _MOST_SHARED_ROUNDS = 2, 10
# The same, while it is noise that keeps the verdict open, and not a change that is near the threshold.
_MOST_NOISY_ROUNDS = 34
# More would say little, since they cannot show what that process has of its own.
ROUNDS_PER_PROCESS = 4
# Started at once where the first ones have left a cell open. Most such cells need one or two.
_PROCESSES_FOR_NOISE = 3
# A round gets the bursts that keep its standard error under this share of the threshold, up to so many.
_ROUND_ERROR, _MOST_BURSTS = 0.25, 8
# Fewer samples have no quartiles to speak of.
_FEW_SAMPLES = 8
_NORMAL_QUARTILE_RANGE = 1.35


def owes(result: Result, index: int) -> bool:
    """Whether it can be timed in this round, and has not been."""
    able = result.status is Status.OK and (Check.TIMED if index else Check.EXECUTED) in result.checks
    declined = any(note.template is Note.NOT_TIMED for note in result.notes)
    return able and not declined and all(each.index != index for each in result.rounds)


def _is_short(results: Sequence[Result]) -> bool:
    return any((result.time_us or math.inf) < SHORT_US for result in results)


def _burst_error_us(taken: Round) -> float:
    """The standard error of one burst's time, by the scatter of the samples that count."""
    low, _, high = statistics.quantiles(taken.samples_us)
    return (high - low) / _NORMAL_QUARTILE_RANGE / math.sqrt(len(taken.samples_us) / (taken.bursts or 1))


@dataclass(frozen=True)
class Schedule:
    sides: int
    rounds: int  # 0: as many as the verdicts need
    gpu: bool
    threshold: float

    @property
    def sure(self) -> int:
        return self.rounds or (_FIRST_ROUNDS if self.sides > 1 else 1)

    @property
    def most(self) -> int:
        return _MOST_ROUNDS[self.gpu] if self.sides > 1 and not self.rounds else self.sure

    @property
    def shares_processes(self) -> bool:
        """A narrower threshold than the default needs all the processes that it can get."""
        return self.most > self.sure and self.threshold >= speed.DEFAULT_THRESHOLD

    def comparable(self, results: Sequence[Result]) -> bool:
        return sum(bool(result.time_us) for result in results) >= min(self.sides, 2)

    def judge(self, timed_cells: int) -> speed.Judge:
        """The more cells a diff has, the wider its intervals."""
        cells = timed_cells * (self.sides - 1)
        return speed.Judge(self.threshold, cells, gpu=self.gpu, interleaved=True, fixed_rounds=bool(self.rounds))

    def next_round(self, results: Sequence[Result], timed_cells: int) -> int | None:
        """The index of the round that a cell needs now, if any. `results` are its own, from every side."""
        taken = (each for result in results for each in result.rounds)
        shared = self.gpu and self.shares_processes and any(each.process is not None for each in taken)
        sure, most = (_FIRST_SHARED_ROUNDS, _MOST_NOISY_ROUNDS) if shared else (self.sure, self.most)
        index = next((index for index in range(most) if any(owes(result, index) for result in results)), None)
        if not index:
            return index
        if not self.comparable(results):
            return None
        if index < sure:
            return index
        first, *others = (result for result in results if result.time_us)
        judge, late = self.judge(timed_cells), shared and index >= _MOST_SHARED_ROUNDS
        open_ones = [other for other in others if judge.is_open(first, other, most)]
        if late and open_ones and not self.has_changed(results, timed_cells):
            open_ones = [other for other in open_ones if judge.is_noisy(first, other)]
        return index if open_ones else None

    def bursts(self, results: Sequence[Result], index: int, *, shared: bool) -> int:
        """Of that round, on every side. Some kernels take one of two times at random, which only samples even out."""
        usual = 1 if shared else BURSTS
        earlier = [each for result in results for each in result.rounds if each.index < index]
        earlier = [each for each in earlier if len(each.samples_us) >= _FEW_SAMPLES]
        if not (earlier and self.gpu and self.most > self.sure):
            return usual
        wanted_us = _ROUND_ERROR * speed.threshold_us(self.threshold, earlier[0].typical_us)
        needed = (statistics.fmean(map(_burst_error_us, earlier)) / wanted_us) ** 2
        return min(max(round(needed), usual), _MOST_BURSTS)

    def wants_another_process(self, results: Sequence[Result], timed_cells: int) -> bool:
        """For an open cell, in place of a second pair of rounds in this one."""
        return _is_short(results) or self.has_changed(results, timed_cells)

    def later_processes(self, results: Sequence[Result], index: int) -> int:
        """To start at once for a cell whose rounds share them: those that would confirm a change, then a few."""
        if not self.gpu:
            return 1
        if index > ROUNDS_PER_PROCESS:
            return _PROCESSES_FOR_NOISE
        return 4 if _is_short(results) else 2

    def has_changed(self, results: Sequence[Result], timed_cells: int) -> bool:
        """By the rounds so far. Only other processes can confirm that."""
        first, *others = (result for result in results if result.time_us)
        kinds = {self.judge(timed_cells).weigh(first, other)[0] for other in others}
        return Kind.INCONCLUSIVE not in kinds

    def urgency(self, results: Sequence[Result], timed_cells: int) -> tuple[int, float]:
        """A key that puts cells without their first rounds first, and then those that may have slowed the most."""
        timed, judge = [result for result in results if result.time_us], self.judge(timed_cells)
        worst = max((judge.weigh(timed[0], other)[1].high for other in timed[1:]), default=0.0)
        return min([_FIRST_SHARED_ROUNDS, *(len(result.rounds) for result in results)]), -worst

    def is_met(self, results: Sequence[Result], timed_cells: int) -> bool:
        return self.next_round(results, timed_cells) is None
