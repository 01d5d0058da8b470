"""One environment's results: what a run file holds."""

from __future__ import annotations

from dataclasses import dataclass, field

from attnbench._model.message import Message
from attnbench._model.profile import Profile
from attnbench._model.result import Result
from attnbench._model.toolchain import Fingerprint
from attnbench._model.wording import Note

BUDGET_NOTES = (Note.BUDGET_SPENT_CHECKING, Note.BUDGET_SPENT_TIMING, Note.BUDGET_SPENT_COMPILING)


@dataclass(frozen=True)
class Method:
    """How times were taken. Times taken in different ways give no verdict."""

    timer: str = "events"
    sustained: bool = False
    warm_l2: bool = False
    autotune: bool = False

    def __str__(self) -> str:
        options = {"sustained": self.sustained, "warm L2": self.warm_l2, "autotuned": self.autotune}
        return ", ".join([f"{self.timer} timer", *(name for name, used in options.items() if used)])


@dataclass(frozen=True)
class Flags:
    """Those beyond the method that can decide a result, so that a finding's command has them. Empty: the default."""

    device: str = ""
    timeout_s: float = 0.0
    rounds: int = 0
    command: tuple[str, ...] = ()  # of a program
    capture: str = ""
    max_bytes: int = 0
    base: str = ""  # only on the side that ran the user's repository at this ref
    full_shape: bool = False
    sanitize: bool = False

    @property
    def of_program(self) -> bool:
        return bool(self.command or self.capture)


@dataclass
class ShardDevice:
    """One of the devices over which a run was sharded."""

    device: str
    device_id: str
    driver: str = ""
    cells: dict[str, list[str]] = field(default_factory=dict)  # backend: the ids of the cases that it ran here


@dataclass
class Run:
    environment: Fingerprint
    results: list[Result] = field(default_factory=list)
    method: Method = field(default_factory=Method)
    created: str = ""  # ISO 8601, in UTC
    attnbench: str = ""
    comparison: str = ""  # shared by runs whose rounds were interleaved
    complete: bool = True
    kernel_arguments: dict[str, str] = field(default_factory=dict)  # backend: its --kernel argument
    notes: list[Message] = field(default_factory=list)
    cards: list[ShardDevice] = field(default_factory=list)  # only in a sharded run; stored under this name
    flags: Flags = field(default_factory=Flags)
    overlays_loaded: list[str] = field(default_factory=list)  # the modules of each overlay that a cell used
    profile: Profile = field(default_factory=Profile)

    def __post_init__(self) -> None:
        self.notes = list(map(Message, self.notes))  # the API takes any text

    @property
    def name(self) -> str:
        return f"{self.environment.name} at {self.flags.base}" if self.flags.base else self.environment.name

    @property
    def budget_notes(self) -> list[Message]:
        """What stayed open, if --budget ended it."""
        return [note for note in map(Message, self.notes) if note.template in BUDGET_NOTES]
