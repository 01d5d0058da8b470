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


@dataclass
class _Step:
    """The check or the loading of one cell."""

    backend: str
    expected_s: float
    started: float | None = None


class TimeLeft:
    def __init__(self, jobs: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._jobs, self._clock, self._lock = jobs, clock, threading.Lock()
        self._queues: dict[Hashable, list[_Step]] = {}  # one for each process
        self._pace: dict[str, list[float]] = defaultdict(lambda: [_GUESS_WEIGHT_S, _GUESS_WEIGHT_S])  # took, expected
        self._rounds_s, self._rounds_taken = _ROUND_SECONDS * _ROUND_WEIGHT, _ROUND_WEIGHT
        self.rounds = 0.0  # still to be taken, on all sides
        self.later_s = 0.0  # for starting the processes of later rounds

    def expect(self, queues: Mapping[Hashable, tuple[str, Sequence[float]]]) -> None:
        """For each process, its backend and the seconds of each of its steps."""
        with self._lock:
            self._queues = {key: [_Step(backend, each) for each in steps] for key, (backend, steps) in queues.items()}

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
    def round(self) -> Iterator[None]:
        started = self._clock()
        yield
        self._rounds_s += self._clock() - started
        self._rounds_taken += 1
        self.rounds = max(self.rounds - 1, 0)

    def preparing_s(self) -> float:
        """Processes work side by side, and none can share its own steps."""
        with self._lock:
            queues = [sum(map(self._left_of, steps)) for steps in self._queues.values()]
        return max(sum(queues) / self._jobs, max(queues, default=0.0))

    def seconds(self) -> float:
        return self.preparing_s() + self.rounds * self._rounds_s / self._rounds_taken + self.later_s

    def _left_of(self, step: _Step) -> float:
        took, expected = self._pace[step.backend]
        spent = 0.0 if step.started is None else self._clock() - step.started
        return max(step.expected_s * took / expected - spent, _OVERDUE_SHARE * spent)
