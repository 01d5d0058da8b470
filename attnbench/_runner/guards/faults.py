"""Faults of the machine: how each is recognised, and what fixes it."""

from __future__ import annotations

import os
import re
import resource
import shlex
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from attnbench._errors import ExecutionError
from attnbench._programs import run_program

# Compiling one Triton kernel writes a few MiB. What needs more fails in words that `NO_SPACE` knows.
LEAST_BYTES = 16 << 20
NO_SPACE = re.compile(r"No space left on device|Disk quota exceeded")
# A compiler that the worker started was ended by SIGHUP, SIGKILL or SIGTERM.
TOOL_KILLED = re.compile(
    r"(Killed|Terminated|Hangup) signal terminated program|died with <Signals\.SIG(HUP|KILL|TERM)"
    r"|`ptxas` failed with error code (-1|-9|-15|129|137|143)\b"
)
# ptxas does not say why.
TOOL_COULD_NOT_WRITE = re.compile(r"Output file '.*' could not be opened")
# Below the first, even importing fails. From the second on, it is a leak that uses them up.
_FEWEST_FILES, _USUAL_FILES = 64, 1024
_COMPILE_TIMEOUT_S = 120
_COMPILERS = {"C": ("CC", "gcc", "clang"), "C++": ("CXX", "g++")}  # as Triton and Inductor look for them

_COMPILER_FIX = "Install gcc, g++ and this Python's headers, set CC and CXX, or select backends that need none."
_TOOL_FIX = "Reinstall Triton; `attnbench env remove` has a built environment made anew."
_FILE_SIZE_FIX = "Raise the limit on the size of files (`ulimit -f`)."
_OPEN_FILES_FIX = "Raise the limit on open files (`ulimit -n`)."
_CANNOT_START = r"(No such file or directory|Permission denied|Exec format error|Text file busy): '([^'\n]*/)?"
# In the words of the C library, Python, the compilers, Triton and torch.
_FIXES = {
    r"Input/output error|Stale file handle|Transport endpoint is not connected": "Check the disk and its mount.",
    r"File too large|File size limit exceeded|SIGXFSZ": _FILE_SIZE_FIX,
    r"CPU time limit exceeded|SIGXCPU": "Raise the limit on CPU time (`ulimit -t`).",
    r"Too many open files in system": "Close other programs, or raise fs.file-max.",
    r"can't start new thread|(fork|Thread creation failed|\[Errno 11\]):? Resource temporarily unavailable": (
        "Raise the limit on processes (`ulimit -u`), or lower --jobs."
    ),
    r"failed to map segment from shared object": "Raise `ulimit -v`, or move that library off its noexec mount.",
    rf"Cannot find ptxas|{_CANNOT_START}ptxas[\w-]*'": _TOOL_FIX,
    r"Failed to find C compiler|No working C\+\+ compiler|Python\.h: No such file|cannot execute .(cc1|cc1plus|as)\b": (
        _COMPILER_FIX
    ),
    rf"{_CANNOT_START}([\w-]+-)?(cc|gcc|g\+\+|c\+\+|clang|clang\+\+)(-\d+)?'": _COMPILER_FIX,
    r"Ninja is required to load C\+\+ extensions": "Install ninja.",
}


class MachineError(ExecutionError):
    """Nothing that fails this way says anything about a kernel or a toolchain."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"A fault of this machine, and of no kernel: {cause.rstrip('.')}. {fix}")


def require_no_sign(trace: str) -> None:
    """`trace` is all that a failure left: its tracebacks, and what the process printed."""
    fixes = dict(_FIXES)
    if _hard_limit(resource.RLIMIT_NOFILE) < _USUAL_FILES:
        fixes["Too many open files"] = _OPEN_FILES_FIX
    for sign, fix in fixes.items():
        if line := line_with(re.compile(sign), trace):
            raise MachineError(line, fix)


def line_with(sign: re.Pattern[str], trace: str) -> str:
    """Indented lines are passed over: in a traceback they are source code."""
    lines = (line for line in reversed(trace.splitlines()) if not line.startswith("    ") and sign.search(line))
    return next(lines, "").strip()[:300]


def require_usable_limits() -> None:
    """A worker raises its soft limits, so only the hard ones count."""
    if (size := _hard_limit(resource.RLIMIT_FSIZE)) < LEAST_BYTES:
        raise MachineError(f"no file may be larger than {size:.0f} bytes, too few to compile a kernel", _FILE_SIZE_FIX)
    if (files := _hard_limit(resource.RLIMIT_NOFILE)) < _FEWEST_FILES:
        raise MachineError(f"a process may open only {files:.0f} files", _OPEN_FILES_FIX)


def require_ptxas(path: str) -> None:
    """An empty path is that of a Triton that found none."""
    if not os.access(path, os.X_OK):
        raise MachineError(f"{path} is gone, or cannot be executed" if path else "Triton finds no ptxas", _TOOL_FIX)


def require_compiler(language: str, variables: Mapping[str, str]) -> None:
    variable, *names = _COMPILERS[language]
    found = next((name for name in names if shutil.which(name, path=variables.get("PATH"))), names[0])
    compiler = variables.get(variable) or found
    with tempfile.TemporaryDirectory(dir=variables.get("TMPDIR")) as folder:
        options = ["-shared", "-fPIC", "-x", language.lower(), "-", "-o", str(Path(folder, "a.so"))]
        source = "#include <stdlib.h>\nint answer(void) { return 0; }\n"
        try:
            done = run_program([*shlex.split(compiler), *options], variables, stdin=source, timeout=_COMPILE_TIMEOUT_S)
        except (OSError, ValueError) as error:
            raise MachineError(f"the {language} compiler {compiler} cannot be run ({error})", _COMPILER_FIX) from None
    if done.returncode:
        said = done.stderr.strip().partition("\n")[0] or f"exit code {done.returncode}"
        raise MachineError(f"the {language} compiler {compiler} compiles nothing ({said})", _COMPILER_FIX)


def folder_fault(folder: Path, *, for_libraries: bool) -> str:
    """Why a compiler could not work there, or an empty string."""
    try:
        if for_libraries:
            folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"attnbench")
        disk = os.statvfs(folder)
    except OSError as error:
        return f"{folder} cannot be written ({error.strerror})"
    if disk.f_blocks and disk.f_bavail * disk.f_frsize < LEAST_BYTES:  # some network disks give no figures
        return f"{folder} has less than {LEAST_BYTES >> 20} MiB free"
    if for_libraries and disk.f_flag & getattr(os, "ST_NOEXEC", 0):
        return f"{folder} is mounted noexec"
    return ""


def _hard_limit(kind: int) -> float:
    limit = resource.getrlimit(kind)[1]
    return float("inf") if limit == resource.RLIM_INFINITY else limit
