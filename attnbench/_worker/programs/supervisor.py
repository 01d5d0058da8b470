"""Runs the user's program to its end: keeps its output, notices a hang, and with no GPU interprets its launches."""

from __future__ import annotations

import contextlib
import json
import os
import selectors
import shlex
import signal
import socket
import subprocess
import sys
import time
import traceback
import zlib
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO

from attnbench._errors import ExecutionError
from attnbench._model import programs
from attnbench._model.launch import data_folder
from attnbench._model.programs import Ended, Event, Happened, Watch
from attnbench._model.protocol import plain
from attnbench._triton import modes
from attnbench._triton.inspection import identity
from attnbench._worker import process
from attnbench._worker.programs import interpreting, journal

# The log keeps this much of the start of the output, and as much of its end.
LOG_END_BYTES = 4 << 20
_LAST_OUTPUT_BYTES = 1 << 17
_POLL_S, _LOOK_EVERY_S = 0.05, 0.5
# A longer gap between two polls means that this process was not running, as in a suspended job.
_LONGEST_POLL_S = 1.0
_STACK_DUMP_S = 2.0
# With these on, Inductor's kernels would come without their source's globals.
_WITHOUT_GRAPH_CACHES = {"TORCHINDUCTOR_FX_GRAPH_CACHE": "0", "TORCHINDUCTOR_AUTOGRAD_CACHE": "0"}


def run(command: list[str], cwd: str, device: str, watch: Watch, patience_s: float, interpreter_s: float) -> Ended:
    """`patience_s` may pass with no launch and no event. It adds to what an earlier run left in the folder."""
    folder = Path(watch.folder)
    data_folder(folder).mkdir(parents=True, exist_ok=True)
    programs.events_file(folder).touch()
    (folder / interpreting.SOCKET).unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener, programs.log_file(folder).open("ab") as file:
        if watch.target:
            with interpreting.address(folder) as name:
                listener.bind(name)
            listener.listen(128)
        program, log = _start(command, cwd, _variables(watch) | _choice_of(device)), _Log(file)
        assert program.stdout
        try:
            if watch.target and identity.is_installed():
                modes.start_interpreter(watch.target)
            timed_out = not _attend(program, log, listener if watch.target else None, folder, patience_s, interpreter_s)
            if timed_out:
                with contextlib.suppress(subprocess.TimeoutExpired, ProcessLookupError):
                    os.killpg(program.pid, signal.SIGABRT)  # Python then writes its stack
                    program.wait(_STACK_DUMP_S)
        finally:
            program.kill()
            code = program.wait()
            process.kill_children(but=())
        while log.take(program.stdout):
            pass
        program.stdout.close()
        how = f"exit code {code}" if code >= 0 else process.ending(-code)
        return Ended(code, how, timed_out, log.close())


