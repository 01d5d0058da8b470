"""What controller and worker say to each other, besides results. None of it is stored."""

from __future__ import annotations

import enum
import json
from dataclasses import dataclass, field
from typing import Any

from attnbench._model.case import Case
from attnbench._model.message import Message
from attnbench._model.result import Result, Status
from attnbench._model.toolchain import Fingerprint

# Starts every message, because an interpreter's start-up files may print to the same stream.
MARK = b"\x1eattnbench "


@dataclass(frozen=True)
class Assignment:
    """What one worker process is for. It serves one backend, so that none can disturb another."""

    device: str
    backend: str = ""
    file: str = ""  # the user's kernel, or another package's backend
    function: str = ""  # set for the user's kernel only
    role: str = "native"  # or, with no GPU, "compile" or "interpret"
    target: str = ""
    method: dict[str, Any] = field(default_factory=dict)
    keep_ir: str = ""
    variables: dict[str, str] = field(default_factory=dict)
    overlays: dict[str, list[str]] = field(default_factory=dict)  # folder: the modules that should come from it
    proved_apart: bool = False  # another process proves its hooks into Triton, and the controller waits for that
    with_inductor: bool = False  # its fork server imports torch.compile's modules first
    # For a program's launches: where their tensors lie. The worker's own files go into the first.
    folders: list[str] = field(default_factory=list)


class Ending(str, enum.Enum):
    """How a worker process ended, other than by a signal or with an exit code."""

    TIMED_OUT = "timed out"
    FORK_SERVER_LOST = "its fork server was lost"
    NOT_STARTED = "not started"
    STOPPED = "stopped for minutes"  # as by SIGSTOP


@dataclass
class Reads:
    """What a user's kernel has newly read, with no GPU."""

    contents: dict[str, str] = field(default_factory=dict)  # the state of each file or folder that it opened
    presences: dict[str, str] = field(default_factory=dict)  # of each that it only looked for
    variables: list[str] = field(default_factory=list)
    others: bool = False  # it ran a program, or loaded a library, whose reading cannot be seen

    def joined(self, later: Reads) -> Reads:
        contents, presences = later.contents | self.contents, later.presences | self.presences
        return Reads(contents, presences, sorted({*self.variables, *later.variables}), self.others or later.others)


@dataclass
class Usage:
    """What a worker process has loaded."""

    files: dict[str, str] = field(default_factory=dict)  # a hash of each that the user's kernel has newly imported
    overlays: list[str] = field(default_factory=list)  # the folders that something has newly come from
    hidden: dict[str, str] = field(default_factory=dict)  # an overlay's module: the file that was loaded in its place
    cpp_compiler: bool = False  # Inductor compiles for the CPU here
    reads: Reads = field(default_factory=Reads)


@dataclass
class BackendInfo:
    installed: bool
    third_party: bool
    default: bool  # on this device
    uses_triton: bool
    triton_on_gpu_only: bool
    compile_seconds: float
    source_hash: str


@dataclass
class Probe:
    fingerprint: Fingerprint
    device: str  # as torch names it
    memory_bytes: int
    backends: dict[str, BackendInfo]
    modules: dict[str, list[str]]  # the version and file of each module asked about
    packages: str = ""  # with no GPU: a hash of what is installed


@dataclass
class Loaded:
    version: str
    uses_triton: bool


@dataclass
class Compiled:
    result: Result
    kernels: list[str] = field(default_factory=list)  # the Triton functions that were launched
    idle: bool = False  # the call came to its end, and no launch did
    unfit: list[str] = field(default_factory=list)  # the autotune configs that did not compile or fit


class Depth(str, enum.Enum):
    """How much of a case the interpreter runs."""

    EVERY_CHECK = "every check"
    ONE_CALL = "one call"
    SAMPLE = "sample"  # a few programs of each launch of one call


@dataclass
class Interpreted:
    result: Result
    kernels: list[str] = field(default_factory=list)  # the Triton functions that ran to their end
    out_of_bounds: bool = False
    in_triton: bool = False  # the error came through Triton's code
    asserted: bool = False  # the error is a check in the host code, after a launch
    false_hint: Failure | None = None  # it is the kernel's fault only at the true shape
    spoils_worker: bool = False  # after a sample, the host code keeps a tensor that is only partly written
    wants_length: bool = False  # a sample did not show the last rows
    wants_heads: bool = False  # a sample did not show the last head, or a program's later tiles


@dataclass
class Failure:
    status: Status
    reason: Message
    location: str = ""
    detail: str = ""
    missing_module: str = ""
    notes: list[Message] = field(default_factory=list)

    def result(self, backend: str, case: Case, target: str = "") -> Result:
        return Result(backend, case, self.status, self.reason, self.location, self.detail, target, notes=[*self.notes])


class Failed(Exception):
    """Ends one request, and no more than that."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.reason)
        self.failure = failure


def plain(value: Any, *, typed: bool = False) -> Any:
    """A record as JSON's types. A message is its text, or if `typed` what it was made from."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, (str, int, float)) or value is None:
        return value.record() if typed and isinstance(value, Message) else value
    if isinstance(value, (list, tuple)):
        return [plain(item, typed=typed) for item in value]
    if isinstance(value, dict):
        return {key: plain(item, typed=typed) for key, item in value.items()}
    if hasattr(value, "id"):  # a case
        return value.id
    return {name: plain(getattr(value, name), typed=typed) for name in value.__dataclass_fields__}


def encode(message: dict[str, Any]) -> bytes:
    return MARK + json.dumps(plain(message, typed=True)).encode() + b"\n"


def decode(line: bytes) -> dict[str, Any] | None:
    _, mark, body = line.partition(MARK)
    return json.loads(body) if mark and body.endswith(b"\n") else None
