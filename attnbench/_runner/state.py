"""What the cells of a run have on each side, and what they still lack."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from attnbench._model.case import Case
from attnbench._model.result import Result
from attnbench._runner import resuming
from attnbench._runner.rounds import Schedule
from attnbench._runner.side import Side
from attnbench._runner.workloads import Cells


class State:
    def __init__(
        self, sides: Sequence[Side], cells: Cells, targets: Sequence[str], schedule: Schedule, cells_in_diff: int
    ) -> None:
        self.sides, self.schedule = sides, schedule
        self._cells, self._targets, self._cells_in_diff = cells, targets, cells_in_diff
        self._checked: set[tuple[Side, str, Case]] = set()
        self.positions = {(backend, case): at for backend, cases in cells.items() for at, case in enumerate(cases)}
        self.timed_cells = 0  # in the whole diff, which sets the width of its intervals

    def holds(self, side: Side, backend: str, case: Case) -> bool:
        return (side, backend, case) in self._checked or side.writer.holds(backend, case.id, self._targets)

    def note_checked(self, side: Side, backend: str, case: Case) -> None:
        """Whichever targets its results are for."""
        self._checked.add((side, backend, case))

    def is_checked(self, backend: str, case: Case) -> bool:
        return all(self.holds(side, backend, case) for side in self.sides)

    def native(self, backend: str, case: Case) -> list[Result]:
        """The results that come from the device itself, and so can be timed."""
        return list(filter(None, (side.writer.get(backend, case.id) for side in self.sides)))

    def results(self, backend: str, case: Case) -> list[list[Result]]:
        """For each side, those of every target."""
        return [
            list(filter(None, (side.writer.get(backend, case.id, target) for target in ("", *self._targets))))
            for side in self.sides
        ]

    def next_round(self, backend: str, case: Case) -> int | None:
        return self.schedule.next_round(self.native(backend, case), self.timed_cells)

    def has_changed(self, backend: str, case: Case) -> bool:
        return self.schedule.has_changed(self.native(backend, case), self.timed_cells)

    def unchecked(self) -> Cells:
        return self._where(lambda backend, case: not self.is_checked(backend, case))

    def falls_short(self) -> bool:
        """Of a verdict: a cell lacks its check or its first round, or shows a change that is not confirmed."""

        def short(backend: str, case: Case) -> bool:
            index = self.next_round(backend, case)
            return index is not None and (not index or self.has_changed(backend, case))

        return bool(self.unchecked() or self._where(short))

    def due(self) -> Cells:
        self.timed_cells = self._cells_in_diff or sum(map(len, self._where(self._may_be_compared).values()))
        return self._where(lambda *cell: not self.is_checked(*cell) or self.next_round(*cell) is not None)

    def urgency(self, backend: str, case: Case) -> tuple[int, float]:
        return self.schedule.urgency(self.native(backend, case), self.timed_cells)

    def by_urgency(self, cells: Cells) -> Cells:
        order = sorted(cells, key=lambda backend: min(self.urgency(backend, case) for case in cells[backend]))
        return {backend: cells[backend] for backend in order}

    def drop_unpaired_rounds(self) -> None:
        for backend, case in ((backend, case) for backend, cases in self._cells.items() for case in cases):
            resuming.drop_unpaired_rounds(sides := self.results(backend, case))
            for side, results in zip(self.sides, sides, strict=True):
                for result in results:
                    side.writer.record(result, soon=False)

    def _may_be_compared(self, backend: str, case: Case) -> bool:
        results = self.native(backend, case)
        awaits_first_round = self.schedule.next_round(results, 1) == 0
        return self.schedule.comparable(results) or awaits_first_round or not self.is_checked(backend, case)

    def _where(self, holds: Callable[[str, Case], bool]) -> Cells:
        chosen = {backend: [case for case in cases if holds(backend, case)] for backend, cases in self._cells.items()}
        return {backend: cases for backend, cases in chosen.items() if cases}
