"""A worker as an operating-system process: its group, its stage and phase, its log and its end."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import os
import resource
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import IO

from attnbench._model.profile import Phase

STACK_DUMP_SIGNAL = signal.SIGUSR1
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
# Some programs close every possible descriptor, so this limit is not raised without end.
_OPEN_FILES = 1024
# A failed compiler pass prints its cause first and then its IR; an abort prints its cause last.
_LOG_END_BYTES = 1 << 17

stage_listener: Callable[[str], None] | None = None


def enter_stage(stage: str) -> None:
    """Tells the controller what the worker is doing. Each stage restarts the timeout, and names the place of a hang."""
    if stage_listener:
        stage_listener(stage)


class _Stopwatch:
    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()
        self.phase, self.since = Phase.STARTING, time.perf_counter()

    def switch(self, phase: Phase) -> Phase:
        before, now = self.phase, time.perf_counter()
        self.seconds.update({before.value: now - self.since})
        self.phase, self.since = phase, now
        return before


_stopwatch = _Stopwatch()


@contextlib.contextmanager
def phase(phase: Phase) -> Iterator[None]:
    """Counts the time inside for the run's profile."""
    before = _stopwatch.switch(phase)
    try:
        yield
    finally:
        _stopwatch.switch(before)


@contextlib.contextmanager
def profiled(outermost: Phase) -> Iterator[Counter[str]]:
    """Gives the seconds inside, by phase."""
    _stopwatch.switch(outermost)
    _stopwatch.seconds = Counter()
    yield _stopwatch.seconds
    _stopwatch.switch(outermost)


def detach(log: IO[bytes]) -> None:
    """Called first in a forked child."""
    os.setsid()
    for stop in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(stop, signal.SIG_DFL)
    adopt_orphans()  # so that they reach the fork server only when this process ends
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    # A core file of a process that has loaded torch takes gigabytes.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for descriptor in (1, 2):
        os.dup2(log.fileno(), descriptor)
    faulthandler.enable(2)
    faulthandler.register(STACK_DUMP_SIGNAL, 2)


def raise_limits() -> None:
    """A shell's soft limits would fail a compiler at some arbitrary point."""
    for kind in (resource.RLIMIT_FSIZE, resource.RLIMIT_CPU):
        hard = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (hard, hard))
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 <= hard < _OPEN_FILES else _OPEN_FILES, hard))


def adopt_orphans() -> None:
    """A daemon leaves its group and its session, but cannot help becoming this process's child."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def kill_children(but: Collection[int]) -> None:
    """And their children, who are adopted in turn."""
    spared = set(but)
    while children := set(_children()) - spared:
        for pid in children:
            try:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
            except OSError:  # it has become another user's
                spared.add(pid)


def _children() -> Iterator[int]:
    for name in os.listdir("/proc") if sys.platform == "linux" else ():  # noqa: PTH208 (glob fails if one ends)
        with contextlib.suppress(OSError, IndexError):
            if name.isdigit() and _parent_of(name) == os.getpid():
                yield int(name)


def _parent_of(pid: str) -> int:
    return int(Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()[1])


def read_log(log: IO[bytes]) -> str:
    size = os.fstat(log.fileno()).st_size
    text = os.pread(log.fileno(), _LOG_END_BYTES, 0)
    if size > _LOG_END_BYTES:
        text += os.pread(log.fileno(), _LOG_END_BYTES, max(size - _LOG_END_BYTES, _LOG_END_BYTES))
    return text.decode(errors="replace")


def ending(wait_status: int) -> str:
    code = os.waitstatus_to_exitcode(wait_status)
    if code >= 0:
        return f"exit code {code}"
    return next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
