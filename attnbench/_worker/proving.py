"""Has the hooks into Triton prove themselves, in a child process, and remembers that they did."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.util
import multiprocessing
import os
import signal
import tempfile
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from attnbench import _triton
from attnbench._backends._base import Unavailable
from attnbench._errors import ExecutionError
from attnbench._model.message import Message
from attnbench._model.protocol import Assignment
from attnbench._model.toolchain import Platform
from attnbench._triton import hooks, modes, proofs
from attnbench._triton.inspection import identity
from attnbench._triton.proofs import Group
from attnbench._worker import catalog, causes, process

_BY_ROLE = {"compile": Group.COMPILER, "interpret": Group.INTERPRETER, "inductor": Group.INDUCTOR}
# --timeout is for a kernel's work, so the controller hears from us more often than any.
_POLL_S = 0.5
# Ten minutes for one proof, which may import Inductor from a cold network drive. Time spent suspended is not counted.
_MOST_POLLS = 1200
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)


@dataclass
class _Step:
    """What the child is at. It reports this again, with a cause, if it fails."""

    hook: str
    precondition: bool = False
    cause: str = ""
    detail: str = ""
    no_memory: bool = False
    out_of_reach: bool = False


class _ChildError(Exception):
    """Its text is the child's traceback and log."""


def require(assignment: Assignment) -> None:
    """Before this process touches a device or installs a hook, either of which a fork would inherit."""
    for group, where in _needed(assignment) if identity.is_installed() else ():
        if not _memo(group, where).exists() and (last := _prove(group, where)[-1]).out_of_reach:
            raise Unavailable(last.cause)


def prove_all(device: str, target: str) -> dict[str, dict[str, str]]:
    """Whatever is remembered. By target or device, and by hook: why it cannot be proved here, or an empty string."""
    groups = [(group, target) for group in _BY_ROLE.values()]
    if device != "cpu":
        groups += [(Group.GPU, device), (Group.GPU_INDUCTOR, device)]
    outcomes: dict[str, dict[str, str]] = {}
    for group, where in groups if identity.is_installed() else ():
        steps = [step for step in _prove(group, where) if step.cause or not step.precondition]
        outcomes.setdefault(where, {}).update({step.hook: str(step.cause) for step in steps})
    return outcomes


def _needed(assignment: Assignment) -> Iterator[tuple[Group, str]]:
    if assignment.role == "inductor":  # so that a fault of the driver is not taken for Inductor's
        yield Group.COMPILER, assignment.target
    if assignment.role != "native":
        yield _BY_ROLE[assignment.role], assignment.target
    elif assignment.device != "cpu":
        info = None if assignment.file else catalog.describe_all(Platform("cpu"))[assignment.backend]
        if info is None or info.uses_triton:
            yield Group.GPU, assignment.device
        elif info.triton_on_gpu_only:
            yield Group.GPU_INDUCTOR, assignment.device


def _memo(group: Group, where: str) -> Path:
    """The cache folder is this toolchain's own, but says nothing of NumPy or of our code."""
    numpy = importlib.util.find_spec("numpy")
    digest = hashlib.sha256(f"{where} {numpy and numpy.origin}".encode())
    files = sorted(Path(_triton.__file__).parent.rglob("*.py"))
    files += Path(numpy.origin).parent.glob("version.py") if numpy and numpy.origin else []
    for file in files:
        digest.update(file.read_bytes())
    return Path(os.environ["TRITON_CACHE_DIR"]).with_name("proofs") / f"{group.value}-{digest.hexdigest()[:16]}"


