"""Imports torch once, then forks a process for each worker and relays messages until its input closes.

It never touches a device, so every fork starts CUDA afresh. Its input also closes when the controller is killed,
which is why no worker outlives one.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import math
import os
import selectors
import signal
import socket
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any, NoReturn

from attnbench._model.protocol import Assignment, Ending, decode, encode
from attnbench._worker import gpu_files, process

# A death is seen by polling, since a grandchild may hold the worker's socket open.
_POLL_S = 0.02
# Time for a hung process to write its Python stack before it is killed.
_STACK_DUMP_S = 0.3
# A longer gap between two polls means that this process was not running, as in a suspended job or a paused container.
_LONGEST_POLL_S = 0.5
_NUMPY_THREADS = "OPENBLAS_NUM_THREADS"


@dataclass
class _Child:
    pid: int
    link: socket.socket
    log: IO[bytes]
    unread: bytes = b""
    timeout_s: float = 0.0  # for each stage of the present request
    left_s: float = math.inf  # of that, or else of the time for its stack
    timed_out: bool = False

    def kill(self) -> None:
        # The group holds the compilers that it started. It may not have formed the group yet.
        for kill in (os.killpg, os.kill):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                kill(self.pid, signal.SIGKILL)


class _ForkServer:
    def __init__(self, requests: int, replies: IO[bytes]) -> None:
        self._requests = requests
        self._replies = replies
        self._unread = b""
        self._children: dict[int, _Child] = {}
        self._polled = time.monotonic()
        self._selector = selectors.PollSelector()
        self._selector.register(requests, selectors.EVENT_READ)

    def serve(self) -> NoReturn:
        # Not by an exception: the signal follows the closing of the input, and would cut that clean-up short.
        for stop in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(stop, lambda *_: self._shut_down())
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # inherited as ignored, it would hide every death
        process.adopt_orphans()
        try:
            self._send(encode({"ready": True}))
            while self._step():
                self._reap()
        except BrokenPipeError:
            pass
        except BaseException:  # noqa: BLE001 (no worker may outlive this process)
            traceback.print_exc()
        self._shut_down()

    def _shut_down(self) -> NoReturn:
        for child in self._children.values():
            child.kill()
        for child in self._children.values():
            with contextlib.suppress(ChildProcessError):  # reaped by the code that the signal interrupted
                os.waitpid(child.pid, 0)
        process.kill_children(but=())
        os._exit(0)  # unloading torch takes most of a second, and saves nothing

    def _step(self) -> bool:
        ready = self._selector.select(_POLL_S)
        self._keep_time()
        for key, _ in ready:
            if key.data:
                self._relay(key.data)
                continue
            data = os.read(self._requests, 1 << 16)
            if not data:
                return False
            *lines, self._unread = (self._unread + data).split(b"\n")
            for line in lines:
                self._handle(decode(line + b"\n") or {})
        return True

    def _keep_time(self) -> None:
        """Only the time for which a process could run counts towards its timeout."""
        before, self._polled = self._polled, time.monotonic()
        for worker, child in self._children.items():
            if child.left_s < math.inf and not _reports(child.pid, os.WSTOPPED | os.WEXITED):
                child.left_s -= min(self._polled - before, _LONGEST_POLL_S)
            if child.left_s <= 0 and child.timed_out:
                child.kill()
            elif child.left_s <= 0:
                os.kill(child.pid, process.STACK_DUMP_SIGNAL)
                child.timed_out, child.left_s = True, _STACK_DUMP_S
                self._send(encode({"worker": worker, "hung": True}))

    def _handle(self, message: dict[str, Any]) -> None:
        child = self._children.get(message.get("worker", -1))
        if message["op"] == "preload":
            _preload(message["device"], backward=message["backward"])
        elif message["op"] == "start":
            try:
                self._fork(message["worker"], Assignment(**message["assignment"]))
            except OSError as error:
                self._send(encode({"worker": message["worker"], "died": Ending.NOT_STARTED, "log": str(error)}))
        elif child is None:
            return  # its death has been reported
        elif message["op"] == "stop":
            child.kill()
        else:
            child.timeout_s = child.left_s = message["timeout_s"]
            with contextlib.suppress(ConnectionError):
                child.link.sendall(encode(message))

    def _fork(self, worker: int, assignment: Assignment) -> None:
        if assignment.with_inductor and "torch._dynamo" not in sys.modules:
            _preload_inductor(assignment.variables)
        ours, theirs = socket.socketpair()
        folder = assignment.variables.get("TMPDIR")
        log = tempfile.TemporaryFile("a+b", buffering=0, dir=folder)  # noqa: SIM115 (closed when the child is reaped)
        pid = os.fork()
        if pid == 0:
            try:
                os.close(self._requests)
                self._replies.close()
                for inherited in (ours, *(child.link for child in self._children.values())):
                    inherited.close()
                process.detach(log)
                importlib.import_module("attnbench._worker.loop").serve(worker, assignment, theirs, log)
            except BaseException:  # noqa: BLE001 (a child must never return into this loop)
                traceback.print_exc()
            finally:
                os._exit(1)
        theirs.close()
        ours.setblocking(True)
        self._children[worker] = _Child(pid, ours, log)
        self._selector.register(ours, selectors.EVENT_READ, self._children[worker])

    def _relay(self, child: _Child) -> None:
        with contextlib.suppress(BlockingIOError, ConnectionError):
            while data := child.link.recv(1 << 16, socket.MSG_DONTWAIT):
                whole, newline, child.unread = (child.unread + data).rpartition(b"\n")
                if whole and not child.timed_out:
                    last = decode(whole.rpartition(b"\n")[2] + newline) or {}
                    child.left_s = child.timeout_s if "stage" in last else math.inf
                    self._send(whole + newline)

    def _reap(self) -> None:
        for worker, child in list(self._children.items()):
            # Left unreaped until its group is killed, so that its pid cannot have gone to another process.
            if not _reports(child.pid, os.WEXITED):
                continue
            child.kill()
            _, status = os.waitpid(child.pid, 0)
            del self._children[worker]
            process.kill_children(but=[each.pid for each in self._children.values()])
            self._relay(child)
            self._selector.unregister(child.link)
            ending = Ending.TIMED_OUT if child.timed_out else process.ending(status)
            with child.link, child.log:
                self._send(encode({"worker": worker, "died": ending, "log": process.read_log(child.log)}))

    def _send(self, data: bytes) -> None:
        self._replies.write(data)
        self._replies.flush()


def _reports(pid: int, events: int) -> bool:
    return os.waitid(os.P_PID, pid, events | os.WNOHANG | os.WNOWAIT) is not None


@contextlib.contextmanager
def _uncollected() -> Iterator[None]:
    """For imports, whose objects last. The garbage collector would go over them in each fork, and so copy them all."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@_uncollected()
