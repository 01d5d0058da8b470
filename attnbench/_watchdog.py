"""A script that runs a command and kills all that the command started, once a pipe closes.

That closes however attnbench ends, SIGKILL included. The watchdog leads a session, and sweeps that: a process group
would not do, since ninja gives each compiler a group of its own.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

NOT_STARTED = 127  # as in a shell


def _others_in_session() -> list[int]:
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, ValueError):  # it ended meanwhile
            state, _, _, session = stat.read_bytes().rpartition(b")")[2].split()[:4]
            if int(session) == os.getpid() != int(stat.parent.name) and state != b"Z":
                found.append(int(stat.parent.name))
    return found


def _sweep() -> None:
    while others := _others_in_session():
        for pid in others:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def _watch(lifeline: int, child: subprocess.Popen[bytes]) -> None:
    os.read(lifeline, 1)
    child.kill()


def main(lifeline: int, command: list[str]) -> int:
    # Linux shares the CPU out by session first, which would undo the user's `nice`.
    with contextlib.suppress(OSError):
        Path("/proc/self/autogroup").write_text(str(os.nice(0)))
    try:
        child = subprocess.Popen(command)
    except OSError as error:
        print(f"error: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return NOT_STARTED
    threading.Thread(target=_watch, args=(lifeline, child), daemon=True).start()
    status = child.wait()
    _sweep()
    if status < 0:
        print(f"error: {Path(command[0]).name} was killed: {signal.strsignal(-status)}", file=sys.stderr)
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
