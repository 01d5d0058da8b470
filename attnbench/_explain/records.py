"""What an explanation consists of."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field

from attnbench._bisect.records import Component, Mark, Step
from attnbench._compare.findings import Change, Diff, Finding
from attnbench._model.message import Message
from attnbench._triton.inspection.passes import Divergence


@dataclass
class Proof:
    component: Component | None = None
    host: Mark = Mark.GOOD  # the end in which swapping it turned the result
    versions: tuple[str, str] = ("", "")
    shares: dict[str, float] = field(default_factory=dict)  # of a slowdown, by component, on a log scale
    same_code: bool = False  # both sides have the same machine code
    steps: list[Step] = field(default_factory=list)
    unsteady: Mark | None = None  # the end that did not give its own result again
    stopped: bool = False  # before the swaps were over


@dataclass(frozen=True)
class Figure:
    kernel: str
    name: str
    before: str
    after: str
    worse: bool = False


@dataclass(frozen=True)
class KernelTime:
    kernel: str
    launches: int  # in one call
    change: Change  # of one launch
    slower: bool
    share: float  # of the cell's slowdown


@dataclass
class KernelCode:
    kernel: str
    figures: list[Figure]
    loops: tuple[list[str], list[str]] | None = None  # if its code could not be dumped
    first_pass: Divergence | None = None
    later_stage: str = ""  # where the loop first differs, if Triton's own passes leave the same
    source: dict[str, str] = field(default_factory=dict)  # the text of the divergence's places


class Checked(str, enum.Enum):
    OUTPUTS = "outputs"  # they agree with those of a launch that passed the checks
    CELL = "cell"  # the cell passes the checks
    COMPILED = "compiled"  # and was not run


@dataclass
class Remedy:
    kernel: str  # empty for one that is no kernel's setting
    setting: str
    checked: Checked
    against_bad: Change | None = None
    against_good: Change | None = None
    losses: list[Message] = field(default_factory=list)  # in its code, against the good side's


@dataclass
class Reproducer:
    script: str
    kernel: str
    case: str
    needs_gpu: bool
    outputs: tuple[str, str]  # on the good side, and on the bad
    toolchains: tuple[str, str]  # that gave those
    tensors: bytes = b""  # a zip archive, which the script looks for beside itself
    path: str = ""


@dataclass
class Explanation:
    findings: list[Finding]  # the first is the one that was examined
    proof: Proof = field(default_factory=Proof)
    times: list[KernelTime] = field(default_factory=list)
    code: list[KernelCode] = field(default_factory=list)
    kernel: str = ""  # the one that the remedies and the reproducer are about
    remedies: list[Remedy] = field(default_factory=list)
    tried: list[str] = field(default_factory=list)  # every setting, whether it worked or not
    advice: str = ""  # what replaces a removed API. It was not tried
    reproducer: Reproducer | None = None
    notes: list[Message] = field(default_factory=list)


@dataclass
class Explained:
    diff: Diff
    explanations: list[Explanation]
    notes: list[Message]
    stopped_by: BaseException | None = None  # to be raised once the rest has been shown
