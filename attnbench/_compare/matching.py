"""Which result of one run stands against which of another."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from attnbench._model.result import Result
from attnbench._model.run import Run

Pair = tuple[Result, Result]


@dataclass(frozen=True)
class Match:
    pairs: list[Pair]
    only_old: list[Result]
    only_new: list[Result]


def match(old: Run, new: Run) -> Match:
    """Targets must agree only where a side has several."""
    sides: dict[tuple[str, str], tuple[list[Result], list[Result]]] = defaultdict(lambda: ([], []))
    for index, run in enumerate((old, new)):
        for result in run.results:
            sides[result.backend, result.case.id][index].append(result)
    pairs = [pair for befores, afters in sides.values() for pair in _partners(befores, afters)]
    paired = [{id(pair[side]) for pair in pairs} for side in (0, 1)]
    only_old, only_new = (
        [each for each in run.results if id(each) not in ids] for run, ids in zip((old, new), paired, strict=True)
    )
    return Match(pairs, only_old, only_new)


def _partners(befores: list[Result], afters: list[Result]) -> list[Pair]:
    every = [(before, after) for before in befores for after in afters]
    same_target = [(before, after) for before, after in every if before.target == after.target]
    return same_target or [pair for pair in every if len(every) == 1 or not (pair[0].target and pair[1].target)]