def _start(command: list[str], cwd: str, variables: dict[str, str]) -> subprocess.Popen[bytes]:
    try:
        program = subprocess.Popen(
            command,
            cwd=cwd,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        raise ExecutionError(f"Cannot start {command[0]} in {cwd}: {error.strerror}.") from None
    assert program.stdout
    os.set_blocking(program.stdout.fileno(), False)
    return program


def _variables(watch: Watch) -> dict[str, str]:
    """`python` and `pytest` mean this environment's, also in a shell script."""
    folder = Path(watch.folder)
    (folder / "watch").write_text(json.dumps(plain(watch)))
    (folder / "bin").mkdir(exist_ok=True)
    for name, words in (("python", ""), ("python3", ""), ("pytest", "-m pytest")):
        (folder / "bin" / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {words} "$@"\n')
        (folder / "bin" / name).chmod(0o755)
    search = {
        "PATH": [folder / "bin", Path(sys.executable).parent],
        "PYTHONPATH": [Path(__file__).with_name("site")],
    }
    return {
        "PYTHONHASHSEED": "0",  # the order of a set may decide that of the tests, or a kernel's source
        **({"OMP_NUM_THREADS": "1"} if watch.target else {}),  # as in a worker
        **os.environ,
        **_WITHOUT_GRAPH_CACHES,
        **{
            name: os.pathsep.join(filter(None, [*map(str, first), os.environ.get(name)]))
            for name, first in search.items()
        },
        # Or `--last-failed` on one side would go by what the other side did.
        "PYTEST_ADDOPTS": shlex.join(["-o", f"cache_dir={folder}/pytest"]) + f" {os.environ.get('PYTEST_ADDOPTS', '')}",
        programs.WATCH_VARIABLE: str(folder / "watch"),
    }


def _choice_of(device: str) -> dict[str, str]:
    """A program takes the first GPU that it sees."""
    kind, _, index = device.partition(":")
    if not int(index or 0):
        return {}
    name = "ZE_AFFINITY_MASK" if kind == "xpu" else "CUDA_VISIBLE_DEVICES"
    return {name: os.environ[name].split(",")[int(index)] if os.environ.get(name) else index}


def _attend(
    program: subprocess.Popen[bytes],
    log: _Log,
    listener: socket.socket | None,
    folder: Path,
    patience_s: float,
    interpreter_s: float,
) -> bool:
    """Whether the program came to its end. Output is no progress, since a hung program may well go on printing."""
    assert program.stdout
    selector = selectors.PollSelector()
    selector.register(program.stdout, selectors.EVENT_READ)
    if listener:
        selector.register(listener, selectors.EVENT_READ)
    left_s, polled, progress = patience_s, time.monotonic(), _progress(folder)
    while program.poll() is None and left_s > 0:
        for key, _ in selector.select(_POLL_S):
            if listener and key.fileobj is listener:
                _fork_interpreter(listener, folder, interpreter_s)
            elif log.take(program.stdout) == 0:
                selector.unregister(program.stdout)
        if (waited := time.monotonic() - polled) >= _LOOK_EVERY_S:
            process.enter_stage("running the program")
            polled, before, progress = polled + waited, progress, _progress(folder)
            left_s = patience_s if progress != before else left_s - min(waited, _LONGEST_POLL_S)
            _reap(but=program.pid)
    return program.poll() is not None


def _progress(folder: Path) -> tuple[int, ...]:
    """It changes with every event and every launch."""
    counts = (zlib.crc32(file.read_bytes()) for file in sorted(folder.glob(programs.counts_file(folder, "*").name)))
    return programs.events_file(folder).stat().st_size, *counts


def _reap(but: int) -> None:
    with contextlib.suppress(ChildProcessError):
        while (child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)) and child.si_pid != but:
            os.waitpid(child.si_pid, 0)


def _fork_interpreter(listener: socket.socket, folder: Path, seconds: float) -> None:
    link, _ = listener.accept()
    with link:
        if os.fork() == 0:
            try:
                process.stage_listener = lambda _: journal.append(folder, Event(Happened.BUSY))
                interpreting.serve(Connection(link.detach()), folder / f"sources-{os.getpid()}", seconds)
            except BaseException:  # noqa: BLE001 (a child must never return into this loop)
                traceback.print_exc()
            finally:
                os._exit(0)


class _Log:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._size, self._end = file, 0, bytearray()

    def take(self, output: IO[bytes]) -> int | None:
        """The number of bytes, which is 0 at the end of the output. None if there are none for now."""
        try:
            data = os.read(output.fileno(), 1 << 20)
        except BlockingIOError:
            return None
        self._file.write(data[: max(LOG_END_BYTES - self._size, 0)])
        self._file.flush()
        self._size += len(data)
        self._end += data
        del self._end[:-LOG_END_BYTES]
        return len(data)

    def close(self) -> str:
        """Returns the last of the output."""
        unwritten = max(self._size - LOG_END_BYTES, 0)
        if unwritten > len(self._end):
            self._file.write(f"\n[attnbench left out {unwritten - len(self._end):,} bytes]\n".encode())
        self._file.write(self._end[-unwritten:] if unwritten else b"")
        return self._end[-_LAST_OUTPUT_BYTES:].decode(errors="replace")
