"""Estimates the time that a run still needs, from the steps that it has not taken and the pace of those that it has."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

# Until rounds have been taken. The guess counts as so many of them.
_ROUND_SECONDS, _ROUND_WEIGHT = 0.04, 10
# The guesses of a backend's steps count as this many seconds of steps that took as long as guessed.
_GUESS_WEIGHT_S = 3.0
# A step that is overdue is expected to need this share of its time so far again.
_OVERDUE_SHARE = 0.3
# That a backend's cells can be timed counts as so many checks. Mostly all can, or none.
_TIMED_WEIGHT = 0.25


@dataclass
class _Step:
    """The check or the loading of one cell."""

    backend: str
    expected_s: float
    started: float | None = None


@dataclass
class Timing:
    """What one backend still needs after its steps, if all its cells can be timed."""

    rounds: float  # on all sides
    later_s: float = 0.0  # for starting the processes of later rounds
    taken: int = 0
    steps: int = 0
    timed_steps: int = 0  # those that left a cell to time

    @property
    def share(self) -> float:
        return (self.timed_steps + _TIMED_WEIGHT) / (self.steps + _TIMED_WEIGHT)


class TimeLeft:
    def __init__(self, jobs: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._jobs, self._clock, self._lock = jobs, clock, threading.Lock()
        self._queues: dict[Hashable, list[_Step]] = {}  # one for each process
        self._pace: dict[str, list[float]] = defaultdict(lambda: [_GUESS_WEIGHT_S, _GUESS_WEIGHT_S])  # took, expected
        self._rounds_s, self._rounds_taken = _ROUND_SECONDS * _ROUND_WEIGHT, _ROUND_WEIGHT
        self._timings: Mapping[str, Timing] = {}

    def expect(self, queues: Mapping[Hashable, tuple[str, Sequence[float]]], timings: Mapping[str, Timing]) -> None:
        """For each process, its backend and the seconds of each of its steps."""
        with self._lock:
            self._queues = {key: [_Step(backend, each) for each in steps] for key, (backend, steps) in queues.items()}
            self._timings = timings

    def prepared(self, backend: str, *, to_be_timed: bool) -> None:
        with self._lock:
            self._timings[backend].steps += 1
            self._timings[backend].timed_steps += to_be_timed

    @contextlib.contextmanager
    def step(self, process: Hashable) -> Iterator[None]:
        step, *_ = steps = self._queues[process]
        step.started = self._clock()
        yield
        with self._lock:
            steps.pop(0)
            self._pace[step.backend][0] += self._clock() - step.started
            self._pace[step.backend][1] += step.expected_s

    @contextlib.contextmanager
    def round(self, backend: str) -> Iterator[None]:
        started = self._clock()
        yield
        self._rounds_s += self._clock() - started
        self._rounds_taken += 1
        self._timings[backend].taken += 1

    def _preparing_s(self) -> float:
        """Processes work side by side, and none can share its own steps."""
        with self._lock:
            queues = [sum(map(self._left_of, steps)) for steps in self._queues.values()]
        return max(sum(queues) / self._jobs, max(queues, default=0.0))

    def seconds(self) -> float:
        timings = self._timings.values()
        rounds = sum(max(each.rounds * each.share - each.taken, 0) for each in timings)
        later_s = sum(each.later_s * each.share for each in timings)
        return self._preparing_s() + rounds * self._rounds_s / self._rounds_taken + later_s

    def _left_of(self, step: _Step) -> float:
        took, expected = self._pace[step.backend]
        spent = 0.0 if step.started is None else self._clock() - step.started
        return max(step.expected_s * took / expected - spent, _OVERDUE_SHARE * spent)
