"""What is particular to the runs of a program: its launches' shares of its time, and when it gives no verdict."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from attnbench._model.message import Message
from attnbench._model.program_case import TESTS
from attnbench._model.result import Result, Status
from attnbench._model.run import Run
from attnbench._model.wording import Watched

# They hold for the whole run, and the last line must say them.
_LEFT_OPEN = (Watched.NO_LAUNCH, Watched.RAN_EAGERLY, Watched.SELF_INTERPRETED, Watched.TOO_MANY, Watched.TESTS_NOT_RUN)


def shares(run: Run) -> dict[tuple[str, str], float]:
    """By backend and case, of the time of all launches that were timed."""
    times = {(each.backend, each.case.id): each.launches * (each.time_us or 0.0) for each in run.results}
    total = sum(times.values())
    return {cell: time / total for cell, time in times.items() if time}


def left_open(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(note for run in runs for note in _notes(run) if note.template in _LEFT_OPEN))


def obstacle(runs: Sequence[Run], is_known: Callable[[Result, Run], object]) -> str:
    """A program that ends well shows nothing about Triton, unless a launch worked or only its tests were wanted."""
    idle = [run for run in runs if any(note.template is Watched.NO_LAUNCH for note in _notes(run))]
    results = [(result, run) for run in runs for result in run.results]
    launches = [(result, run) for result, run in results if result.launches]
    tested = any(each.backend == TESTS and each.status is Status.OK and not each.unchecked for each, _ in results)
    failures = [cell for cell in results if cell[0].status.failed and cell[1] is runs[-1]]
    if failures and all(is_known(*cell) for cell in failures):
        return ""
    if idle and len(idle) < len(runs):
        return f"there was no launch to check in {', '.join(run.name for run in idle)}"
    if idle and not tested:
        return "there was no launch to check"
    if launches and not any(result.status is Status.OK for result, _ in launches):
        return "no launch works" + (" in any environment" if len(runs) > 1 else "")
    return ""


def added_and_failing(baseline: Run, only_new: Sequence[Result]) -> list[Result]:
    """With --base, the tests that the edit brings. They must work, or the check would pass where pytest fails."""
    if not baseline.flags.base or any(note.template is Watched.TESTS_NOT_RUN for note in _notes(baseline)):
        return []
    return [each for each in only_new if each.backend == TESTS and each.status.failed]


def _notes(run: Run) -> list[Message]:
    return list(map(Message, run.notes))
