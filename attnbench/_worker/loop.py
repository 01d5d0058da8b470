"""A forked process that answers requests for one backend, until it is stopped or can no longer be trusted."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import sys
import tempfile
import traceback
from typing import IO, Any

import torch

from attnbench._backends._base import Unavailable, Unsupported
from attnbench._errors import ExecutionError
from attnbench._model.message import Message
from attnbench._model.protocol import Assignment, Failed, Failure, decode, encode
from attnbench._model.result import Status
from attnbench._worker import causes, process, stages
from attnbench._worker.operations import Operations
from attnbench._worker.usage import UsageWatch

_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|_ALLOC(ATION)?_FAILED|std::bad_alloc", re.IGNORECASE)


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
    stages.listener = lambda stage: send(stage=stage)
    operations, usage = Operations(assignment), UsageWatch(assignment)
    for line in link.makefile("rb"):
        request = decode(line) or {}
        log.truncate(0)
        try:
            answer = {"value": getattr(operations, request["op"])(**request["arguments"])}
        except ExecutionError as error:  # no fault of the kernel's, so it ends the run
            answer = {"fatal": str(error), "trace": _trace(error, process.read_log(log))}
        except (Exception, SystemExit) as error:  # noqa: BLE001 (whatever a kernel raises costs one cell)
            printed = process.read_log(log)
            failure = _failure(error, printed)
            if operations.device_fault():
                # A sticky error fails every later call in this process.
                failure.status = Status.CRASH
            answer = {"failure": failure, "trace": _trace(error, printed)}
        operations.release_memory()
        modules = {}
        with contextlib.suppress(AttributeError):  # no backend was found
            modules = operations.modules()
        send(**answer, usage=usage.news(modules))


def _trace(error: BaseException, log: str) -> str:
    """With every error that led to it, also those that `from None` hides. Empty for a plain verdict of ours."""
    chain = _chain(error)
    if isinstance(error, (Failed, Unsupported, Unavailable)) and len(chain) == 1:
        return ""
    return "".join([log, "\n", *(line for link in chain for line in traceback.format_exception(link, chain=False))])


def _chain(error: BaseException) -> list[BaseException]:
    chain = [error]
    while (earlier := chain[-1].__cause__ or chain[-1].__context__) is not None and earlier not in chain:
        chain.append(earlier)
    return chain


def _failure(error: BaseException, log: str) -> Failure:
    if isinstance(error, Failed):
        return error.failure
    if isinstance(error, (Unsupported, Unavailable)):
        status = Status.UNSUPPORTED if isinstance(error, Unsupported) else Status.UNAVAILABLE
        return Failure(status, next((each for each in error.args if isinstance(each, Message)), Message(str(error))))
    cause = causes.cause_of_exception(error, log)
    out_of_memory = isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error))
    detail = "".join(traceback.format_exception(error))
    status = Status.OOM if out_of_memory else Status.ERROR
    return Failure(status, cause.message, cause.location, detail, _missing_module(error))


def _missing_module(error: BaseException) -> str:
    """Only a top-level one: a package that lacks a part is there, in another version."""
    for link in _chain(error):
        if isinstance(link, ModuleNotFoundError) and link.name:
            return "" if "." in link.name or link.name in sys.stdlib_module_names else link.name
        if not isinstance(link, ImportError) and link.__cause__ is None:
            break  # what came before was handled, and is not why it failed
    return ""
