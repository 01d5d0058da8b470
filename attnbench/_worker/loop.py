"""A forked process that answers requests for one backend, until it is stopped or can no longer be trusted."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import tempfile
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import torch

from attnbench._backends._base import Unavailable, Unsupported
from attnbench._errors import ExecutionError
from attnbench._model.profile import Phase
from attnbench._model.protocol import Assignment, Failed, Failure, Reads, Usage, decode, encode
from attnbench._model.result import Status
from attnbench._triton import sources
from attnbench._worker import base_tree, causes, process
from attnbench._worker.operations import Operations
from attnbench._worker.programs.operations import ProgramOperations
from attnbench._worker.reads import ReadWatch

_PHASES = {
    "load": Phase.STARTING,
    "try_inductor": Phase.STARTING,
    "compile": Phase.COMPILING,
    "warm": Phase.COMPILING,
    "time": Phase.TIMING,
}


def serve(worker: int, assignment: Assignment, link: socket.socket, log: IO[bytes]) -> None:
    pid = os.getpid()

    def send(**message: Any) -> None:
        if os.getpid() != pid:  # a kernel forked, and its child returned here too
            os._exit(0)
        link.sendall(encode({"worker": worker, **message}))

    os.environ.update(assignment.variables)
    tempfile.tempdir = None  # the fork server's choice, which may predate this TMPDIR
    if "OMP_NUM_THREADS" not in os.environ:
        # Threads that wait for each other on a busy machine take up to 30 times as long, and at random.
        torch.set_num_threads(1)
    process.stage_listener = lambda stage: send(stage=stage)
    base_tree.redirect_imports()
    operations, usage = (ProgramOperations if assignment.folders else Operations)(assignment), _UsageWatch(assignment)
    for line in link.makefile("rb"):
        request = decode(line) or {}
        log.truncate(0)
        with process.profiled(_PHASES.get(request["op"], Phase.CHECKING)) as seconds:
            answer = _answer(operations, request, log)
            operations.release_memory()
        modules = {}
        with contextlib.suppress(AttributeError):  # no backend was found
            modules = operations.modules()
        send(**answer, usage=usage.changes(modules, timing=request["op"] == "time"), seconds=seconds)


def _answer(operations: Operations, request: dict[str, Any], log: IO[bytes]) -> dict[str, Any]:
    try:
        return {"value": getattr(operations, request["op"])(**request["arguments"])}
    except ExecutionError as error:  # no fault of the kernel's, so it ends the run
        return {"fatal": str(error), "trace": _trace(error, process.read_log(log))}
    except (Exception, SystemExit) as error:  # noqa: BLE001 (whatever a kernel raises costs one cell)
        printed = process.read_log(log)
        failure = _failure(error, printed)
        if operations.device_fault():
            # A sticky error fails every later call in this process.
            failure.status = Status.CRASH
        return {"failure": failure, "trace": _trace(error, printed)}


def _trace(error: BaseException, log: str) -> str:
    """With every error that led to it, also those that `from None` hides. Empty for a plain verdict of ours."""
    chain = sources.chain(error, handled=True)
    if isinstance(error, (Failed, Unsupported, Unavailable)) and len(chain) == 1:
        return ""
    return "".join([log, "\n", *(line for link in chain for line in traceback.format_exception(link, chain=False))])


def _failure(error: BaseException, log: str) -> Failure:
    if isinstance(error, Failed):
        return error.failure
    if isinstance(error, (Unsupported, Unavailable)):
        status = Status.UNSUPPORTED if isinstance(error, Unsupported) else Status.UNAVAILABLE
        return Failure(status, causes.reason_of(error))
    return causes.failure_of(error, log)


class _UsageWatch:
    """What the process has really loaded, which it tells the controller with each answer."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._told: set[str] = set()
        self._unused = set(assignment.overlays)
        self._modules_seen = 0
        self._reads = ReadWatch() if assignment.function and assignment.role != "native" else None

    def changes(self, kernel_modules: Mapping[str, str], *, timing: bool) -> Usage:
        """`kernel_modules` has a hash of each module that the user's kernel loaded."""
        files = {file: kernel_modules[name] for name in kernel_modules.keys() - self._told if (file := _file_of(name))}
        self._told.update(kernel_modules)
        on_cpu = (self._assignment.device, self._assignment.role) == ("cpu", "native")
        cpp_compiler = on_cpu and "torch._inductor.compile_fx" in sys.modules
        reads = self._reads.changes() if self._reads else Reads()
        return Usage(files, self._newly_used(timing), self._hidden(), cpp_compiler, reads)

    def _newly_used(self, timing: bool) -> list[str]:
        # The search takes milliseconds, and a round repeats a call whose check has loaded all it needs.
        if not self._unused or (timing and len(sys.modules) == self._modules_seen):
            return []
        self._modules_seen = len(sys.modules)
        loaded = "\n".join(map(_file_of, list(sys.modules)))
        with contextlib.suppress(OSError):  # a package may be nothing but shared libraries
            loaded += Path("/proc/self/maps").read_text(errors="replace")
        used = [site for site in self._unused if f"{site}/" in loaded or f"{Path(site).resolve()}/" in loaded]
        self._unused.difference_update(used)
        return used

    def _hidden(self) -> dict[str, str]:
        hidden = {}
        for site, modules in self._assignment.overlays.items():
            for name in modules:
                file = _file_of(name)
                own = getattr(sys.modules.get(name), "__dict__", {}).get("__name__") == name  # and not an alias
                if file and own and not _comes_from(site, name, file):
                    hidden[name] = file
        return hidden


def _comes_from(site: str, module: str, file: str) -> bool:
    """The package may be a link."""
    places = [Path(site, module), *Path(site).glob(f"{module}.*")]
    return any(Path(file).resolve().is_relative_to(place.resolve()) for place in places)


def _file_of(module: str) -> str:
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")  # a lazy module would load at getattr
    return file if isinstance(file, str) else ""
