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
    ratios = [
        (math.log(after.time_us / before.time_us), before, after)
        for before, after in controls
        if before.time_us and after.time_us and before.time_us >= SHORT_US
    ]
    if len(ratios) < FEWEST_CONTROLS:
        return None
    shift = statistics.median(log for log, _, _ in ratios)
    # Not a robust scatter: what disturbed one control may have disturbed any cell.
    scatter = statistics.stdev(_unexplained(log - shift, before, after) for log, before, after in ratios)
    return Drift(shift, scatter, len(ratios), tuple(sorted({before.backend for _, before, _ in ratios})))


def _unexplained(move: float, before: Result, after: Result) -> float:
    down, up = sampling.of_ratio(before, after)
    back = down if move > 0 else up
    return math.copysign(max(abs(move) - back, 0.0), move) if back > _WIDE_SPREAD else move
