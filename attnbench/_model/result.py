"""What became of one cell: one backend on one case."""

from __future__ import annotations

import enum
import functools
import statistics
from dataclasses import dataclass, field

from attnbench._model.case import Case
from attnbench._model.message import NOTHING, Message
from attnbench._model.wording import Reason


class Status(str, enum.Enum):
    OK = "ok"
    WRONG = "wrong"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    OOM = "oom"
    UNSUPPORTED = "unsupported"
    UNAVAILABLE = "unavailable"

    @property
    def skipped(self) -> bool:
        return self in (Status.UNSUPPORTED, Status.UNAVAILABLE)

    @property
    def failed(self) -> bool:
        return self is not Status.OK and not self.skipped


class Check(str, enum.Enum):
    EXECUTED = "executed"  # run on the device, and compared with the reference
    TIMED = "timed"
    COMPILED = "compiled"  # for a target, with no GPU
    INTERPRETED = "interpreted"  # run in Triton's interpreter, and compared with the reference
    RAN = "ran"  # a program, or one of its tests, which checks what it pleases


@dataclass
class Accuracy:
    """The error of one tensor. Each row's error is relative to the size of the terms that sum to it."""

    overall: float  # root mean square over the rows
    overall_bound: float
    worst_row: float
    worst_row_bound: float
    where: str  # the worst row
    max_abs: float
    elements: int


# Of a round, unless it shares its process or its samples scatter.
BURSTS = 3


@dataclass
class Round:
    """The samples that one process took at one time."""

    samples_us: list[float]
    index: int = 0  # the sides of one comparison take rounds of one index back to back
    host_us: float | None = None  # the cost of launching one call
    sm_mhz: int | None = None  # the lowest clock seen
    throttle: list[str] = field(default_factory=list)  # reasons that still held for the samples kept
    retaken: int = 0  # bursts thrown away
    gpu_processes: int | None = None  # on the GPU at the time, attnbench's own included
    process: int | None = None  # where rounds share a process: the index of its first
    bursts: int | None = None  # on a GPU: those that the samples come from

    @functools.cached_property  # a diff asks some ten times, and nothing asks before the round is complete
    def typical_us(self) -> float:
        """The mean of the middle half: as robust as a median needs to be here, and steadier."""
        cut = (len(self.samples_us) + 1) // 4
        return statistics.fmean(sorted(self.samples_us)[cut : len(self.samples_us) - cut])


@dataclass
class Result:
    backend: str
    case: Case
    status: Status
    reason: Message = NOTHING  # one line
    location: str = ""  # the kernel's file and line
    detail: str = ""  # the end of the traceback or log
    target: str = ""  # what it was compiled for, with no GPU
    checks: list[Check] = field(default_factory=list)
    notes: list[Message] = field(default_factory=list)
    kernel: str = ""  # what really ran, where the backend chooses
    accuracy: dict[str, Accuracy] = field(default_factory=dict)  # by "out", "lse", "dq", "dk", "dv"
    checked_case: Case | None = None  # where the interpreter ran a smaller one
    unchecked: str = ""  # why the interpreter gave no verdict on a kernel that compiled
    fallback: Message = NOTHING  # with no GPU: why a Triton launch failed in a call that went on, or there was none
    inputs_hash: str = ""
    outputs_hash: str = ""
    deterministic: bool | None = None
    first_call_s: float | None = None  # compilation included, unless the compile cache had it
    peak_memory_bytes: int | None = None  # beyond the inputs
    evidence: list[KernelEvidence] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)
    reused: str = ""  # with no GPU: when the run began that really compiled and interpreted this unchanged cell
    launches: int = 0  # in a program: how many this cell stands for
    test: str = ""  # the first that made one of them
    sampled_rows: int = 0  # of the output, checked at the true shape beside a `checked_case`

    def __post_init__(self) -> None:
        self.reason, self.notes = Message(self.reason), list(map(Message, self.notes))  # the API takes any text
        self.fallback = Message(self.fallback)

    @property
    def time_us(self) -> float | None:
        """Only a right result has a time."""
        if self.status is not Status.OK or not self.rounds:
            return None
        return statistics.median(each.typical_us for each in self.rounds)

    @property
    def tflops(self) -> float | None:
        time_us = self.time_us
        return self.case.flops / time_us / 1e6 if time_us else None

    @property
    def cause(self) -> Message:
        return located(self.reason, self.location)

    @property
    def outcome(self) -> Message:
        return Reason.OUTCOME(status=self.status.value, reason=self.cause)


def located(reason: Message, location: str) -> Message:
    return Reason.LOCATED(reason=reason, location=location) if location else reason


@dataclass
class KernelEvidence:
    """A figure is None where this Triton or target does not give it."""

    name: str
    config: dict[str, str] = field(default_factory=dict)  # warps, stages and constexpr arguments of the launch
    autotuned: bool = False
    registers: int | None = None
    spill_bytes: int | None = None
    shared_bytes: int | None = None
    # Counts in the code, not at run time. Matrix instructions: "tcgen05", "wgmma", "mma" (also AMD's). Loads that
    # overlap with compute: "async_copy", "tma". Others: "tma_store", "vector_load", "scalar_load", and (NVIDIA only)
    # "blocking_load", the tiles that a loop has to wait for on every turn.
    instructions: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # the assembler's performance notes
    code_hash: str = ""
    stage_hashes: dict[str, str] = field(default_factory=dict)  # in compilation order, source locations left out
    compile_s: float | None = field(default=None, compare=False)  # processor time, whenever it was compiled
    compiled_again: bool = field(default=False, compare=False)  # in this run, to confirm that time
    untimed: bool = field(default=False, compare=False)  # a backward cell launches it only before the timed call
