"""One line that says why a cell failed. Cells that fail for one reason get the same line, so that they group."""

from __future__ import annotations

import re
import sys
import traceback
from dataclasses import dataclass

from attnbench._model.message import Message
from attnbench._model.protocol import Failure
from attnbench._model.result import Status
from attnbench._model.wording import Reason
from attnbench._triton import limits, sources

MAX_LENGTH = 200  # two lines of a table's cell; the whole error is kept elsewhere

# What differs between cells, or between runs, that fail for one reason.
NOISE = (
    (r"\x1b\[[0-9;]*m", ""),
    (r"out of resource: ([\w ]+), Required: \d+, Hardware limit: (\d+)\..*", r"out of resource: \1 (limit \2)"),
    (r"(out of memory)\. Tried to allocate.*", r"\1"),
    (r".*(can't allocate memory): you tried to allocate.*", r"\1"),
    (r"\s*\((?:Triggered internally at )?/[^()]*\)", ""),
    (r"(?<![\w./])(?:/[\w.+@=-]+)+/([\w.+-]+)", r"\1"),
    (r"\btmp\w{8}\b", "tmp"),
    (r" at 0x[0-9a-f]+", ""),
    (r"\b0x[0-9a-f]{6,}\b", "0x..."),
    (r"\[\d+(?:, ?\d+)+\]", "[...]"),
    (r"\(\d+(?:, ?\d+)+\)", "(...)"),
    (r"<(?:\d+x)+", "<...x"),
    (r"\b(tensor [ab]|input of size) \(?\d+\)?", r"\1"),
    (r"\s+", " "),
)
# A native library's last words. The group is the part that stays the same from one build to the next.
LAST_WORDS = (
    r"LLVM ERROR: (.+)",
    r"(Assertion [`'].+' failed)",
    r"(.+)\nUNREACHABLE executed",
    r"(UNREACHABLE executed)",
    r"terminate called .*\n\s*what\(\):\s*(.+)",
    r"terminate called after (throwing .+)",
    r"(?m)^((?:free|malloc|realloc|munmap_chunk)\(\): .+|double free.+|corrupted .+|\*\*\* .+ \*\*\*.*)",
)
MLIR_ERROR = re.compile(r"(?m)^(?P<place>\S+:\d+:\d+: |loc\(.*\): |)error: (?P<message>.+)")
MLIR_PLACE = re.compile(r'([^\s"(]+\.py)"?:(\d+):\d+')
MLIR_SUMMARY = "Failures have been detected"
MLIR_PASS = re.compile(r"Pipeline failed while executing .*`(\w+)` on")
# Errors whose own text says only that the compiler failed. It has written why to descriptor 2.
SEE_THE_LOG = re.compile(r"PassManager::run failed|error encountered during parsing|[Ff]ailed to translate")
PTXAS_ERROR = re.compile(r"ptxas.*?\b(?:error|fatal)\s+: (.+)")
_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|_ALLOC(ATION)?_FAILED|std::bad_alloc", re.IGNORECASE)
STACK_FRAME = re.compile(r'File "(.+)", line (\d+) in (\S+)')


@dataclass(frozen=True)
class Cause:
    message: Message
    location: str = ""  # "file.py:LINE" in the kernel's own source, where that is known


def reason_of(error: BaseException) -> Message:
    """Of an error that was raised with a reason. `str` would lose what a message was made from."""
    return next((each for each in error.args if isinstance(each, Message)), Message(str(error)))


def cause_of_exception(error: BaseException, log: str) -> Cause:
    """The exception's class is left out, because releases raise one fault under different classes."""
    chain = _innermost_first(error)
    if isinstance(chain[0], limits.KernelFault):
        return Cause(chain[0].reason, chain[0].place)
    message = _message(chain[0])
    places = [place for link in chain for place in sources.compiled_places(link)]
    if SEE_THE_LOG.search(message):
        message = _compiler_failure(log) or message
        places = _diagnosed_places(log) + places
    places += [place for link in chain for place in sources.running_places(link)]
    return Cause(Message(_tidy(message)), sources.first_own(places))


def failure_of(error: BaseException, log: str) -> Failure:
    cause = cause_of_exception(error, log)
    out_of_memory = isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error))
    detail = "".join(traceback.format_exception(error))
    status = Status.OOM if out_of_memory else Status.ERROR
    return Failure(status, cause.message, cause.location, detail, _missing_module(error))


def _missing_module(error: BaseException) -> str:
    """Only a top-level one: a package that lacks a part is there, in another version."""
    for link in sources.chain(error, handled=True):
        if isinstance(link, ModuleNotFoundError) and link.name:
            return "" if "." in link.name or link.name in sys.stdlib_module_names else link.name
        if not isinstance(link, ImportError) and link.__cause__ is None:
            break  # what came before was handled, and is not why it failed
    return ""


