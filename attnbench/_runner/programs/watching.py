"""Has one side run the user's program, and makes sure that what it saw is owed to that side and not to the machine."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from attnbench._errors import ExecutionError
from attnbench._model.message import Message
from attnbench._model.program_case import PROGRAM
from attnbench._model.programs import Ended, Watch
from attnbench._model.protocol import Failed, Failure, Usage
from attnbench._model.storage import structure
from attnbench._model.wording import Watched
from attnbench._privacy import without_secrets
from attnbench._runner.guards import faults
from attnbench._runner.programs.observations import Observations, Outcome
from attnbench._runner.side import Side
from attnbench._suites.base import Base
from attnbench._suites.programs import Program
from attnbench._suites.selection import Selection
from attnbench._text import counted

# Of --timeout: the CPU time in which the launches of one cell must be interpreted, in one test.
INTERPRETER_SHARE = 1 / 6
# A suite in which every test aborts must not cost an import of torch for each.
_MOST_STARTS = 10
_SHORTEST_TIMEOUT_S = 20.0  # for the worker, which only reports that it is there


def watch(side: Side, selection: Selection, target: str, folder: Path) -> Observations:
    program, seen = selection.program, Observations(folder)
    assert program
    base = selection.base if side.is_baseline else None
    command = [base.moved(word) for word in program.words] if base else program.words
    arguments = {
        "command": command,
        "cwd": base.moved(str(program.folder)) if base else str(program.folder),
        "patience_s": selection.timeout_s,
        "interpreter_s": selection.timeout_s * INTERPRETER_SHARE,
    }
    tests = list(program.tests)
    for _ in range(_MOST_STARTS):
        worker, ran = side.worker(PROGRAM, "program", target, folders=[folder]), len(seen.tests)
        try:
            worker.load()
            asked = Watch(str(folder), target, program.max_bytes, tests)
            answer = worker.request("watch", max(selection.timeout_s, _SHORTEST_TIMEOUT_S), watch=asked, **arguments)
        except Failed as error:  # such as a Triton that cannot compile for the target
            seen.program = Outcome(error.failure)
            break
        finally:
            worker.stop()
        seen.take(structure(answer, Ended), selection.timeout_s)
        if not (seen.interrupted and (tests := seen.tests_left) and len(seen.tests) > ran):
            break
    seen.finish()
    for files in seen.imported:
        _require_this_environment(side, files)
    if selection.base:
        _require_own_version(selection.base, side, seen)
    if seen.hook_failure:
        raise ExecutionError(seen.hook_failure)
    if seen.tests_left:
        seen.notes.append(Watched.TESTS_NOT_RUN(tests=counted(len(seen.tests_left), "test")))
    for failure in _failures(seen):
        _require_sound_machine(failure)
        failure.notes += _advice(failure, program)
    return seen


def _advice(failure: Failure, program: Program) -> list[Message]:
    if not (module := failure.missing_module):
        return [Watched.ONE_CELL_FOR_ALL()] if program.is_unittest and failure.reason.made_from(Watched.SAID) else []
    # By its name, the index would give a release of the user's package, or a stranger's.
    folder = program.folder_with(module)
    return [Watched.HOW_TO_ADD_OWN(module=module, folder=folder) if folder else Watched.HOW_TO_ADD(module=module)]


# Not `log` alone: beside `--out train`, train.log is likely the user's own.
LOG_ENDING = "attnbench.log"


def keep_log(log: Path, kept: Path) -> None:
    """CI publishes it with the run files."""
    kept.parent.mkdir(parents=True, exist_ok=True)
    kept.write_bytes(os.fsencode(without_secrets(os.fsdecode(log.read_bytes()))))


def _failures(seen: Observations) -> Iterator[Failure]:
    outcomes = (seen.program, *seen.tests.values())
    yield from filter(None, [*(each.failure for each in outcomes), *(each.failure for each in seen.launches.values())])


def _require_sound_machine(failure: Failure) -> None:
    words = f"{failure.reason.quoted}\n{failure.detail}"
    if line := faults.line_with(faults.NO_SPACE, words):
        raise faults.MachineError(line, "Free some space, lower --max-size, or set ATTNBENCH_CACHE and TMPDIR.")
    if line := faults.line_with(faults.TOOL_KILLED, words):
        raise faults.MachineError(line, "Run the command again, with enough free memory.")
    faults.require_no_sign(words)


def _require_own_version(base: Base, side: Side, seen: Observations) -> None:
    for files in () if side.is_baseline else seen.imported:
        base.require_imported(files)
    if seen.edits_loaded:
        raise ExecutionError(
            f"The baseline loaded {seen.edits_loaded[0]} from your working tree, so both sides have your edits to it. "
            "The baseline runs in a copy of the repository: have the program reach its files by relative paths."
        )


def _require_this_environment(side: Side, files: dict[str, str]) -> None:
    """`files` has the top-level modules of one of the program's processes."""
    loaded = side.probe.fingerprint
    for name, folder in (("torch", loaded.torch_path), ("triton", loaded.triton_path)):
        if name in files and not _lies_in(files[name], Path(folder)):
            raise ExecutionError(
                f"The program loaded {name} from {Path(files[name]).parent}, which is not that of "
                f"{side.environment.name}. Have it start `python` or `sys.executable`, with no venv of its own "
                "activated, and add to PYTHONPATH without replacing it."
            )
    usage = Usage()
    for site, modules in side.overlay_use.expected.items():
        for name in files.keys() & modules:
            if any(_lies_in(files[name], place) for place in [Path(site, name), *Path(site).glob(f"{name}.*")]):
                usage.overlays.append(site)
            else:
                usage.hidden[name] = files[name]
    side.overlay_use.observe(usage)


def _lies_in(file: str, place: Path) -> bool:
    return Path(file).resolve().is_relative_to(place.resolve())
