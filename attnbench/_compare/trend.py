"""Dated runs in order: each is compared with the one before it, and the last with the first."""

from __future__ import annotations

import datetime
import itertools
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from attnbench._compare.comparison import Rules, diff_runs
from attnbench._compare.findings import Comparison, Verdict
from attnbench._errors import InputError
from attnbench._grouping import grouped, side_by_side
from attnbench._model.run import Run
from attnbench._text import numbered

# Two runs are a diff; a line begins with the third.
FEWEST_RUNS = 3
# By exit code: a regression outranks a missing verdict, which outranks a pass.
_SEVERITY = (0, 3, 1)


@dataclass(frozen=True)
class Step:
    comparison: Comparison
    verdict: Verdict


@dataclass(frozen=True)
class Level:
    """One backend's geometric mean in each run. The cases are the same in all, so that a lost one moves nothing."""

    backend: str
    cases: list[str]
    tflops: list[float | None]  # None where the run timed none of its cells


@dataclass
class Trend:
    runs: list[Run]  # the oldest first
    dates: list[str]  # as short as keeps them distinct
    labels: list[str]
    steps: list[Step]  # steps[n] leads to runs[n + 1]
    overall: Step
    levels: list[Level]


def is_history(runs: Sequence[Run]) -> bool:
    """Runs of several environments on one day are a comparison, whatever their number."""
    moments = [_moment(run) for run in runs]
    if None in moments:
        return False
    days = {moment.date() for moment in moments if moment}
    repeated = len({run.name for run in runs}) == 1 and len(set(moments)) == len(runs)
    return (len(days) >= FEWEST_RUNS or repeated) and all(len(track) >= FEWEST_RUNS for track in _tracks(runs))


def trends(runs: Sequence[Run], rules: Rules) -> list[Trend]:
    tracks = _tracks(runs)
    for track in tracks:
        if len(track) < 2:
            raise InputError(f"A trend needs more than one run of {track[0].name}. Add some, or drop --trend.")
    return [_trend(track, _dates([_required_moment(run) for run in track]), rules) for track in tracks]


def verdict(found: Sequence[Trend]) -> Verdict:
    """On the newest run against the oldest, so a regression that was fixed since is history."""
    worst = max(found, key=lambda each: _SEVERITY.index(each.overall.verdict.exit_code))
    which = f" of {worst.runs[-1].name}" if len(found) > 1 else ""
    text = f"{worst.overall.verdict.text.removesuffix('.')} (the latest run{which} against the first)."
    return replace(worst.overall.verdict, text=text)


def _moment(run: Run) -> datetime.datetime | None:
    try:
        moment = datetime.datetime.fromisoformat(run.created.replace("Z", "+00:00"))
        return moment.replace(tzinfo=moment.tzinfo or datetime.timezone.utc).astimezone(datetime.timezone.utc)
    except (ValueError, OverflowError):
        return None


def _required_moment(run: Run) -> datetime.datetime:
    if not (moment := _moment(run)):
        raise InputError(f"The run {run.name} has no date, which a trend needs. Leave it out, or drop --trend.")
    return moment


def _tracks(runs: Sequence[Run]) -> list[list[Run]]:
    """Environments that are run side by side each have a history. One that replaces another continues its history."""
    runs = sorted(runs, key=_required_moment)
    interleaved = [run.comparison for run in runs if run.comparison]
    spells = Counter(name for name, _ in itertools.groupby(run.name for run in runs))
    take_turns = sum(count > 1 for count in spells.values()) > 1  # one name that comes back is an upgrade undone
    if len(set(interleaved)) == len(interleaved) and not take_turns:
        return [runs]
    return list(grouped(runs, lambda run: run.name).values())


def _dates(moments: Sequence[datetime.datetime]) -> list[str]:
    daily = len({moment.date() for moment in moments}) == len(moments)
    return numbered([moment.strftime("%Y-%m-%d" if daily else "%Y-%m-%d %H:%M") for moment in moments])


def _trend(runs: list[Run], dates: list[str], rules: Rules) -> Trend:
    labels = [f"{run.name} {date}" for run, date in zip(runs, dates, strict=True)]

    def step(old: int, new: int) -> Step:
        diff = diff_runs([runs[old], runs[new]], rules, names=[labels[old], labels[new]])
        return Step(diff.comparisons[0], diff.verdict)

    steps = [step(*pair) for pair in itertools.pairwise(range(len(runs)))]
    return Trend(runs, dates, labels, steps, step(0, -1), _levels(runs))


def _levels(runs: Sequence[Run]) -> list[Level]:
    levels, measured = [], ([result for result in run.results if result.tflops] for run in runs)
    for backend, columns in side_by_side(measured, lambda result: result.backend).items():
        by_run = [{result.case.id: result.tflops or 0.0 for result in results} for results in columns]
        timed = [cells for cells in by_run if cells]
        if shared := [case for case in timed[0] if all(case in cells for cells in timed)]:
            means = [statistics.geometric_mean(cells[case] for case in shared) if cells else None for cells in by_run]
            levels.append(Level(backend, shared, means))
    return levels
