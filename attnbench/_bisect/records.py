"""What a bisection consists of."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field

from attnbench._compare.findings import Change, Diff, Difference, Finding


class Component(str, enum.Enum):
    TRITON = "triton"
    PTXAS = "ptxas"
    TORCH = "torch"
    NUMPY = "numpy"
    KERNEL = "kernel"  # where each end has its own file
    TRITON_WHEEL = "triton+ptxas"  # where the two cannot be told apart, or it takes both

    @property
    def package(self) -> str:
        return "triton" if self is Component.TRITON_WHEEL else self.value

    @property
    def noun(self) -> str:
        nouns = {"triton": "Triton", "numpy": "NumPy", "kernel": "the kernel", "triton+ptxas": "Triton with its ptxas"}
        return nouns.get(self.value, self.value)


class Mark(str, enum.Enum):
    """git's words."""

    GOOD = "good"
    BAD = "bad"
    SKIP = "skip"


@dataclass(frozen=True)
class Judgement:
    mark: Mark
    reason: str
    failed_otherwise: bool = False  # the cell ran, and failed for another cause
    repeatable: bool = True  # trying again would give the same
    change: Change | None = None  # of the time, against the good end


@dataclass(frozen=True)
class Step:
    stage: str  # "swap", "search", "control" or "predicate"
    component: Component
    version: str
    base: str  # the name of the end that gave all the rest
    ptxas: str  # the version that Triton was held to, if it was
    mark: Mark
    reason: str
    resumed: bool = False


@dataclass
class Span:
    """How far the versions were narrowed."""

    last_good: str
    first_bad: str
    undecided: list[str] = field(default_factory=list)
    unsearched: str = ""  # why there may be versions between the two that were never listed


class Outcome(str, enum.Enum):
    FOUND = "found"
    RANGE = "range"  # the component is known, and its first bad version lies in a range
    NOTHING = "nothing"
    UNEXPLAINED = "unexplained"  # there is a regression, and no one component causes it
    UNCHECKED = "unchecked"  # the ends could not be compared

    @property
    def exit_code(self) -> int:
        return {"found": 1, "range": 1, "nothing": 0}.get(self.value, 3)


@dataclass
class Bisection:
    ends: Diff
    outcome: Outcome
    verdict: str
    differences: list[Difference]
    finding: Finding | None = None
    component: Component | None = None
    last_good: str | None = None
    first_bad: str | None = None  # in a range, the first that is known to be bad
    undecided: list[str] = field(default_factory=list)  # between those two
    steps: list[Step] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
