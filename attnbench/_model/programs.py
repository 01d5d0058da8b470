"""The cells of a program, and what a watched process tells of them."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from attnbench._model.launch import Launch, digest
from attnbench._model.message import NOTHING, Message
from attnbench._model.protocol import Failure
from attnbench._model.result import KernelEvidence

if TYPE_CHECKING:
    from pathlib import Path

# How a program's processes learn that they are watched: it names a file that holds a `Watch`.
WATCH_VARIABLE = "ATTNBENCH_WATCH"
# With --base: the user's repository and its copy at that commit, as JSON.
BASE_VARIABLE = "ATTNBENCH_BASE"
# Distinct launches in one process. A cell takes a tenth of a second to time, in each round.
MAX_LAUNCHES = 5000


@dataclass
class Watch:
    folder: str  # for the events, the counts and the tensors
    target: str  # of the fake CUDA; empty on a GPU
    max_bytes: int  # of all tensors that are saved
    tests: list[str] = field(default_factory=list)  # if any, pytest runs only these


class Happened(str, enum.Enum):
    IMPORTED = "imported"  # `files` has the file of each top-level module
    EDIT_LOADED = "edit loaded"  # by the baseline of --base; `files` has it
    LAUNCHING = "launching"  # a launch that this process has not made before
    LAUNCHED = "launched"  # and has now made, or tried to
    NOT_LAUNCHED = "not launched"  # after all, since the GPU had failed before, or the program interrupted it
    LAUNCH_FAILED = "launch failed"  # it raised an error
    FAULT_FOUND = "fault found"  # by the interpreter
    NOTED = "noted"  # by the interpreter
    NOT_INTERPRETED = "not interpreted"
    TOO_MANY = "too many"
    RAN_EAGERLY = "ran eagerly"  # torch.compile, with no GPU
    SELF_INTERPRETED = "self interpreted"  # the program has set TRITON_INTERPRET
    COLLECTED = "collected"
    NOT_COLLECTED = "not collected"  # `tests` has the file, folder or class that failed or was skipped
    TEST_STARTED = "test started"
    TEST_ENDED = "test ended"
    TESTS_ENDED = "tests ended"  # pytest came to its own end
    RAISED = "raised"  # an error that ended the process, or pytest's collection of a file
    HOOK_FAILED = "hook failed"
    BUSY = "busy"  # it only restarts the timeout


@dataclass
class Event:
    what: Happened
    process: int = 0
    test: str = ""  # the one that was running, also in a process that it started
    kernel: str = ""
    case: str = ""
    slot: int = 0  # of the launch in the process's counts
    launch: Launch | None = None
    evidence: KernelEvidence | None = None
    failure: Failure | None = None
    from_values: bool = False  # wrong numbers in a tensor could have caused the failure
    reason: Message = NOTHING  # with a failure: the limit of the fake CUDA that it is owed to
    tests: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)


@dataclass
class Ended:
    """How a program did."""

    code: int
    how: str  # a signal's name, or the exit code, in words
    timed_out: bool
    last_output: str


@dataclass
class Replayed:
    written: list[str] = field(default_factory=list)  # as `Memory.after`, for each storage
    evidence: KernelEvidence | None = None
    fault: Failure | None = None  # that the interpreter found
    limit: Message = NOTHING  # why the interpreter did not come to the end
    notes: list[Message] = field(default_factory=list)
    sampled: bool = False  # `written` has only what a few of its programs wrote


@dataclass
class Deviation:
    """Of the output that is furthest from its reference."""

    tensor: str = ""
    excess: float = 0.0  # the difference over what rounding explains, so more than 1 is too much
    elements: int = 0  # that were compared
    differing: int = 0
    where: int = 0  # the worst element's place in its storage
    expected: str = ""
    found: str = ""
    few_integers: bool = False  # which a rounded float can have tipped


def events_file(folder: Path) -> Path:
    return folder / "events"


def log_file(folder: Path) -> Path:
    return folder / "log"


def timed_file(folder: Path, backend: str, case: str) -> Path:
    """Holds the launches whose best time is one side's for a cell, where a worker that starts anew finds them."""
    return folder / f"timed-{digest([backend, case])}"


def counts_file(folder: Path, process: int | str) -> Path:
    return folder / f"counts-{process}"


def stderr_file(folder: Path, process: int) -> Path:
    """Holds what a compiler prints during a new launch, and is there only until that ends."""
    return folder / f"stderr-{process}"
