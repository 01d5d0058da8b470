"""What a diff consists of."""

from __future__ import annotations

import enum
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from attnbench._compare.gaps import Gap, Requirement, has_numerics, is_outcome
from attnbench._model.case import Case
from attnbench._model.message import Message
from attnbench._model.result import Check, Result, Status
from attnbench._model.run import Run


class Kind(str, enum.Enum):
    """Worst first."""

    BROKE = "broke"
    LESS_ACCURATE = "less_accurate"
    SLOWER = "slower"
    MORE_MEMORY = "more_memory"
    CODEGEN = "codegen"
    SLOWER_COMPILE = "slower_compile"
    INCONCLUSIVE = "inconclusive"
    FIXED = "fixed"
    FASTER = "faster"


REGRESSIONS = frozenset({Kind.BROKE, Kind.LESS_ACCURATE, Kind.SLOWER, Kind.MORE_MEMORY, Kind.CODEGEN})
# What a cell that works on neither side is called. It is no finding, since nothing changed for the worse.
FAILING = "failing"
TIMING_KINDS = frozenset({Kind.SLOWER, Kind.FASTER, Kind.INCONCLUSIVE})


@dataclass(frozen=True)
class Change:
    """The time after, over the time before, with its confidence interval."""

    ratio: float
    low: float
    high: float
    rounds: int
    before_us: float
    after_us: float

    def __str__(self) -> str:
        return f"{self.ratio - 1:+.1%} ({self.low - 1:+.1%} to {self.high - 1:+.1%})"


@dataclass
class Finding:
    kind: Kind
    backend: str
    case: Case
    cause: str
    target: str = ""
    environment: str = ""  # the one that is compared with the baseline
    before: Status = Status.OK
    after: Status = Status.OK
    change: Change | None = None
    evidence: list[Message] = field(default_factory=list)
    suspect: str = ""  # the part of the toolchain, how sure that is, and why
    command: str = ""  # reproduces it
    expected: str = ""  # the reason, if it is a known failure
    detail: str = ""
    causes: list[Message] = field(default_factory=list)  # those that `cause` joins
    came_between: tuple[str, str] | None = None  # among three runs or more: the last without it, and the first with it
    share: float | None = None  # of a program's kernel time, in the baseline

    @property
    def shared_cause(self) -> Hashable:
        """What the cells of one group have in common."""
        by_cause = self.kind in (Kind.BROKE, Kind.FIXED, Kind.CODEGEN, Kind.INCONCLUSIVE) and not self.change
        return tuple(cause.gist for cause in self.causes) if by_cause else ()


@dataclass
class Failing:
    """A cell that fails and is no regression, since it did not work in the baseline either."""

    backend: str
    case: Case
    cause: Message  # of the later side that fails
    target: str
    environment: str
    before: Status | None  # None where the baseline does not hold the cell
    after: Status
    cause_before: Message
    evidence: list[Message]
    command: str
    expected: str  # the reason, if it is a known failure
    detail: str


@dataclass
class CodeChange:
    """What became of one Triton kernel's compiled code, in the cells that share it."""

    backend: str
    kernel: str
    target: str
    cases: list[Case]
    changes: list[Message]
    first_differing_stage: str  # empty where the code is the same


@dataclass
class Checked:
    """In how many of a backend's working cells each thing was checked, on every side."""

    backend: str
    cells: int = 0
    numerics: int = 0  # at the true shape
    smaller_shape: int = 0
    compiled: int = 0  # for a target, with no GPU
    timed: int = 0  # with a verdict on the time
    outcomes: int = 0  # of tests and programs

    def add(self, sides: Sequence[Result], *, timed: bool) -> None:
        self.cells += 1
        self.timed += timed
        self.compiled += all(Check.COMPILED in each.checks for each in sides)
        if is_outcome(sides[0]):
            self.outcomes += all(map(has_numerics, sides))
        elif all(map(has_numerics, sides)):
            smaller = any(each.checked_case for each in sides)
            self.smaller_shape += smaller
            self.numerics += not smaller


@dataclass(frozen=True)
class Difference:
    part: Message  # a wording.Part
    before: str
    after: str


@dataclass
class Coverage:
    """How far the cells were checked. Each is counted once, by the weaker of its two sides."""

    timed: int = 0
    executed: int = 0  # numerics checked on the device, without a time
    compiled_and_interpreted: int = 0
    only_compiled: int = 0
    only_interpreted: int = 0
    working_on_one_side: int = 0
    failing_on_both_sides: int = 0
    failing_or_skipped: int = 0  # one on each side
    skipped: int = 0
    in_one_run_only: int = 0
    ran: int = 0  # tests and programs

    @property
    def compared(self) -> int:
        offline = self.compiled_and_interpreted + self.only_compiled + self.only_interpreted
        return self.timed + self.executed + offline + self.working_on_one_side + self.ran


@dataclass(frozen=True)
class Mean:
    """Geometric means over one backend's cells that were timed on both sides."""

    backend: str
    cells: int
    ratio: float
    before_tflops: float
    after_tflops: float
    relative: float | None = None  # its ratio over that of the --baseline backend, on the cases that they share


@dataclass
class Comparison:
    """One environment against the baseline."""

    baseline: str
    environment: str
    differences: list[Difference]
    notes: list[str]
    findings: list[Finding]
    coverage: Coverage
    means: list[Mean]
    bitwise_equal: int  # cells that ran on the device
    failing: list[Failing]
    unchecked: list[Gap]
    checked: list[Checked]
    code: list[CodeChange]  # of the cells that were only compiled
    outdated: str  # says so if a side that stands for Triton's main is older than the other

    @property
    def groups(self) -> list[list[Finding]]:
        """Findings with one cause, worst first."""
        groups: dict[Hashable, list[Finding]] = {}
        for finding in self.findings:
            backend = "" if finding.kind in (Kind.BROKE, Kind.FIXED, Kind.INCONCLUSIVE) else finding.backend
            groups.setdefault((finding.kind, backend, finding.shared_cause, finding.expected), []).append(finding)
        return list(groups.values())


@dataclass(frozen=True)
class Verdict:
    exit_code: int
    text: str
    failing: tuple[Kind, ...] = ()  # the kinds of finding that made it 1
    required: tuple[Requirement, ...] = ()
    opening: str = ""  # the first sentence, where the text has more

    @property
    def headline(self) -> str:
        return self.opening or self.text


@dataclass
class Diff:
    runs: list[Run]
    labels: list[str]  # the runs' names, made distinct
    comparisons: list[Comparison]
    verdict: Verdict

    @property
    def findings(self) -> list[Finding]:
        return [finding for comparison in self.comparisons for finding in comparison.findings]
