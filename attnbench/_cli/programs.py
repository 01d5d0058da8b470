"""What the commands need for a program, a capture or --base: its options, and the command `capture` itself."""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from attnbench._envs.resolve import resolve
from attnbench._errors import ExecutionError, InputError
from attnbench._grouping import grouped
from attnbench._model.result import located
from attnbench._runner import progress
from attnbench._runner.programs import capturing
from attnbench._suites import base, captures
from attnbench._suites.programs import DEFAULT_MAX_BYTES, Program, read_command
from attnbench._suites.selection import DEFAULT_TIMEOUT_S, Selection
from attnbench._text import counted, one_line, size

# By their names in the parsed arguments. A program brings its own cases, and runs in one piece.
_ONLY_FOR_CASES = (
    *("suite", "kernel", "shape", "dtype", "mode", "autotune", "list"),
    *("resume", "devices", "slurm", "slurm_jobs", "budget"),
)


def program_from(args: argparse.Namespace) -> Program | None:
    if args.command is None and not args.capture:
        if args.max_size:
            raise InputError("--max-size limits the tensors that are saved from a program. Add `-- COMMAND`.")
        return None
    if args.command is not None and args.capture:
        raise InputError("--capture takes the place of the program. Leave out one of the two.")
    given = [f"--{name.replace('_', '-')}" for name in _ONLY_FOR_CASES if getattr(args, name, None)]
    given += ["--causal"] * (args.causal is not None) + ["--timer graph"] * (args.timer == "graph")
    for flag in [*given, *(["--on slurm"] if getattr(args, "on", "") == "slurm" else [])]:
        raise InputError(f"{flag} does not apply to a program or a capture. Leave it out.")
    program = Program(capture=captures.read(args.capture)) if args.capture else read_command(args.command)
    tests = tuple(args.case) if program.is_pytest and all("::" in case for case in args.case) else ()
    program = replace(program, backends=tuple(args.backend), cases=tuple(args.case), tests=tests)
    return replace(program, max_bytes=args.max_size or DEFAULT_MAX_BYTES)


def with_packages(name: str, args: argparse.Namespace) -> str:
    return "+".join([name, *args.packages])


@contextlib.contextmanager
def against_base(ref: str | None, selection: Selection) -> Iterator[Selection]:
    if ref is None:
        yield selection
        return
    program = selection.program
    if not (selection.kernels or (program and program.command)):
        raise InputError("--base compares two versions of your own code. Name it with --kernel FILE or `-- COMMAND`.")
    with base.exported(ref) as copy:
        copy.add(Path(word.partition("::")[0]) for word in (program.words if program else ()))
        yield replace(selection, base=copy, kernels=tuple(map(copy.kernel, selection.kernels)))


def capture(args: argparse.Namespace) -> int:
    program = replace(read_command(args.command or []), max_bytes=args.max_size or DEFAULT_MAX_BYTES)
    targets, timeout_s = tuple(filter(None, [args.target])), args.timeout or DEFAULT_TIMEOUT_S
    selection = Selection(program=program, device=args.device, targets=targets, timeout_s=timeout_s)
    selection.validate(sides=1)
    captures.require_room(args.out)
    with progress.shown() as shown:
        environment = resolve(with_packages(args.env, args), report=shown.say, needs=selection.needs)
        done = capturing.capture(environment, selection, args.out, shown)
    print(one_line(f"The program's output is in {done.log}"), file=sys.stderr)
    seen, launches = done.seen, done.capture.launches
    outcomes = {"The program": seen.program, **seen.tests}
    failures = {name: each.failure for name, each in outcomes.items() if each.failure and each.failed}
    lines = [f"{name} failed: {located(each.reason, each.location)}" for name, each in failures.items()]
    lines += [*seen.notes, *(f"{name}: {note}" for name, each in outcomes.items() for note in each.notes)]
    if not launches:
        raise ExecutionError(" ".join([*(f"{line.rstrip('.')}." for line in lines[:3]), _NOTHING]))
    for why, alike in grouped(launches, lambda launch: launch.unreplayable).items():
        kernels = ", ".join(dict.fromkeys(launch.kernel for launch in alike))
        lines += [f"Without its tensors, for {counted(len(alike), 'cell')} of {kernels}: {why}"] if why else []
    count = sum(each.count for each in launches)
    held = f"{counted(len(launches), 'cell')} for {count:,} {'launch' if count == 1 else 'launches'}"
    lines += [captures.NOTICE, f"{args.out} holds {held}, with {size(sum(done.capture.contents.values()))} of tensors."]
    print("\n".join(map(one_line, lines)))
    return int(bool(failures))


_NOTHING = "The program launched no Triton kernel, so no capture was written."
