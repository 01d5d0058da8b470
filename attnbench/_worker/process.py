"""A lane as an operating-system process: its group, its log and its end."""

from __future__ import annotations

import ctypes
import faulthandler
import os
import resource
import signal
import sys
from typing import IO

STACK_DUMP_SIGNAL = signal.SIGUSR1
_PR_SET_PDEATHSIG = 1
# A failed compiler pass prints its cause first and then its IR; an abort prints its cause last.
_LOG_END_BYTES = 1 << 17


def detach(log: IO[bytes]) -> None:
    """Called first in a forked child."""
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    # A core file of a process that has loaded torch takes gigabytes.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for descriptor in (1, 2):
        os.dup2(log.fileno(), descriptor)
    faulthandler.enable(2)
    faulthandler.register(STACK_DUMP_SIGNAL, 2)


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
