"""How results are to be judged."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from attnbench._compare.expectations import Expectation
from attnbench._compare.findings import REGRESSIONS, Kind
from attnbench._compare.gaps import Requirement
from attnbench._compare.speed import DEFAULT_THRESHOLD


@dataclass(frozen=True)
class Rules:
    threshold: float = DEFAULT_THRESHOLD
    fail_on: frozenset[Kind] = REGRESSIONS
    across_devices: bool = False  # judge times from different hosts or GPUs
    baseline_backend: str = ""
    known: Sequence[Expectation] = ()
    fail_on_failing: bool = False  # a cell that works on neither side gives exit 1 too
    require: tuple[Requirement, ...] = ()
