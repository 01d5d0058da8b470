"""What the interpreter's check asks of each autotuner, and what they did. Standard library only."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Plan:
    """For one examination of a case."""

    trials: bool = False  # an autotuner runs its kernel once more before its first launch, as it would to time it
    last: bool = False  # it picks the last config that sets other values than its first
    tried: set[Any] = field(default_factory=set)  # the autotuners that ran a trial
    tuned: set[Any] = field(default_factory=set)  # those that have forgotten their picks from earlier examinations
    others: dict[str, str] = field(default_factory=dict)  # by kernel, those other values


plan = Plan()
# Autotuners whose trials were harmless. A GPU tunes only once, so host code may rightly guard just its first launch.
settled: set[Any] = set()
untried: set[Any] = set()  # autotuners with a choice to make, and no harmless trial so far


def begin(*, trials: bool = False, last: bool = False) -> Plan:
    global plan
    plan = Plan(trials, last)
    return plan
