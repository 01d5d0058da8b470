"""Divides a command's wall time among the phases."""

from __future__ import annotations

import itertools
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from attnbench._model.profile import Phase


class Span(NamedTuple):
    """One request to a worker, or one step of the controller's."""

    start: float
    end: float
    seconds: Mapping[str, float]  # by phase
    backend: str = ""


def ending_now(seconds: Mapping[str, float], backend: str = "") -> Span:
    now = time.monotonic()
    return Span(now - sum(seconds.values()), now, seconds, backend)


def wall_seconds(spans: Sequence[Span], start: float, end: float) -> dict[str, float]:
    """Each moment is divided equally among the spans that were open, so the figures add up to `end - start`."""
    changes = sorted((moment, step) for span in spans for moment, step in ((span.start, 1), (span.end, -1)))
    share_until, open_spans = {moment: 0.0 for moment, _ in changes[:1]}, 0
    for (before, step), (after, _) in itertools.pairwise(changes):
        open_spans += step
        share_until[after] = share_until[before] + ((after - before) / open_spans if open_spans > 0 else 0.0)
    totals: dict[str, float] = defaultdict(float)
    for span in (span for span in spans if span.end > span.start):
        for phase, seconds in span.seconds.items():
            totals[phase] += seconds * (share_until[span.end] - share_until[span.start]) / (span.end - span.start)
    totals[Phase.OTHER] += max(end - start - sum(totals.values()), 0.0)
    return _in_order(totals)


def worker_seconds(spans: Iterable[Span]) -> dict[str, dict[str, float]]:
    totals: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for span in (span for span in spans if span.backend):
        for phase, seconds in span.seconds.items():
            totals[span.backend][phase] += seconds
    return {backend: _in_order(totals[backend]) for backend in sorted(totals)}


def _in_order(totals: Mapping[str, float]) -> dict[str, float]:
    return {phase.value: round(totals[phase], 2) for phase in Phase if phase in totals}
