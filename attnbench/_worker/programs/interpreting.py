"""Interprets a launch. A watched process compiles, and Triton cannot do both in one, so it sends its launches here.

A crash or a stray store in the interpreter therefore costs one launch, and leaves the program alone.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import socket
import time
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from pathlib import Path

import torch

from attnbench._errors import ExecutionError
from attnbench._model.launch import Launch
from attnbench._model.message import NOTHING, Message, from_record
from attnbench._model.protocol import Failure, plain
from attnbench._model.result import Status
from attnbench._model.wording import Fault, Note, Reason, Watched
from attnbench._triton import hooks, limits, modes
from attnbench._worker import causes, process
from attnbench._worker.programs.contents import content_of

SOCKET = "interpreter"
# In a sample. An attention kernel makes as many for about 100,000 keys.
_ACCESSES_PER_PROGRAM = 4000


@dataclass
class Answer:
    # Of each storage, or empty where that is unchanged.
    contents: list[bytearray] = field(default_factory=list)
    fault: Failure | None = None
    limit: Message = NOTHING
    notes: list[Message] = field(default_factory=list)
    seconds: float = 0.0
    fatal: str = ""


def interpret(
    launch: Launch, inputs: Sequence[bytearray], sources: Path, seconds: float, *, sample: bool = False
) -> Answer:
    """After `modes.start_interpreter`. With `sample` only a few programs run, and only what they settle is changed."""
    if refusal := modes.numpy_refusal():
        return Answer(limit=Message(refusal))
    from attnbench._triton.interpreter import programs
    from attnbench._triton.launches import budget
    from attnbench._triton.launches.replay import Replay

    limits.begin_case(idle=False)
    limits.state.sample_work = _ACCESSES_PER_PROGRAM if sample else 0
    answer, replay, started = Answer(), None, time.process_time()
    try:
        with hooks.surfacing():
            replay = Replay(launch, "cpu", sources)
            replay.fill(inputs)
            with budget.limited(seconds, lambda: process.enter_stage("interpreting"), give_up_early=not sample):
                replay()
            if sample:
                replay.forget_unknown(inputs)
    except budget.OverBudget:
        answer.limit = Watched.TOO_SLOW()
        try:  # a sample has no neighbouring programs, and may not show it again
            programs.end_early()
        except limits.Race as race:
            _judge(race, answer)
    except (ExecutionError, MemoryError):
        raise
    except Exception as error:  # noqa: BLE001 (it is the kernel's fault or the interpreter's limit)
        _judge(error, answer)
    if limits.state.false_hint and not answer.fault:
        answer.fault = _failure(Status.WRONG, limits.state.false_hint)
    answer.notes = limits.hazard_notes(Note.HAZARD_PASSED_ON)
    outputs = map(content_of, replay.storages if replay and not (answer.fault or answer.limit) else ())
    answer.contents = [bytearray() if new == old else new for new, old in zip(outputs, inputs, strict=False)]
    overreads = any(each.fault is Fault.OVERREAD for each in limits.state.hazards)
    if overreads and (tensor := _with_new_nan(launch, inputs, answer.contents)):
        answer.notes = limits.hazard_notes(functools.partial(Note.HAZARD_IN_OUTPUT, tensor=tensor))
    answer.seconds = time.process_time() - started
    return answer


def _with_new_nan(launch: Launch, inputs: Sequence[bytearray], outputs: Sequence[bytearray]) -> str:
    """The name of a tensor to which the launch wrote one."""
    for name, tensor in launch.tensors() if outputs else ():
        dtype, index = getattr(torch, tensor["dtype"]), tensor["memory"]
        if dtype.is_floating_point and (count := len(outputs[index]) // dtype.itemsize):
            old, new = (torch.frombuffer(each[index], dtype=dtype, count=count) for each in (inputs, outputs))
            with contextlib.suppress(RuntimeError):  # a packed type, such as float4
                if (new.isnan() & ~old.isnan()).any():
                    return name
    return ""


def _judge(error: Exception, answer: Answer) -> None:
    """The kernel has compiled, so only what its values brought about is a fault."""
    found = limits.state.race or limits.state.stray_access
    if not found and not limits.is_runtime_assertion(error):
        cause = causes.cause_of_exception(error, "")
        answer.limit = Message(limits.limit_of(error)) or Watched.NOT_INTERPRETABLE(reason=cause.message)
    else:
        answer.fault = _failure(Status.WRONG if limits.state.race else Status.CRASH, found or error)


def _failure(status: Status, error: Exception) -> Failure:
    cause, detail = causes.cause_of_exception(error, ""), "".join(traceback.format_exception(error))
    return Failure(status, Reason.IN_INTERPRETER(reason=cause.message), cause.location, detail)


@contextlib.contextmanager
def address(folder: Path) -> Iterator[str]:
    """Of the socket. It is short, since an address has room for about a hundred bytes."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/{SOCKET}"
    finally:
        os.close(descriptor)


def serve(link: Connection, sources: Path, seconds: float) -> None:
    """One watched process, until it ends. The launches of one of its cells share `seconds`."""
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            request = json.loads(link.recv_bytes())
            launch = Launch.from_record(request["launch"])
            inputs = [bytearray(link.recv_bytes()) for _ in launch.memory]
            try:
                left_s = seconds - request["spent_s"]
                answer = interpret(launch, inputs, sources, left_s) if left_s > 0 else Answer(limit=Watched.TOO_OFTEN())
            except ExecutionError as error:
                answer = Answer(fatal=str(error))
            head = plain(replace(answer, contents=[]), typed=True) | {"contents": len(answer.contents)}
            _send(link, head, answer.contents)
            if answer.fault or answer.limit:  # Triton may have been left half patched
                return


def _send(link: Connection, head: object, contents: Sequence[bytearray]) -> None:
    link.send_bytes(json.dumps(head).encode())
    for content in contents:
        link.send_bytes(content)


class Client:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._link: Connection | None = None

    def interpret(self, launch: Launch, inputs: Sequence[bytearray], spent_s: float) -> Answer:
        link, self._link = self._link or self._connect(), None
        try:
            _send(link, {"launch": plain(launch), "spent_s": spent_s}, inputs)
            head = json.loads(link.recv_bytes())
            contents = [bytearray(link.recv_bytes()) for _ in range(head["contents"])]
        except (EOFError, ConnectionError):
            return Answer(limit=Watched.INTERPRETER_DIED())
        if head["fatal"]:
            raise ExecutionError(head["fatal"])
        answer = Answer(
            contents, None, from_record(head["limit"]), list(map(from_record, head["notes"])), head["seconds"]
        )
        if fault := head["fault"]:
            answer.fault = Failure(
                Status(fault["status"]), from_record(fault["reason"]), fault["location"], fault["detail"]
            )
        elif not answer.limit:
            self._link = link
        return answer

    def _connect(self) -> Connection:
        with socket.socket(socket.AF_UNIX) as link, address(self._folder) as name:
            link.setblocking(True)  # whatever default the program has set
            link.connect(name)
            return Connection(link.detach())
