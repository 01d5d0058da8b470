"""Which rounds of timing a cell still needs. It looks at results alone, so a resumed run decides as the first did."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from attnbench._compare import speed
from attnbench._model.result import Check, Result, Status
from attnbench._model.wording import Note

_FIRST_ROUNDS = 3
_MOST_ROUNDS = {True: 14, False: 5}  # by whether there is a GPU: on a CPU, more rounds settle little


def owes(result: Result, index: int) -> bool:
    """Whether it can be timed in this round, and has not been."""
    able = result.status is Status.OK and (Check.TIMED if index else Check.EXECUTED) in result.checks
    declined = any(note.template is Note.NOT_TIMED for note in result.notes)
    return able and not declined and all(each.index != index for each in result.rounds)


@dataclass(frozen=True)
class Schedule:
    sides: int
    rounds: int  # 0: as many as the verdicts need
    gpu: bool
    threshold: float

    @property
    def sure(self) -> int:
        return self.rounds or (_FIRST_ROUNDS if self.sides > 1 else 1)

    @property
    def most(self) -> int:
        return _MOST_ROUNDS[self.gpu] if self.sides > 1 and not self.rounds else self.sure

    def comparable(self, results: Sequence[Result]) -> bool:
        return sum(bool(result.time_us) for result in results) >= min(self.sides, 2)

    def wants(self, results: Sequence[Result], index: int, timed_cells: int) -> bool:
        """`results` are one cell's, from every side. The more cells a diff has, the wider its intervals."""
        if not any(owes(result, index) for result in results):
            return False
        if index == 0:
            return True
        if not self.comparable(results):
            return False
        first, *others = (result for result in results if result.time_us)
        judge = speed.Judge(self.threshold, timed_cells * (self.sides - 1), gpu=self.gpu, interleaved=True)
        return index < self.sure or any(judge.is_open(first, other) for other in others)

    def is_met(self, results: Sequence[Result], timed_cells: int) -> bool:
        return not any(self.wants(results, index, timed_cells) for index in range(self.most))