def _prove(group: Group, where: str) -> list[_Step]:
    memo = _memo(group, where)
    try:
        memo.parent.mkdir(parents=True, exist_ok=True)
        # Not under TMPDIR, where loading the launcher that Triton builds may be forbidden.
        with tempfile.TemporaryDirectory(dir=memo.parent, ignore_cleanup_errors=True) as cache:
            *passed, last = _watch(group, where, cache)
        if last.cause:
            memo.unlink(missing_ok=True)
        else:
            memo.touch()
    except OSError as error:
        raise ExecutionError(f"Cannot run the proofs of the hooks into Triton: {error}.") from error
    if last.cause and not last.precondition:
        # A GPU's memory may be short only while other workers hold it, and the cell is then tried again alone.
        failure = MemoryError(last.cause) if last.no_memory else hooks.UnknownTriton(last.hook, last.cause)
        raise failure from _ChildError(last.detail)
    return [*passed, last]


def _watch(group: Group, where: str, cache: str) -> list[_Step]:
    ours, theirs = multiprocessing.Pipe(duplex=False)
    steps, polls = [_Step("importing Triton", precondition=True)], 0
    with tempfile.TemporaryFile("a+b", dir=cache) as log:
        child = multiprocessing.get_context("fork").Process(
            target=_run, args=(group, where, cache, theirs, log.fileno())
        )
        child.start()
        theirs.close()
        with ours, contextlib.suppress(EOFError):
            while (polls := polls + 1) < _MOST_POLLS:
                process.enter_stage("proving the hooks into Triton")
                if ours.poll(_POLL_S):
                    steps.append(ours.recv())
                    polls = 0
            child.kill()
        child.join()
        printed = process.read_log(log)
    last, code = steps[-1], child.exitcode or 0
    last.detail += printed
    if last.cause:
        if causes.SEE_THE_LOG.search(Message(last.cause).quoted):
            last.cause = causes.cause_of_exception(RuntimeError(last.cause), printed).message
    elif polls >= _MOST_POLLS:
        last.cause = "its proof did not end"
    elif -code in _FROM_OUTSIDE:
        raise ExecutionError(
            f"The proof of {last.hook} was ended by {signal.Signals(-code).name}. Run again, with enough free memory."
        )
    elif code:
        how = signal.Signals(-code).name if code < 0 else f"exit code {code}"
        last.cause = causes.cause_of_death(how, printed).message
    return steps


def _run(group: Group, where: str, cache: str, parent: Connection, log: int) -> None:
    for descriptor in (1, 2):
        os.dup2(log, descriptor)
    # Empty caches, so that every stage runs, and no damaged entry can pass for a change in Triton.
    os.environ.update(TRITON_CACHE_DIR=f"{cache}/triton", TORCHINDUCTOR_CACHE_DIR=f"{cache}/inductor")
    os.environ.pop("TRITON_STORE_BINARY_ONLY", None)  # it asks to do without most evidence
    on_gpu = group in (Group.GPU, Group.GPU_INDUCTOR)
    if not on_gpu:
        os.environ.update(CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES="")
    step = _Step("the choice of target")
    try:
        parent.send(step)
        if group in (Group.COMPILER, Group.INDUCTOR) and (reason := modes.target_refusal(where)):
            raise proofs.Unprovable(reason)
        for proof in proofs.of(group, where):
            parent.send(step := _Step(proof.hook, proof.precondition))
            with hooks.surfacing():
                proof.run()
    except Exception as error:  # noqa: BLE001 (the parent raises it)
        step.cause, step.detail = causes.cause_of_exception(error, "").message, traceback.format_exc()
        step.no_memory = on_gpu and "out of memory" in step.detail
        if isinstance(error, hooks.UnknownTriton):
            step.hook, step.cause = error.hook, error.cause
        elif isinstance(error, proofs.Unprovable):
            step.precondition, step.cause = True, causes.reason_of(error)
            step.out_of_reach = isinstance(error, proofs.OutOfReach)
        elif traceback.extract_tb(error.__traceback__)[-1].name == "ptx_get_version":
            step.precondition = True  # Triton refuses this ptxas, and so compiles nobody's kernel
        parent.send(step)
    os._exit(0)
