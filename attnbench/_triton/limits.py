"""Telling a limit of the interpreter, or of fake CUDA, from a fault of the kernel."""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field

from attnbench._model.message import Message
from attnbench._model.result import located
from attnbench._model.wording import Fault, Note
from attnbench._triton.sources import TRITON_FILE, chain, first_own, running_place

# What torch says when host code gets past fake CUDA and reaches for a real GPU.
NEEDS_A_GPU = re.compile(
    r"no NVIDIA driver|No (CUDA|HIP) GPUs|not compiled with CUDA|CUDA driver version is insufficient|libcuda\.so"
    r"|PyTorch is not linked with support for cuda|Cannot get CUDA generator|with arguments from the 'CPU' backend"
    r"|not implemented for '(Half|BFloat16|Float8)|0 active drivers|hasPrimaryContext|is not resizable"
    r"|must be (a|on) CUDA"
)
# What a wrong number can cause, unlike a missing name or an unknown keyword.
ERRORS_FROM_VALUES = (AssertionError, ValueError, ArithmeticError, IndexError, RuntimeError)
# The interpreter's names for `tl.static_assert`, and for `tl.device_assert`.
STATIC_ASSERTION = "_new_static_assert"
RUNTIME_ASSERTIONS = ("create_assert",)


class NeedsGpu(Exception):
    """The kernel asked for something that only a real GPU has."""


class NotFaked(AttributeError):
    """Host code asked a fake for an attribute that the real object may well have."""


class PartialFake:
    def __getattr__(self, name: str) -> object:
        raise NotFaked(f"{type(self).__name__!r} object has no attribute {name!r}")


class KernelFault(Exception):
    """What an interpreted kernel did that would be a fault on a GPU."""

    def __init__(self, reason: Message, place: str = "") -> None:
        super().__init__(reason)
        self.reason, self.place = reason, place or running_place()


class OutOfBounds(KernelFault):
    """It reached for memory that is not its own."""


class Race(KernelFault):
    """Its result depends on its programs running in turn."""


class FalseHint(KernelFault):
    """It promised the compiler something that its values do not keep."""


@dataclass(frozen=True)
class Hazard:
    """What is a fault only if it reaches a result, such as a load a little past a tensor."""

    place: str
    fault: Fault
    reason: Message = field(compare=False)


@dataclass
class _State:
    interpreting: bool = False
    launched: bool = False  # in the present call: any tensor may since have been meant to hold a kernel's results
    read_a_missing_value: bool = False
    sample_work: int = 0  # if set, a few programs of each launch run, each for at most so many accesses to memory
    on_program: Callable[[], None] | None = None
    # The rest is about the case that is being interpreted.
    interpreted: set[str] = field(default_factory=set)  # the kernels that ran to their end
    idle: bool = False  # on the target no launch succeeds, so here too the host code must do without
    hazards: list[Hazard] = field(default_factory=list)
    feared: Callable[[Hazard], bool] | None = None  # which of them do their worst, if not all
    stray_access: OutOfBounds | None = None
    race: Race | None = None
    discarded: list[Message] = field(default_factory=list)  # notes on loads that race and change nothing
    false_hint: FalseHint | None = None  # the launch goes on after it
    leapt: bool = False  # a sample skipped some tiles of a persistent program
    cut_off: bool = False  # a program was too long for the sample
    cut_short: str = ""  # the limit at which a launch ended
    made_up: set[str] = field(default_factory=set)  # the nominal figures of a compiled kernel that host code read


state = _State()


def begin_call() -> None:
    state.launched = state.read_a_missing_value = False


def begin_case(*, idle: bool, feared: Callable[[Hazard], bool] | None = None) -> None:
    state.idle, state.feared = idle, feared
    state.interpreted, state.hazards, state.made_up, state.cut_short = set(), [], set(), ""
    state.stray_access = state.race = state.false_hint = None
    state.leapt = state.cut_off = False
    state.discarded = []


def out_of_bounds(reason: Message) -> OutOfBounds:
    """The error to raise. It is kept, since host code may catch it."""
    state.stray_access = OutOfBounds(reason)
    return state.stray_access


