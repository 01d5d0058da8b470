"""What a diff consists of."""

from __future__ import annotations

import enum
import re
from dataclasses import dataclass, field

from attnbench._records.case import Case
from attnbench._records.result import Status
from attnbench._records.run import Run


class Kind(str, enum.Enum):
    """Worst first."""

    BROKE = "broke"
    LESS_ACCURATE = "less_accurate"
    SLOWER = "slower"
    MORE_MEMORY = "more_memory"
    CODEGEN = "codegen"
    INCONCLUSIVE = "inconclusive"
    FIXED = "fixed"
    FASTER = "faster"


REGRESSIONS = frozenset({Kind.BROKE, Kind.LESS_ACCURATE, Kind.SLOWER, Kind.MORE_MEMORY, Kind.CODEGEN})
TIMING_KINDS = frozenset({Kind.SLOWER, Kind.FASTER, Kind.INCONCLUSIVE})
# The figures of a wrong result, and the place where it is worst, differ from cell to cell.
_FIGURES = re.compile(r": error \S+, bound .*| in \d+ rows, .*")


def shared_cause(cause: str) -> str:
    return _FIGURES.sub("", cause)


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
    evidence: list[str] = field(default_factory=list)
    suspect: str = ""  # the part of the toolchain, how sure that is, and why
    command: str = ""  # reproduces it
    expected: str = ""  # the reason, if it is a known failure
    detail: str = ""

    @property
    def shared_cause(self) -> str:
        """The part of the cause that the cells of one group have in common."""
        if self.kind in (Kind.BROKE, Kind.FIXED):
            return shared_cause(self.cause)
        untimed = self.kind is Kind.CODEGEN or (self.kind is Kind.INCONCLUSIVE and not self.change)
        return re.sub(r"\d+", "N", self.cause) if untimed else ""


@dataclass(frozen=True)
class Difference:
    part: str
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

    @property
    def compared(self) -> int:
        offline = self.compiled_and_interpreted + self.only_compiled + self.only_interpreted
        return self.timed + self.executed + offline + self.working_on_one_side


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
    bitwise_equal: int  # cells

    @property
    def groups(self) -> list[list[Finding]]:
        """Findings with one cause, worst first."""
        groups: dict[tuple[str, ...], list[Finding]] = {}
        for finding in self.findings:
            backend = "" if finding.kind in (Kind.BROKE, Kind.FIXED, Kind.INCONCLUSIVE) else finding.backend
            groups.setdefault((finding.kind, backend, finding.shared_cause, finding.expected), []).append(finding)
        return list(groups.values())


@dataclass(frozen=True)
class Verdict:
    exit_code: int
    text: str
    failing: tuple[Kind, ...] = ()  # the kinds of finding that made it 1


@dataclass
class Diff:
    runs: list[Run]
    labels: list[str]  # the runs' names, made distinct
    comparisons: list[Comparison]
    verdict: Verdict

    @property
    def findings(self) -> list[Finding]:
        return [finding for comparison in self.comparisons for finding in comparison.findings]
