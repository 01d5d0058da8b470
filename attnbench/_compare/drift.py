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
# Nor is a cell whose own samples leave its change open by more than this: that is no noise of the other cells.
_MOST_SAMPLING_ERROR = 0.01


@dataclass(frozen=True)
class Drift:
    """In logs of ratios of times."""

    shift: float
    scatter: float  # of the control cells about that shift
    cells: int
    backends: tuple[str, ...]


def measure(controls: Iterable[tuple[Result, Result]]) -> Drift | None:
    ratios = [
        (before.backend, math.log(after.time_us / before.time_us))
        for before, after in controls
        if before.time_us and after.time_us and before.time_us >= SHORT_US
        if sampling.variance(before, after) <= _MOST_SAMPLING_ERROR**2
    ]
    if len(ratios) < FEWEST_CONTROLS:
        return None
    backends, logs = zip(*ratios, strict=True)
    # Not a robust scatter: what disturbed one control may have disturbed any cell.
    return Drift(statistics.median(logs), statistics.stdev(logs), len(logs), tuple(sorted(set(backends))))