def race(reason: Message, place: str) -> Race:
    """Kept for the same reason."""
    state.race = Race(reason, place)
    return state.race


def false_hint(reason: Message) -> None:
    state.false_hint = state.false_hint or FalseHint(reason)


def assume_the_worst(hazard: Hazard) -> bool:
    """Notes it, and says whether to."""
    if hazard not in state.hazards:
        state.hazards.append(hazard)
    return state.feared is None or state.feared(hazard)


def hazard_notes(note: Callable[..., Message] = Note.HAZARD) -> list[Message]:
    """A hint that is taken at its word leads loads astray that the kernel never makes."""
    hints = [each for each in state.hazards if each.fault is Fault.NOT_CONSECUTIVE]
    return [note(reason=located(each.reason, each.place)) for each in hints or state.hazards] + state.discarded


def note_missing_value() -> None:
    """Host code has read from a tensor that holds no real values, so what it does next proves nothing."""
    state.read_a_missing_value = True


def made_up_figures() -> str:
    return (
        f"a compiled kernel's {' and '.join(sorted(state.made_up))}, for which the interpreter has only nominal values"
    )


def limit_of(error: BaseException) -> str:
    """In any mode: why this failure says nothing about the kernel, or an empty string if it is the kernel's."""
    links = chain(error)
    root = links[-1]
    for link in links:
        if isinstance(link, NeedsGpu):
            return str(link)
        if NEEDS_A_GPU.search(str(link)) or _lacking_in_a_fake(link):
            return f"its host code reaches past the fake GPU ({_first_line(link)})"
    files = [frame.filename for link in links for frame in traceback.extract_tb(link.__traceback__)]
    from_values = isinstance(root, ERRORS_FROM_VALUES) and not passes_through_triton(error)
    if state.made_up and from_values:
        return f"its host code fails after reading {made_up_figures()}"
    if state.interpreting:
        return _interpreter_limit(root, files)
    if state.read_a_missing_value and from_values:
        return "the host code reads tensors' values, which compiling does not produce"
    return ""


def is_static_assertion(error: BaseException) -> bool:
    return _raised_in(chain(error)[-1]) == STATIC_ASSERTION


def is_runtime_assertion(error: BaseException) -> bool:
    return _raised_in(chain(error)[-1]) in RUNTIME_ASSERTIONS


def passes_through_triton(error: BaseException) -> bool:
    frames = (frame for link in chain(error) for frame in traceback.extract_tb(link.__traceback__))
    return any(TRITON_FILE.search(frame.filename) for frame in frames)


def is_host_check(error: BaseException) -> bool:
    """Whether the kernel's host code raised it on purpose: by `assert`, by `raise`, or through `torch.testing`."""
    if passes_through_triton(error) or error.__context__:
        return False
    frames = traceback.extract_tb(error.__traceback__)
    last = [frame for frame in frames if "/torch/testing/" not in frame.filename][-1]
    deliberate = isinstance(error, AssertionError) or (last.line or "").startswith("raise ")
    return deliberate and bool(first_own([(last.filename, 0)]))


def _interpreter_limit(root: BaseException, files: list[str]) -> str:
    """Whether a kernel's body is valid is for the compiler to say, so nearly all that fails inside it is a limit."""
    if not any(file.endswith("/triton/runtime/interpreter.py") for file in files):
        return ""
    if _raised_in(root) in (STATIC_ASSERTION, *RUNTIME_ASSERTIONS):
        return ""
    if isinstance(root, AttributeError) and str(root).startswith("module 'triton"):
        return ""
    return f"Triton's interpreter cannot run this kernel: {_first_line(root)}"


def _lacking_in_a_fake(error: BaseException) -> bool:
    """Triton and Dynamo may raise an error of their own that only quotes it."""
    return any(isinstance(link, NotFaked) and str(link) in str(error) for link in chain(error, handled=True))


def _raised_in(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    return frames[-1].name if frames else ""


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0].partition(". ")[0][:160] or type(error).__name__
