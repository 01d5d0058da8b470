"""What an interrupted run's files still count for, and whether this run may add to them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from attnbench._compare import toolchains
from attnbench._errors import InputError
from attnbench._model import storage
from attnbench._model.case import Case
from attnbench._model.result import Check, Result, Status
from attnbench._model.run import BUDGET_NOTES, Run
from attnbench._model.wording import Note, Part, Reason
from attnbench._runner.rounds import owes
from attnbench._runner.run_writer import planned_order

# A scheduler or a shutdown ends the workers too, and the controller may record that before its own end.
_ENDED_FROM_OUTSIDE = ("SIGTERM", "SIGHUP")
# Of work that a resumed run does, or else notes again.
_OF_WORK_LEFT = (Note.CELLS_LOST, Note.COMPILE_TIME_OPEN, *BUDGET_NOTES)
_AFRESH = "or leave out --resume to start afresh"

Key = tuple[str, str]  # backend, case id
Table = dict[Key, list[list[Result]]]  # for each side, a result, or one for each target


def load(paths: Sequence[Path]) -> list[Run]:
    """Empty if there is nothing to continue."""
    runs = {path: storage.load_run(path) for path in paths if path.is_file() and path.stat().st_size}
    if not any(run.results for run in runs.values()):
        return []
    for path in set(paths) - runs.keys():
        raise InputError(f"Cannot resume: {path} is missing, and the other sides have results. Restore it, {_AFRESH}.")
    comparisons = {run.comparison for run in runs.values()}
    if len(paths) == 1 and comparisons != {""}:
        raise InputError(f"Cannot resume: {paths[0]} is one side of a comparison. Use `attnbench compare --resume`.")
    if len(paths) > 1 and (len(comparisons) > 1 or "" in comparisons):
        raise InputError(f"Cannot resume: the run files are not from one comparison. Restore them, {_AFRESH}.")
    return salvaged(list(runs.values()))


def table(runs: Sequence[Run]) -> Table:
    cells: Table = {}
    for side, run in enumerate(runs):
        for result in run.results:
            cells.setdefault((result.backend, result.case.id), [[] for _ in runs])[side].append(result)
    return cells


def is_checked(sides: list[list[Result]], targets: Collection[str]) -> bool:
    """Whether every side has checked the cell."""
    seen = ({result.target for result in side} for side in sides)
    return all("" in each or each.issuperset(targets) for each in seen)


def salvaged(runs: list[Run]) -> list[Run]:
    """Takes out, in place, all that the interruption itself left behind."""
    for run in runs:
        run.results = [result for result in run.results if run.complete or not _is_stand_in(result)]
        run.notes = [note for note in run.notes if note.template not in _OF_WORK_LEFT]
    for sides in table(runs).values():
        drop_unpaired_rounds(sides)
    return runs


def _is_stand_in(result: Result) -> bool:
    if result.reason.made_from(Reason.JOB_LOST, Reason.FORK_SERVER_LOST):
        return True
    return result.status is Status.CRASH and result.reason.value("how") in _ENDED_FROM_OUTSIDE


def drop_unpaired_rounds(sides: list[list[Result]]) -> None:
    """Rounds of one index are compared as taken back to back, so one that a side missed is taken again by all."""
    results = [result for side in sides for result in side]
    for index in sorted({each.index for result in results for each in result.rounds}, reverse=True):
        if not all(sides) or any(owes(result, index) for result in results):
            for result in results:
                result.rounds = [each for each in result.rounds if each.index != index]
                result.checks = [check for check in result.checks if result.rounds or check is not Check.TIMED]


def differences(old: Run, new: Run, *, any_gpu: bool = False) -> str:
    """What keeps two runs' results from standing in one file. With `any_gpu`, GPUs of one model count as one."""
    seen = new.environment
    if any_gpu:
        seen = replace(seen, device_id=old.environment.device_id, driver=old.environment.driver)
    found = toolchains.differences(old.environment, seen)
    if old.environment.builds.keys() != seen.builds.keys():  # a wider selection needs more recipes
        found = [each for each in found if each.before or each.part.template is not Part.OVERLAY]
    parts = [(str(each.part), each.before, each.after) for each in found]
    parts += [("the method", str(old.method), str(new.method)), ("attnbench", old.attnbench, new.attnbench)]
    return "; ".join(
        f"{part} was {was or 'absent'}, and is {now or 'absent'}" for part, was, now in parts if was != now
    )


def require_same(old: Run, new: Run, *, any_gpu: bool = False) -> None:
    if len(old.cards) > 1 and not any_gpu:
        raise InputError(f"Cannot resume {old.name} on one device: it was sharded. Pass --devices or --on as before.")
    if changes := differences(old, new, any_gpu=any_gpu):
        raise InputError(f"Cannot resume {old.name}: {changes}. Undo that, {_AFRESH}.")


def continue_from(old: Run, new: Run) -> None:
    """Carries over what `old` has seen, apart from its results."""
    new.created, new.overlays_loaded = old.created, old.overlays_loaded
    new.notes = [note for note in old.notes if note not in old.budget_notes]
    new.environment.backends = old.environment.backends | new.environment.backends


def require_planned(run: Run, cells: Mapping[str, Sequence[Case]], targets: Collection[str]) -> None:
    planned = planned_order(cells)
    for result in run.results:
        if (result.backend, result.case.id) not in planned or result.target not in ("", *targets):
            cell = " ".join(filter(None, [result.backend, result.case.id, result.target]))
            raise InputError(
                f"Cannot resume {run.name}: its file holds {cell}, which this command does not select. "
                f"Repeat the first command's selection, {_AFRESH}."
            )