def _import_torch() -> None:
    """It loads NumPy, whose threads would wait for each other, and make the interpreter three times as slow."""
    chosen = os.environ.keys() & {"OMP_NUM_THREADS", _NUMPY_THREADS}
    if not chosen:
        os.environ[_NUMPY_THREADS] = "1"
    importlib.import_module("torch")
    importlib.import_module("attnbench._worker.loop")
    if not chosen:  # a user's program starts without it
        del os.environ[_NUMPY_THREADS]


@_uncollected()
def _preload(device: str, *, backward: bool) -> None:
    """Pays once for what each worker would otherwise load. A failure here comes back there, and is reported there."""
    with contextlib.suppress(Exception):
        if backward:  # autograd's first call imports it, which takes seconds
            importlib.import_module("torch.fx.experimental.symbolic_shapes")
        # Triton's interpreter must be chosen before Triton is imported.
        if gpu_files.rules_out_cpu(device):
            importlib.import_module("attnbench._triton.inspection.identity").preload()


@_uncollected()
def _preload_inductor(variables: dict[str, str]) -> None:
    """Only in a fork server of its own, since a user's kernel may set what these modules read as they are imported."""
    before = os.environ.copy()
    # They ask whether there is a GPU, which would otherwise start CUDA, and leave it unusable in every fork.
    os.environ.update(variables, PYTORCH_NVML_BASED_CUDA_CHECK="1")
    with contextlib.suppress(Exception):  # the controller tries a worker before it relies on any
        importlib.import_module("torch._inductor.compile_fx")
        importlib.import_module("attnbench._triton.inspection.identity").preload()
        importlib.import_module("torch._inductor.codecache").torch_key()
        importlib.import_module("torch._inductor.codegen.common").init_backend_registration()
        importlib.import_module("torch.distributed.tensor")  # Dynamo's first trace does
    os.environ.clear()
    os.environ.update(before)


def main() -> None:
    # Libraries print and read as they please, so the messages get descriptors of their own.
    requests, replies = os.dup(0), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    process.raise_limits()
    _import_torch()
    _ForkServer(requests, replies).serve()
