"""Runs one call of a cell under each sanitizer, in a process of its own, and reads what they report.

A sanitizer must start with its process, and a fault ends that process's use of the GPU.
"""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from attnbench._errors import ExecutionError
from attnbench._model.case import Case, parse_case
from attnbench._model.message import Message
from attnbench._model.protocol import Assignment, Failed, Failure, plain
from attnbench._model.result import Status
from attnbench._model.wording import Note, Reason
from attnbench._triton import sources
from attnbench._worker import catalog, checks, process
from attnbench._worker.device import open_device
from attnbench._worker.trial import Trial

MEMCHECK = "compute-sanitizer"
# As boot.py loads attnbench, and for the same reason.
_START = """import runpy, sys
runpy.run_path(sys.argv[1])["load"]()
from attnbench._worker.sanitizers import main
main(*sys.argv[2:])"""
_TRITON_MODES = {"consan": "ConSan", "iisan": "IISan", "gsan": "GSan"}
_DETAIL_CHARACTERS = 1500

_MEMCHECK_ERROR = re.compile(r"(?m)^=+ (?P<what>(?!Program hit)\S.*)\n=+ +at .*\n(?:=+  .*\n)*")
_NOT_SUPPORTED = re.compile(r"(?m)^=+ .*Device not supported.*")
_DEVICE_ASSERTION = re.compile(r"(?m)^(?P<file>.+?):(?P<line>\d+): .*block: \[.*Assertion `(?P<what>.*)` failed")
_PLACE = re.compile(r" in (\S+\.\w+):(\d+)")
# GSan asserts on its own tables too.
_OWN_TROUBLE = re.compile(r"GSan|[Cc]lock")


@dataclass(frozen=True)
class _Sanitizer:
    name: str
    command: tuple[str, ...] = ()  # in front of Python's
    mode: str = ""  # Triton's instrumentation


def sanitize(assignment: Assignment, case: Case, *, uses_triton: bool) -> list[Message]:
    """Raises `Failed` at a fault. Returns notes that say which sanitizers passed, and which could not run."""
    passed, notes = [], []
    for sanitizer in (_memcheck(), *(_of_triton() if uses_triton else ())):
        process.enter_stage(f"the call under {sanitizer.name}")
        # Without torch's allocator each tensor is an allocation of its own, whose bounds memcheck knows.
        variables = (
            {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
            if sanitizer.command
            else {"TRITON_INSTRUMENTATION_MODE": sanitizer.mode}
        )
        arguments = [str(Path(__file__).with_name("boot.py")), json.dumps(plain(assignment)), case.id, sanitizer.mode]
        done = subprocess.run(
            [*sanitizer.command, sys.executable, "-c", _START, *arguments],
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )
        if failure := fault_in(done.stdout, sanitizer.name):
            raise Failed(failure)
        if refusal := _NOT_SUPPORTED.search(done.stdout):
            raise ExecutionError(f"{MEMCHECK} cannot use this GPU: {refusal[0].strip('= ')}. Leave out --sanitize.")
        if done.returncode:
            last = [line for line in done.stdout.splitlines() if line.strip() and not line.startswith("====")][-1:]
            notes.append(
                Note.NOT_SANITIZED(
                    sanitizer=sanitizer.name, reason="".join(last)[:200] or f"exit code {done.returncode}"
                )
            )
        else:
            passed.append(sanitizer.name)
    return [Note.SANITIZED(sanitizers=", ".join(passed)), *notes] if passed else notes


def fault_in(log: str, sanitizer: str) -> Failure | None:
    if found := _MEMCHECK_ERROR.search(log):
        status, places = (
            Status.CRASH,
            [(file, int(line)) for file, line in _PLACE.findall(found[0].partition("Saved host")[0])],
        )
    elif (found := _DEVICE_ASSERTION.search(log)) and not _OWN_TROUBLE.search(found["what"]):
        status, places = Status.WRONG, [(found["file"], int(found["line"]))]
    else:
        return None
    location = sources.first_own(places) or "".join(f"{Path(file).name}:{line}" for file, line in places[:1])
    reason = Reason.SANITIZER_REPORTS(sanitizer=sanitizer, reason=found["what"].strip())
    return Failure(status, reason, location, log[found.start() :][:_DETAIL_CHARACTERS])


def _memcheck() -> _Sanitizer:
    folders = [
        os.environ.get("PATH", ""),
        *(f"{root}/bin" for root in (os.environ.get("CUDA_HOME"), "/usr/local/cuda") if root),
    ]
    if not (program := shutil.which(MEMCHECK, path=os.pathsep.join(folders))):
        raise ExecutionError(
            f"--sanitize needs {MEMCHECK}, which comes with the CUDA toolkit. Put it on PATH, or set CUDA_HOME."
        )
    # Libraries try calls that may fail, and that is no fault. Without padding, allocations may touch.
    options = ("--tool", "memcheck", "--report-api-errors", "no", "--print-limit", "1", "--padding", "4096")
    return _Sanitizer(MEMCHECK, (program, *options))


def _of_triton() -> Iterator[_Sanitizer]:
    """Triton ignores a mode that it lacks, and has no list of them: so its source says which it has."""
    spec = importlib.util.find_spec("triton")
    compiler = Path(spec.origin).parent / "backends/nvidia/compiler.py" if spec and spec.origin else None
    text = compiler.read_text(encoding="utf-8") if compiler and compiler.exists() else ""
    for mode, name in _TRITON_MODES.items():
        if f'"{mode}"' in text and "instrumentation_mode" in text:
            yield _Sanitizer(name, mode=mode)


def main(assignment_text: str, case: str, mode: str) -> None:
    import torch

    assignment = Assignment(**json.loads(assignment_text))
    device = open_device(assignment.device)
    if mode:  # older releases keep their records in the kernel's scratch memory
        importlib.import_module("triton").set_allocator(
            lambda size, *_: torch.zeros(size, dtype=torch.int8, device=device.torch)
        )
    with contextlib.ExitStack() as stack:
        if mode == "gsan":  # it keeps its records beside memory of its own
            stack.enter_context(
                torch.cuda.use_mem_pool(importlib.import_module("triton.experimental.gsan").create_mem_pool())
            )
        backend = catalog.find(assignment, device.platform)
        backend.load(device.platform)
        trial = Trial(backend, parse_case(case), device.torch)
        trial.fill(checks.SEED)
        trial.evaluate()
        device.synchronize()
