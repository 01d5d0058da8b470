"""A forked process that answers requests for one backend, until it is stopped or can no longer be trusted."""

from __future__ import annotations

import os
import re
import socket
import traceback
from typing import IO, Any

import torch

from attnbench._backends._base import Unavailable, Unsupported
from attnbench._errors import ExecutionError
from attnbench._records.messages import Assignment, Failed, Failure, decode, encode
from attnbench._records.result import Status
from attnbench._worker import causes, process, stages
from attnbench._worker.operations import Operations

_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|_ALLOC(ATION)?_FAILED|std::bad_alloc", re.IGNORECASE)


def serve(lane: int, assignment: Assignment, link: socket.socket, log: IO[bytes]) -> None:
    def send(**message: Any) -> None:
        link.sendall(encode({"lane": lane, **message}))

    os.environ.update(assignment.variables)
    if "OMP_NUM_THREADS" not in os.environ:
        # Threads that wait for each other on a busy machine take up to 30 times as long, and at random.
        torch.set_num_threads(1)
    stages.listener = lambda stage: send(stage=stage)
    operations = Operations(assignment)
    for line in link.makefile("rb"):
        request = decode(line) or {}
        log.truncate(0)
        try:
            answer = {"value": getattr(operations, request["op"])(**request["arguments"])}
        except ExecutionError as error:  # no fault of the kernel's, so it ends the run
            answer = {"fatal": str(error)}
        except (Exception, SystemExit) as error:  # noqa: BLE001 (whatever a kernel raises costs one cell)
            failure = _failure(error, process.read_log(log))
            if operations.device_fault():
                # A sticky error fails every later call in this process.
                failure.status = Status.CRASH
            answer = {"failure": failure}
        operations.release_memory()
        send(**answer)


def _failure(error: BaseException, log: str) -> Failure:
    if isinstance(error, Failed):
        return error.failure
    if isinstance(error, (Unsupported, Unavailable)):
        return Failure(Status.UNSUPPORTED if isinstance(error, Unsupported) else Status.UNAVAILABLE, str(error))
    cause = causes.cause_of_exception(error, log)
    out_of_memory = isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error))
    detail = "".join(traceback.format_exception(error))
    return Failure(Status.OOM if out_of_memory else Status.ERROR, cause.message, cause.location, detail)
