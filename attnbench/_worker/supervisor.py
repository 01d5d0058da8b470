"""Imports torch once, then forks a process for each lane and relays messages until its input closes.

It never touches a device, so every fork starts CUDA afresh. Its input also closes when the controller is killed,
which is why no worker outlives one.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import selectors
import signal
import socket
import tempfile
import time
import traceback
from dataclasses import dataclass
from typing import IO, Any, NoReturn

from attnbench._records.messages import Assignment, decode, encode
from attnbench._worker import process

# A death is seen by polling, since a grandchild may hold the lane's socket open.
_POLL_S = 0.02
# Time for a hung process to write its Python stack before it is killed.
_STACK_DUMP_S = 0.3


@dataclass
class _Child:
    pid: int
    link: socket.socket
    log: IO[bytes]
    unread: bytes = b""
    kill_at: float = float("inf")

    def kill(self) -> None:
        # The group holds the compilers that it started. It may not have formed the group yet.
        for kill in (os.killpg, os.kill):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                kill(self.pid, signal.SIGKILL)


class _Supervisor:
    def __init__(self, requests: int, replies: IO[bytes]) -> None:
        self._requests = requests
        self._replies = replies
        self._unread = b""
        self._children: dict[int, _Child] = {}
        self._selector = selectors.PollSelector()
        self._selector.register(requests, selectors.EVENT_READ)

    def serve(self) -> NoReturn:
        # Not by an exception: the signal follows the closing of the input, and would cut that clean-up short.
        signal.signal(signal.SIGTERM, lambda *_: self._shut_down())
        try:
            self._send(encode({"ready": True}))
            while self._step():
                self._reap()
        except BrokenPipeError:
            pass
        except BaseException:  # noqa: BLE001 (no lane may outlive this process)
            traceback.print_exc()
        self._shut_down()

    def _shut_down(self) -> NoReturn:
        for child in self._children.values():
            child.kill()
        for child in self._children.values():
            with contextlib.suppress(ChildProcessError):  # reaped by the code that the signal interrupted
                os.waitpid(child.pid, 0)
        os._exit(0)  # unloading torch takes most of a second, and saves nothing

    def _step(self) -> bool:
        for key, _ in self._selector.select(_POLL_S):
            if key.data:
                self._relay(key.data)
                continue
            data = os.read(self._requests, 1 << 16)
            if not data:
                return False
            *lines, self._unread = (self._unread + data).split(b"\n")
            for line in lines:
                self._obey(decode(line + b"\n") or {})
        return True

    def _obey(self, message: dict[str, Any]) -> None:
        child = self._children.get(message.get("lane", -1))
        if message["op"] == "preload":
            _preload(message["device"], backward=message["backward"])
        elif message["op"] == "start":
            self._fork(message["lane"], Assignment(**message["assignment"]))
        elif child is None:
            return  # its death has been reported
        elif message["op"] == "stop":
            child.kill()
        elif message["op"] == "abort":
            os.kill(child.pid, process.STACK_DUMP_SIGNAL)
            child.kill_at = time.monotonic() + _STACK_DUMP_S
        else:
            with contextlib.suppress(ConnectionError):
                child.link.sendall(encode(message))

    def _fork(self, lane: int, assignment: Assignment) -> None:
        ours, theirs = socket.socketpair()
        log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115 (closed when the child is reaped)
        pid = os.fork()
        if pid == 0:
            try:
                os.close(self._requests)
                self._replies.close()
                for inherited in (ours, *(child.link for child in self._children.values())):
                    inherited.close()
                process.detach(log)
                importlib.import_module("attnbench._worker.lane").serve(lane, assignment, theirs, log)
            except BaseException:  # noqa: BLE001 (a child must never return into this loop)
                traceback.print_exc()
            finally:
                os._exit(1)
        theirs.close()
        ours.setblocking(True)
        self._children[lane] = _Child(pid, ours, log)
        self._selector.register(ours, selectors.EVENT_READ, self._children[lane])

    def _relay(self, child: _Child) -> None:
        with contextlib.suppress(BlockingIOError, ConnectionError):
            while data := child.link.recv(1 << 16, socket.MSG_DONTWAIT):
                whole, newline, child.unread = (child.unread + data).rpartition(b"\n")
                self._send(whole + newline)

    def _reap(self) -> None:
        for lane, child in list(self._children.items()):
            if time.monotonic() > child.kill_at:
                child.kill()
            # Left unreaped until its group is killed, so that its pid cannot have gone to another process.
            if os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None:
                continue
            child.kill()
            _, status = os.waitpid(child.pid, 0)
            del self._children[lane]
            self._relay(child)
            self._selector.unregister(child.link)
            with child.link, child.log:
                self._send(encode({"lane": lane, "died": process.ending(status), "log": process.read_log(child.log)}))

    def _send(self, data: bytes) -> None:
        self._replies.write(data)
        self._replies.flush()


def _preload(device: str, *, backward: bool) -> None:
    """Pays once for what each lane would otherwise load. A failure here comes back there, and is reported there."""
    with contextlib.suppress(Exception):
        if backward:  # autograd's first call imports it, which takes seconds
            importlib.import_module("torch.fx.experimental.symbolic_shapes")
        # Triton's interpreter must be chosen before Triton is imported.
        if importlib.import_module("attnbench._worker.survey").rules_out_cpu(device):
            importlib.import_module("attnbench._triton.identity").preload()


def main() -> None:
    # Libraries print and read as they please, so the messages get descriptors of their own.
    requests, replies = os.dup(0), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    importlib.import_module("torch")
    importlib.import_module("attnbench._worker.lane")
    _Supervisor(requests, replies).serve()
