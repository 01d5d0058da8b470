"""What two runs of different times share, and the noise that is left: measured on backends that did not change."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass

from attnbench._compare import sampling
from attnbench._model.result import Result

# A shorter call differs more from process to process than from burst to burst: by 3 %, if it has several launches.
# That would drown a drift, so it is no control.
SHORT_US = 100
FEWEST_CONTROLS = 6
# A control whose own samples range further than this may have moved so by itself, which says nothing of other cells.
_WIDE_SPREAD = 0.02


@dataclass(frozen=True)
class Drift:
    """In logs of ratios of times."""

    shift: float
    scatter: float  # of the control cells about that shift
    cells: int
    backends: tuple[str, ...]


def measure(controls: Iterable[tuple[Result, Result]]) -> Drift | None:
    pairs = [(before, after) for before, after in controls if after.time_us and (before.time_us or 0) >= SHORT_US]
    if len(pairs) < FEWEST_CONTROLS:
        return None
    logs = [math.log((after.time_us or 1) / (before.time_us or 1)) for before, after in pairs]
    shift = statistics.median(logs)
    # Not a robust scatter: what disturbed one control may have disturbed any cell.
    moves = [_unexplained(log - shift, *pair) for log, pair in zip(logs, pairs, strict=True)]
    return Drift(shift, statistics.stdev(moves), len(logs), tuple(sorted({before.backend for before, _ in pairs})))


def _unexplained(move: float, before: Result, after: Result) -> float:
    down, up = sampling.of_ratio(before, after)
    back = down if move > 0 else up
    return math.copysign(max(abs(move) - back, 0.0), move) if back > _WIDE_SPREAD else move