def cause_of_death(how: str, log: str) -> Cause:
    """`log` ends with faulthandler's stacks, in which the thread that died is the "Current" one."""
    before, _, after = log.rpartition("Current thread")
    frames = STACK_FRAME.findall(after) + STACK_FRAME.findall(before)
    places = _diagnosed_places(log) + [(file, int(line)) for file, line, _ in frames]
    if words := _last_words(log) or _diagnosis(log):
        message = Reason.DIED_SAYING(how=how, reason=_tidy(words))
    elif frames and sources.TRITON_FILE.search(frames[0][0]):
        part = "interpreter" if frames[0][0].endswith("interpreter.py") else frames[0][2]
        message = Reason.DIED_IN_TRITON(how=how, part=part)
    else:
        message = Reason.DIED(how=how)
    return Cause(message, sources.first_own(places))


def _innermost_first(error: BaseException) -> list[BaseException]:
    chain = [error]
    while True:
        inner = getattr(chain[0], "inner_exception", None) or chain[0].__cause__  # the first is torch.compile's
        if not isinstance(inner, BaseException) or inner in chain:
            return chain
        chain.insert(0, inner)


def _message(error: BaseException) -> str:
    text = str(getattr(error, "error_message", None) or error).strip()
    if ptxas := PTXAS_ERROR.search(text):
        return f"ptxas: {ptxas[1]}"
    if "Traceback (most recent call last)" in text:  # it came from a compile worker, as text
        text = _last_error_in(text)
    if (isinstance(error, KeyError) and " " not in text) or isinstance(error, SystemExit):
        return f"{type(error).__name__}: {text}"
    line = _without_class(text.partition("\n")[0].strip("'") if isinstance(error, KeyError) else text)
    line = line.strip().partition("\n")[0]
    if hasattr(error, "src") and (not line or line.startswith("at ")):
        return _silent_compile_error(error)
    return line or _silent_error(error)


def _last_error_in(text: str) -> str:
    """A compile error's message follows the caret under the offending line; any other follows its class."""
    found = re.findall(r"(?m)^\s*\^\n(\w.+)|^[\w.]+(?:Error|Exception|Resources): (?!at \d)(.+)", text)
    return "".join(found[-1]) if found else text


def _without_class(text: str) -> str:
    """Triton wraps an error by quoting its repr."""
    while quoted := re.fullmatch(r"""\w+(?:Error|Exception)\((?:(["'])(.*)\1)?\)""", text, re.DOTALL):
        text = re.sub(r"""\\(['"\\n])""", lambda escape: escape[1].replace("n", "\n"), quoted[2] or "")
    return text


def _silent_compile_error(error: BaseException) -> str:
    """Such as `tl.static_assert` without a message: the line itself says the most."""
    lines = str(getattr(error, "src", "")).splitlines()
    number = getattr(getattr(error, "node", None), "lineno", 1)
    return f"cannot compile `{_code(lines[number - 1])}`" if 0 < number <= len(lines) else type(error).__name__


def _silent_error(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    line = _code(frames[-1].line or "") if frames else ""
    return f"{type(error).__name__} at `{line}`" if line else type(error).__name__


def _code(line: str) -> str:
    return line.partition("  # ")[0].strip()


def _compiler_failure(log: str) -> str:
    """Triton catches an abort inside a pass, and reports it as the pass's failure."""
    passes = MLIR_PASS.findall(log)
    parts = [f"pass {passes[-1]} failed" if passes else "", _diagnosis(log) or _last_words(log)]
    return ": ".join(filter(None, parts))


def _last_words(log: str) -> str:
    return next((found[-1] for pattern in LAST_WORDS if (found := re.findall(pattern, log))), "")


def _diagnosis(log: str) -> str:
    return next((found["message"] for found in MLIR_ERROR.finditer(log) if MLIR_SUMMARY not in found["message"]), "")


def _diagnosed_places(log: str) -> list[sources.Place]:
    """The summary comes last, and points at the kernel's `def`. An error inside `tl.max`, say, notes its caller."""
    lines = re.findall(r"(?m)^(\S+:\d+:\d+|loc\(.*\)): (?:error:|note: called from)", log)
    return [(file, int(number)) for line in lines for file, number in MLIR_PLACE.findall(line)]


def _tidy(message: str) -> str:
    for pattern, replacement in NOISE:
        message = re.sub(pattern, replacement, message)
    if len(message) > MAX_LENGTH:
        message = re.split(r"(?<=[a-z)`'])\. (?=[A-Z])", message, maxsplit=1)[0]
    if len(message) > MAX_LENGTH:
        message = message[: MAX_LENGTH - 3].rsplit(" ", 1)[0] + "..."
    return message.strip()
